"""A round's sampled rows, copied in one pass into blocks of their own, on which its trees grow."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ooc_storage import SpillHeap, interleave
from ooc_storage.arrays import Array, runs_within

from ...binning.binned import Tile
from ...binning.bins import HeapTiles
from ...features.training_set import TrainingSet
from ...kernels.sampling import list_drawn, take_scaled
from ...rows.gradient_pairs import Pairs
from .passes import FEATURE_BATCH_GROUPS, BinnedRows, RowStep

# The samples of a run of up to this many blocks are joined: few enough to share out well among
# threads. No run crosses a multiple of this count, so the workers' shares may end there.
RUN_BLOCKS = 8
# The most of a block that a run is expected to draw, so that its rows are nearly sure to fit one.
_RUN_FILL = 0.97
# For each row and output, the float32 gradient and hessian that are drawn, their copy in the joined
# block, and that block's gradient pairs.
SAMPLE_OUTPUT_BYTES = 3 * 8


class SampleHeaps(NamedTuple):
    """The storage for a sample's blocks, which every round clears and fills again."""

    positions: SpillHeap
    pairs: SpillHeap
    tiles: SpillHeap


class _Drawn(NamedTuple):
    """One block's part of the sample."""

    block: int
    rows: Array
    first_row: int  # In the joined block.
    derivatives: Array  # Scaled up, of shape (2, outputs, drawn rows).
    tiles: list[Tile]  # The drawn rows of each group, or empty if no tiles were at hand.


class Sample:
    """Copies each round's sampled rows, joining those of a few blocks into one block.

    A joined block takes the number of the first block that it draws on.
    """

    def __init__(self, data: TrainingSet, everything: BinnedRows, heaps: SampleHeaps) -> None:
        self._data = data
        self._all = everything
        self._block_size = data.store.manifest.block_size
        self._heaps = heaps
        self._block_rows: dict[int, int] = {}
        self._tiles = HeapTiles(heaps.tiles, self._block_rows)

    def draw(self, step: RowStep, features: Array) -> BinnedRows:
        """Take `step`, draw the new round's rows, and return a copy of them, at the roots.

        Only the feature groups with a feature in the mask `features` are copied. The copy replaces
        the last round's.
        """
        data = self._data
        everything = self._all
        all_groups = everything.tiles.groups
        self._tiles.groups = all_groups
        groups = np.unique(all_groups.group_of[features]).tolist()
        # The groups whose tiles are held together while a block is visited.
        at_hand = list(dict.fromkeys([*groups, *(route.group for route in step.routes)]))
        if len(at_hand) > FEATURE_BATCH_GROUPS:
            # Too many to hold, so the trees are finished first, from the split columns alone.
            if step.leaf_values is not None:
                everything.advance(replace(step, new_round=None), len(features), data.pool)
                if step.routes:
                    data.passes += 1
            step = RowStep(new_round=step.new_round)
            at_hand = []
        for heap in self._heaps:
            heap.clear()
        self._block_rows.clear()
        pairs = Pairs(self._heaps.pairs, len(data.store.block_rows), everything.gradients.outputs)
        sample = replace(
            everything, tiles=self._tiles, pairs=pairs, positions=self._heaps.positions
        )

        def copy(run: list[int]) -> None:
            for parts in self._draw_run(run, step, groups, at_hand):
                self._join(parts, groups, sample, step.new_round or 0)

        runs = self._runs()
        self._schedule(runs, groups, at_hand, features, step)
        data.pool.map(copy, runs)
        data.passes += 1
        return replace(sample, blocks=sorted(self._block_rows))

    def _runs(self) -> list[list[int]]:
        """Cut the blocks into runs whose samples are each expected to fit one block."""
        blocks = self._all.blocks
        shares = self._all.gradients.sampler.shares
        expected = np.ceil(shares * self._data.store.block_rows)[blocks]
        most_rows = _RUN_FILL * self._block_size
        return [
            blocks[first + run.start : first + run.stop]
            for first in range(0, len(blocks), RUN_BLOCKS)
            for run in runs_within((expected[first : first + RUN_BLOCKS], most_rows))
        ]

    def _schedule(
        self,
        runs: list[list[int]],
        groups: list[int],
        at_hand: list[int],
        features: Array,
        step: RowStep,
    ) -> None:
        """Have the readers prefetch tiles and targets in the order that the threads need them."""
        threads = self._data.pool.count
        if at_hand:  # `_draw_run` reads block by block.
            keys = [[(block, group) for block in run for group in at_hand] for run in runs]
        else:  # `_join` reads group by group.
            keys = [[(block, group) for group in groups for block in run] for run in runs]
        self._all.tiles.schedule(interleave(keys, threads), step.with_split_features(features))
        labels = interleave([[(block, 0) for block in run] for run in runs], threads)
        self._all.gradients.schedule(block for block, _ in labels)

    def _draw_run(
        self, run: Sequence[int], step: RowStep, groups: list[int], at_hand: list[int]
    ) -> Iterator[list[_Drawn]]:
        """Draw a run's rows, and yield the parts of each joined block.

        There is at most one such block, unless chance has drawn too many rows for it.
        """
        everything = self._all
        gradients = self._all.gradients
        parts: list[_Drawn] = []
        count = 0
        for block in run:
            tiles = {group: everything.tiles.get((block, group)) for group in at_hand}
            derivatives = gradients.derivatives(block, everything.finish_trees(block, step, tiles))
            factors = gradients.sampler.factors(block, derivatives)
            rows = np.empty(len(factors), np.uint16)
            drawn_count = list_drawn(factors, rows)
            rows = rows[:drawn_count]
            drawn = np.empty((*derivatives.shape[:2], len(rows)), np.float32)
            take_scaled(derivatives, rows, factors, drawn)
            if count + len(rows) > self._block_size:
                yield parts
                parts = []
                count = 0
            taken = [self._tiles.groups[g].take(tiles[g], rows, count) for g in groups if at_hand]
            parts.append(_Drawn(block, rows, count, drawn, taken))
            count += len(rows)
        if count:
            yield parts

    def _join(
        self, parts: list[_Drawn], groups: list[int], sample: BinnedRows, number: int
    ) -> None:
        """Store `parts` as one block of `sample`, for round `number`."""
        block = parts[0].block
        derivatives = np.concatenate([part.derivatives for part in parts], axis=-1)
        self._block_rows[block] = derivatives.shape[-1]
        self._heaps.pairs.reserve(block, derivatives.shape[1:])
        self._heaps.positions.reserve(block, derivatives.shape[1:])
        sample.pairs.put(block, lambda out: np.copyto(out, derivatives), number, may_round=True)
        sample.positions.save(block, sample.at_roots(block))
        for at, group in enumerate(groups):
            bins = self._tiles.groups[group]
            pieces = [
                part.tiles[at]
                if part.tiles
                else bins.take(self._all.tiles.get((part.block, group)), part.rows, part.first_row)
                for part in parts
            ]
            self._tiles.put((block, group), partial(bins.join, pieces))
