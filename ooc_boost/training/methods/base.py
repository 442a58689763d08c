"""What the rest of training asks of a tree method."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar

from ooc_storage import BlockStore
from ooc_storage.arrays import Array
from ooc_storage.runtime.budget import Need

from ...ensemble.content import ModelContent
from ...ensemble.predictor import LAYOUT_COPIES
from ...ensemble.tree import NODE
from ...features.training_set import TrainingSet
from ...objectives.base import Objective
from ...params import Params
from ...rows.gradients import Carried, Gradients
from ...tree.forest import ForestSize
from ...tree.row_set import RowSet, TrainingRows
from ...tree.splitter import Splitter
from ..buffers import Buffers
from ..catching_up import catch_up
from ..demands import Demand
from ..intercept import Start
from ..workload import BinSizes, Workload

Rows = TypeVar("Rows", bound=RowSet)


class MethodNeeds(NamedTuple):
    """The memory that a tree method cannot do without, beside what every run takes.

    Attributes:
        lasting: What it keeps from the first round to the last.
        workspace: What it holds throughout each round.
        preparing: What each step of `prepare` holds. The steps follow one another.
        round_steps: What each step of a round holds.
    """

    lasting: list[Need]
    workspace: list[Need]
    preparing: list[list[Need]]
    round_steps: list[list[Need]]


class CacheNeed(NamedTuple):
    """A cache that a tree method keeps in the store."""

    kind: str
    settings: object  # A cache with other settings is of no use.
    size: int


class Prepared(NamedTuple, Generic[Rows]):
    """A tree method that is ready for its first round."""

    rows: TrainingRows[Rows]
    # Takes a round's rows, and a mask of shape (trees, features) of what each tree may split on.
    make_splitter: Callable[[Rows, Array], Splitter]
    bin_sizes: BinSizes | None = None  # If bins were made, so that the plan can use their sizes.


class TreeMethod(ABC):
    """One way of finding splits. It holds no state: that is in the rows that it prepares."""

    def check_cluster(self) -> None:  # noqa: B027
        """Raise if the method cannot run on a cluster."""

    def blocks_kept_together(self, params: Params, rows: int) -> int:
        """On a cluster, each worker's share starts at a multiple of this many blocks."""
        return 1

    def rounds_together(self, work: Workload, first: int) -> int:
        """Return how many rounds are grown, from number `first` on, before they are all scored.

        It is largest for round 0, and has no effect on the model.
        """
        return 1

    def most_rounds_together(self, work: Workload) -> int:
        """Return the most rounds that this run scores at once."""
        return max(1, min(work.rounds, self.rounds_together(work, first=0)))

    @abstractmethod
    def needs(self, work: Workload) -> MethodNeeds:
        """Return the least memory that the method works in. Raise if no amount would do."""

    def routing_bytes(self, work: Workload, forest: ForestSize) -> int:
        """Return the memory in which `forest` is laid out, to send rows down it."""
        return LAYOUT_COPIES * forest.nodes * NODE.itemsize

    def search_bytes(self, forest: ForestSize) -> int:
        """Return what each thread keeps for the open nodes, beside their histograms and splits."""
        return 0

    @abstractmethod
    def useful_histogram_bytes(self, work: Workload, open_nodes: int, threads: int) -> int:
        """Return the room for histograms at which a level need not be built in batches."""

    @abstractmethod
    def demands(self, work: Workload, store: BlockStore) -> list[Demand]:
        """List the training data that is worth keeping in memory, the most valuable first."""

    @abstractmethod
    def cache(self, work: Workload, store: BlockStore) -> CacheNeed | None:
        """Describe the cache that `prepare` makes, if it makes one."""

    @abstractmethod
    def prepare(
        self, buffers: Buffers, gradients: Gradients, loss: Objective, start: Start
    ) -> Prepared[Any]:
        """Make or open the cache, and set up the rows and the way to search them."""

    def catch_up(
        self,
        data: TrainingSet,
        rows: TrainingRows[RowSet],
        model: ModelContent,
        carried: Carried | None,
    ) -> None:
        """Bring the prepared `rows` to the state that growing the trees of `model` leaves.

        `carried` is what the last round left, or None for an initial model.
        """
        catch_up(data, rows.gradients, model, carried)
