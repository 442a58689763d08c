"""The booster, which grows one round at a time, and how it is put together."""

import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ooc_storage import DerivedCaches, PrefetchingReader, ReadMeter, Targets, fetch_stores
from ooc_storage.arrays import Array
from ooc_storage.fs.disk import require_disk
from ooc_storage.runtime.communicator import SINGLE_PROCESS, Communicator
from ooc_storage.runtime.resources import Resources, on_workers
from ooc_storage.runtime.thread_pool import ThreadPool

from ..ensemble.content import ModelContent
from ..ensemble.predictor import Predictor
from ..ensemble.tree import Tree
from ..features.lists import list_lengths
from ..features.training_set import TrainingSet
from ..metrics.definitions import Metric
from ..rows.gradient_pairs import Pairs
from ..rows.gradients import Gradients
from ..rows.sampling import RowSampler
from ..rows.spread_weights import SpreadWeights
from ..tree.column_sampling import ColumnSampler
from ..tree.constraints import Constraints, NamedConstraints
from ..tree.grower import Grower
from .buffers import Buffers
from .callbacks import Scores
from .columns import choose_columns
from .config import Learning
from .dataset_statistics import DatasetStatistics
from .demands import Demand, validation_demands
from .inputs import Baselines, GrownRound, IoCounters, TrainingInputs
from .memory_plan import MemoryPlan
from .methods.base import CacheNeed, Prepared
from .methods.registry import tree_method_for
from .starting import catch_up, choose_start, margins_before_trees
from .validation import ValidationSet
from .workload import Workload


@dataclass
class LocalBooster:
    """Grows rounds in this process: on all the blocks, or as one worker of a cluster."""

    start: ModelContent
    baselines: Baselines
    method: Prepared[Any]
    grower: Grower
    positions: Array  # Of the store's features in the model.
    validation: list[ValidationSet]
    metrics: list[Metric]
    plan: MemoryPlan

    def grow_round(self, number: int) -> GrownRound:
        """Grow one tree for each output, and score the validation sets with them."""
        gradients = self.grower.gradients
        trees = self._grow_trees(number)
        for tree in trees:
            features = tree.nodes["feature"]
            features[tree.splits] = self.positions[features[tree.splits]]

        began = time.perf_counter()
        scores: Scores = {}
        if self.validation:
            predictor = Predictor(trees, gradients.outputs)
            for other in self.validation:
                scores[other.name] = other.add_round(predictor, self.metrics)
        return GrownRound(trees, scores, gradients.carried(), time.perf_counter() - began)

    def _grow_trees(self, number: int) -> list[Tree]:
        grower = self.grower
        gradients = grower.gradients
        all_rows = self.method.rows

        columns = ColumnSampler(
            grower.params, number, gradients.outputs, grower.constraints.features
        )
        gradients.sampler.begin_round(number)
        used_features = np.asarray(columns.tree_features.any(axis=0))
        rows = all_rows.start_round(number, used_features)

        splitter = self.method.make_splitter(rows, columns.tree_features)
        forest = grower.grow(rows, splitter, columns, self.plan.make_room_for)
        del splitter  # Frees its histograms.

        grower.set_leaf_values(forest, all_rows)
        all_rows.add_leaves(forest)
        gradients.pool_scores(grower.data.pool.communicator)
        return forest.trees()

    def after_round(self, number: int, rounds: int, tree_bytes: int) -> None:
        self.plan.after_round(number, rounds, tree_bytes)

    def io_counters(self) -> IoCounters:
        data = self.grower.data
        return IoCounters(
            passes=data.passes,
            bytes_read=data.meter.bytes_read,
            scratch_bytes_read=data.meter.scratch_bytes_read,
            seconds_waited=data.meter.seconds_waited,
        )


