"""Finished trees restated in terms of bins, as `kernels/binned_traversal.py` takes them."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ooc_storage.arrays import Array, offsets_of

from ...binning.binned import Lookup
from ...binning.groups import Groups
from ...ensemble.tree import NO_CHILD, NODE, Tree
from ...features.training_set import TrainingSet
from ...kernels.binned_traversal import BIN_STEP, LEVEL, STRIP_ROWS, FlatBinnedTrees

# With one-byte bins, a sweep for each of this many splits is as quick as looking every row's up.
_MOST_SWEEPS = 48
_WORD_BITS = 32


class Source(NamedTuple):
    """Those of the trees' features that are read from one bin matrix."""

    lookup: Lookup
    fields: Array  # Where each of them is in that matrix.
    columns: Array  # Where each of them goes in a strip.


class TreeLayout(NamedTuple):
    """Consecutive trees, which share one copy of their features' bins."""

    flat: FlatBinnedTrees
    features: Array
    code_type: np.dtype[np.unsignedinteger]  # Holds every bin, and every node's number.
    sources: dict[int, list[Source]]  # By feature group.


def layout_bytes(nodes: int, most_bins: int, has_categories: bool) -> int:
    """Return the memory of laying out that many `nodes`. Each part is held twice, to be joined."""
    node_bytes = NODE.itemsize + 2 * (BIN_STEP.itemsize + 4)
    if has_categories:  # Every other node is a split, and may have a bit set.
        node_bytes += most_bins // 8
    return nodes * node_bytes


def splits_on_edges(trees: Sequence[Tree], data: TrainingSet, groups: Groups) -> bool:
    """Return whether the bins decide every split. Categories always have a bin each."""
    splits = np.concatenate([np.empty(0, NODE), *(tree.nodes[tree.splits] for tree in trees)])
    return all(
        np.isin(splits["threshold"][own], groups.edges_of(feature)).all()
        for feature, own in _by_feature(splits["feature"])
        if not data.is_category[feature]
    )


def lay_out(trees: Sequence[Tree], outputs: Array, data: TrainingSet, groups: Groups) -> TreeLayout:
    """Lay out `trees`, which must split on edges. `outputs` has each tree's output."""
    trees = [tree.tidied() for tree in trees]  # This numbers the nodes level by level.
    nodes = np.concatenate([tree.nodes for tree in trees])
    sizes = [len(tree.nodes) for tree in trees]
    node_bounds = offsets_of(sizes)
    is_leaf = nodes["left"] == NO_CHILD
    own_numbers = np.arange(len(nodes)) - node_bounds[:-1].repeat(sizes)
    steps = np.zeros(len(nodes), BIN_STEP)
    steps["left"] = np.where(is_leaf, own_numbers, nodes["left"])

    splits = np.flatnonzero(~is_leaf)
    features = np.unique(nodes["feature"][splits])
    bin_counts = np.zeros(len(nodes), np.int64)  # Of each split's feature.
    for column, (feature, own) in enumerate(_by_feature(nodes["feature"][splits])):
        members = splits[own]
        edges = groups.edges_of(feature)
        # The bin for missing values follows the others. If no row has it, it may not fit a byte.
        bins = len(edges) + bool(data.missing[feature])
        low = edges.searchsorted(nodes["threshold"][members])
        if data.is_category[feature]:
            low[:] = len(edges)  # The listed categories are added to the bit sets.
        steps["offset"][members] = column * STRIP_ROWS
        steps["low"][members] = low
        steps["count"][members] = np.where(nodes["default_left"][members], len(edges), bins) - low
        bin_counts[members] = bins

    largest = max(max(sizes) - 1, int(bin_counts.max()) - 1, int(steps["count"].max()))
    code_type = np.min_scalar_type(largest)
    levels = [_levels(tree, _MOST_SWEEPS // code_type.itemsize) for tree in trees]
    flat = FlatBinnedTrees(
        node_bounds=node_bounds,
        level_bounds=offsets_of([len(each) for each in levels]),
        outputs=outputs,
        steps=steps,
        values=nodes["value"].copy(),
        levels=np.concatenate(levels),
        bits=_add_bit_sets(steps, trees, levels, bin_counts),
    )
    sources: dict[int, list[Source]] = {}
    for group, lookup, indices, fields in groups.locate(features):
        sources.setdefault(group, []).append(Source(lookup, fields, columns=indices))
    return TreeLayout(flat, features, code_type, sources)


def _by_feature(features: Array) -> Iterator[tuple[int, Array]]:
    """Yield each distinct feature, in rising order, with its indices in `features`."""
    order = np.argsort(features, kind="stable")
    distinct, starts = np.unique(features[order], return_index=True)
    return zip(distinct.tolist(), np.split(order, starts)[1:], strict=True)


def _levels(tree: Tree, most_sweeps: int) -> Array:
    """Return a `LEVEL` for each depth that has splits."""
    is_split = tree.nodes["left"] != NO_CHILD
    is_categorical = np.zeros(len(is_split), bool)
    is_categorical[list(tree.categories)] = True
    records = []
    for nodes in tree.levels()[:-1]:
        has_categories = is_categorical[nodes].any()
        is_swept = not has_categories and is_split[nodes].sum() <= most_sweeps
        records.append((nodes[0], nodes[-1] + 1, is_swept, has_categories))
    return np.array(records, LEVEL)


def _add_bit_sets(
    steps: Array, trees: Sequence[Tree], levels: list[Array], bin_counts: Array
) -> Array:
    """Give a bit set to each split on a level with categories, and return all the sets' words."""
    word_counts = (bin_counts + _WORD_BITS - 1) // _WORD_BITS
    sets = [np.zeros(max(1, word_counts.max()), np.uint32)]  # For the leaves.
    first_word = len(sets[0])
    root = 0
    for tree, own_levels in zip(trees, levels, strict=True):
        for start, stop, _, _ in own_levels[own_levels["has_categories"]].tolist():
            for node in range(start, stop):
                if not word_counts[root + node]:
                    continue
                step = steps[root + node]
                goes_right = np.zeros(word_counts[root + node] * _WORD_BITS, bool)
                goes_right[step["low"] : step["low"] + step["count"]] = True
                goes_right[tree.categories.get(node, [])] = True
                sets.append(np.packbits(goes_right, bitorder="little").view("<u4"))
                step["first_word"] = first_word
                first_word += len(sets[-1])
        root += len(tree.nodes)
    return np.concatenate(sets)
