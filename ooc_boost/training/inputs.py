"""The interface between the boosting loop and a booster, on this machine or on a cluster."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from ooc_storage import BlockStore, FeatureKind

from ..ensemble.content import ModelContent
from ..ensemble.tree import Tree
from ..features.base import Feature
from ..rows.gradients import Carried
from .callbacks import Scores
from .checkpoint import Finished
from .config import Learning
from .init_model import InitialModel


class TrainingInputs(NamedTuple):
    """Everything that a booster is made from. On a cluster, it is sent to every worker."""

    store: BlockStore
    validation: dict[str, BlockStore]
    learning: Learning
    kinds: dict[str, FeatureKind]  # The model's features.
    initial: InitialModel | None
    resumed_columns: Sequence[Feature]  # A checkpoint's, with the encoding that its trees refer to.
    carried_params: dict[str, Any]  # Saved with the model, for continued training.
    finished: Finished | None  # The rounds to catch up with, after a resume or a retry.
    rounds_left: int
    verify_caches: bool  # Set on a retry after a damaged cache.


class GrownRound(NamedTuple):
    """One round's trees, one for each output, and the validation scores after adding them."""

    trees: list[Tree]
    scores: Scores
    carried: Carried  # The state that the next round needs, beside the trees.
    growing_seconds: float
    validation_seconds: float  # Its share, if several rounds were scored together.


class Baselines(NamedTuple):
    """The validation scores of the constant model and of any initial model."""

    constant: Scores
    initial: Scores  # Empty without an initial model.


class WorkerCounters(NamedTuple):
    """The network traffic and peak memory of one worker of a cluster."""

    bytes_sent: int  # To other workers, while boosting.
    peak_memory_bytes: int


class IoCounters(NamedTuple):
    """How much a booster read, and how long it waited for reads."""

    passes: int = 0
    bytes_read: int = 0
    scratch_bytes_read: int = 0
    seconds_waited: float = 0.0
    workers: tuple[WorkerCounters, ...] = ()


class Booster(Protocol):
    """Grows a model's trees, one or a few rounds at a time."""

    @property
    def start(self) -> ModelContent:
        """The model before this run's rounds: without trees, or with the initial model's."""

    @property
    def baselines(self) -> Baselines:
        """The scores that the new rounds have to beat."""

    def grow_rounds(self, first: int, most: int) -> list[GrownRound]:
        """Grow and score the next round or rounds, but no more than `most`.

        `first` is the number of the first, and counts an initial model's rounds too.
        """

    def after_round(self, number: int, rounds: int, tree_bytes: int) -> None:
        """Account for the memory of a finished round, whose trees take `tree_bytes`.

        `number` and the total `rounds` do not count an initial model's rounds. This may raise if
        memory runs short, so the loop calls it only after it has recorded the round.
        """

    def io_counters(self) -> IoCounters:
        """Return the run's I/O counters. Call this after the booster is closed."""
