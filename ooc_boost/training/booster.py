"""Putting a run's parts together under its memory plan."""

import time
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ooc_storage.arrays import Array
from ooc_storage.buffers.reader import PrefetchingReader
from ooc_storage.buffers.residency import Allowance
from ooc_storage.buffers.spill import SpillArrays, SpillHeap
from ooc_storage.format.parts import ReadMeter
from ooc_storage.format.tiles import SortedTile
from ooc_storage.fs.disk import Need, require_disk
from ooc_storage.runtime.communicator import SINGLE_PROCESS, Communicator
from ooc_storage.runtime.resources import Resources, on_workers
from ooc_storage.runtime.thread_pool import ThreadPool
from ooc_storage.sources.columns import list_lengths
from ooc_storage.store.block_store import Targets
from ooc_storage.store.caches import DerivedCaches
from ooc_storage.store.fetching import fetch_stores

from ..binning.bins import CachedBins, RoundBins
from ..ensemble.content import ModelContent
from ..ensemble.predictor import Predictor
from ..ensemble.tree import Tree
from ..features.dense import DenseBlocks
from ..features.training_set import TrainingSet, targets_reader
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
from ..tree.exact.splitter import ExactSplitter
from ..tree.grower import Grower
from ..tree.hist.sample_copy import SampleHeaps
from ..tree.hist.splitter import HistogramSplitter
from ..tree.local import LocalSplitter
from ..tree.splitter import Splitter
from .callbacks import Scores
from .columns import choose_columns
from .dataset_statistics import DatasetStatistics
from .inputs import Baselines, GrownRound, IoCounters, TrainingInputs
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
class LocalBooster:
    """Grows rounds in this process: on all the blocks, or as one worker of a cluster."""

    start: ModelContent
    baselines: Baselines
    grower: Grower
    positions: Array  # Of the store's features in the model.
    validation: list[ValidationSet]
    metrics: list[Metric]
    plan: MemoryPlan

    def grow_round(self, number: int) -> GrownRound:
        trees = self.grower.grow_round(number)
        gradients = self.grower.gradients
        gradients.pool_scores(self.grower.data.pool.communicator)
        for tree in trees:
            tree.nodes["feature"][tree.splits] = self.positions[tree.nodes["feature"][tree.splits]]
        began = time.perf_counter()
        scores = {
            other.name: other.add_round(Predictor(trees, gradients.outputs), self.metrics)
            for other in self.validation
        }
        return GrownRound(trees, scores, gradients.carried(), time.perf_counter() - began)

    def after_round(self, number: int, rounds: int, tree_bytes: int) -> None:
        if self.plan.after_round(number, rounds, tree_bytes):
            self.grower.splitter.histogram_bytes = _agreed_room(self.plan, self.grower.data)

    def io_counters(self) -> IoCounters:
        data = self.grower.data
        meter = self.grower.data.meter
        return IoCounters(
            data.passes, meter.bytes_read, meter.scratch_bytes_read, meter.seconds_waited
        )


