"""Putting a run's parts together under its memory plan."""

import time
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ooc_storage.arrays import Array
from ooc_storage.buffers.reader import Feed
from ooc_storage.buffers.residency import Allowance
from ooc_storage.buffers.spill import SpillArrays, SpillHeap
from ooc_storage.format.parts import ReadMeter
from ooc_storage.format.tiles import SortedTile
from ooc_storage.fs.disk import Need, require_disk
from ooc_storage.runtime.communicator import ALONE, Team
from ooc_storage.runtime.resources import Resources, on_workers
from ooc_storage.runtime.thread_pool import Workers
from ooc_storage.sources.columns import list_lengths
from ooc_storage.store.block_store import Targets
from ooc_storage.store.caches import DerivedCaches
from ooc_storage.store.fetching import fetch_stores

from ..binning.bins import CachedBins, RoundBins
from ..ensemble.content import ModelContent
from ..ensemble.predictor import Predictor
from ..ensemble.tree import Tree
from ..features.dense import DenseBlocks
from ..features.training_set import TrainingSet, targets_feed
from ..metrics.definitions import Metric
from ..objectives.base import Objective
from ..params import Params
from ..rows.gradient_pairs import Pairs
from ..rows.gradients import Gradients
from ..rows.sampling import RowSampler, copies_sample
from ..rows.spread_weights import SpreadWeights
from ..tree.by_value import ValueRows
from ..tree.constraints import Constraints, NamedConstraints
from ..tree.exact.sorted_columns import MergedColumns
from ..tree.exact.splitter import ExactSearch
from ..tree.grower import Grower
from ..tree.hist.sample_copy import SampleHeaps
from ..tree.hist.splitter import HistogramSearch
from ..tree.local import LocalSearch
from ..tree.splitter import SplitSearch
from .callbacks import Scores
from .columns import choose_columns
from .dataset_statistics import TableShape
from .inputs import Baselines, Brief, Effort, Grown
from .memory_plan import (
    SAMPLE_DEMANDS,
    MemoryPlan,
    caches_bins,
    list_demands,
    main_cache,
    plan_memory,
    position_type,
)
from .memory_requirements import BinSizes, Workload
from .starting import catch_up, choose_start, margins_before_trees
from .validation import ValidationSet


@dataclass(frozen=True)
class LocalSetup:
    """Grows rounds in this process: on all the blocks, or as one member of a team."""

    start: ModelContent
    baselines: Baselines
    grower: Grower
    positions: Array  # Of the store's features in the model.
    validation: list[ValidationSet]
    metrics: list[Metric]
    plan: MemoryPlan

    def grow_round(self, number: int) -> Grown:
        trees, gradients = self.grower.grow_round(number), self.grower.gradients
        gradients.pool_scores(self.grower.data.workers.team)
        for tree in trees:
            tree.nodes["feature"][tree.splits] = self.positions[tree.nodes["feature"][tree.splits]]
        began = time.perf_counter()
        scores = {
            other.name: other.add_round(Predictor(trees, gradients.outputs), self.metrics)
            for other in self.validation
        }
        return Grown(trees, scores, gradients.carried(), time.perf_counter() - began)

    def after_round(self, number: int, rounds: int, tree_bytes: int) -> None:
        if self.plan.after_round(number, rounds, tree_bytes):
            self.grower.search.histogram_bytes = _agreed_room(self.plan, self.grower.data)

    def effort(self) -> Effort:
        data, meter = self.grower.data, self.grower.data.meter
        return Effort(data.passes, meter.bytes_read, meter.scratch_bytes_read, meter.seconds_waited)


def set_up(stack: ExitStack, brief: Brief, resources: Resources, team: Team = ALONE) -> LocalSetup:
    """Everything that needs closing goes on `stack`."""
    work, plan = _planned(brief, resources, team, [0] * len(brief.store.manifest.features))
    brief = _fetched(stack, brief, work, plan, team)
    store, (params, objective, loss, label, metrics), kinds = (
        brief.store,
        brief.learning,
        brief.kinds,
    )
    caches = DerivedCaches(
        store, resources, ReadMeter(), brief.is_wary, is_private=team is not ALONE
    )
    with Workers(plan.threads, team) as workers:
        columns = choose_columns(brief, stack.enter_context(caches), workers, resources.progress)
    if columns.unknown or columns.store is not store:
        brief = brief._replace(store=(store := columns.store))
        counts = [len(feature.categories) for feature in columns.features]
        work, plan = _planned(brief, resources, team, counts)
    _claim_disk(caches.disk_needs(*main_cache(work, loss, store)), plan, team)

    constraints = Constraints(NamedConstraints.of(params, kinds), [*kinds], [*store.manifest.kinds])
    workers, meter = stack.enter_context(Workers(plan.threads, team)), caches.meter
    reading = caches, meter, workers, resources.progress, plan.prefetch_bytes
    data = TrainingSet(store, columns.features, columns.missing, constraints.directions, *reading)
    targets = stack.enter_context(
        targets_feed(store, label.classes, meter, plan.prefetch_bytes, plan.allowances["labels"])
    )
    parts, cached = _Parts(stack, data, plan, loss.outputs), None
    weights = SpreadWeights.of(data, targets)
    gradients = _gradients(parts, targets, weights, params, loss)
    chosen = choose_start(data, targets, gradients, brief)
    params = chosen.params
    start = ModelContent(
        features=columns.chosen,
        label=label,
        objective=objective,
        base_score=chosen.base_score,
        trees=columns.trees,
        params=brief.carried_params,
        list_lengths=list_lengths(kinds, store.manifest.column_names),
    )
    if caches_bins(work, loss):
        cached = _cached_bins(parts, weights, params)
        group_bins, sizes = np.array([g.histogram_bins for g in cached.groups]), cached.tile_bytes
        known = replace(work, known_bins=BinSizes(group_bins, int(sizes.max()), int(sizes.sum())))
        plan.revise(work, known, list_demands(known, loss, store, brief.validation))
    grower = Grower(data, _search(parts, gradients, cached, params), gradients, constraints, params)
    sets = [
        stack.enter_context(ValidationSet(other, name, data, start, plan))
        for name, other in brief.validation.items()
    ]
    baselines = Baselines(constant=_restart(sets, chosen.constant_margins, [], metrics), initial={})
    if brief.initial is not None:
        baselines.initial.update(_restart(sets, margins_before_trees(start), start.trees, metrics))
    if brief.has_rounds_left:
        _go_on(start, chosen.first_margins, brief, grower, sets)
    return LocalSetup(start, baselines, grower, columns.positions, sets, metrics, plan)


