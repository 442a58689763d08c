"""Putting a run's parts together under its memory plan."""

import logging
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ooc_storage.arrays import Array
from ooc_storage.caches import DerivedCaches
from ooc_storage.disk import require_disk
from ooc_storage.feed import Feed
from ooc_storage.format.parts import ReadMeter
from ooc_storage.format.tiles import SortedTile
from ooc_storage.residency import Allowance
from ooc_storage.resources import Resources
from ooc_storage.spill import SpillArrays, SpillHeap
from ooc_storage.store import BlockStore, Targets
from ooc_storage.workers import Workers

from ..data.bins import CachedBins, RoundBins
from ..data.dense import DenseBlocks
from ..data.features import announce_unknown
from ..data.merged import MergedColumns
from ..data.training_set import TrainingSet, targets_feed
from ..data.vocabulary import training_features
from ..learning.objectives import Objective, exact_total
from ..model.labels import LabelSpec
from ..model.predictor import Predictor
from ..model.xgboost_json import ModelContent
from ..params import Params
from ..search.base import SplitSearch
from ..search.by_value import ValueRows
from ..search.exact import ExactSearch
from ..search.gradients import Gradients
from ..search.histogram import HistogramSearch
from ..search.local import LocalSearch
from ..search.pairs import Pairs
from ..search.row_sampling import RowSampler, copies_sample
from ..search.sample import SampleHeaps
from .checkpoint import Finished
from .needs import BinSizes, Workload
from .plan import (
    SAMPLE_DEMANDS,
    MemoryPlan,
    caches_bins,
    list_demands,
    main_cache,
    plan_memory,
    position_type,
)
from .shape import TableShape
from .validation import ValidationSet

log = logging.getLogger("ooc_boost")


@dataclass(frozen=True)
class Setup:
    data: TrainingSet
    untrained: ModelContent
    gradients: Gradients
    search: SplitSearch
    validation: list[ValidationSet]
    plan: MemoryPlan


def set_up(
    stack: ExitStack,
    store: BlockStore,
    validation: dict[str, BlockStore],
    params: Params,
    objective: Objective,
    label: LabelSpec,
    resources: Resources,
    finished: Finished | None,
    is_wary: bool,
) -> Setup:
    """Everything that needs closing goes on `stack`."""
    meter = ReadMeter()
    caches = stack.enter_context(DerivedCaches(store, resources, meter, is_wary))
    # A first plan refuses a hopeless job at once; the real one needs the categories.
    shapes = [TableShape.of(other) for other in validation.values()]
    no_categories = [0] * len(store.manifest.features)
    work = Workload(TableShape.of(store), shapes, params, objective.outputs, no_categories)
    if finished is not None:
        work = replace(work, resumed_bytes=sum(tree.nbytes for tree in finished.trees))
    plan = plan_memory(work, list_demands(work, objective, store, validation), resources)
    with Workers(plan.threads) as workers:
        features, unknown = training_features(store, params, caches, workers, meter)
    if unknown:
        announce_unknown(unknown, store.rows, "the training set")
        work = replace(work, category_counts=[len(feature.categories) for feature in features])
        plan = plan_memory(work, list_demands(work, objective, store, validation), resources)
    cache_needs = caches.disk_needs(*main_cache(work, objective, store))
    needs = [*cache_needs, (resources.scratch, plan.scratch_bytes)]
    require_disk(needs, "Training", "name another --scratch")
    log.info("%s", plan.describe(sum(size for _, size in cache_needs)))

    missing = np.array([f.missing + unknown.get(f.name, 0) for f in store.manifest.features])
    workers = stack.enter_context(Workers(plan.threads))
    data = TrainingSet(
        store, features, missing, caches, meter, workers, resources.progress, plan.prefetch_bytes
    )
    targets = stack.enter_context(
        targets_feed(store, meter, plan.prefetch_bytes, plan.allowances["labels"])
    )
    base_score = _base_score(data, targets, objective, params)
    start = objective.start_margins(base_score)
    parts, cached = _Parts(stack, data, plan, objective.outputs), None
    if caches_bins(work, objective):
        cached = _cached_bins(parts, targets, params)
        group_bins, sizes = np.array([len(g.edges) for g in cached.groups]), cached.tile_bytes
        known = replace(work, known_bins=BinSizes(group_bins, int(sizes.max()), int(sizes.sum())))
        plan.revise(work, known, list_demands(known, objective, store, validation))
    gradients = _gradients(parts, targets, params, objective, start)
    search = _search(parts, gradients, cached, params)
    sets = [
        stack.enter_context(
            ValidationSet(
                other,
                name,
                data,
                label,
                objective,
                start,
                plan,
                resources.scratch,
            )
        )
        for name, other in validation.items()
    ]
    if finished is not None:
        _catch_up(data, gradients, sets, finished)
    untrained = ModelContent(features, label, objective, base_score, [])
    return Setup(data, untrained, gradients, search, sets, plan)


