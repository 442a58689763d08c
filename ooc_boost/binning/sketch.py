"""Merging the blocks' quantile summaries, with a result that does not depend on their timing."""

import math
import threading
from collections.abc import Sequence

import numpy as np

from ooc_storage.arrays import Array, offsets_of
from ooc_storage.format.tiles import SortedTile
from ooc_storage.runtime.communicator import SINGLE_PROCESS, Communicator

from ..kernels import sketch as kernels
from ..kernels.sketch import Summaries
from .sort_keys import sort_keys, split_keys

ENTRY_BYTES = 12
_Waiting = dict[tuple[int, int], Summaries]  # By level, and place in that level.


def merge_levels(blocks: int) -> int:
    """How often a value's summary is pruned: in its block, and at each level of the merge."""
    return 1 + math.ceil(math.log2(max(blocks, 1)))


def held_summaries(blocks: int, is_shared: bool) -> int:
    """The most summaries that a sketch holds at once.

    One waits at each level of the merge. On a cluster, one waits at each end of a worker's
    share, and as many again arrive from another worker.
    """
    return merge_levels(blocks) * (5 if is_shared else 1)


def summary_size(blocks: int, rank_error: float) -> int:
    """The size that keeps the rank error within `rank_error` of the total weight."""
    return math.ceil(merge_levels(blocks) / rank_error)


class Sketch:
    """Merges in a binary tree over block numbers, each pair as soon as both halves are there."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._waiting: _Waiting = {}
        self._lock = threading.Lock()

    def add_tile(self, block: int, tile: SortedTile, columns: Array, row_weights: Array) -> None:
        out = _room(tile.present_ends[columns] - tile.starts[columns] + 1, self.size)
        kernels.summarise_tile(tile, columns, row_weights, self.size, out)
        self.add(block, out)

    def add_nodes(
        self,
        block: int,
        tile: SortedTile,
        columns: Array,
        row_weights: Array,
        slots: Array,
        nodes: int,
    ) -> None:
        """Summarise each column once for each node: the rows whose slot is 0, 1, and so on."""
        out = _room(tile.present_ends[columns] - tile.starts[columns] + nodes, self.size, nodes)
        if len(columns):
            kernels.summarise_nodes(tile, columns, slots, row_weights, self.size, out)
        self.add(block, out)

    def add(self, block: int, summaries: Summaries) -> None:
        """Blocks are numbered from 0 without gaps. No summary may be longer than `size`."""
        self._add(0, block, summaries)

    def result(self, communicator: Communicator = SINGLE_PROCESS) -> Summaries:
        """Of every worker's blocks."""
        return communicator.allreduce(self._waiting, self._absorb, self._collapse)

    def _absorb(self, ours: _Waiting, theirs: _Waiting) -> _Waiting:
        while theirs:
            (level, index), summaries = theirs.popitem()
            self._add(level, index, summaries)
        return ours

    def _add(self, level: int, index: int, summaries: Summaries) -> None:
        while True:
            with self._lock:
                other = self._waiting.pop((level, index ^ 1), None)
                if other is None:
                    self._waiting[level, index] = summaries
                    return
            summaries = self._merge(summaries, other)
            level = level + 1
            index = index // 2

    def _collapse(self, waiting: _Waiting) -> Summaries:
        merged, *larger = (waiting[key] for key in sorted(waiting))
        for summaries in larger:
            merged = self._merge(summaries, merged)
        return merged

    def _merge(self, first: Summaries, second: Summaries) -> Summaries:
        out = _room(np.diff(first.bounds) + np.diff(second.bounds), self.size)
        kernels.merge_summaries(first, second, self.size, out)
        return out


def summarise_values(values: Array, weightings: Sequence[Array]) -> Summaries:
    """Lossless summaries of unsorted values, one for each way of weighting them."""
    keys = sort_keys(values, np.arange(len(values), dtype=np.uint32))
    keys.sort()
    ordered = np.empty(len(values), np.float32)
    order = np.empty(len(values), np.intp)
    split_keys(keys, ordered, order)
    starts = np.flatnonzero(np.concatenate([[True], ordered[1:] != ordered[:-1]]))[: len(values)]
    sums = [np.add.reduceat(weights[order], starts) for weights in weightings]
    return Summaries(
        np.concatenate([ordered[starts[weights > 0]] for weights in sums]),
        np.concatenate([weights[weights > 0] for weights in sums]),
        offsets_of([np.count_nonzero(weights > 0) for weights in sums]),
    )


def _room(lengths: Array, size: int, summaries_each: int = 1) -> Summaries:
    total = int(np.minimum(lengths, size * summaries_each).sum())
    bounds = np.zeros(len(lengths) * summaries_each + 1, np.int64)
    return Summaries(np.empty(total, np.float32), np.empty(total, np.float64), bounds)
