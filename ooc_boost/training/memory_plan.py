"""The one memory plan: what training must have, and what the rest of the limit keeps resident."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ooc_storage.arrays import ceil_div
from ooc_storage.buffers.residency import Allowance
from ooc_storage.format.parts import ReadMeter
from ooc_storage.runtime.resources import Resources, count_threads
from ooc_storage.sizes import MIB, format_size
from ooc_storage.store.block_store import BlockStore

from ..binning.bins import cache_settings
from ..features import dense
from ..objectives.base import Objective
from ..params import Params
from ..rows.sampling import copies_sample, warm_up_rounds
from ..tree.exact import sorted_columns
from .memory_requirements import Workload

_PREFETCH_BYTES = 8 * MIB
# A few kernels are first called, and so compiled, in later rounds.
_LATE_COMPILER_BYTES = 24 * MIB
_MODEL_STEP_BYTES = 4 * MIB
# Of the spare memory, while the deepest levels do not fit.
_HISTOGRAM_SHARE = 7 / 8
# A sample's size is a matter of chance.
_SAMPLE_MARGIN = 1.1
_SAMPLE_MARGIN_BYTES = 1 << 16
SAMPLE_DEMANDS = [f"sampled {kind}" for kind in ("positions", "gradients", "bins")]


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
    lacking_bytes: int  # What the deepest levels' histograms would take beyond that.
    merge_bytes: int
    passing_bytes: int  # What comes and goes within a round.
    demands: list[Demand]
    model_bytes: int = 0

    def __post_init__(self) -> None:
        self.allowances = {demand.name: Allowance() for demand in self.demands}
        self._rounds_run = self._measured_at = self._added_bytes = 0

    def share_out(self, spare: int) -> None:
        for name, size, _ in self.demands:
            self.allowances[name].granted = max(0, min(size, spare))
            spare -= size

    def revise(self, guessed: Workload, known: Workload, demands: list[Demand]) -> None:
        """Hand on what was set aside for bins that turned out fewer."""
        useful = known.useful_histogram_bytes(self.threads)
        histograms = min(self.histogram_bytes, useful)
        freed = self.histogram_bytes - histograms + max(0, guessed.fixed_bytes - known.fixed_bytes)
        self.histogram_bytes = histograms
        self.passing_bytes = self.passing_bytes - freed
        self.demands = demands
        self.lacking_bytes = useful - histograms
        self.share_out(freed + sum(allowance.granted for allowance in self.allowances.values()))

    def after_round(self, number: int, rounds: int, tree_bytes: int) -> bool:
        """Share the memory out again by measurement, once compiled and as the model grows.

        Returns whether it did, on which all workers agree.
        """
        self.model_bytes += tree_bytes
        self._rounds_run += 1
        if self._rounds_run > 2 and self.model_bytes < self._measured_at + _MODEL_STEP_BYTES:
            return False
        self._measured_at = self.model_bytes
        held = sum(allowance.held for allowance in self.allowances.values())
        needed = self.passing_bytes + tree_bytes - held
        spare = self.resources.free_memory() - needed
        if spare < 0 and self.model_bytes > _LATE_COMPILER_BYTES and number + 1 < rounds:
            size = format_size(self.model_bytes)
            done = number + 1
            purpose = f"The model takes {size} after {done:,} rounds, so growing all {rounds:,}"
            to_come = self.model_bytes // done * (rounds - done)
            self.resources.require(needed + to_come, purpose, ", or grow fewer or smaller trees")
        spare = max(0, spare - _LATE_COMPILER_BYTES)
        share = int((spare + self.histogram_bytes) * _HISTOGRAM_SHARE)
        self._added_bytes = min(self.lacking_bytes, max(0, share - self.histogram_bytes))
        self.share_out(spare - self._added_bytes)
        return True

    @property
    def histogram_room(self) -> int:
        """What was planned, and what measuring has since found spare."""
        return self.histogram_bytes + self._added_bytes

    @property
    def scratch_bytes(self) -> int:
        return sum(d.size - self.allowances[d.name].granted for d in self.demands if d.spills)

    def describe(self, activity: str, cache_bytes: int) -> str:
        total = sum(demand.size for demand in self.demands)
        held = sum(allowance.granted for allowance in self.allowances.values())
        streamed = [d.name for d in self.demands if self.allowances[d.name].granted < d.size]
        memory = f"all {format_size(total)} of working data is resident"
        if streamed:
            share = f"{format_size(held)} or more of {format_size(total)}"
            memory = f"{share} of working data is resident; streamed: {', '.join(streamed)}"
        cache = format_size(cache_bytes)
        scratch = format_size(self.scratch_bytes)
        disk = f"up to {cache} of new cache and {scratch} of scratch"
        if self.lacking_bytes:
            memory += "; deep levels may be built in batches"
        return f"Plan for {activity}: {count_threads(self.threads)}; {memory}. Disk: {disk}."


def validation_demands(name: str) -> list[str]:
    return [f"{kind} of {name!r}" for kind in ("margins", "labels", "values")]


def resketches(params: Params, objective: Objective) -> bool:
    """With a constant hessian, `approx` would propose the same candidates for every tree."""
    return params.tree_method == "approx" and not objective.constant_hessian


def caches_bins(work: Workload, objective: Objective) -> bool:
    return not (work.is_exact or work.is_local or resketches(work.params, objective))


def position_type(params: Params, outputs: int) -> type[np.unsignedinteger]:
    nodes = 2 ** (params.depth_limit + 1)
    if params.max_leaves:
        nodes = min(nodes, params.max_leaves * (params.depth_limit + 1))
    return np.uint16 if outputs * nodes <= 1 << 16 else np.uint32


def plan_memory(work: Workload, demands: list[Demand], resources: Resources) -> MemoryPlan:
    """Threads that do not fit are left unused, as are those that would crowd out histograms."""
    spare = work.require(resources)
    threads = 1 + min(resources.threads - 1, spare // work.thread_bytes)
    per_thread = work.round_thread_bytes
    room = spare + work.thread_bytes
    # Histograms that do not fit cost passes, so they may claim up to half ahead of the threads.
    while threads > 1 and room - threads * per_thread < min(
        work.useful_histogram_bytes(threads) * 4 // 3, room // 2
    ):
        threads -= 1
    readers = 2 * (1 + len(work.validation))
    left = room - threads * work.thread_bytes
    prefetch = min(_PREFETCH_BYTES * ceil_div(threads, 2), left // 8 // readers)
    spare = room - threads * per_thread - readers * prefetch
    useful = work.useful_histogram_bytes(threads)
    histograms = min(useful, int(spare * _HISTOGRAM_SHARE))
    passing = work.fixed_bytes + threads * per_thread + readers * prefetch + histograms
    merging = work.row_table_bytes + left - readers * prefetch
    sizes = prefetch, histograms, useful - histograms, merging, passing
    plan = MemoryPlan(resources, threads, *sizes, demands, work.resumed_bytes)
    plan.share_out(spare - histograms)
    return plan


def list_demands(
    work: Workload, objective: Objective, store: BlockStore, validation: Mapping[str, BlockStore]
) -> list[Demand]:
    """What is worth keeping in memory, the most valuable first."""
    meter = ReadMeter()
    width = len(store.manifest.features)
    cells = store.own_rows * work.outputs
    params = work.params
    pairs = Demand("gradients", cells * 8, True)
    margins = Demand("margins", cells * 4, True)
    labels = Demand("labels", _target_bytes(store))
    values = Demand("values", dense.resident_bytes(store, width))
    tiles = Demand("sorted blocks", int(store.tiles(meter).decoded_bytes.sum()))
    if work.is_exact:
        demands = [pairs, margins, labels, values, Demand("columns", _merged_bytes(store))]
    elif work.is_local:
        demands = [Demand("positions", cells * 4, True), pairs, margins, labels, tiles, values]
    else:
        is_redone = resketches(params, objective)
        positions = cells * np.dtype(position_type(params, work.outputs)).itemsize
        every_row = [Demand("positions", positions, True), pairs]
        bins = Demand("bins", work.bin_sizes.total_bytes, is_redone)
        if copies_sample(params):
            share = params.row_share * _SAMPLE_MARGIN
            sampled = [
                Demand(name, int(whole.size * share) + _SAMPLE_MARGIN_BYTES, True)
                for name, whole in zip(SAMPLE_DEMANDS, [*every_row, bins], strict=True)
            ]
            is_used = is_redone or warm_up_rounds(params) > 0 or objective.quantile is not None
            every_row = [whole._replace(size=whole.size * is_used) for whole in every_row]
            demands = [*sampled, margins, bins, labels, *every_row]
        else:
            demands = [*every_row, bins, margins, labels]
        demands += [tiles] * is_redone
    for name, other in validation.items():
        sizes = (
            other.own_rows * work.outputs * 4,
            _target_bytes(other),
            dense.resident_bytes(other, width),
        )
        demands += map(Demand, validation_demands(name), sizes, (True, False, False))
    return demands


def main_cache(work: Workload, objective: Objective, store: BlockStore) -> tuple[str, object, int]:
    """The kind, settings and size of the large cache that the splitter reads."""
    if work.is_exact:
        return "merged", sorted_columns.cache_settings(work.category_counts), _merged_bytes(store)
    size = work.bin_sizes.total_bytes * caches_bins(work, objective)
    return "bins", cache_settings(work.params, work.category_counts, store), size


def _target_bytes(store: BlockStore) -> int:
    return int(store.targets(ReadMeter()).decoded_bytes.sum())


def _merged_bytes(store: BlockStore) -> int:
    missing = np.array([feature.missing for feature in store.manifest.features])
    return (
        int(sorted_columns.describe_columns(store, missing)[1].sum()) * sorted_columns.ENTRY_BYTES
    )
