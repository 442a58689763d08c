"""Split search with local proposals: candidates from each node's own rows, at every level."""

from collections.abc import Iterator
from typing import ClassVar, NamedTuple

import numpy as np

from ooc_storage import PrefetchingReader, SortedTile, SpillArrays
from ooc_storage.arrays import Array, runs_within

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
from .splitter import BIN_BYTES, in_real_units, no_splits, part_of, scoring_for, search_bins

_LARGEST_BYTE = 255


class _Nodes(NamedTuple):
    """Consecutive open nodes of one tree."""

    tree: int
    first_slot: int  # The first node's index among the tree's open nodes.
    span: slice  # Their positions in `Level.nodes`.

    @property
    def size(self) -> int:
        """The number of nodes."""
        return int(self.span.stop - self.span.start)


class _Job(NamedTuple):
    """Some features of one column group, and some nodes, that fit in memory together.

    A job takes two passes: the first sketches the values, and the second builds the histograms.
    """

    group: int
    features: Array
    nodes: list[_Nodes]


def _nodes_by_tree(tree_spans: list[slice], first: int, end: int) -> list[_Nodes]:
    """Cut the level's nodes from `first` up to `end` into one run for each tree that has some."""
    runs = []
    for tree, span in enumerate(tree_spans):
        start = max(first, span.start)
        stop = min(end, span.stop)
        if start < stop:
            runs.append(_Nodes(tree, first_slot=start - span.start, span=slice(start, stop)))
    return runs


def column_bytes(
    stored_counts: Array,
    categories: Array,
    nodes: int,
    blocks: int,
    bins: int,
    threads: int,
    is_shared: bool,
) -> Array:
    """Return the peak memory, in bytes, of searching each column for `nodes` nodes at once.

    Args:
        stored_counts: Each column's number of stored entries, counted once for each tree.
        categories: Each column's number of categories, or 0 for a numeric one.
        nodes: The number of nodes.
        blocks: The number of blocks in the table.
        bins: The most bins that a numeric column gets in one node.
        threads: The number of threads.
        is_shared: Whether the table is shared among several workers.
    """
    entries = np.minimum(nodes * sketch_size(blocks, bins), stored_counts + nodes)
    entries = np.where(categories == 0, entries, 0)  # Categorical columns are not sketched.
    numeric = np.minimum(nodes * (bins + 1), stored_counts + 2 * nodes)
    histograms = np.where(categories > 0, nodes * (categories + 1), numeric)
    # Summaries wait at each level of the merge, and each thread holds two and their merge.
    summaries = held_summaries(blocks, is_shared) + 3 * threads
    sketching = (entries + nodes) * ENTRY_BYTES * summaries
    return np.maximum(sketching, histograms * BIN_BYTES * (threads + 1))


class SlotRows(ValueRows):
    """The `TrainingRows` of local `approx`.

    `slots` has an array of shape (trees, rows) for each block: the index of each row's node among
    the tree's open nodes.
    """

    def __init__(
        self, data: TrainingSet, dense: DenseBlocks, gradients: Gradients, slots: SpillArrays
    ) -> None:
        super().__init__(data, dense, gradients)
        self.slots = slots

    def descend(self, forest: Forest, level: Level) -> None:
        """Compute and save every row's slots for `level`, in one pass."""
        slots_of = self._open_slots(forest, level)

        def save_slots(block: int) -> None:
            slots = self.slots.blank(block)
            slots[:] = slots_of(block)
            self.slots.save(block, slots)

        self._data.pool.map(save_slots, self._data.store.blocks)


