"""Split search with local proposals: candidates from each node's own rows, at every level."""

from collections.abc import Iterator
from typing import ClassVar, NamedTuple

import numpy as np

from ooc_storage.arrays import Array, runs_within
from ooc_storage.buffers.reader import PrefetchingReader
from ooc_storage.buffers.spill import SpillArrays
from ooc_storage.format.tiles import SortedTile

from ..binning.cuts import Cuts, sketch_size, summary_picks
from ..binning.sketch import ENTRY_BYTES, Sketch, held_summaries
from ..features.dense import DenseBlocks
from ..features.training_set import TrainingSet
from ..kernels.local import add_by_value
from ..kernels.splits import Best
from ..params import Params
from ..rows.gradient_pairs import scales
from ..rows.gradients import Gradients
from .by_value import ValueRows
from .forest import Forest, Level
from .splitter import (
    BIN_BYTES,
    RoundLimits,
    in_real_units,
    no_splits,
    part_of,
    scoring_for,
    search_bins,
)


class _Nodes(NamedTuple):
    """Consecutive open nodes of one tree."""

    tree: int
    first_slot: int
    span: slice  # Of the level.

    @property
    def size(self) -> int:
        return int(self.span.stop - self.span.start)


class _Job(NamedTuple):
    """What one pair of passes searches: the first sketches, and the second sums."""

    group: int
    features: Array
    nodes: list[_Nodes]


def column_bytes(
    listed: Array,
    categories: Array,
    nodes: int,
    blocks: int,
    bins: int,
    threads: int,
    is_shared: bool,
) -> Array:
    """What searching each column takes. `categories` is 0 for a numeric one."""
    entries = np.minimum(nodes * sketch_size(blocks, bins), listed + nodes) * (categories == 0)
    numeric = np.minimum(nodes * (bins + 1), listed + 2 * nodes)
    histograms = np.where(categories > 0, nodes * (categories + 1), numeric)
    # Summaries wait at each level of the merge, and each thread holds two and their merge.
    sketching = (entries + nodes) * ENTRY_BYTES * (held_summaries(blocks, is_shared) + 3 * threads)
    return np.maximum(sketching, histograms * BIN_BYTES * (threads + 1))


class SlotRows(ValueRows):
    """Rows that keep, block by block, their slot: their place among each tree's open nodes."""

    def __init__(
        self, data: TrainingSet, dense: DenseBlocks, gradients: Gradients, slots: SpillArrays
    ) -> None:
        super().__init__(data, dense, gradients)
        self.slots = slots

    def descend(self, forest: Forest, level: Level) -> None:
        slots_of = self._open_slots(forest, level)

        def place(block: int) -> None:
            slots = self.slots.blank(block)
            slots[:] = slots_of(block)
            self.slots.save(block, slots)

        self._data.pool.map(place, self._data.store.blocks)