def make_booster(
    stack: ExitStack,
    inputs: TrainingInputs,
    resources: Resources,
    communicator: Communicator = SINGLE_PROCESS,
) -> LocalBooster:
    """Everything that needs closing goes on `stack`."""
    work, plan = _planned(
        inputs, resources, communicator, [0] * len(inputs.store.manifest.features)
    )
    inputs = _fetched(stack, inputs, work, plan, communicator)
    store = inputs.store
    (params, objective, loss, label, metrics) = inputs.learning
    kinds = inputs.kinds
    caches = DerivedCaches(
        store,
        resources,
        ReadMeter(),
        inputs.verify_caches,
        is_private=communicator is not SINGLE_PROCESS,
    )
    with ThreadPool(plan.threads, communicator) as pool:
        columns = choose_columns(inputs, stack.enter_context(caches), pool, resources.progress)
    if columns.unknown or columns.store is not store:
        inputs = inputs._replace(store=(store := columns.store))
        counts = [len(feature.categories) for feature in columns.features]
        work, plan = _planned(inputs, resources, communicator, counts)
    _claim_disk(caches.disk_needs(*main_cache(work, loss, store)), plan, communicator)

    constraints = Constraints(NamedConstraints.of(params, kinds), [*kinds], [*store.manifest.kinds])
    pool = stack.enter_context(ThreadPool(plan.threads, communicator))
    meter = caches.meter
    reading = caches, meter, pool, resources.progress, plan.prefetch_bytes
    data = TrainingSet(store, columns.features, columns.missing, constraints.directions, *reading)
    targets = stack.enter_context(
        targets_reader(store, label.classes, meter, plan.prefetch_bytes, plan.allowances["labels"])
    )
    parts = _Parts(stack, data, plan, loss.outputs)
    cached = None
    weights = SpreadWeights.of(data, targets)
    gradients = _gradients(parts, targets, weights, params, loss)
    chosen = choose_start(data, targets, gradients, inputs)
    params = chosen.params
    start = ModelContent(
        features=columns.chosen,
        label=label,
        objective=objective,
        base_score=chosen.base_score,
        trees=columns.trees,
        params=inputs.carried_params,
        list_lengths=list_lengths(kinds, store.manifest.column_names),
    )
    if caches_bins(work, loss):
        cached = _cached_bins(parts, weights, params)
        group_bins = np.array([g.histogram_bins for g in cached.groups])
        sizes = cached.tile_bytes
        known = replace(work, known_bins=BinSizes(group_bins, int(sizes.max()), int(sizes.sum())))
        plan.revise(work, known, list_demands(known, loss, store, inputs.validation))
    grower = Grower(
        data, _make_splitter(parts, gradients, cached, params), gradients, constraints, params
    )
    sets = [
        stack.enter_context(ValidationSet(other, name, data, start, plan))
        for name, other in inputs.validation.items()
    ]
    baselines = Baselines(constant=_restart(sets, chosen.constant_margins, [], metrics), initial={})
    if inputs.initial is not None:
        baselines.initial.update(_restart(sets, margins_before_trees(start), start.trees, metrics))
    if inputs.has_rounds_left:
        _go_on(start, chosen.first_margins, inputs, grower, sets)
    return LocalBooster(start, baselines, grower, columns.positions, sets, metrics, plan)


def _restart(
    sets: list[ValidationSet], margins: Array, trees: list[Tree], metrics: list[Metric]
) -> Scores:
    return {other.name: other.restart(margins, trees, metrics) for other in sets}


def _go_on(
    start: ModelContent,
    first_margins: Array,
    inputs: TrainingInputs,
    grower: Grower,
    sets: list[ValidationSet],
) -> None:
    """Give all the rows the margins of the trees so far."""
    so_far = start
    carried = None
    if (finished := inputs.finished) is not None:
        so_far = start._replace(base_score=finished.base_score, trees=finished.trees)
        carried = finished.carried
    margins = margins_before_trees(so_far)
    # Scoring the initial model has already left its margins in the validation sets.
    if finished is not None or inputs.initial is None:
        _restart(sets, margins, so_far.trees, [])
    has_pending_intercept = not so_far.trees and so_far.label.base_margin is not None
    grower.gradients.start_from(first_margins if has_pending_intercept else margins)
    if so_far.trees:
        catch_up(grower.data, grower.gradients, so_far, carried)


def _planned(
    inputs: TrainingInputs,
    resources: Resources,
    communicator: Communicator,
    category_counts: list[int],
) -> tuple[Workload, MemoryPlan]:
    """A first plan refuses a hopeless job at once; the real one needs the categories."""
    table, *others = map(DatasetStatistics.of, [inputs.store, *inputs.validation.values()])
    so_far = inputs.finished or (inputs.initial and inputs.initial.content)
    resumed = sum(tree.nbytes for tree in so_far.trees) if so_far else 0
    params = inputs.learning.params
    loss = inputs.learning.loss
    work = Workload(
        table,
        others,
        params,
        loss.outputs,
        category_counts,
        resumed_bytes=resumed,
        is_shared=communicator.size > 1,
        metrics=inputs.learning.metrics,
    )
    demands = list_demands(work, loss, inputs.store, inputs.validation)
    return work, plan_memory(work, demands, resources)


