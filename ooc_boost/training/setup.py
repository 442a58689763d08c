"""Putting a run's parts together under its memory plan."""

import logging
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ooc_storage.arrays import Array
from ooc_storage.caches import DerivedCaches
from ooc_storage.disk import require_disk
from ooc_storage.feed import Feed
from ooc_storage.format.manifest import FeatureKind
from ooc_storage.format.parts import ReadMeter
from ooc_storage.format.tiles import SortedTile
from ooc_storage.residency import Allowance
from ooc_storage.resources import Resources
from ooc_storage.spill import SpillArrays, SpillHeap
from ooc_storage.store import BlockStore, Targets
from ooc_storage.views import StoreView
from ooc_storage.workers import Workers

from ..data.bins import CachedBins, RoundBins
from ..data.dense import DenseBlocks
from ..data.features import Feature, announce_unknown, find_columns
from ..data.merged import MergedColumns
from ..data.training_set import TrainingSet, targets_feed
from ..data.vocabulary import count_unknown, training_features
from ..learning.objective import Objective
from ..model.content import ModelContent
from ..model.predictor import Predictor
from ..model.tree import Tree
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
from .constraints import Constraints, NamedConstraints
from .grower import Grower
from .initial import InitialModel
from .job import Learning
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
from .starting import base_score, catch_up, vocabulary_digest
from .validation import ValidationSet

log = logging.getLogger("ooc_boost")


class Brief(NamedTuple):
    store: BlockStore
    validation: dict[str, BlockStore]
    learning: Learning
    kinds: dict[str, FeatureKind]  # The model's features.
    initial: InitialModel | None
    resources: Resources


@dataclass(frozen=True)
class Setup:
    start: ModelContent  # Without trees, or with those of the initial model.
    grower: Grower
    positions: Array  # Of the store's features in the model.
    validation: list[ValidationSet]
    plan: MemoryPlan

    def grow_round(self, number: int) -> list[Tree]:
        trees = self.grower.grow_round(number)
        for tree in trees:
            tree.nodes["feature"][tree.splits] = self.positions[tree.nodes["feature"][tree.splits]]
        return trees


def set_up(stack: ExitStack, brief: Brief, finished: Finished | None, is_wary: bool) -> Setup:
    """Everything that needs closing goes on `stack`."""
    store, validation, learning, kinds, initial, resources = brief
    params, objective, loss, label, _ = learning
    meter, shapes = ReadMeter(), [TableShape.of(other) for other in validation.values()]
    caches = stack.enter_context(DerivedCaches(store, resources, meter, is_wary))
    resumed = 0 if finished is None else sum(tree.nbytes for tree in finished.trees)

    def planned(category_counts: list[int]) -> tuple[Workload, MemoryPlan]:
        table = TableShape.of(store)
        work = Workload(table, shapes, params, loss.outputs, category_counts, resumed_bytes=resumed)
        return work, plan_memory(work, list_demands(work, loss, store, validation), resources)

    # A first plan refuses a hopeless job at once; the real one needs the categories.
    work, plan = planned([0] * len(store.manifest.features))
    with Workers(plan.threads) as workers:
        if isinstance(store, StoreView):
            store = store.counted(caches, workers, resources.progress)
        features, unknown = training_features(store, params, caches, workers, meter)
    columns, trees = find_columns(store, kinds), list[Tree]()
    chosen = [features[column] for column in columns]
    if initial is not None:
        chosen, trees = initial.extended(chosen)
        unknown |= _adopt_categories(
            store, features, dict(zip(columns, chosen, strict=True)), caches
        )
    if unknown or store is not brief.store:
        announce_unknown({n: unknown.get(n, 0) for n in kinds}, store.rows, "the training set")
        work, plan = planned([len(feature.categories) for feature in features])
    cache_needs = caches.disk_needs(*main_cache(work, loss, store))
    needs = [*cache_needs, (resources.scratch, plan.scratch_bytes)]
    require_disk(needs, "Training", "name another --scratch")
    log.info("%s", plan.describe(sum(size for _, size in cache_needs)))

    missing = np.array([f.missing + unknown.get(f.name, 0) for f in store.manifest.features])
    constraints = Constraints(NamedConstraints.of(params, kinds), [*kinds], [*store.manifest.kinds])
    reading = caches, meter, stack.enter_context(Workers(plan.threads)), resources.progress
    data = TrainingSet(
        store, features, missing, constraints.directions, *reading, plan.prefetch_bytes
    )
    targets = stack.enter_context(
        targets_feed(store, label.classes, meter, plan.prefetch_bytes, plan.allowances["labels"])
    )
    intercept = (
        base_score(data, targets, learning) if initial is None else initial.content.base_score
    )
    start = ModelContent(chosen, label, objective, intercept, trees)
    parts, cached = _Parts(stack, data, plan, loss.outputs), None
    if caches_bins(work, loss):
        cached = _cached_bins(parts, targets, params)
        group_bins, sizes = np.array([len(g.edges) for g in cached.groups]), cached.tile_bytes
        known = replace(work, known_bins=BinSizes(group_bins, int(sizes.max()), int(sizes.sum())))
        plan.revise(work, known, list_demands(known, loss, store, validation))
    gradients = _gradients(parts, targets, params, loss, objective.start_margins(intercept))
    search = _search(parts, gradients, cached, params)
    sets = [
        stack.enter_context(ValidationSet(other, name, data, start, plan))
        for name, other in validation.items()
    ]
    if finished is not None:
        so_far = start._replace(trees=trees + finished.trees[len(trees) :])
        catch_up(data, gradients, so_far, finished)
        for other in sets:
            other.add_round(Predictor(so_far.trees, loss.outputs), [])
    positions = np.zeros(len(features), np.int32)
    positions[columns] = np.arange(len(columns))
    return Setup(start, Grower(data, search, gradients, constraints, params), positions, sets, plan)


def _adopt_categories(
    store: BlockStore, features: list[Feature], wanted: dict[int, Feature], caches: DerivedCaches
) -> dict[str, int]:
    """Give `features` the categories of a continued model, and count the rows outside those."""
    changed = {
        column: feature
        for column, feature in wanted.items()
        if features[column].is_category
        and not feature.categories.equals(features[column].categories)
    }
    for column, feature in changed.items():
        features[column] = feature
    caches.variant = vocabulary_digest(features) if changed else None
    return count_unknown(store, [*changed.values()], [*changed], caches.meter)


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
    return Gradients(targets, margins, pairs, sampler, objective, start, parts.data.store)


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
