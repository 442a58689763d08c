"""What the booster and the grower ask of the rows that trees grow on.

A row set may put a step off, and take it during its next pass over the blocks. That is how a level
costs one pass, and why these methods return nothing but what they are asked for.
"""

from collections.abc import Callable
from typing import Protocol, TypeVar

from ooc_storage.arrays import Array

from .forest import Forest, Level


class RowSet(Protocol):
    """The rows that one round's trees grow on, with their gradients and their nodes."""

    def descend(self, forest: Forest, level: Level) -> None:
        """Move the rows down to the level's open nodes. It is called for the roots too."""


RoundRows = TypeVar("RoundRows", bound=RowSet, covariant=True)


class TrainingRows(Protocol[RoundRows]):
    """All the training rows, whose margins last from round to round."""

    def start_round(self, number: int, features: Array) -> RoundRows:
        """Compute the round's gradients, and return the rows that its trees are to grow on.

        Those are these rows themselves, or a copy of the round's sample. `features` marks the
        features that any of the trees may use.
        """

    def row_nodes(self, forest: Forest) -> Callable[[int], Array]:
        """Start a pass that gives the last node of each row of a block, in a forest of one tree."""

    def add_leaves(self, forest: Forest) -> None:
        """Add the leaves of the finished forest to the margins."""
