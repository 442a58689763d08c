"""Split search over histograms, for `hist` and `approx`."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from ooc_storage.arrays import Array, ceil_div, even_ranges
from ooc_storage.buffers.reader import interleave
from ooc_storage.buffers.spill import SpillArrays
from ooc_storage.runtime.thread_pool import ThreadPool

from ...binning.binned import GroupBins
from ...binning.bins import BinnedTiles, RoundBins
from ...binning.cuts import Cuts
from ...features.training_set import TrainingSet
from ...kernels.histogram import add_siblings
from ...kernels.splits import Best
from ...params import Params
from ...rows.gradient_pairs import Exponents
from ...rows.gradients import Gradients
from ..forest import Forest, Level
from ..splitter import (
    BIN_BYTES,
    best_of,
    in_real_units,
    no_splits,
    part_of,
    scoring_for,
    search_bins,
)
from .passes import BAND_GROUPS, BinnedRows, RowStep
from .routes import plan_routes
from .sample_copy import Sample, SampleHeaps
from .summing import Adder, Request

# Scanning fewer bins than this is quicker than handing them to another thread.
_SHARED_SCAN_BINS = 50_000


def working_copies(threads: int) -> float:
    """Each thread sums one child of every pair, and then both children are laid out."""
    return 1.5 * threads


@dataclass(frozen=True)
class _Band:
    """Column groups whose histograms are built together, for one batch of nodes at a time."""

    groups: list[int]
    batches: list[slice]


@dataclass
class _LevelSearch:
    forest: Forest
    level: Level
    totals: Array
    parents: dict[int, Array]  # The histograms that the level above kept, by group.
    first_parent: int
    keeps: set[int]


class HistogramSplitter:
    prunes_afterwards: ClassVar[bool] = False

    def __init__(
        self,
        data: TrainingSet,
        tiles: BinnedTiles,
        gradients: Gradients,
        positions: SpillArrays,
        heaps: SampleHeaps | None,
        params: Params,
    ) -> None:
        """With `heaps`, a sampled round grows on a copy of its rows."""
        self._data = data
        self._tiles = tiles
        self._gradients = gradients
        self._params = params
        rows = BinnedRows(data.store.blocks, tiles, gradients.pairs, positions, gradients, Adder())
        self._rows = self._all_rows = rows
        self._sample = None if heaps is None else Sample(data, rows, heaps)
        self._one_thread = ThreadPool(1)
        self._communicator = data.pool.communicator
        self.histogram_bytes = 0
        # Subtraction needs a tree's features at every level, which pays only if most are used.
        self._follows_levels = params.colsample_bylevel <= 0.5
        self._step: RowStep | None = None
        self._exponents: Exponents = (0, 0)
        self._kept: dict[int, Array] = {}
        self._last_nodes = np.empty(0, np.intp)

    def begin_round(self, number: int, tree_features: Array) -> None:
        self._tree_features = tree_features
        self._rows = self._all_rows
        self._gradients.sampler.begin_round(number)
        sample = self._sample if self._gradients.sampler.is_sampling else None
        is_first = self._step is None
        if self._gradients.looks_across:
            if self._step is not None:
                self._take_apart(self._step)
            self._step = None
            self._gradients.survey(self._data.pool)
        self._step = replace(self._step or RowStep(), new_round=number)
        if isinstance(self._tiles, RoundBins):
            self._advance()
            self._tiles.refresh(self._gradients.sketch_weights)
        elif is_first and sample is None:
            self._advance()
        if sample is not None:
            self._rows = sample.draw(self._step or RowStep(new_round=number), self._used_features)
            self._step = None
            self._exponents = self._rows.pairs.common_exponents(self._communicator)

    def best_splits(self, forest: Forest, level: Level) -> tuple[Best, Array]:
        if level.depth:
            self._step = self._routing(forest)
        if self._follows_levels:
            self._tree_features = level.tree_masks
        used = self._used_features
        groups = np.unique(self._tiles.groups.group_of[used]).tolist()
        parents = self._kept if level.depth else {}
        room = self.histogram_bytes - sum(parent.nbytes for parent in parents.values())
        keeps = self._groups_to_keep(groups, level, room)
        room -= sum(map(self._node_bytes, keeps)) * len(level.nodes)
        first_parent = int(self._last_nodes[0]) if level.depth else 0
        totals = np.zeros((len(level.nodes), 2), np.int64)
        search = _LevelSearch(forest, level, totals, parents, first_parent, keeps)
        self._kept = {}
        self._last_nodes = level.nodes
        bands = self._bands(groups, len(level.nodes), room)
        pool = self._data.pool
        is_wide = len(bands) > 1 and len(bands) >= min(2 * pool.count, len(self._rows.blocks))
        if is_wide and self._communicator.size == 1:
            # Each thread takes whole bands, and so needs no second copy of them.
            self._advance()
            runs = [self._rows.keys(band.groups) for band in bands]
            self._rows.tiles.schedule(interleave(runs, pool.count), used)
            best = best_of(pool.share(bands, lambda drawn: self._search(search, drawn, True)))
        else:
            best = self._search(search, iter(bands), False)
        self._count_passes(max(len(band.batches) for band in bands))
        return best, in_real_units(search.totals, scoring_for(self._params, self._exponents))

    def row_nodes(self, forest: Forest) -> Callable[[int], Array]:
        if len(self._last_nodes):
            self._take_apart(self._last_routing(forest))
        return lambda block: self._all_rows.positions.load(block)[0]

    def end_round(self, forest: Forest) -> None:
        values = forest.nodes["value"][forest.owners()]
        self._step = replace(self._last_routing(forest), leaf_values=values)

    def _last_routing(self, forest: Forest) -> RowStep:
        """What takes all the rows to their leaves. It is given once, and is then nothing."""
        step = self._routing(forest)
        if self._rows is not self._all_rows:
            routes = plan_routes(forest, forest.splits_by_level(), self._tiles.groups)
            step = RowStep(routes, from_roots=True)
        self._rows = self._all_rows
        self._kept = {}
        self._last_nodes = self._last_nodes[:0]
        return step

    def _take_apart(self, step: RowStep) -> None:
        """In a pass of its own, which reads only the columns that were split on."""
        self._all_rows.advance(step, len(self._data.features), self._data.pool)
        self._data.passes += bool(step.routes)

    @property
    def _used_features(self) -> Array:
        return np.asarray(self._tree_features.any(axis=0))

    def _routing(self, forest: Forest) -> RowStep:
        parents = forest.splits_among(self._last_nodes)
        return RowStep(plan_routes(forest, [parents], self._tiles.groups))

    def _count_passes(self, passes: int) -> None:
        self._data.passes += passes if self._rows is self._all_rows else 0

    def _advance(self) -> None:
        if self._step is not None:
            self._rows.advance(self._step, len(self._data.features), self._data.pool)
            self._count_passes(bool(self._step.routes))
            self._step = None
            self._exponents = self._rows.pairs.common_exponents(self._communicator)

    def _node_bytes(self, group: int) -> int:
        return self._tiles.groups[group].histogram_bins * BIN_BYTES

    def _groups_to_keep(self, groups: list[int], level: Level, room: int) -> set[int]:
        """Those whose histograms stay, so that the next level builds only the smaller children."""
        if level.depth + 1 == self._params.depth_limit or self._follows_levels:
            return set()
        each = [self._node_bytes(group) * len(level.nodes) for group in groups]
        # Building comes first, unless it would need more than half of the room.
        building = max(each) * working_copies(self._data.pool.most)
        return set(groups[: np.count_nonzero(np.cumsum(each) <= room - min(building, room / 2))])

    def _bands(self, groups: list[int], nodes: int, room: int) -> list[_Band]:
        """Fit the level in memory: first with fewer groups at a time, then with fewer nodes."""
        threads = self._data.pool.most
        room = int(room / working_copies(threads))
        width = min(BAND_GROUPS, max(1, room // (nodes * max(map(self._node_bytes, groups)))))
        if len(self._rows.blocks) < threads and self._communicator.size == 1:
            width = min(width, ceil_div(len(groups), threads))
        bands = []
        for run in even_ranges(len(groups), ceil_div(len(groups), width)):
            members = groups[run.start : run.stop]
            size = max(2, room // sum(map(self._node_bytes, members)) // 2 * 2)
            batches = [slice(start, min(start + size, nodes)) for start in range(0, nodes, size)]
            bands.append(_Band(members, batches))
        return bands

    def _search(self, search: _LevelSearch, bands: Iterator[_Band], is_one_of_many: bool) -> Best:
        pool = self._one_thread if is_one_of_many else self._data.pool
        best = no_splits(search.level, self._data, self._params)
        for band in bands:
            parents = [search.parents.pop(group, None) for group in band.groups]
            subtracts = all(parent is not None for parent in parents)
            for batch in band.batches:
                nodes = search.level.nodes[batch]
                if subtracts:
                    hessians = search.forest.sums[nodes, 1]
                    sides = (hessians[1::2] < hessians[0::2]).astype(np.intp)
                    nodes = nodes[0::2] + sides
                if not is_one_of_many:
                    self._rows.schedule(band.groups, self._used_features, self._step)
                built = self._build(search.forest, nodes, band.groups, pool)
                for group, parent in zip(band.groups, parents, strict=True):
                    histograms = built.pop(0)
                    if subtracts and parent is not None:
                        rows = search.forest.parent_of[nodes] - search.first_parent
                        histograms = _with_siblings(histograms, sides, parent, rows)
                    self._keep(search, group, batch, histograms)
                    self._scan(search, self._tiles.groups[group], batch, histograms, best, pool)
                    del histograms  # Freed before the next batch is built.
        return best

    def _build(
        self, forest: Forest, nodes: Array, groups: list[int], pool: ThreadPool
    ) -> list[Array]:
        bins = {group: self._tiles.groups[group] for group in groups}
        has_idle_rows = self._gradients.sampler.is_sampling and self._rows is self._all_rows
        request = Request(forest, nodes, bins, self._tree_features, has_idle_rows)
        step = self._step
        self._step = None
        built = self._rows.histograms(request, self._exponents, pool, step)
        # New gradients were summed at the last round's scale, which nearly always stays.
        is_new_round = step is not None and step.new_round is not None
        if (
            is_new_round
            and (exponents := self._rows.pairs.common_exponents(self._communicator))
            != self._exponents
        ):
            del built
            self._exponents = exponents
            self._data.passes += 1
            return self._rows.histograms(request, exponents, pool)
        return built

    def _keep(self, search: _LevelSearch, group: int, batch: slice, histograms: Array) -> None:
        nodes = len(search.level.nodes)
        if group not in search.keeps:
            return
        if len(histograms) == nodes:
            self._kept[group] = histograms
            return
        if batch.start == 0:
            self._kept[group] = np.empty((nodes, *histograms.shape[1:]), np.int64)
        self._kept[group][batch] = histograms

    def _scan(
        self,
        search: _LevelSearch,
        bins: GroupBins,
        batch: slice,
        histograms: Array,
        best: Best,
        pool: ThreadPool,
    ) -> None:
        scoring = scoring_for(self._params, self._exponents)
        cuts = Cuts(bins.edges, bins.starts)

        def scan(run: range) -> None:
            nodes = slice(batch.start + run.start, batch.start + run.stop)
            search_bins(
                histograms[run.start : run.stop],
                bins.features,
                cuts,
                search.level.allowed(nodes, bins.features),
                self._data,
                self._params,
                scoring,
                part_of(best, nodes),
                search.totals[nodes],
            )

        threads = min(pool.count, 1 + histograms.size // (2 * _SHARED_SCAN_BINS))
        pool.map(scan, even_ranges(len(histograms), threads))


def _with_siblings(built: Array, sides: Array, parents: Array, parent_rows: Array) -> Array:
    both = np.empty((2 * len(built), *built.shape[1:]), np.int64)
    add_siblings(built, sides, parents, parent_rows, both)
    return both
