"""The histograms that a pass is asked for."""

from typing import NamedTuple

import numpy as np

from ooc_storage.arrays import Array

from ...binning.binned import GroupBins
from ...kernels.histogram import Columns
from ...kernels.rows import NO_SLOT
from ..forest import Forest


class TreeRequest(NamedTuple):
    """One tree's part of a `Request`. A group's position is its index in `Request.groups`."""

    tree: int
    slots: slice  # The tree's histograms among the request's.
    nodes: Array
    # A group's position, the index of one of its bin matrices, and that one's columns to sum.
    bin_matrices: list[tuple[int, int, Columns]]


class Request:
    """The histograms that one pass is to build: those of some nodes, over some feature groups.

    Args:
        forest: The growing trees.
        nodes: The nodes, ordered by tree. Each gets a slot, which is its histogram's index.
        groups: Each feature group's bins, by the group's number.
        tree_features: Whether each tree uses each feature, of shape (trees, features).
        has_idle_rows: Whether sampling has made some rows' gradient pairs zero.
    """

    def __init__(
        self,
        forest: Forest,
        nodes: Array,
        groups: dict[int, GroupBins],
        tree_features: Array,
        has_idle_rows: bool,
    ) -> None:
        self.groups = groups
        self.slots = len(nodes)
        self.has_idle_rows = has_idle_rows
        is_at_roots = len(forest.nodes) == forest.tree_count
        self.takes_every_row = is_at_roots and not has_idle_rows
        self.slot_of_node = np.full(len(forest.nodes), NO_SLOT, np.uint32)
        self.trees: list[TreeRequest] = []
        for tree, span in enumerate(forest.tree_spans(nodes)):
            wanted = TreeRequest(tree, slots=span, nodes=nodes[span], bin_matrices=[])
            if not len(wanted.nodes):
                continue
            for position, bins in enumerate(groups.values()):
                is_used = tree_features[tree, bins.features]
                if not is_used.any():
                    continue
                for matrix, columns in bins.bin_columns_to_sum(is_used):
                    wanted.bin_matrices.append((position, matrix, columns))
            if wanted.bin_matrices:
                self.slot_of_node[wanted.nodes] = np.arange(len(wanted.nodes))
                self.trees.append(wanted)

    def zeros(self) -> list[Array]:
        """Return empty histograms for each group: int64 of shape (slots, codes, 2)."""
        return [np.zeros((self.slots, b.code_count, 2), np.int64) for b in self.groups.values()]