def _restart(
    sets: list[ValidationSet], margins: Array, trees: list[Tree], metrics: list[Metric]
) -> Scores:
    return {other.name: other.restart(margins, trees, metrics) for other in sets}


def _go_on(
    start: ModelContent,
    first_margins: Array,
    brief: Brief,
    grower: Grower,
    sets: list[ValidationSet],
) -> None:
    """Give all the rows the margins of the trees so far."""
    so_far, carried = start, None
    if (finished := brief.finished) is not None:
        so_far = start._replace(base_score=finished.base_score, trees=finished.trees)
        carried = finished.carried
    margins = margins_before_trees(so_far)
    # Scoring the initial model has already left its margins in the validation sets.
    if finished is not None or brief.initial is None:
        _restart(sets, margins, so_far.trees, [])
    has_pending_intercept = not so_far.trees and so_far.label.base_margin is not None
    grower.gradients.start_from(first_margins if has_pending_intercept else margins)
    if so_far.trees:
        catch_up(grower.data, grower.gradients, so_far, carried)


def _planned(
    brief: Brief, resources: Resources, team: Team, category_counts: list[int]
) -> tuple[Workload, MemoryPlan]:
    """A first plan refuses a hopeless job at once; the real one needs the categories."""
    table, *others = map(TableShape.of, [brief.store, *brief.validation.values()])
    so_far = brief.finished or (brief.initial and brief.initial.content)
    resumed = sum(tree.nbytes for tree in so_far.trees) if so_far else 0
    params, loss = brief.learning.params, brief.learning.loss
    work = Workload(
        table,
        others,
        params,
        loss.outputs,
        category_counts,
        resumed_bytes=resumed,
        is_shared=team.size > 1,
        metrics=brief.learning.metrics,
    )
    demands = list_demands(work, loss, brief.store, brief.validation)
    return work, plan_memory(work, demands, resources)


def _fetched(stack: ExitStack, brief: Brief, work: Workload, plan: MemoryPlan, team: Team) -> Brief:
    """With the blocks that are on a server copied to scratch."""
    stores = [brief.store, *brief.validation.values()]
    if not (far := [store for store in stores if store.is_remote or team is not ALONE]):
        return brief
    folder = stack.enter_context(plan.resources.scratch_folder())
    beside = main_cache(work, brief.learning.loss, brief.store)[2] + plan.scratch_bytes
    near = dict(zip(far, fetch_stores(far, folder, beside, plan.resources), strict=True))
    store, *others = (near.get(store, store) for store in stores)
    return brief._replace(store=store, validation=dict(zip(brief.validation, others, strict=True)))


def _claim_disk(cache_needs: list[Need], plan: MemoryPlan, team: Team) -> None:
    resources, activity = plan.resources, f"training{on_workers(team.size) * (team is not ALONE)}"
    needs = [*cache_needs, (resources.scratch, plan.scratch_bytes)]
    require_disk(needs, "Training", "name another --scratch")
    resources.progress.announce(plan.describe(activity, sum(size for _, size in cache_needs)))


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
    parts: _Parts,
    targets: Feed[Targets],
    weights: SpreadWeights,
    params: Params,
    objective: Objective,
) -> Gradients:
    block_rows = parts.data.store.manifest.block_rows
    pairs = Pairs(parts.row_arrays("gradients", np.uint64), len(block_rows), parts.outputs)
    margins, sampler = parts.row_arrays("margins", np.float32), RowSampler(params, block_rows)
    return Gradients(targets, weights, margins, pairs, sampler, objective, parts.data.store)


def _cached_bins(parts: _Parts, weights: SpreadWeights, params: Params) -> CachedBins:
    bins = CachedBins(parts.data, weights.of_block, params, parts.plan.allowances["bins"])
    return parts.stack.enter_context(bins)


def _agreed_room(plan: MemoryPlan, data: TrainingSet) -> int:
    """The members of a team must build the same histograms in the same batches."""
    return int(data.workers.team.merged(plan.histogram_room, min))


def _search(
    parts: _Parts, gradients: Gradients, cached: CachedBins | None, params: Params
) -> SplitSearch:
    data, plan = parts.data, parts.plan
    rest = params, _agreed_room(plan, data)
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
