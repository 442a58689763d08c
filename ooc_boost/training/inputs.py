"""What the trainer asks of whatever grows its rounds, on this machine or on a cluster."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from ooc_storage.format.manifest import FeatureKind
from ooc_storage.store.block_store import BlockStore

from ..ensemble.content import ModelContent
from ..ensemble.tree import Tree
from ..features.base import Feature
from ..rows.gradients import Carried
from .callbacks import Scores
from .checkpoint import Finished
from .config import Learning
from .init_model import InitialModel


class TrainingInputs(NamedTuple):
    store: BlockStore
    validation: dict[str, BlockStore]
    learning: Learning
    kinds: dict[str, FeatureKind]  # The model's features.
    initial: InitialModel | None
    resumed_features: Sequence[Feature]  # A checkpoint's, whose categories its trees refer to.
    carried_params: dict[str, Any]  # For the model to keep.
    finished: Finished | None  # This run's rounds so far, after any initial model's.
    has_rounds_left: bool
    verify_caches: bool  # Of the caches.


class GrownRound(NamedTuple):
    trees: list[Tree]
    scores: Scores
    carried: Carried
    validation_seconds: float


class Baselines(NamedTuple):
    """The scores that the new rounds have to beat."""

    constant: Scores
    initial: Scores  # Empty without an initial model.


class WorkerCounters(NamedTuple):
    bytes_sent: int  # To other workers, while boosting.
    peak_memory_bytes: int


class IoCounters(NamedTuple):
    passes: int = 0
    bytes_read: int = 0
    scratch_bytes_read: int = 0
    seconds_waited: float = 0.0
    workers: tuple[WorkerCounters, ...] = ()


class Booster(Protocol):
    @property
    def start(self) -> ModelContent:
        """Without trees, or with those of the initial model."""

    @property
    def baselines(self) -> Baselines: ...

    def grow_round(self, number: int) -> GrownRound: ...

    def after_round(self, number: int, rounds: int, tree_bytes: int) -> None:
        """The round is kept, so this may refuse to go on."""

    def io_counters(self) -> IoCounters:
        """Once it is closed."""
