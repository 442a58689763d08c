"""The one memory plan: what training must have, and what the rest of the limit keeps resident."""

from dataclasses import dataclass

from ooc_storage.arrays import ceil_div
from ooc_storage.buffers.residency import Allowance
from ooc_storage.runtime.resources import Resources, count_threads
from ooc_storage.sizes import MIB, format_size

from .demands import Demand
from .memory_requirements import MemoryRequirements

_PREFETCH_BYTES = 8 * MIB
# A few kernels are first called, and so compiled, in later rounds.
_LATE_COMPILER_BYTES = 24 * MIB
_MODEL_STEP_BYTES = 4 * MIB
# Of the spare memory, while the deepest levels do not fit.
_HISTOGRAM_SHARE = 7 / 8


@dataclass
class MemoryPlan:
    """How a run uses its memory limit. It is revised as sizes become known."""

    resources: Resources
    threads: int
    prefetch_bytes: int  # For each reader.
    histogram_bytes: int
    lacking_bytes: int  # What the deepest levels' histograms would take beyond that.
    preparing_bytes: int  # What the tree method may use for a while, before the first round.
    passing_bytes: int  # What comes and goes within a round.
    demands: list[Demand]
    model_bytes: int = 0

    def __post_init__(self) -> None:
        self.allowances = {demand.name: Allowance() for demand in self.demands}
        self._rounds_run = self._measured_at = self._added_bytes = 0

    def share_out(self, spare: int) -> None:
        """Grant `spare` bytes to the demands, in their order."""
        for name, size, _ in self.demands:
            self.allowances[name].granted = max(0, min(size, spare))
            spare -= size

    def revise(
        self, guessed: MemoryRequirements, known: MemoryRequirements, demands: list[Demand]
    ) -> None:
        """Hand on what was set aside for bins that turned out fewer."""
        useful = known.useful_histogram_bytes(self.threads)
        histograms = min(self.histogram_bytes, useful)
        freed = self.histogram_bytes - histograms + max(0, guessed.fixed_bytes - known.fixed_bytes)
        self.histogram_bytes = histograms
        self.passing_bytes -= freed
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


def plan_memory(
    needs: MemoryRequirements, demands: list[Demand], resources: Resources
) -> MemoryPlan:
    """Divide the memory among threads, readers, histograms and resident data, in that order.

    Threads that do not fit are left unused, as are those that would crowd out histograms.
    """
    room = needs.require(resources) + needs.thread_bytes
    threads = _count_threads(needs, room, resources.threads)

    readers = 2 * (1 + len(needs.work.validation))
    beside_threads = room - threads * needs.thread_bytes
    prefetch_bytes = min(_PREFETCH_BYTES * ceil_div(threads, 2), beside_threads // 8 // readers)
    reader_bytes = readers * prefetch_bytes

    thread_bytes = threads * needs.round_thread_bytes
    spare = room - thread_bytes - reader_bytes
    useful = needs.useful_histogram_bytes(threads)
    histogram_bytes = min(useful, int(spare * _HISTOGRAM_SHARE))
    plan = MemoryPlan(
        resources=resources,
        threads=threads,
        prefetch_bytes=prefetch_bytes,
        histogram_bytes=histogram_bytes,
        lacking_bytes=useful - histogram_bytes,
        preparing_bytes=needs.row_table_bytes + beside_threads - reader_bytes,
        passing_bytes=needs.fixed_bytes + thread_bytes + reader_bytes + histogram_bytes,
        demands=demands,
        model_bytes=needs.work.resumed_bytes,
    )
    plan.share_out(spare - histogram_bytes)
    return plan


def _count_threads(needs: MemoryRequirements, room: int, most: int) -> int:
    """Histograms that do not fit cost passes, so they may claim half the room ahead of threads."""
    for threads in range(min(most, room // needs.thread_bytes), 1, -1):
        claimed = min(needs.useful_histogram_bytes(threads) * 4 // 3, room // 2)
        if room - threads * needs.round_thread_bytes >= claimed:
            return threads
    return 1
