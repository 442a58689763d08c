"""What the rest of training asks of a tree method."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar

from ooc_storage.store.block_store import BlockStore

from ...objectives.base import Objective
from ...params import Params
from ...rows.gradients import Gradients
from ...tree.row_set import RowSet, TrainingRows
from ...tree.splitter import RoundLimits, Splitter
from ..buffers import Buffers
from ..demands import Demand
from ..workload import BinSizes, Workload

Rows = TypeVar("Rows", bound=RowSet)


class MethodMemory(NamedTuple):
    """The bytes that a tree method cannot do without, beside those that every run takes."""

    fixed: int  # Once for the process, with the metrics' summaries.
    preparing_thread: int  # For each thread, before the first round.
    round_thread: int  # For each thread, in the largest step of a round.
    workspace: int = 0  # For each thread, throughout a round.
    growing: int = 0  # More for the open nodes.
    row_table: int = 0  # For all the rows, from the first round to the last.


class CacheNeed(NamedTuple):
    """A cache that a tree method keeps in the store."""

    kind: str
    settings: object  # A cache with other settings is of no use.
    size: int


class Prepared(NamedTuple, Generic[Rows]):
    """A tree method that is ready for its first round."""

    rows: TrainingRows[Rows]
    make_splitter: Callable[[Rows, RoundLimits], Splitter]  # For the rows of one round.
    bin_sizes: BinSizes | None = None  # If bins were made, so that the plan can use their sizes.


class TreeMethod(ABC):
    """One way of finding splits. It holds no state: that is in the rows that it prepares."""

    def check_cluster(self) -> None:  # noqa: B027
        """Raise if the method cannot run on a cluster."""

    def blocks_kept_together(self, params: Params) -> int:
        """On a cluster, each worker's share starts at a multiple of this many blocks."""
        return 1

    def refusal_wording(self, work: Workload) -> tuple[str, str]:
        """What goes before "needs a memory limit of", and the advice after "Raise it"."""
        if work.params.bins > 256:
            return "Training", ", or lower max_bin"
        return "Training", ""

    @abstractmethod
    def memory(self, work: Workload) -> MethodMemory:
        """Return the least memory that the method works in. Raise if no amount would do."""

    @abstractmethod
    def useful_histogram_bytes(self, work: Workload, threads: int) -> int:
        """Return the room for histograms at which no level has to be built in batches."""

    @abstractmethod
    def demands(self, work: Workload, loss: Objective, store: BlockStore) -> list[Demand]:
        """List the training data that is worth keeping in memory, the most valuable first."""

    @abstractmethod
    def cache(self, work: Workload, loss: Objective, store: BlockStore) -> CacheNeed | None:
        """Describe the cache that `prepare` makes, if it makes one."""

    @abstractmethod
    def prepare(
        self, buffers: Buffers, gradients: Gradients, loss: Objective, params: Params
    ) -> Prepared[Any]:
        """Make or open the cache, and set up the rows and the way to search them."""