class LocalSplitter:
    """The `Splitter` of local `approx`, which proposes new cuts for every node.

    It reads each column twice a level: to sketch every node's values, and to build the histograms.
    """

    prunes_afterwards: ClassVar[bool] = False

    def __init__(
        self,
        data: TrainingSet,
        params: Params,
        tiles: PrefetchingReader[SortedTile],
        rows: SlotRows,
    ) -> None:
        self._data = data
        self._params = params
        self._tiles = tiles
        self._rows = rows

    def best_splits(self, forest: Forest, level: Level, room: int) -> tuple[Best, Array]:
        """Return each open node's best split, and its sums of gradients and hessians."""
        data = self._data
        best = no_splits(level, data, self._params)
        totals = np.zeros((len(level.nodes), 2), np.int64)
        jobs = list(self._jobs(forest, level, room))
        for job in jobs:
            self._search(job, level, best, totals)
        jobs_per_group = np.bincount([job.group for job in jobs])
        data.passes += 2 * int(jobs_per_group.max())
        return best, in_real_units(totals, scoring_for(self._params, self._rows.exponents))

    def _jobs(self, forest: Forest, level: Level, room: int) -> Iterator[_Job]:
        """Fit the level in memory: first with fewer columns at a time, then with fewer nodes."""
        used = level.used_features
        spans = forest.tree_spans(level.nodes)
        for group, span in enumerate(self._data.store.groups):
            features = span.start + np.flatnonzero(used[span.start : span.stop])
            if not len(features):
                continue
            size = len(level.nodes)
            needs = self._bytes(features, size, len(spans))
            while needs.max() > room and size > 1:
                size = (size + 1) // 2
                needs = self._bytes(features, size, len(spans))
            for run in runs_within((needs, room)):
                for first in range(0, len(level.nodes), size):
                    nodes = _nodes_by_tree(spans, first, first + size)
                    yield _Job(group, features[run.start : run.stop], nodes)

    def _bytes(self, features: Array, nodes: int, trees: int) -> Array:
        data = self._data
        stored_counts = data.store.stored_counts[features] * min(nodes, trees)
        return column_bytes(
            stored_counts=stored_counts,
            categories=data.category_counts[features],
            nodes=nodes,
            blocks=len(data.store.all_blocks),
            bins=self._params.bins,
            threads=data.pool.most,
            is_shared=data.pool.communicator.size > 1,
        )

    def _search(self, job: _Job, level: Level, best: Best, totals: Array) -> None:
        """Run the job's two passes, and update its nodes' entries in `best` and `totals`."""
        self._tiles.schedule((block, job.group) for block in self._data.store.blocks)
        scoring = scoring_for(self._params, self._rows.exponents)
        width = len(job.features)
        cuts = self._propose(job)
        for nodes, (edges, starts), sums in zip(job.nodes, cuts, self._sum(job, cuts), strict=True):
            for at in range(nodes.size):
                node = slice(nodes.span.start + at, nodes.span.start + at + 1)
                search_bins(
                    histograms=sums[None],
                    features=job.features,
                    cuts=Cuts(edges, starts[at * width : (at + 1) * width + 1]),
                    allowed=level.allowed(node, job.features),
                    data=self._data,
                    params=self._params,
                    scoring=scoring,
                    best=part_of(best, node),
                    totals=totals[node],
                )

    def _views(self, job: _Job, block: int) -> Iterator[tuple[Array, Array]]:
        """For each of the job's runs of nodes, yield the block's slots and gradient pairs.

        The slots count from the run's first node. The pairs are float32 of shape (rows, 2).
        """
        slots = self._rows.slots.load(block)
        pairs = self._rows.pairs.load(block)
        for nodes in job.nodes:
            # Earlier slots wrap around, and so are out of range like the later ones.
            own = slots[nodes.tree] - np.uint32(nodes.first_slot)
            if nodes.size <= _LARGEST_BYTE:  # Bytes leave more of the cache to the pairs.
                own = np.minimum(own, _LARGEST_BYTE).astype(np.uint8)
            yield own, pairs[nodes.tree].view(np.float32).reshape(-1, 2)

    def _propose(self, job: _Job) -> list[Cuts]:
        """Sketch each node's values, weighted by hessian, and return each run of nodes' cuts."""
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
                position = data.store.first_number + number
                sketch.add_nodes(position, tile, numeric, pairs[:, 1].copy(), slots, nodes.size)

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
        """Return each run of nodes' histograms, of shape (bins, 2) and laid out like its cuts."""
        data = self._data
        scale = scales(self._rows.exponents)
        columns = job.features - data.store.groups[job.group].start

        def add_blocks(blocks: Iterator[int]) -> list[Array]:
            sums = [np.zeros((len(own.edges), 2), np.int64) for own in cuts]
            for block in blocks:
                tile = self._tiles.get((block, job.group))
                views = self._views(job, block)
                for (edges, starts), out, (slots, pairs) in zip(cuts, sums, views, strict=True):
                    add_by_value(tile, columns, slots, pairs, scale, edges, starts, out)
            return sums

        by_thread = data.pool.share(data.store.blocks, add_blocks)
        worker_sums = [sum(others, first) for first, *others in zip(*by_thread, strict=True)]
        return [data.pool.communicator.sum_in_place(sums) for sums in worker_sums]