def make_booster(
    stack: ExitStack,
    inputs: TrainingInputs,
    resources: Resources,
    communicator: Communicator = SINGLE_PROCESS,
) -> LocalBooster:
    """Plan a run's memory, prepare its data, and bring its margins up to date.

    Everything that needs closing goes on `stack`.
    """
    # This plan refuses a hopeless run at once. The final one needs the counts of categories.
    no_categories = [0] * len(inputs.store.manifest.features)
    work = _workload(inputs, communicator, no_categories)
    plan = MemoryPlan(work, _demands(work, inputs), resources, communicator)
    inputs = _with_local_stores(
        stack, inputs, _scratch_bytes(work, inputs, plan), resources, communicator
    )

    caches = DerivedCaches(
        inputs.store,
        resources,
        ReadMeter(),
        verify_caches=inputs.verify_caches,
        is_private=communicator is not SINGLE_PROCESS,
    )
    stack.enter_context(caches)
    with ThreadPool(plan.threads, communicator) as pool:
        columns = choose_columns(inputs, caches, pool, resources.progress)
    if columns.unknown or columns.store is not inputs.store:
        inputs = inputs._replace(store=columns.store)
        category_counts = [len(feature.categories) for feature in columns.features]
        work = _workload(inputs, communicator, category_counts)
        plan = MemoryPlan(work, _demands(work, inputs), resources, communicator)
    _require_disk(caches, _cache(work, inputs), plan, resources, communicator)

    store = inputs.store
    learning = inputs.learning
    named_constraints = NamedConstraints.of(learning.params, inputs.kinds)
    constraints = Constraints(named_constraints, [*inputs.kinds], [*store.manifest.kinds])
    data = TrainingSet(
        store=store,
        features=columns.features,
        missing=columns.missing,
        directions=constraints.directions,
        caches=caches,
        meter=caches.meter,
        pool=stack.enter_context(ThreadPool(plan.threads, communicator)),
        progress=resources.progress,
        memory=resources.memory,
        prefetch_bytes=plan.prefetch_bytes,
    )
    buffers = Buffers(
        stack=stack,
        data=data,
        store=store,
        outputs=learning.loss.outputs,
        allowances=plan.allowances,
        scratch=resources.scratch,
        preparing_bytes=plan.preparing_bytes,
    )
    targets = buffers.targets(learning.label.classes)
    gradients = _make_gradients(buffers, targets, learning)
    chosen = choose_start(data, targets, gradients, inputs)
    start = ModelContent(
        features=columns.chosen,
        label=learning.label,
        objective=learning.objective,
        base_score=chosen.base_score,
        trees=columns.trees,
        params=inputs.carried_params,
        list_lengths=list_lengths(inputs.kinds, store.manifest.column_names),
    )

    method = tree_method_for(chosen.params).prepare(
        buffers, gradients, learning.loss, chosen.params
    )
    if method.bin_sizes is not None:
        known = replace(work, known_bins=method.bin_sizes)
        plan.revise(known, _demands(known, inputs))
    grower = Grower(data, gradients, constraints, chosen.params)

    sets = [
        ValidationSet(name, buffers.for_validation_set(name, other), start)
        for name, other in inputs.validation.items()
    ]
    baselines = _score_baselines(sets, start, chosen.constant_margins, inputs)
    if inputs.has_rounds_left:
        _update_margins(start, chosen.first_margins, inputs, grower, sets)
    return LocalBooster(
        start=start,
        baselines=baselines,
        method=method,
        grower=grower,
        positions=columns.positions,
        validation=sets,
        metrics=learning.metrics,
        plan=plan,
    )


def _score_baselines(
    sets: list[ValidationSet], start: ModelContent, constant_margins: Array, inputs: TrainingInputs
) -> Baselines:
    """Score the constant model, and then any initial model, on each validation set."""
    metrics = inputs.learning.metrics
    constant = _restart(sets, constant_margins, [], metrics)
    if inputs.initial is None:
        return Baselines(constant, initial={})
    initial = _restart(sets, margins_before_trees(start), start.trees, metrics)
    return Baselines(constant, initial)


