"""How training divides its memory budget among threads, nodes, histograms and resident data."""

import math
from itertools import cycle

from ooc_storage import Allowance
from ooc_storage.arrays import ceil_div
from ooc_storage.runtime.budget import Need, total_bytes
from ooc_storage.runtime.communicator import Communicator
from ooc_storage.runtime.jit import start_compiler
from ooc_storage.runtime.resources import Resources, count_threads
from ooc_storage.runtime.tuning import tuning
from ooc_storage.sizes import MIB, format_size

from ..kernels import late_compiler
from ..tree.forest import ForestSize
from .demands import Demand
from .memory_requirements import MemoryRequirements
from .workload import Workload

_PREFETCH_BYTES = 8 * MIB  # For each reader, and each two threads.
_READER_SHARE = 1 / 8  # The most of the spare memory that the readers get.
_HISTOGRAM_SHARE = 7 / 8  # The most of what is then left that the histograms get.
# Of their memory, the share that histograms may fill. They come and go in uneven sizes, and the
# rest is lost to gaps in the heap.
_HISTOGRAM_FILL = 3 / 4
# The process is measured after each of the first rounds, which compile the kernels, and from then
# on whenever the model has grown by a step.
_COMPILING_ROUNDS = 2
_MODEL_STEP_BYTES = 4 * MIB
_SMALL_MODEL_BYTES = 24 * MIB


