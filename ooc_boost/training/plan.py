"""The one memory plan: what training must have, and what the rest of the limit keeps resident."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ooc_storage.arrays import Array, ceil_div
from ooc_storage.errors import InputError
from ooc_storage.format.manifest import FeatureKind
from ooc_storage.format.parts import ReadMeter
from ooc_storage.jit import start_compiler
from ooc_storage.residency import Allowance
from ooc_storage.resources import Resources
from ooc_storage.sizes import MIB, format_size
from ooc_storage.store import BlockStore

from ..data import merged, sketch, vocabulary
from ..data.bins import cache_settings, sketch_size
from ..data.dense import WINDOW_BYTES
from ..kernels.splits import ROW
from ..learning.metrics import metric_named
from ..learning.objectives import Objective
from ..params import Params
from ..search.histogram import BAND_GROUPS, BIN_BYTES, working_copies
from ..search.passes import WORKSPACE_BYTES

_PREFETCH_BYTES = 8 * MIB
# Compiling the training kernels adds this much; a few are first called in later rounds.
_COMPILER_BYTES, _LATE_COMPILER_BYTES = 88 * MIB, 24 * MIB
_MODEL_STEP_BYTES = 4 * MIB
# What growing keeps for each node: its split, sums and routing rule, with their copies.
_GROWING_NODE_BYTES = 400


class Demand(NamedTuple):
    name: str
    size: int
    spills: bool = False  # What is not resident goes to scratch, rather than staying in the store.


@dataclass
class MemoryPlan:
    resources: Resources
    threads: int
    prefetch_bytes: int  # For each reader.
    histogram_bytes: int
    merge_bytes: int
    passing_bytes: int  # What comes and goes within a round.
    demands: list[Demand]

    def __post_init__(self) -> None:
        self.allowances = {demand.name: Allowance() for demand in self.demands}
        self._model_bytes = self._measured_at = 0

    def share_out(self, spare: int) -> None:
        for name, size, _ in self.demands:
            self.allowances[name].granted = max(0, min(size, spare))
            spare -= size

    def after_round(self, number: int, tree_bytes: int) -> None:
        """Share the memory out again by measurement, once compiled and as the model grows."""
        self._model_bytes += tree_bytes
        if number > 1 and self._model_bytes < self._measured_at + _MODEL_STEP_BYTES:
            return
        self._measured_at = self._model_bytes
        held = sum(allowance.held for allowance in self.allowances.values())
        needed = self.passing_bytes + tree_bytes - held
        if self._model_bytes > _LATE_COMPILER_BYTES:
            purpose = f"The model has grown to {format_size(self._model_bytes)}, so going on"
            self.resources.require(needed, purpose, ", or grow fewer or smaller trees")
        self.share_out(self.resources.free_memory() - needed - _LATE_COMPILER_BYTES)

    @property
    def scratch_bytes(self) -> int:
        return sum(d.size - self.allowances[d.name].granted for d in self.demands if d.spills)

    def describe(self, cache_bytes: int) -> str:
        total = sum(demand.size for demand in self.demands)
        held = sum(allowance.granted for allowance in self.allowances.values())
        streamed = [d.name for d in self.demands if self.allowances[d.name].granted < d.size]
        memory = f"all {format_size(total)} of working data is resident"
        if streamed:
            share = f"{format_size(held)} or more of {format_size(total)}"
            memory = f"{share} of working data is resident; streamed: {', '.join(streamed)}"
        cache, scratch = format_size(cache_bytes), format_size(self.scratch_bytes)
        disk = f"up to {cache} of new cache and {scratch} of scratch"
        return f"Plan: {self.threads} threads; {memory}. Disk: {disk}."


def validation_demands(name: str) -> list[str]:
    return [f"{kind} of {name!r}" for kind in ("margins", "labels", "values")]


def resketches(params: Params, objective: Objective) -> bool:
    """With a constant hessian, `approx` would propose the same candidates for every tree."""
    return params.tree_method == "approx" and not objective.constant_hessian


def position_type(params: Params, outputs: int) -> type[np.unsignedinteger]:
    return np.uint16 if outputs << (params.max_depth + 1) <= 1 << 16 else np.uint32


@dataclass(frozen=True)
class Workload:
    store: BlockStore
    validation: Mapping[str, BlockStore]
    params: Params
    objective: Objective
    category_counts: Sequence[int]

    @property
    def is_exact(self) -> bool:
        return self.params.tree_method == "exact"

    @property
    def bins(self) -> Array:
        """An upper bound for each feature, with the bin for missing values."""
        is_text = [feature.kind is FeatureKind.CATEGORY for feature in self.store.manifest.features]
        return np.where(is_text, self.category_counts, min(self.params.bins, self.store.rows)) + 1

    @property
    def cache(self) -> tuple[str, object, int]:
        """The kind, settings and size of the large cache that the search reads."""
        if self.is_exact:
            return "merged", merged.cache_settings(self.category_counts), _merged_bytes(self.store)
        size = (
            0
            if resketches(self.params, self.objective)
            else self.store.rows * int(_bin_bytes(self).sum())
        )
        return "bins", cache_settings(self.params.bins, self.category_counts), size

    @property
    def widest_level(self) -> int:
        return self.objective.outputs * min(2 ** (self.params.max_depth - 1), self.store.rows)

    def by_group(self, per_feature: Array) -> Array:
        return np.add.reduceat(per_feature, self.store.manifest.group_starts)


def plan_memory(work: Workload, resources: Resources) -> MemoryPlan:
    """Refuse a job that cannot fit. Threads that do not fit are left unused."""
    if work.is_exact and work.store.rows > merged.MAX_ROWS:
        raise InputError(f"exact takes up to {merged.MAX_ROWS:,} rows. Use approx or hist.")
    table = work.is_exact * work.objective.outputs * work.store.rows * ROW.itemsize
    per_thread = _thread_bytes(work)
    purpose, advice = "Training", ""
    if work.is_exact:
        purpose = f"exact keeps {format_size(table)} of row state in memory, and so"
        advice = ", or use the tree method approx"
    start_compiler()
    spare = resources.require(
        _COMPILER_BYTES + _fixed_bytes(work) + table + per_thread, purpose, advice
    )
    threads = 1 + min(resources.threads - 1, spare // per_thread)
    spare -= (threads - 1) * per_thread

    readers = 2 * (1 + len(work.validation))
    prefetch = min(_PREFETCH_BYTES * ceil_div(threads, 2), spare // 8 // readers)
    spare -= readers * prefetch
    histograms = min(_useful_histogram_bytes(work, threads), spare * 3 // 4)
    passing = _fixed_bytes(work) + threads * per_thread + readers * prefetch + histograms
    plan = MemoryPlan(
        resources, threads, prefetch, histograms, table + spare, passing, _demands(work)
    )
    plan.share_out(spare - histograms)
    return plan


def _bin_bytes(work: Workload) -> Array:
    return np.where(work.bins > 257, 2, 1)


def _merged_bytes(store: BlockStore) -> int:
    missing = [feature.missing for feature in store.manifest.features]
    return (
        sum(column.listed for column in merged.describe_columns(store, missing))
        * merged.ENTRY_BYTES
    )


def _demands(work: Workload) -> list[Demand]:
    """What is worth keeping in memory, the most valuable first."""
    store, outputs, meter = work.store, work.objective.outputs, ReadMeter()
    cells, width = store.rows * outputs, len(store.manifest.features)
    pairs, margins = Demand("gradients", cells * 8, True), Demand("margins", cells * 4, True)
    labels = Demand("labels", int(store.targets(meter).decoded_bytes.sum()))
    if work.is_exact:
        values = Demand("values", store.rows * width * 4)
        demands = [pairs, margins, labels, values, Demand("columns", _merged_bytes(store))]
    else:
        is_redone = resketches(work.params, work.objective)
        positions = cells * np.dtype(position_type(work.params, outputs)).itemsize
        bins = Demand("bins", store.rows * int(_bin_bytes(work).sum()), is_redone)
        demands = [Demand("positions", positions, True), pairs, bins, margins, labels]
        if is_redone:
            demands.append(Demand("sorted blocks", int(store.tiles(meter).decoded_bytes.sum())))
    for name, other in work.validation.items():
        sizes = (other.rows * size for size in (outputs * 4, 8, width * 4))
        demands += map(Demand, validation_demands(name), sizes, (True, False, False))
    return demands


def _sorted_tile_bytes(store: BlockStore) -> int:
    parts = store.tiles(ReadMeter())
    return int((parts.decoded_bytes + parts.stored_bytes).max())


def _summary_bytes(work: Workload) -> int:
    """One column group's quantile summaries."""
    size = min(sketch_size(len(work.store.blocks), work.params.bins), work.store.rows)
    return 0 if work.is_exact else size * sketch.ENTRY_BYTES * max(map(len, work.store.groups))


