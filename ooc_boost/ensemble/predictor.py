"""Trees laid out flat for the traversal kernels."""

from collections.abc import Iterable, Sequence

import numpy as np

from ooc_storage.arrays import Array, offsets_of

from ..features.dense import Window
from ..kernels import traversal
from .tree import NO_CHILD, NODE, Tree

# Laying trees out takes this many times their size.
LAYOUT_COPIES = 3
_WORD_BITS = 32  # In a word of a categorical split's bit set.


class Predictor:
    """Sends rows down a list of trees, of which tree `i` adds to output `i % outputs`.

    Attributes:
        features: The numbers of the features that the trees split on, in rising order. The
            windows of rows that the methods take must hold these features, in this order.
    """

    def __init__(self, trees: Sequence[Tree], outputs: int) -> None:
        nodes = np.concatenate([np.empty(0, NODE), *(tree.nodes for tree in trees)])
        sizes = np.array([len(tree.nodes) for tree in trees], np.int64)
        roots = offsets_of(sizes)[:-1]
        splits = np.flatnonzero(nodes["left"] != NO_CHILD)
        # An input is a feature with a default direction, numbered 2 * feature + default_left.
        inputs, input_of_split = np.unique(
            2 * nodes["feature"][splits].astype(np.int64) + nodes["default_left"][splits],
            return_inverse=True,
        )
        self.features, self._feature_of_input = np.unique(inputs // 2, return_inverse=True)

        # A leaf is its own left child and has a NaN threshold, so that rows stay in it.
        steps = np.zeros(len(nodes), traversal.STEP)
        steps["left"] = np.arange(len(nodes))
        steps["threshold"] = np.nan
        steps["value"] = nodes["value"]
        steps["input"][splits] = input_of_split * traversal.BATCH_ROWS
        steps["left"][splits] = (nodes["left"] + np.repeat(roots, sizes))[splits]
        steps["threshold"][splits] = nodes["threshold"][splits]

        bounds, bits = bit_sets(trees)
        # A categorical split looks codes up in its bit set. With this threshold, the only other
        # value that goes right is a missing one whose default direction is right.
        steps["threshold"][np.diff(bounds) > 0] = np.inf
        sets = np.zeros(len(nodes), traversal.CATEGORY_SET)
        sets["first_word"] = bounds[:-1]
        sets["bit_count"] = _WORD_BITS * np.diff(bounds)

        table = np.zeros(len(trees), traversal.TREE)
        table["root"] = roots
        table["output"] = np.arange(len(trees)) % outputs
        table["depth"] = [tree.depth() for tree in trees]
        table["has_categories"] = [bool(tree.categories) for tree in trees]
        # A missing value is replaced by the infinity that goes in the default direction.
        fills = np.where(inputs % 2, -np.inf, np.inf).astype(np.float32)
        self._flat = traversal.FlatTrees(
            trees=table, steps=steps, category_sets=sets, category_bits=bits, input_fills=fills
        )

    def add_to(self, margins: Array, windows: Iterable[Window]) -> Array:
        """Add the trees' leaf values to `margins`, of shape (outputs, rows), and return it."""
        for first_row, matrix, columns in windows:
            inputs = columns[self._feature_of_input]
            traversal.add_tree_values(self._flat, matrix, inputs, first_row, margins)
        return margins

    def leaves(self, rows: int, windows: Iterable[Window]) -> Array:
        """Return the node that each row ends in, as a uint32 array of shape (trees, rows)."""
        leaves = np.empty((len(self._flat.trees), rows), np.uint32)
        for first_row, matrix, columns in windows:
            inputs = columns[self._feature_of_input]
            traversal.find_leaves(self._flat, matrix, inputs, first_row, leaves)
        return leaves


def bit_sets(trees: Sequence[Tree]) -> tuple[Array, Array]:
    """Pack the categorical splits' categories into bit sets, with nodes numbered across `trees`.

    Returns:
        Offsets of shape (nodes + 1,), and uint32 words. Node `n` has the words from `offsets[n]`
        to `offsets[n + 1]`, with a bit set for each category code that goes right. Leaves and
        numeric splits have no words. A spare word at the end lets any node read at its offset.
    """
    *roots, node_count = offsets_of([len(tree.nodes) for tree in trees]).tolist()
    codes_of_node = {
        root + node: codes
        for root, tree in zip(roots, trees, strict=True)
        for node, codes in tree.categories.items()
    }
    splits = list(codes_of_node)
    code_sets = list(codes_of_node.values())
    word_counts = np.zeros(node_count, np.int64)
    word_counts[splits] = [codes[-1] // _WORD_BITS + 1 for codes in code_sets]
    bounds = offsets_of(word_counts)
    bits = np.zeros(bounds[-1] + 1, np.uint32)
    if splits:
        all_codes = np.concatenate(code_sets)
        starts = np.repeat(bounds[splits], [len(codes) for codes in code_sets])
        masks = np.uint32(1) << (all_codes % _WORD_BITS).astype(np.uint32)
        np.bitwise_or.at(bits, starts + all_codes // _WORD_BITS, masks)
    return bounds, bits