def _restart(
    sets: list[ValidationSet], margins: Array, trees: list[Tree], metrics: list[Metric]
) -> Scores:
    return {other.name: other.restart(margins, trees, metrics) for other in sets}


def _update_margins(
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


def _workload(
    inputs: TrainingInputs, communicator: Communicator, category_counts: list[int]
) -> Workload:
    trees_so_far: Sequence[Tree] = []
    if inputs.finished is not None:
        trees_so_far = inputs.finished.trees
    elif inputs.initial is not None:
        trees_so_far = inputs.initial.content.trees
    return Workload(
        table=DatasetStatistics.of(inputs.store),
        validation=[DatasetStatistics.of(other) for other in inputs.validation.values()],
        params=inputs.learning.params,
        loss=inputs.learning.loss,
        metrics=inputs.learning.metrics,
        category_counts=category_counts,
        resumed_bytes=sum(tree.nbytes for tree in trees_so_far),
        is_shared=communicator.size > 1,
    )


def _demands(work: Workload, inputs: TrainingInputs) -> list[Demand]:
    """All that is worth keeping in memory, the most valuable first."""
    demands = tree_method_for(work.params).demands(work, inputs.store)
    features = len(inputs.store.manifest.features)
    for name, other in inputs.validation.items():
        demands += validation_demands(name, other, work.outputs, features)
    return demands


def _cache(work: Workload, inputs: TrainingInputs) -> CacheNeed | None:
    return tree_method_for(work.params).cache(work, inputs.store)


def _scratch_bytes(work: Workload, inputs: TrainingInputs, plan: MemoryPlan) -> int:
    """The scratch that a run takes if its cache cannot be in the store."""
    cache = _cache(work, inputs)
    return plan.scratch_bytes + (0 if cache is None else cache.size)


def _with_local_stores(
    stack: ExitStack,
    inputs: TrainingInputs,
    other_scratch_bytes: int,
    resources: Resources,
    communicator: Communicator,
) -> TrainingInputs:
    """Copy to scratch the blocks that are at a URL, and on a cluster all of this worker's."""
    stores = [inputs.store, *inputs.validation.values()]
    is_worker = communicator is not SINGLE_PROCESS
    to_copy = [store for store in stores if store.is_remote or is_worker]
    if not to_copy:
        return inputs

    folder = stack.enter_context(resources.scratch_folder())
    copies = fetch_stores(to_copy, folder, other_scratch_bytes, resources)
    copy_of = dict(zip(to_copy, copies, strict=True))
    return inputs._replace(
        store=copy_of.get(inputs.store, inputs.store),
        validation={name: copy_of.get(other, other) for name, other in inputs.validation.items()},
    )


def _require_disk(
    caches: DerivedCaches,
    cache: CacheNeed | None,
    plan: MemoryPlan,
    resources: Resources,
    communicator: Communicator,
) -> None:
    """Refuse a run whose cache and scratch do not fit on disk, and otherwise announce its plan."""
    cache_needs = [] if cache is None else caches.disk_needs(*cache)
    needs = [*cache_needs, (resources.scratch, plan.scratch_bytes)]
    require_disk(needs, "Training", "name another --scratch")

    activity = "training"
    if communicator is not SINGLE_PROCESS:
        activity += on_workers(communicator.size)
    cache_bytes = sum(size for _, size in cache_needs)
    resources.progress.announce(plan.describe(activity, cache_bytes))


def _make_gradients(
    buffers: Buffers, targets: PrefetchingReader[Targets], learning: Learning
) -> Gradients:
    store = buffers.data.store
    block_rows = store.manifest.block_rows
    return Gradients(
        targets=targets,
        spread_weights=SpreadWeights.of(buffers.data, targets),
        pairs=Pairs(buffers.row_arrays("gradients", np.uint64), len(block_rows), buffers.outputs),
        margins=buffers.row_arrays("margins", np.float32),
        sampler=RowSampler(learning.params, block_rows),
        objective=learning.loss,
        store=store,
    )
