"""The memory that training cannot do without: what every run takes, and what its method adds."""

from ooc_storage.runtime.communicator import EXCHANGE_BYTES
from ooc_storage.runtime.jit import start_compiler
from ooc_storage.runtime.resources import Resources
from ooc_storage.sizes import MIB

from ..ensemble.predictor import LAYOUT_COPIES
from ..rows import sampling
from .methods.registry import tree_method_for
from .workload import OPEN_NODE_BYTES, Workload

# What compiling all of a run's kernels adds. Loading them from the cache adds about a quarter.
_COMPILER_BYTES = 144 * MIB
# What choosing rows and categories leaves in memory, so that the plan made after it fits too.
_CHOOSING_BYTES = 24 * MIB
# A feature's record, and its place in the groups and in the masks of sampling.
_FEATURE_BYTES = 400
# A node of a level above, and how many such levels are allowed for where depth has no limit.
_GROWN_NODE_BYTES = 200
_MOST_LEVELS = 64
# Scoring a validation row: copies of its margin for each output, and its targets and losses.
_SCORED_OUTPUT_BYTES = 12
_SCORED_ROW_BYTES = 80


class MemoryRequirements:
    """A workload's least memory, divided into what the process takes and what each thread does."""

    def __init__(self, work: Workload) -> None:
        self.work = work
        self._method = tree_method_for(work.params)
        self._method_memory = self._method.memory(work)
        self.row_table_bytes = self._method_memory.row_table

    def require(self, resources: Resources, also: int = 0) -> int:
        """Refuse a run that cannot fit on one thread, and otherwise return the spare bytes."""
        purpose, advice = self._method.refusal_wording(self.work)
        start_compiler()
        return resources.require(self.least_bytes + also, purpose, advice)

    @property
    def least_bytes(self) -> int:
        """What a run on one thread adds to the process, with nothing resident."""
        table = self.work.table
        total = _COMPILER_BYTES + self.fixed_bytes + self.row_table_bytes + self.thread_bytes
        lacks_categories = table.is_text.any() and not any(self.work.category_counts)
        if lacks_categories or table.is_uncounted:
            total += _CHOOSING_BYTES
        return total

    @property
    def fixed_bytes(self) -> int:
        """What does not depend on the number of threads, apart from any row table."""
        work = self.work
        total = self._method_memory.fixed
        total += sum(table.index_bytes for table in (work.table, *work.validation))
        total += len(work.feature_bins) * _FEATURE_BYTES
        # The trees so far are laid out before any new one grows.
        total += max(self._growing_bytes, LAYOUT_COPIES * work.resumed_bytes)
        if work.is_shared:
            total += EXCHANGE_BYTES
        return total

    @property
    def thread_bytes(self) -> int:
        """The most that one thread holds in any phase."""
        return max(
            self.work.table.vocabulary_bytes,
            self._method_memory.preparing_thread,
            self.round_thread_bytes,
        )

    @property
    def round_thread_bytes(self) -> int:
        """The most that one thread holds during a round."""
        work = self.work
        steps = [self._method_memory.round_thread]
        scored_row_bytes = work.outputs * _SCORED_OUTPUT_BYTES + _SCORED_ROW_BYTES
        for other in work.validation:
            steps.append(other.dense_bytes + other.block_rows * scored_row_bytes)
        if work.resumed_bytes:
            steps.append(work.routing_by_value_bytes)
        return self._method_memory.workspace + max(steps)

    def useful_histogram_bytes(self, threads: int) -> int:
        """Enough that no level is built in batches, and every parent's histogram is kept."""
        return self._method.useful_histogram_bytes(self.work, threads)

    @property
    def _growing_bytes(self) -> int:
        """What a round's nodes take while its trees grow."""
        work = self.work
        params = work.params
        nodes = work.widest_level
        total = 4 * nodes * OPEN_NODE_BYTES
        total += work.category_table_bytes + self._method_memory.growing
        if params.max_leaves:
            total += min(params.depth_limit, _MOST_LEVELS) * nodes * _GROWN_NODE_BYTES
        if params.sampling_method != "uniform":
            total += work.table.blocks * sampling.BLOCK_BYTES
        if params.colsample_bynode < 1 or params.interaction_constraints:
            total += 2 * nodes * len(work.feature_bins)  # Each node's mask of features.
        return total
