"""Copying a sample's rows, in one pass, into blocks of their own, on which trees then grow."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from ooc_storage import SpillHeap, interleave
from ooc_storage.arrays import Array, runs_within

from ...binning.binned import Tile
from ...binning.bins import HeapTiles
from ...features.training_set import TrainingSet
from .passes import BinnedRows

# The most of a block that a run is expected to draw, so that its rows are nearly sure to fit one.
_RUN_FILL = 0.97

# What goes with the drawn rows beside their bins, by name. The rows are each array's last axis.
RowState = dict[str, Array]


class SampleHeaps(NamedTuple):
    """The storage for a sample's blocks, which every draw clears and fills again."""

    positions: SpillHeap
    pairs: SpillHeap
    tiles: SpillHeap

    def reserve_rows(self, block: int, shape: Sequence[int]) -> None:
        """Make room for a block's gradient pairs and positions, of shape (outputs, rows)."""
        self.pairs.reserve(block, shape)
        self.positions.reserve(block, shape)


class Drawing(NamedTuple):
    """One pass that draws a sample.

    Attributes:
        shares: The expected fraction of each block's rows that is drawn.
        groups: The feature groups to copy.
        at_hand: The groups whose tiles are held together while a block is visited. They are either
            none, or include all of `groups`.
        features: A mask of the features that are read.
        draw: Takes a block and its tiles at hand. Returns its drawn rows, as rising uint16 offsets,
            and their state.
        keep: Takes the number of a block of the copy, and the state of its rows.
    """

    shares: Array
    groups: list[int]
    at_hand: list[int]
    features: Array
    draw: Callable[[int, dict[int, Tile]], tuple[Array, RowState]]
    keep: Callable[[int, RowState], None]


class _Drawn(NamedTuple):
    """One block's part of the sample."""

    block: int
    rows: Array
    first_row: int  # In the joined block.
    state: RowState
    tiles: list[Tile]  # The drawn rows of each group, or empty if no tiles were at hand.


class SampleCopier:
    """Copies the drawn rows of `everything`, joining those of a run of blocks into one block.

    A joined block takes the number of the first block that it draws on. No run crosses a multiple
    of `run_blocks` blocks, so the workers' shares may end there.

    Attributes:
        heaps: Where the copy is.
        tiles: The copy's bins.
    """

    def __init__(
        self, data: TrainingSet, everything: BinnedRows, heaps: SampleHeaps, run_blocks: int
    ) -> None:
        self._data = data
        self._all = everything
        self._block_size = data.store.manifest.block_size
        self._run_blocks = run_blocks
        self._block_rows: dict[int, int] = {}
        self.heaps = heaps
        self.tiles = HeapTiles(heaps.tiles, self._block_rows)

    def copy(self, drawing: Drawing) -> list[int]:
        """Replace the last copy by a new one, and return the numbers of its blocks."""
        for heap in self.heaps:
            heap.clear()
        self._block_rows.clear()
        self.tiles.groups = self._all.tiles.groups

        def copy_run(run: list[int]) -> None:
            for parts in self._draw_run(run, drawing):
                self._join(parts, drawing)

        runs = self._runs(drawing.shares)
        self._schedule(runs, drawing)
        self._data.pool.map(copy_run, runs)
        self._data.passes += 1
        return sorted(self._block_rows)

    def _runs(self, shares: Array) -> list[list[int]]:
        """Cut the blocks into runs whose samples are each expected to fit one block."""
        blocks = self._all.blocks
        expected = np.ceil(shares * self._data.store.block_rows)[blocks]
        most_rows = _RUN_FILL * self._block_size
        return [
            blocks[first + run.start : first + run.stop]
            for first in range(0, len(blocks), self._run_blocks)
            for run in runs_within((expected[first : first + self._run_blocks], most_rows))
        ]

    def _schedule(self, runs: list[list[int]], drawing: Drawing) -> None:
        """Have the readers prefetch tiles and targets in the order that the threads need them."""
        threads = self._data.pool.count
        if drawing.at_hand:  # `_draw_run` reads block by block.
            keys = [[(block, group) for block in run for group in drawing.at_hand] for run in runs]
        else:  # `_join` reads group by group.
            keys = [[(block, group) for group in drawing.groups for block in run] for run in runs]
        self._all.tiles.schedule(interleave(keys, threads), drawing.features)
        labels = interleave([[(block, 0) for block in run] for run in runs], threads)
        self._all.gradients.schedule(block for block, _ in labels)

    def _draw_run(self, run: Sequence[int], drawing: Drawing) -> Iterator[list[_Drawn]]:
        """Draw a run's rows, and yield the parts of each joined block.

        There is at most one such block, unless chance has drawn too many rows for it.
        """
        parts: list[_Drawn] = []
        count = 0
        for block in run:
            tiles = {group: self._all.tiles.get((block, group)) for group in drawing.at_hand}
            rows, state = drawing.draw(block, tiles)
            if count + len(rows) > self._block_size:
                yield parts
                parts = []
                count = 0
            taken = [
                self.tiles.groups[g].take(tiles[g], rows, count) for g in drawing.groups if tiles
            ]
            parts.append(_Drawn(block, rows, count, state, taken))
            count += len(rows)
        if count:
            yield parts

    def _join(self, parts: list[_Drawn], drawing: Drawing) -> None:
        """Store `parts` as one block of the copy."""
        block = parts[0].block
        self._block_rows[block] = sum(len(part.rows) for part in parts)
        state = {
            name: np.concatenate([part.state[name] for part in parts], axis=-1)
            for name in parts[0].state
        }
        drawing.keep(block, state)
        for at, group in enumerate(drawing.groups):
            bins = self.tiles.groups[group]
            pieces = [
                part.tiles[at]
                if part.tiles
                else bins.take(self._all.tiles.get((part.block, group)), part.rows, part.first_row)
                for part in parts
            ]
            self.tiles.put((block, group), partial(bins.join, pieces))
