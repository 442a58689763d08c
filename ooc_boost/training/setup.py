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
from ooc_storage.resources import Resources
from ooc_storage.spill import SpillArrays
from ooc_storage.store import BlockStore, Targets
from ooc_storage.workers import Workers

from ..data.bins import BinnedTiles, CachedBins, RoundBins
from ..data.dense import DenseBlocks
from ..data.features import announce_unknown
from ..data.merged import MergedColumns
from ..data.training_set import TrainingSet, targets_feed
from ..data.vocabulary import training_features
from ..learning.objectives import Objective, exact_total
from ..model.labels import LabelSpec
from ..params import Params
from ..search.base import SplitSearch
from ..search.exact import ExactSearch
from ..search.gradients import Gradients, RowArrays
from ..search.histogram import HistogramSearch
from .needs import TableShape, Workload
from .plan import MemoryPlan, list_demands, main_cache, plan_memory, position_type, resketches
from .validation import ValidationSet

log = logging.getLogger("ooc_boost")


@dataclass(frozen=True)
class Setup:
    data: TrainingSet
    base_score: Array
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
) -> Setup:
    """Everything that needs closing goes on `stack`."""

    meter = ReadMeter()
    caches = stack.enter_context(DerivedCaches(store, resources, meter))
    # A first plan refuses a hopeless job at once; the real one needs the categories.
    shapes = [TableShape.of(other) for other in validation.values()]
    no_categories = [0] * len(store.manifest.features)
    work = Workload(TableShape.of(store), shapes, params, objective.outputs, no_categories)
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
    search = _search(stack, data, targets, params, objective, start, plan, resources.scratch)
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
    return Setup(data, base_score, search, sets, plan)


def _base_score(
    data: TrainingSet, targets: Feed[Targets], objective: Objective, params: Params
) -> Array:
    if params.base_score is not None:
        return np.resize(np.array(params.base_score, np.float32), objective.outputs)
    keys = [(block, 0) for block in data.store.blocks]
    targets.schedule(keys)
    sums = data.workers.map(lambda key: objective.intercept_sums(targets.get(key)), keys)
    return objective.intercept(exact_total(sums))


def _search(
    stack: ExitStack,
    data: TrainingSet,
    targets: Feed[Targets],
    params: Params,
    objective: Objective,
    start_margins: Array,
    plan: MemoryPlan,
    scratch: Path,
) -> SplitSearch:
    store, outputs, allowances = data.store, objective.outputs, plan.allowances

    def row_arrays(name: str, dtype: type) -> SpillArrays:
        shapes = [(outputs, rows) for rows in store.block_rows]
        return stack.enter_context(
            SpillArrays(shapes, dtype, allowances[name], scratch, data.meter)
        )

    def gradients() -> Gradients:
        arrays = RowArrays(row_arrays("margins", np.float32), row_arrays("gradients", np.uint64))
        return Gradients(store, targets, arrays, objective, start_margins, params)

    def row_weights(block: int) -> Array:
        if (
            store.manifest.weight is not None
            and (weights := targets.get((block, 0)).weights) is not None
        ):
            return weights
        return np.ones(store.block_rows[block], np.float32)

    if params.tree_method == "exact":
        merged = stack.enter_context(MergedColumns(data, plan.merge_bytes, allowances["columns"]))
        dense = stack.enter_context(
            DenseBlocks(store, data.features, data.meter, plan.prefetch_bytes, allowances["values"])
        )
        return ExactSearch(data, merged, dense, gradients(), outputs, params, plan.histogram_bytes)
    tiles: BinnedTiles
    if resketches(params, objective):
        tiles = stack.enter_context(
            RoundBins(data, params.bins, allowances["sorted blocks"], allowances["bins"], scratch)
        )
    else:
        tiles = stack.enter_context(CachedBins(data, row_weights, params.bins, allowances["bins"]))
    positions = row_arrays("positions", position_type(params, outputs))
    return HistogramSearch(data, tiles, gradients(), positions, params, plan.histogram_bytes)
