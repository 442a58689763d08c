"""Putting a booster together: its memory plan, its data, and the margins that it starts from."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

import numpy as np

from ooc_storage import DerivedCaches, PrefetchingReader, ReadMeter, Targets, fetch_stores
from ooc_storage.arrays import Array
from ooc_storage.fs.disk import require_disk
from ooc_storage.runtime.communicator import SINGLE_PROCESS, Communicator
from ooc_storage.runtime.resources import Resources, on_workers
from ooc_storage.runtime.thread_pool import ThreadPool

from ..ensemble.content import ModelContent
from ..ensemble.tree import Tree
from ..features.encoded import encoding_row_bytes
from ..features.lists import list_lengths
from ..features.training_set import TrainingSet
from ..metrics.definitions import Metric
from ..rows.gradient_pairs import Pairs
from ..rows.gradients import Carried, Gradients
from ..rows.sampling import RowSampler
from ..rows.spread_weights import SpreadWeights
from ..tree.constraints import Constraints, NamedConstraints
from ..tree.grower import Grower
from .booster import LocalBooster
from .buffers import Buffers
from .callbacks import Scores
from .columns import choose_columns
from .config import Learning
from .dataset_statistics import DatasetStatistics
from .demands import Demand, validation_demands
from .inputs import Baselines, TrainingInputs
from .long_runs import advise_on_long_run
from .memory_plan import MemoryPlan
from .methods.base import CacheNeed, TreeMethod
from .methods.registry import tree_method_for
from .starting import choose_start, margins_before_trees
from .validation import ValidationSet
from .workload import Workload


def make_booster(
    stack: ExitStack,
    inputs: TrainingInputs,
    resources: Resources,
    communicator: Communicator = SINGLE_PROCESS,
) -> LocalBooster:
    """Plan a run's memory, prepare its data, and bring its margins up to date.

    Everything that needs closing goes on `stack`.
    """
    # This plan refuses a hopeless run at once. The final one needs the encoders and categories.
    work = _workload(inputs, communicator)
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
    column_names = inputs.store.manifest.column_names
    if columns.unknown or columns.store is not inputs.store:
        inputs = inputs._replace(store=columns.store)
        work = replace(
            _workload(inputs, communicator),
            category_counts=[len(feature.categories) for feature in columns.features],
            is_encoded=True,
            encoding_row_bytes=encoding_row_bytes(columns.chosen),
        )
        plan = MemoryPlan(work, _demands(work, inputs), resources, communicator)
    _require_disk(caches, _cache(work, inputs), plan, resources, communicator)
    if communicator.rank == 0:
        advise_on_long_run(work, inputs.store, plan.bytes_to_read, plan.resident_bytes)

    store = inputs.store
    learning = inputs.learning
    named_constraints = NamedConstraints.of(learning.params, inputs.kinds)
    constraints = Constraints(
        named_constraints, columns.chosen, columns.numbers, len(columns.features)
    )
    constraints.features[columns.inherited_rates] = False
    data = TrainingSet(
        store=store,
        features=columns.features,
        missing=columns.missing,
        directions=constraints.directions,
        is_used=constraints.features,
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
        columns=columns.chosen,
        label=learning.label,
        objective=learning.objective,
        base_score=chosen.base_score,
        trees=columns.trees,
        params=inputs.carried_params,
        list_lengths=list_lengths(inputs.kinds, column_names),
    )

    tree_method = _tree_method(work)
    method = tree_method.prepare(buffers, gradients, learning.loss, chosen)
    if method.bin_sizes is not None:
        known = replace(work, known_bins=method.bin_sizes)
        plan.revise(known, _demands(known, inputs))
    grower = Grower(data, gradients.outputs, constraints, chosen.params)

    most_rounds = tree_method.most_rounds_together(work)
    sets = [
        ValidationSet(name, buffers.for_validation_set(name, other), start, most_rounds)
        for name, other in inputs.validation.items()
    ]
    baselines = _score_baselines(sets, start, chosen.constant_margins, inputs)
    if inputs.rounds_left:
        so_far, carried = _model_so_far(start, inputs)
        _reset_margins(so_far, chosen.first_margins, inputs, gradients, sets)
        if so_far.trees:
            tree_method.catch_up(data, method.rows, so_far, carried)
    return LocalBooster(
        start=start,
        baselines=baselines,
        method=method,
        grower=grower,
        positions=columns.positions,
        bounded_times=columns.bounded_times,
        validation=sets,
        metrics=learning.metrics,
        plan=plan,
        rounds_together=partial(tree_method.rounds_together, work),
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


def _model_so_far(
    start: ModelContent, inputs: TrainingInputs
) -> tuple[ModelContent, Carried | None]:
    """Return the model with any finished rounds of this run, and the state that they left."""
    finished = inputs.finished
    if finished is None:
        return start, None
    return start._replace(base_score=finished.base_score, trees=finished.trees), finished.carried


def _reset_margins(
    so_far: ModelContent,
    first_margins: Array,
    inputs: TrainingInputs,
    gradients: Gradients,
    sets: list[ValidationSet],
) -> None:
    """Give the validation sets the margins of `so_far`, and the training rows those of round 0."""
    margins = margins_before_trees(so_far)
    # Scoring the initial model has already left its margins in the validation sets.
    if inputs.finished is not None or inputs.initial is None:
        _restart(sets, margins, so_far.trees, [])
    # A saved model of several outputs has its intercepts in its first trees. Round 0's sample was
    # drawn at them.
    is_saved = bool((so_far if inputs.initial is None else inputs.initial.content).trees)
    are_in_first_trees = is_saved and so_far.objective.outputs > 1 and not margins.any()
    if are_in_first_trees or so_far.label.base_margin is not None:
        margins = first_margins
    gradients.start_from(margins, are_in_first_trees)


def _workload(inputs: TrainingInputs, communicator: Communicator) -> Workload:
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
        rounds=inputs.rounds_left,
        category_counts=[0] * len(inputs.store.manifest.features),
        resumed_bytes=sum(tree.nbytes for tree in trees_so_far),
        is_shared=communicator.size > 1,
    )


def _tree_method(work: Workload) -> TreeMethod:
    return tree_method_for(work.params, work.table.rows)


def _demands(work: Workload, inputs: TrainingInputs) -> list[Demand]:
    """All that is worth keeping in memory, the most valuable first."""
    method = _tree_method(work)
    features = len(inputs.store.manifest.features)
    rounds = method.most_rounds_together(work)
    validation = []
    for name, other in inputs.validation.items():
        validation += validation_demands(name, other, work.outputs, features, rounds)
    training = method.demands(work, inputs.store)
    in_every_round = [demand for demand in training if demand.reads >= 1]
    between_samples = [demand for demand in training if demand.reads < 1]
    return [*in_every_round, *validation, *between_samples]


def _cache(work: Workload, inputs: TrainingInputs) -> CacheNeed | None:
    return _tree_method(work).cache(work, inputs.store)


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
        blocks=store.blocks,
    )