def _catch_up(
    data: TrainingSet, gradients: Gradients, sets: list[ValidationSet], finished: Finished
) -> None:
    """The trees are added in the same order as in training, and so give the same margins."""
    store, trees = data.store, Predictor(finished.trees, gradients.outputs)

    def add_trees(block: int) -> None:
        margins = trees.add_to(gradients.margins(block), dense.windows(block, trees.features))
        gradients.keep(block, margins)
        task.advance(store.block_rows[block])

    with (
        DenseBlocks(store, data.features, data.meter, data.prefetch_bytes) as dense,
        data.progress.task("Resuming", store.rows, "rows") as task,
    ):
        dense.schedule(trees.features)
        data.workers.map(add_trees, store.blocks)
    for other in sets:
        other.add_round(trees, [])
    gradients.carry_on(finished.carried)


def _base_score(
    data: TrainingSet, targets: Feed[Targets], objective: Objective, params: Params
) -> Array:
    if params.base_score is not None:
        return np.resize(np.array(params.base_score, np.float32), objective.outputs)
    keys = [(block, 0) for block in data.store.blocks]
    targets.schedule(keys)
    sums = data.workers.map(lambda key: objective.intercept_sums(targets.get(key)), keys)
    return objective.intercept(exact_total(sums))


@dataclass(frozen=True)
class _Parts:
    """Makes what a search is built from, each under its allowance."""

    stack: ExitStack
    data: TrainingSet
    plan: MemoryPlan
    outputs: int

    def row_arrays(self, name: str, dtype: type) -> SpillArrays:
        shapes = [(self.outputs, rows) for rows in self.data.store.block_rows]
        return self.stack.enter_context(SpillArrays(shapes, dtype, *self._spilling(name)))

    def heap(self, name: str, dtype: type) -> SpillHeap:
        return self.stack.enter_context(SpillHeap(dtype, *self._spilling(name)))

    def sorted_tiles(self) -> Feed[SortedTile]:
        return self.stack.enter_context(
            self.data.sorted_tiles(self.plan.allowances["sorted blocks"])
        )

    def value_rows(self, gradients: Gradients) -> ValueRows:
        data, allowance = self.data, self.plan.allowances["values"]
        dense = DenseBlocks(data.store, data.features, data.meter, data.prefetch_bytes, allowance)
        return ValueRows(data, self.stack.enter_context(dense), gradients)

    def _spilling(self, name: str) -> tuple[Allowance, Path, ReadMeter]:
        return self.plan.allowances[name], self.plan.resources.scratch, self.data.meter


def _gradients(
    parts: _Parts, targets: Feed[Targets], params: Params, objective: Objective, start: Array
) -> Gradients:
    block_rows = parts.data.store.block_rows
    pairs = Pairs(parts.row_arrays("gradients", np.uint64), len(block_rows), parts.outputs)
    margins, sampler = parts.row_arrays("margins", np.float32), RowSampler(params, block_rows)
    return Gradients(targets, margins, pairs, sampler, objective, start)


def _cached_bins(parts: _Parts, targets: Feed[Targets], params: Params) -> CachedBins:
    store = parts.data.store

    def row_weights(block: int) -> Array:
        weights = None if store.manifest.weight is None else targets.get((block, 0)).weights
        return np.ones(store.block_rows[block], np.float32) if weights is None else weights

    bins = CachedBins(parts.data, row_weights, params, parts.plan.allowances["bins"])
    return parts.stack.enter_context(bins)


def _search(
    parts: _Parts, gradients: Gradients, cached: CachedBins | None, params: Params
) -> SplitSearch:
    data, plan = parts.data, parts.plan
    rest = params, plan.histogram_bytes
    if params.tree_method == "exact":
        merged = MergedColumns(data, plan.merge_bytes, plan.allowances["columns"])
        parts.stack.enter_context(merged)
        return ExactSearch(data, merged, parts.value_rows(gradients), parts.outputs, *rest)
    if params.proposal == "local":
        slots = parts.row_arrays("positions", np.uint32)
        return LocalSearch(data, parts.sorted_tiles(), parts.value_rows(gradients), slots, *rest)
    tiles = cached or RoundBins(data, params, parts.sorted_tiles(), parts.heap("bins", np.uint8))
    position, heaps = position_type(params, parts.outputs), None
    if copies_sample(params):
        heaps = SampleHeaps(*map(parts.heap, SAMPLE_DEMANDS, (position, np.uint64, np.uint8)))
    positions = parts.row_arrays("positions", position)
    return HistogramSearch(data, tiles, gradients, positions, heaps, *rest)