class LocalSplitter:
    """Reads each column twice a level: to sketch every node's values, and to sum them."""

    prunes_afterwards: ClassVar[bool] = False

    def __init__(
        self,
        data: TrainingSet,
        params: Params,
        tiles: PrefetchingReader[SortedTile],
        rows: SlotRows,
        limits: RoundLimits,
    ) -> None:
        self._data = data
        self._params = params
        self._tiles = tiles
        self._rows = rows
        self._histogram_bytes = limits.histogram_bytes

    def best_splits(self, forest: Forest, level: Level) -> tuple[Best, Array]:
        data = self._data
        best = no_splits(level, data, self._params)
        totals = np.zeros((len(level.nodes), 2), np.int64)
        jobs = list(self._jobs(forest, level))
        for job in jobs:
            self._search(job, level, best, totals)
        data.passes += 2 * int(np.bincount([job.group for job in jobs]).max())
        return best, in_real_units(totals, scoring_for(self._params, self._rows.exponents))

    def _jobs(self, forest: Forest, level: Level) -> Iterator[_Job]:
        """Fit the level in memory: first with fewer columns at a time, then with fewer nodes."""
        used = level.used_features
        spans = forest.tree_spans(level.nodes)
        for group, span in enumerate(self._data.store.groups):
            if not len(features := span.start + np.flatnonzero(used[span.start : span.stop])):
                continue
            size = len(level.nodes)
            room = self._histogram_bytes
            while (needs := self._bytes(features, size, len(spans))).max() > room and size > 1:
                size = (size + 1) // 2
            for run in runs_within((needs, room)):
                for first in range(0, len(level.nodes), size):
                    nodes = [
                        _Nodes(tree, start - own.start, slice(start, stop))
                        for tree, own in enumerate(spans)
                        if (start := max(first, own.start)) < (stop := min(first + size, own.stop))
                    ]
                    yield _Job(group, features[run.start : run.stop], nodes)

    def _bytes(self, features: Array, nodes: int, trees: int) -> Array:
        data = self._data
        listed = data.store.listed_counts[features] * min(nodes, trees)
        return column_bytes(
            listed=listed,
            categories=data.category_counts[features],
            nodes=nodes,
            blocks=len(data.store.all_blocks),
            bins=self._params.bins,
            threads=data.pool.most,
            is_shared=data.pool.communicator.size > 1,
        )

    def _search(self, job: _Job, level: Level, best: Best, totals: Array) -> None:
        self._tiles.schedule((block, job.group) for block in self._data.store.blocks)
        scoring = scoring_for(self._params, self._rows.exponents)
        width = len(job.features)
        cuts = self._propose(job)
        for nodes, (edges, starts), sums in zip(job.nodes, cuts, self._sum(job, cuts), strict=True):
            for at in range(nodes.size):
                node = slice(nodes.span.start + at, nodes.span.start + at + 1)
                search_bins(
                    sums[None],
                    job.features,
                    Cuts(edges, starts[at * width : (at + 1) * width + 1]),
                    level.allowed(node, job.features),
                    self._data,
                    self._params,
                    scoring,
                    part_of(best, node),
                    totals[node],
                )

    def _views(self, job: _Job, block: int) -> Iterator[tuple[Array, Array]]:
        """The block's slots and pairs, for each of the job's runs of nodes."""
        slots = self._rows.slots.load(block)
        pairs = self._rows.pairs.load(block)
        for nodes in job.nodes:
            # Earlier slots wrap around, and so are out of range like the later ones.
            own = slots[nodes.tree] - np.uint32(nodes.first_slot)
            yield own, pairs[nodes.tree].view(np.float32).reshape(-1, 2)

    def _propose(self, job: _Job) -> list[Cuts]:
        data = self._data
        bins = self._params.bins
        blocks = data.store.blocks
        is_category = data.is_category[job.features]
        numeric = job.features[~is_category] - data.store.groups[job.group].start
        sketches = [Sketch(sketch_size(len(data.store.all_blocks), bins)) for _ in job.nodes]

        def visit(number: int) -> None:
            tile = self._tiles.get((blocks[number], job.group))
            views = self._views(job, blocks[number])
            for sketch, nodes, (slots, pairs) in zip(sketches, job.nodes, views, strict=True):
                place = data.store.first_number + number
                sketch.add_nodes(place, tile, numeric, pairs[:, 1].copy(), slots, nodes.size)

        data.pool.map(visit, range(len(blocks)))
        picks = summary_picks(is_category)
        sizes = np.where(is_category, data.category_counts[job.features], bins)

        def cuts(nodes: _Nodes, sketch: Sketch) -> Cuts:
            """The summaries are ordered by column, and the cuts by node."""
            by_node = np.where(is_category, -1, picks * nodes.size + np.arange(nodes.size)[:, None])
            summaries = sketch.result(data.pool.communicator)
            return Cuts.of(summaries, by_node.ravel(), np.tile(sizes, nodes.size))

        return [*map(cuts, job.nodes, sketches)]

    def _sum(self, job: _Job, cuts: list[Cuts]) -> list[Array]:
        data = self._data
        scale = scales(self._rows.exponents)
        columns = job.features - data.store.groups[job.group].start

        def add_blocks(blocks: Iterator[int]) -> list[Array]:
            sums = [np.zeros((len(own.edges), 2), np.int64) for own in cuts]
            for block in blocks:
                tile = self._tiles.get((block, job.group))
                for own, out, view in zip(cuts, sums, self._views(job, block), strict=True):
                    add_by_value(tile, columns, *view, scale, *own, out)
            return sums

        by_thread = data.pool.share(data.store.blocks, add_blocks)
        own = [sum(others, first) for first, *others in zip(*by_thread, strict=True)]
        return [*map(data.pool.communicator.sum_in_place, own)]
