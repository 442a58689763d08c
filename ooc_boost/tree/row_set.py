"""The interfaces through which the booster and the grower use the training rows.

A row set may put a step off, and take it during its next pass over the blocks. That is how a level
costs only one pass, and why `descend` and `add_leaves` return nothing.
"""

from collections.abc import Callable
from typing import Protocol, TypeVar

from ooc_storage.arrays import Array

from ..rows.gradients import Gradients
from .forest import Forest, Level


class RowSet(Protocol):
    """The rows that one round's trees grow on, with their gradients and their nodes."""

    def descend(self, forest: Forest, level: Level) -> None:
        """Move the rows down to the level's open nodes. It is called for the roots too."""


RoundRows = TypeVar("RoundRows", bound=RowSet, covariant=True)


class TrainingRows(Protocol[RoundRows]):
    """All the training rows, whose margins last from round to round."""

    @property
    def gradients(self) -> Gradients:
        """The margins and gradients of the rows that the current round works on."""

    def start_round(self, number: int, features: Array) -> RoundRows:
        """Compute the round's gradients, and return the rows that its trees are to grow on.

        Those are these rows themselves, or a copy of the round's sample. `features` marks the
        features that any of the trees may use.
        """

    def row_nodes(self, forest: Forest) -> Callable[[int], Array]:
        """Start a pass, and return a function from a block to the last node of each of its rows.

        Its result has the shape (trees, rows).
        """

    def add_leaves(self, forest: Forest) -> None:
        """Add the leaves of the finished forest to the margins."""
