"""A weighted quantile sketch, whose result does not depend on the order in which blocks arrive.

This module decides which summaries to merge. `kernels/sketch.py` makes, merges and prunes them.
"""

import math
import threading
from collections.abc import Sequence

import numpy as np

from ooc_storage import SortedTile, TileSummary
from ooc_storage.arrays import Array, offsets_of
from ooc_storage.runtime.communicator import SINGLE_PROCESS, Communicator

from ..kernels import sketch as kernels
from ..kernels.sketch import Scratch, Summaries, scratch_for
from .sort_keys import sort_keys, split_keys

ENTRY_BYTES = 12  # A float32 value and a float64 weight.
# Summaries that wait for their sibling in the merge tree, by (level, index in that level).
_Waiting = dict[tuple[int, int], Summaries]


def merge_levels(blocks: int) -> int:
    """How often a value's summary is pruned: in its block, and at each level of the merge."""
    return 1 + math.ceil(math.log2(max(blocks, 1)))


def held_summaries(blocks: int, is_shared: bool) -> int:
    """The most summaries of one column that a sketch holds at once.

    One waits at each level of the merge. On a cluster (`is_shared`), one waits at each end of a
    worker's share of the blocks, and as many again arrive from another worker.
    """
    return merge_levels(blocks) * (5 if is_shared else 1)


def summary_size(blocks: int, rank_error: float) -> int:
    """The entries per summary that keep the rank error within `rank_error` of the total weight."""
    return math.ceil(merge_levels(blocks) / rank_error)


class Sketch:
    """Quantile summaries of several columns, merged over blocks and pruned to `size` entries.

    Threads may add blocks in any order. The merges follow a fixed binary tree over block numbers,
    and each is made as soon as both its halves are there.
    """

    def __init__(self, size: int) -> None:
        self.size = size
        self._waiting: _Waiting = {}
        self._lock = threading.Lock()

    def add_tile(self, block: int, tile: SortedTile, columns: Array, row_weights: Array) -> None:
        """Add a summary of each of the tile's `columns`. `row_weights` has shape (rows,)."""
        # The extra entry is for the zeros that the tile does not store.
        lengths = tile.present_ends[columns] - tile.starts[columns] + 1
        out = _allocate_summaries(lengths, self.size)
        scratch = scratch_for(tile.row_count)
        kernels.summarise_tile(tile, columns, row_weights, self.size, scratch, out)
        self.add(block, out)

    def add_tile_summary(self, block: int, stored: TileSummary, columns: Array) -> None:
        """Do as `add_tile` for unweighted rows, from the summary that the tile's build stored."""
        lengths = np.diff(stored.bounds)[columns]
        out = _allocate_summaries(lengths, self.size)
        kernels.prune_tile_summary(stored, columns, self.size, _scratch(lengths), out)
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
        """Add a summary for each of the tile's `columns` in each of `nodes` tree nodes.

        `slots`, of shape (rows,), has each row's node. Rows with a slot of `nodes` or more are left
        out. The summaries are ordered by column, and then by node.
        """
        lengths = tile.present_ends[columns] - tile.starts[columns] + nodes
        out = _allocate_summaries(lengths, self.size, summaries_each=nodes)
        if len(columns):
            kernels.summarise_nodes(tile, columns, slots, row_weights, self.size, out)
        self.add(block, out)

    def add(self, block: int, summaries: Summaries) -> None:
        """Add one block's summaries, none of which may be longer than `size`.

        Blocks are numbered from 0 without gaps, across all workers.
        """
        self._add(0, block, summaries)

    def result(self, communicator: Communicator = SINGLE_PROCESS) -> Summaries:
        """Return the merged summaries of all workers' blocks. Every worker must call this."""
        return communicator.allreduce(self._waiting, merge=self._absorb, finish=self._collapse)

    def _absorb(self, ours: _Waiting, theirs: _Waiting) -> _Waiting:
        """Move another worker's summaries into `ours`, which is `self._waiting`."""
        while theirs:
            (level, index), summaries = theirs.popitem()
            self._add(level, index, summaries)
        return ours

    def _add(self, level: int, index: int, summaries: Summaries) -> None:
        """Merge up the tree while the sibling is there, and leave the result waiting."""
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
        """Merge the summaries that never got a sibling, from the lowest level up."""
        merged, *larger = (waiting[key] for key in sorted(waiting))
        for summaries in larger:
            merged = self._merge(summaries, merged)
        return merged

    def _merge(self, first: Summaries, second: Summaries) -> Summaries:
        lengths = np.diff(first.bounds) + np.diff(second.bounds)
        out = _allocate_summaries(lengths, self.size)
        kernels.merge_summaries(first, second, self.size, _scratch(lengths), out)
        return out


def summarise_values(values: Array, weightings: Sequence[Array]) -> Summaries:
    """Return lossless summaries of unsorted float32 `values`, one for each of `weightings`.

    A weighting has a weight for each value. Its summary omits values of no positive weight.
    """
    keys = sort_keys(values, np.arange(len(values), dtype=np.uint32))
    keys.sort()
    ordered = np.empty(len(values), np.float32)
    order = np.empty(len(values), np.intp)
    split_keys(keys, ordered, order)
    # Where each run of equal values starts. The slice leaves none if there are no values.
    starts = np.flatnonzero(np.concatenate([[True], ordered[1:] != ordered[:-1]]))[: len(values)]
    sums = [np.add.reduceat(weights[order], starts) for weights in weightings]
    return Summaries(
        values=np.concatenate([ordered[starts[weights > 0]] for weights in sums]),
        weights=np.concatenate([weights[weights > 0] for weights in sums]),
        bounds=offsets_of([np.count_nonzero(weights > 0) for weights in sums]),
    )


def _scratch(lengths: Array) -> Scratch:
    return scratch_for(int(lengths.max(initial=0)))


def _allocate_summaries(lengths: Array, size: int, summaries_each: int = 1) -> Summaries:
    """Allocate a kernel's output. `lengths` bounds each column's entries before pruning."""
    total = int(np.minimum(lengths, size * summaries_each).sum())
    bounds = np.zeros(len(lengths) * summaries_each + 1, np.int64)
    return Summaries(np.empty(total, np.float32), np.empty(total, np.float64), bounds)