def _fetched(
    stack: ExitStack,
    inputs: TrainingInputs,
    work: Workload,
    plan: MemoryPlan,
    communicator: Communicator,
) -> TrainingInputs:
    """With the blocks that are on a server copied to scratch."""
    stores = [inputs.store, *inputs.validation.values()]
    if not (
        far := [store for store in stores if store.is_remote or communicator is not SINGLE_PROCESS]
    ):
        return inputs
    folder = stack.enter_context(plan.resources.scratch_folder())
    beside = main_cache(work, inputs.learning.loss, inputs.store)[2] + plan.scratch_bytes
    near = dict(zip(far, fetch_stores(far, folder, beside, plan.resources), strict=True))
    store, *others = (near.get(store, store) for store in stores)
    return inputs._replace(
        store=store, validation=dict(zip(inputs.validation, others, strict=True))
    )


def _claim_disk(cache_needs: list[Need], plan: MemoryPlan, communicator: Communicator) -> None:
    resources = plan.resources
    activity = f"training{on_workers(communicator.size) * (communicator is not SINGLE_PROCESS)}"
    needs = [*cache_needs, (resources.scratch, plan.scratch_bytes)]
    require_disk(needs, "Training", "name another --scratch")
    resources.progress.announce(plan.describe(activity, sum(size for _, size in cache_needs)))


@dataclass(frozen=True)
class _Parts:
    """Makes what a splitter is built from, each under its allowance."""

    stack: ExitStack
    data: TrainingSet
    plan: MemoryPlan
    outputs: int

    def row_arrays(self, name: str, dtype: type) -> SpillArrays:
        shapes = [(self.outputs, rows) for rows in self.data.store.block_rows]
        return self.stack.enter_context(SpillArrays(shapes, dtype, *self._spilling(name)))

    def heap(self, name: str, dtype: type) -> SpillHeap:
        return self.stack.enter_context(SpillHeap(dtype, *self._spilling(name)))

    def sorted_tiles(self) -> PrefetchingReader[SortedTile]:
        return self.stack.enter_context(
            self.data.sorted_tiles(self.plan.allowances["sorted blocks"])
        )

    def value_rows(self, gradients: Gradients) -> ValueRows:
        data = self.data
        allowance = self.plan.allowances["values"]
        dense = DenseBlocks(data.store, data.features, data.meter, data.prefetch_bytes, allowance)
        return ValueRows(data, self.stack.enter_context(dense), gradients)

    def _spilling(self, name: str) -> tuple[Allowance, Path, ReadMeter]:
        return self.plan.allowances[name], self.plan.resources.scratch, self.data.meter


def _gradients(
    parts: _Parts,
    targets: PrefetchingReader[Targets],
    weights: SpreadWeights,
    params: Params,
    objective: Objective,
) -> Gradients:
    block_rows = parts.data.store.manifest.block_rows
    pairs = Pairs(parts.row_arrays("gradients", np.uint64), len(block_rows), parts.outputs)
    margins = parts.row_arrays("margins", np.float32)
    sampler = RowSampler(params, block_rows)
    return Gradients(targets, weights, margins, pairs, sampler, objective, parts.data.store)


def _cached_bins(parts: _Parts, weights: SpreadWeights, params: Params) -> CachedBins:
    bins = CachedBins(parts.data, weights.of_block, params, parts.plan.allowances["bins"])
    return parts.stack.enter_context(bins)


def _agreed_room(plan: MemoryPlan, data: TrainingSet) -> int:
    """All workers must build the same histograms in the same batches."""
    return int(data.pool.communicator.allreduce(plan.histogram_room, min))


def _make_splitter(
    parts: _Parts, gradients: Gradients, cached: CachedBins | None, params: Params
) -> Splitter:
    data = parts.data
    plan = parts.plan
    rest = params, _agreed_room(plan, data)
    if params.tree_method == "exact":
        merged = MergedColumns(data, plan.merge_bytes, plan.allowances["columns"])
        parts.stack.enter_context(merged)
        return ExactSplitter(data, merged, parts.value_rows(gradients), parts.outputs, *rest)
    if params.proposal == "local":
        slots = parts.row_arrays("positions", np.uint32)
        return LocalSplitter(data, parts.sorted_tiles(), parts.value_rows(gradients), slots, *rest)
    tiles = cached or RoundBins(data, params, parts.sorted_tiles(), parts.heap("bins", np.uint8))
    position = position_type(params, parts.outputs)
    heaps = None
    if copies_sample(params):
        heaps = SampleHeaps(*map(parts.heap, SAMPLE_DEMANDS, (position, np.uint64, np.uint8)))
    positions = parts.row_arrays("positions", position)
    return HistogramSplitter(data, tiles, gradients, positions, heaps, *rest)
