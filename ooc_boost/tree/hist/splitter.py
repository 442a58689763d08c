"""Split search over histograms, for `hist` and `approx`."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np

from ooc_storage.arrays import Array, ceil_div, even_ranges
from ooc_storage.runtime.thread_pool import ThreadPool

from ...features.training_set import TrainingSet
from ...kernels.splits import Best
from ...params import Params
from ..forest import Forest, Level
from ..splitter import (
    BIN_BYTES,
    best_of,
    in_real_units,
    no_splits,
    scoring_for,
)
from .level_scan import Built, LevelScan, Siblings
from .passes import FEATURE_BATCH_GROUPS
from .request import Request
from .row_sets import BinnedRowSet

# Smaller histograms leave too little behind in the heap to be worth a measurement.
_HOARDED_BYTES = 8 << 20


def follows_levels(params: Params) -> bool:
    """Return whether a level builds only its own features' histograms, and subtracts none.

    Subtraction needs a tree's features at every level, which pays only if most are used.
    """
    return params.colsample_bylevel <= 0.5


def working_copies(threads: int, subtracts: bool) -> float:
    """Return the memory that building a level's histograms takes, as a multiple of their size.

    Each thread has sums of its own, and packed ones of half the size. If it `subtracts`, it builds
    only one child of each pair.
    """
    return (0.75 if subtracts else 1.5) * threads


@dataclass(frozen=True)
class _FeatureBatch:
    """Feature groups whose histograms are built together, for one batch of nodes at a time."""

    groups: list[int]
    node_batches: list[slice]


@dataclass
class _LevelSearch:
    """The state that all threads share while one level is searched."""

    forest: Forest
    level: Level
    scan: LevelScan
    parents: dict[int, Array]  # The histograms that the level above kept, by group.
    first_parent: int  # The node that the first of those histograms belongs to.
    keeps: set[int]  # The groups whose histograms are kept for the next level.


class HistogramSplitter:
    """The `Splitter` of `hist` and global `approx`.

    Where the parent's histogram was kept, it builds only the smaller child's, and gets the
    sibling's by subtraction. A level that does not fit in memory is searched in batches of column
    groups and nodes.
    """

    prunes_afterwards: ClassVar[bool] = False

    def __init__(
        self, data: TrainingSet, params: Params, rows: BinnedRowSet, tree_features: Array
    ) -> None:
        self._data = data
        self._params = params
        self._rows = rows
        self._groups = rows.tiles.groups
        self._tree_features = tree_features
        self._one_thread = ThreadPool(1)
        self._is_distributed = data.pool.communicator.size > 1
        self._follows_levels = follows_levels(params)
        # The histograms of the level above, by group, and the number of its first node.
        self._kept: dict[int, Array] = {}
        self._first_parent = 0

    def best_splits(self, forest: Forest, level: Level, room: int) -> tuple[Best, Array]:
        """Return each open node's best split, and its sums of gradients and hessians."""
        if self._follows_levels:
            self._tree_features = level.tree_masks
        groups = np.unique(self._groups.group_of[self._used_features]).tolist()
        room -= sum(parent.nbytes for parent in self._kept.values())
        subtracts = set(groups) <= self._kept.keys()
        copies = working_copies(self._data.pool.most, subtracts)
        keeps = self._groups_to_keep(groups, level, room, copies)
        room -= sum(map(self._node_bytes, keeps)) * len(level.nodes)
        search = _LevelSearch(
            forest=forest,
            level=level,
            scan=LevelScan(self._data, self._params, level),
            parents=self._kept,
            first_parent=self._first_parent,
            keeps=keeps,
        )
        self._kept = {}
        self._first_parent = int(level.nodes[0])

        feature_batches = self._feature_batches(groups, len(level.nodes), int(room / copies))
        pool = self._data.pool
        count = len(feature_batches)
        is_wide = count > 1 and count >= min(2 * pool.count, len(self._rows.blocks))
        if is_wide and not self._is_distributed:
            # Each thread takes whole feature batches, and so needs no second copy of them.
            self._rows.take_pending_step()
            groups_by_batch = [batch.groups for batch in feature_batches]
            self._rows.schedule_feature_batches(groups_by_batch, self._used_features)
            search_some = partial(self._search, search, is_one_of_many=True)
            best = best_of(pool.share(feature_batches, search_some))
        else:
            best = self._search(search, iter(feature_batches), is_one_of_many=False)
        self._rows.count_passes(max(len(batch.node_batches) for batch in feature_batches))
        return best, in_real_units(
            search.scan.totals, scoring_for(self._params, self._rows.exponents)
        )

    @property
    def _used_features(self) -> Array:
        return np.asarray(self._tree_features.any(axis=0))

    def _node_bytes(self, group: int) -> int:
        return self._groups[group].histogram_bins * BIN_BYTES

    def _groups_to_keep(
        self, groups: list[int], level: Level, room: int, copies: float
    ) -> set[int]:
        """Choose the groups whose histograms are kept for subtraction, within `room` bytes.

        `copies` is what `working_copies` gives for this level.
        """
        if level.depth + 1 == self._params.depth_limit or self._follows_levels:
            return set()
        sizes = [self._node_bytes(group) * len(level.nodes) for group in groups]
        # Building comes first, unless it would need more than half of the room.
        building = max(sizes) * copies
        room_to_keep = room - min(building, room / 2)
        fitting = np.count_nonzero(np.cumsum(sizes) <= room_to_keep)
        return set(groups[:fitting])

    def _feature_batches(self, groups: list[int], nodes: int, room: int) -> list[_FeatureBatch]:
        """Fit the histograms in `room` bytes: first with fewer groups, then with fewer nodes."""
        threads = self._data.pool.most
        largest_group = nodes * max(map(self._node_bytes, groups))
        width = min(FEATURE_BATCH_GROUPS, max(1, room // largest_group))
        if len(self._rows.blocks) < threads and not self._is_distributed:
            # With too few blocks to share out, the threads need feature batches of their own.
            width = min(width, ceil_div(len(groups), threads))
        feature_batches = []
        for run in even_ranges(len(groups), ceil_div(len(groups), width)):
            members = groups[run.start : run.stop]
            fitting_nodes = room // sum(map(self._node_bytes, members))
            size = max(2, fitting_nodes // 2 * 2)  # Even, so that siblings stay together.
            node_batches = [
                slice(start, min(start + size, nodes)) for start in range(0, nodes, size)
            ]
            feature_batches.append(_FeatureBatch(members, node_batches))
        return feature_batches

    def _search(
        self, search: _LevelSearch, feature_batches: Iterator[_FeatureBatch], is_one_of_many: bool
    ) -> Best:
        """Build and scan the histograms of `feature_batches`, and return their best splits.

        With `is_one_of_many`, other threads search other feature batches meanwhile, so this call
        stays on its own thread, and the caller has already scheduled the reads.
        """
        pool = self._one_thread if is_one_of_many else self._data.pool
        best = no_splits(search.level, self._data, self._params)
        for feature_batch in feature_batches:
            groups = feature_batch.groups
            parents = [search.parents.pop(group, None) for group in groups]
            subtracts = all(parent is not None for parent in parents)
            for node_batch in feature_batch.node_batches:
                nodes = search.level.nodes[node_batch]
                self._make_room(len(nodes), groups, subtracts)
                if subtracts:
                    # Build the sibling with the smaller hessian sum: side 0 is left, 1 is right.
                    hessians = search.forest.sums[nodes, 1]
                    sides = (hessians[1::2] < hessians[0::2]).astype(np.intp)
                    nodes = nodes[0::2] + sides
                    parent_rows = search.forest.parent_of[nodes] - search.first_parent
                if not is_one_of_many:
                    self._rows.schedule(groups, self._used_features)
                sums = self._build(search.forest, nodes, groups, pool)
                scoring = scoring_for(self._params, self._rows.exponents)
                for group, parent in zip(groups, parents, strict=True):
                    built = Built(self._groups[group], node_batch.start, sums.pop(0))
                    if subtracts and parent is not None:
                        built = built._replace(siblings=Siblings(sides, parent, parent_rows))
                    search.scan.search(
                        built, self._place_to_keep(search, group), scoring, best, pool
                    )
                    del built  # Freed before the next batch is built.
        return best

    def _make_room(self, nodes: int, groups: list[int], subtracts: bool) -> None:
        """Have the allocator hand back freed histograms, which are too small to hold the next."""
        copies = working_copies(self._data.pool.count, subtracts)
        size = nodes * sum(map(self._node_bytes, groups)) * copies
        if size > _HOARDED_BYTES:
            self._data.memory.make_room(int(size))

    def _build(
        self, forest: Forest, nodes: Array, groups: list[int], pool: ThreadPool
    ) -> list[Array]:
        bins = {group: self._groups[group] for group in groups}
        request = Request(forest, nodes, bins, self._tree_features, self._rows.has_idle_rows)
        return self._rows.histograms(request, pool)

    def _place_to_keep(self, search: _LevelSearch, group: int) -> Array | None:
        """Return the array that keeps the group's histograms for the next level, if they are."""
        if group in search.keeps and group not in self._kept:
            shape = (len(search.level.nodes), len(self._groups[group].edges), 2)
            self._kept[group] = np.empty(shape, np.int64)
        return self._kept.get(group)
