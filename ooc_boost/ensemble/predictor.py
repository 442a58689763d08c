"""Trees laid out flat for the traversal kernels."""

from collections.abc import Iterable, Sequence

import numpy as np

from ooc_storage.arrays import Array, offsets_of

from ..features.dense import Window
from ..kernels import traversal
from .tree import NO_CHILD, NODE, Tree

# Laying trees out takes this many times their size.
LAYOUT_COPIES = 3


class Predictor:
    """Tree `i` adds to output `i % outputs`. Windows must hold `features`, in that order."""

    def __init__(self, trees: Sequence[Tree], outputs: int) -> None:
        nodes = np.concatenate([np.empty(0, NODE), *(tree.nodes for tree in trees)])
        sizes = np.array([len(tree.nodes) for tree in trees], np.int64)
        roots = offsets_of(sizes)[:-1]
        splits = np.flatnonzero(nodes["left"] != NO_CHILD)
        inputs, input_of_split = np.unique(
            2 * nodes["feature"][splits].astype(np.int64) + nodes["default_left"][splits],
            return_inverse=True,
        )
        self.features, self._feature_of_input = np.unique(inputs // 2, return_inverse=True)

        steps = np.zeros(len(nodes), traversal.STEP)
        steps["left"] = np.arange(len(nodes))
        steps["threshold"] = np.nan
        steps["value"] = nodes["value"]
        steps["input"][splits] = input_of_split * traversal.BATCH_ROWS
        steps["left"][splits] = (nodes["left"] + np.repeat(roots, sizes))[splits]
        steps["threshold"][splits] = nodes["threshold"][splits]

        bounds, bits = bit_sets(trees)
        # Only a missing value that goes right reaches this; listed codes are looked up.
        steps["threshold"][np.diff(bounds) > 0] = np.inf

        table = np.zeros(len(trees), traversal.TREE)
        table["root"] = roots
        table["output"] = np.arange(len(trees)) % outputs
        table["depth"] = [tree.depth() for tree in trees]
        table["has_categories"] = [bool(tree.categories) for tree in trees]
        fills = np.where(inputs % 2, -np.inf, np.inf).astype(np.float32)
        self._flat = traversal.FlatTrees(table, steps, bounds, bits, fills)

    def add_to(self, margins: Array, windows: Iterable[Window]) -> Array:
        for first_row, matrix, lines in windows:
            inputs = lines[self._feature_of_input]
            traversal.add_tree_values(self._flat, matrix, inputs, first_row, margins)
        return margins

    def leaves(self, rows: int, windows: Iterable[Window]) -> Array:
        """The node that each row ends in, as trees by rows."""
        leaves = np.empty((len(self._flat.trees), rows), np.uint32)
        for first_row, matrix, lines in windows:
            inputs = lines[self._feature_of_input]
            traversal.find_leaves(self._flat, matrix, inputs, first_row, leaves)
        return leaves


def bit_sets(trees: Sequence[Tree]) -> tuple[Array, Array]:
    """The bounds of each node's words, and the words, with a bit for each listed category."""
    *roots, nodes = offsets_of([len(tree.nodes) for tree in trees]).tolist()
    sets = {
        root + node: codes
        for root, tree in zip(roots, trees, strict=True)
        for node, codes in tree.categories.items()
    }
    words = np.zeros(nodes, np.int64)
    words[list(sets)] = [codes[-1] // 32 + 1 for codes in sets.values()]
    bounds = offsets_of(words)
    bits = np.zeros(bounds[-1], np.uint32)
    if sets:
        codes = np.concatenate(list(sets.values()))
        starts = np.repeat(bounds[list(sets)], [len(listed) for listed in sets.values()])
        np.bitwise_or.at(bits, starts + codes // 32, np.uint32(1) << (codes % 32).astype(np.uint32))
    return bounds, bits