def _fixed_bytes(work: Workload) -> int:
    sketches = _summary_bytes(work) * sketch.merge_levels(len(work.store.blocks))
    growing = 4 * work.widest_level * _GROWING_NODE_BYTES
    if work.params.colsample_bynode < 1:
        growing += 2 * work.widest_level * len(work.bins)
    metrics = [metric_named(name) for name in work.params.eval_metric]
    rows = max((other.rows for other in work.validation.values()), default=0)
    scoring = sum(metric.summary_bytes(rows) for metric in metrics)
    return growing + max(sketches, scoring) + int(work.bins.sum()) * 4


def _thread_bytes(work: Workload) -> int:
    """The most that one thread holds in any phase."""
    store, outputs = work.store, work.objective.outputs
    rows, width = max(store.block_rows), len(store.manifest.features)
    row_state = rows * (outputs * 24 + 16)

    def dense(other: BlockStore) -> int:
        return _sorted_tile_bytes(other) + min(WINDOW_BYTES, max(other.block_rows) * width * 4)

    phases = [dense(v) + max(v.block_rows) * (outputs * 12 + 80) for v in work.validation.values()]
    phases.append(vocabulary.thread_bytes(store))
    two_nodes = 2 * int(work.by_group(work.bins).max()) * BIN_BYTES
    if work.is_exact:
        chunk = 3 * min(merged.CHUNK_ENTRIES, store.rows) * merged.ENTRY_BYTES
        merging = 4 * _sorted_tile_bytes(store)
        return max(*phases, merging, dense(store) + row_state, chunk + outputs * two_nodes)
    tile = rows * int(work.by_group(_bin_bytes(work)).max())
    preparing = _sorted_tile_bytes(store) + 3 * max(_summary_bytes(work), tile)
    boosting = row_state + tile * (min(BAND_GROUPS, len(store.groups)) + 1) + 2 * two_nodes
    return WORKSPACE_BYTES + max(*phases, preparing, boosting)


def _useful_histogram_bytes(work: Workload, threads: int) -> int:
    """Enough that no level is batched and every parent is kept."""
    if work.is_exact:
        return threads * work.widest_level * (max(work.category_counts) + 1) * BIN_BYTES
    groups = work.by_group(work.bins) * BIN_BYTES
    building = int(groups.max()) * min(BAND_GROUPS, len(groups)) * working_copies(threads)
    return 3 * (work.widest_level + 2) * int(max(building, groups.sum() / 2))