class MemoryPlan:
    """A run's use of its memory budget. The memory is divided again as sizes become known.

    On a cluster, all workers must call `make_room_for` and `after_round` together.

    Attributes:
        threads: How many threads fit.
        prefetch_bytes: What each reader may fetch ahead.
        preparing_bytes: What the tree method may use for a while, before the first round.
        allowances: How much of each `Demand` may be resident, by its name.
    """

    def __init__(
        self,
        work: Workload,
        demands: list[Demand],
        resources: Resources,
        communicator: Communicator,
    ) -> None:
        """Plan a run, or raise `MemoryLimitError` if it does not fit even on one thread."""
        start_compiler()
        self._budget = resources.budget("Training")
        self._needs = MemoryRequirements(work)
        self._budget.check(self._needs.least(), at_most=self._needs.at_most())
        self._communicator = communicator
        self._most_threads = resources.threads
        self._demands = demands
        self._lasting = self._needs.lasting
        self._forest = self._needs.first_forest  # The nodes that have memory.
        self._largest_seen = ForestSize(0, 0)
        self._agreed_room: int | None = None
        self._resident_shares = cycle(tuning().resident_shares)
        self._is_preparing = True
        self._rounds_run = 0
        self._model_bytes = work.resumed_bytes
        self._measured_model_bytes = 0

        self.allowances = {demand.name: Allowance() for demand in demands}
        self.threads = self._count_threads()
        self._readers = 2 * (1 + len(work.validation))
        self.prefetch_bytes = self._choose_prefetch_bytes()
        spare = self._budget.spare - total_bytes(self._needs.preparing(self.threads), self.threads)
        spare -= self._readers * self.prefetch_bytes
        self._divide()
        labels = self.allowances.get("labels", Allowance())  # Only they are resident that early.
        self.preparing_bytes = min(spare - labels.granted, tuning().working_bytes)

    def revise(self, work: Workload, demands: list[Demand]) -> None:
        """Divide the memory again, now that the sizes of the bins are known."""
        self._needs = MemoryRequirements(work)
        self._lasting = self._needs.lasting
        self._demands = demands
        self._divide()

    def make_room_for(self, forest: ForestSize) -> int:
        """Reserve memory for a level's nodes, and return the bytes that its histograms may take.

        Histograms and resident data give way to the nodes.

        Raises:
            MemoryLimitError: The nodes do not fit even so.
        """
        self._largest_seen = self._largest_seen.covering(forest)
        if self._is_preparing or self._forest.covering(forest) != self._forest:
            self._is_preparing = False
            self._forest = self._forest.covering(forest)
            self._budget.release_all()
            needs = [*self._lasting, *self._round()]
            if not self._budget.fits(needs, self.threads):
                self._budget.check(needs, self.threads, at_most=self._needs.at_most())
            self._divide()
        if self._agreed_room is None:
            # All workers must build their histograms in the same batches.
            self._agreed_room = int(self._communicator.allreduce(self._histogram_bytes, min))
        return self._agreed_room

    def after_round(self, number: int, rounds: int, tree_bytes: int) -> None:
        """Count a finished round's trees, and if it is time, measure and divide the memory again.

        Raises:
            MemoryLimitError: The model has outgrown the limit, and has more of `rounds` to come.
        """
        self._model_bytes += tree_bytes
        self._rounds_run += 1
        has_grown = self._model_bytes >= self._measured_model_bytes + _MODEL_STEP_BYTES
        if self._rounds_run > _COMPILING_ROUNDS and not has_grown:
            return
        self._measured_model_bytes = self._model_bytes
        self._budget.measure(reclaimable=sum(each.held for each in self.allowances.values()))
        self._lasting = [Need("the model", tree_bytes)]  # The measurement has all the rest.
        self._check_model_fits(rounds_done=number + 1, rounds=rounds)
        self._divide()

    @property
    def scratch_bytes(self) -> int:
        """The data that is not resident and has no place in the store."""
        return sum(d.size - self.allowances[d.name].granted for d in self._demands if d.spills)

    @property
    def resident_bytes(self) -> int:
        """The data that may stay in memory."""
        return sum(allowance.granted for allowance in self.allowances.values())

    @property
    def bytes_to_read(self) -> int:
        """About how much the remaining rounds read, of the data that is not resident."""
        streamed = ((d.size - self.allowances[d.name].granted) * d.reads for d in self._demands)
        return math.ceil(sum(streamed) * self._needs.work.rounds)

    def describe(self, activity: str, cache_bytes: int) -> str:
        """Return the announcement of the plan, for a run that adds `cache_bytes` to its store."""
        total = sum(demand.size for demand in self._demands)
        streamed = [d.name for d in self._demands if self.allowances[d.name].granted < d.size]
        memory = f"all {format_size(total)} of working data is resident"
        if streamed:
            share = f"{format_size(self.resident_bytes)} or more of {format_size(total)}"
            memory = f"{share} of working data is resident; streamed: {', '.join(streamed)}"
            memory += f"; the rounds will read about {format_size(self.bytes_to_read)}"
        if self._histogram_bytes < self._useful_histogram_bytes(self.threads):
            memory += "; deep levels may be built in batches"
        cache = format_size(cache_bytes)
        scratch = format_size(self.scratch_bytes)
        disk = f"up to {cache} of new cache and {scratch} of scratch"
        return f"Plan for {activity}: {count_threads(self.threads)}; {memory}. Disk: {disk}."

    def _divide(self) -> None:
        """Reserve what a round cannot do without, and hand the rest out, the most useful first."""
        budget = self._budget
        budget.release_all()
        budget.reserve([*self._lasting, *self._round()], self.threads)
        if self._rounds_run:
            budget.reserve([late_compiler()])

        least = self._needs.least_histogram_bytes
        wanted = math.ceil((self._useful_histogram_bytes(self.threads) - least) / _HISTOGRAM_FILL)
        more = budget.take("histograms", wanted, _HISTOGRAM_SHARE)
        self._histogram_bytes = min(least + int(more * _HISTOGRAM_FILL), tuning().working_bytes)
        self._agreed_room = None
        if self._is_preparing:  # That may take more than a round, while some data is resident.
            preparing = total_bytes(self._needs.preparing(self.threads), self.threads)
            in_rounds = total_bytes([*self._lasting, *self._round()], self.threads) + more
            budget.take("preparing", preparing - in_rounds)

        share = next(self._resident_shares)
        for demand in self._demands:
            granted = budget.take(demand.name, int(demand.size * share))
            self.allowances[demand.name].grant(granted)

    def _round(self) -> list[Need]:
        """Return what comes and goes within a round, with the readers' queues."""
        queues = Need("the readers' queues", self._readers * self.prefetch_bytes)
        return [*self._needs.round(self._forest, self.threads), queues]

    def _useful_histogram_bytes(self, threads: int) -> int:
        """Return the room for the widest level that is likely.

        Until a round has shown how wide the trees grow, that is the widest that is possible.
        """
        forest = self._needs.work.largest_forest
        if self._rounds_run:
            likely = min(2 * self._largest_seen.open_nodes, forest.open_nodes)
            forest = forest._replace(open_nodes=max(likely, self._forest.open_nodes))
        return self._needs.useful_histogram_bytes(forest, threads)

    def _affordable_forest(self) -> ForestSize:
        """Return the trees to leave room for: the largest possible, if the limit holds them.

        A limit that a refusal has quoted does, and must not be used up by threads.
        """
        largest = self._needs.work.largest_forest
        return largest if self._budget.fits(self._needs.peak(largest, 1)) else self._forest

    def _count_threads(self) -> int:
        """Return how many threads fit without crowding out the histograms.

        Histograms that do not fit cost passes, so they may claim half the room ahead of threads.
        """
        needs = self._needs
        forest = self._affordable_forest()
        room = self._budget.spare - total_bytes(needs.lasting)
        for threads in range(self._most_threads, 1, -1):
            claimed = min(self._useful_histogram_bytes(threads) / _HISTOGRAM_FILL, room / 2)
            beside_round = room - total_bytes(needs.round(forest, threads), threads)
            has_histogram_room = beside_round + needs.least_histogram_bytes >= claimed
            if has_histogram_room and self._budget.fits(needs.peak(forest, threads), threads):
                return threads
        return 1

    def _choose_prefetch_bytes(self) -> int:
        if not tuning().prefetches:
            return 0
        peak = self._needs.peak(self._affordable_forest(), self.threads)
        spare = self._budget.spare - total_bytes(peak, self.threads)
        wanted = _PREFETCH_BYTES * ceil_div(self.threads, 2)
        return min(wanted, int(spare * _READER_SHARE) // self._readers)

    def _check_model_fits(self, rounds_done: int, rounds: int) -> None:
        """Refuse to go on if a large model has left no room for the next round."""
        if self._model_bytes <= _SMALL_MODEL_BYTES or rounds_done >= rounds:
            return  # A small model is no cause, and fits in the margin that is kept for compiling.
        budget = self._budget
        budget.release_all()
        if budget.fits([*self._lasting, *self._round()], self.threads):
            return
        grown = self._model_bytes - self._needs.work.resumed_bytes
        to_come = grown // self._rounds_run * (rounds - rounds_done)
        later_trees = Need("the trees to come", to_come, advice="grow fewer or smaller trees")
        # Under a higher limit the run would take more threads, so the figure allows for them all.
        needs = [*self._lasting, *self._round(), later_trees]
        size = format_size(self._model_bytes)
        job = f"The model takes {size} after {rounds_done:,} rounds, so growing all {rounds:,}"
        budget.check(needs, self._most_threads, job=job)
