"""What the fitting of every encoder has in common."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from ooc_storage import Rows
from ooc_storage.arrays import Array
from ooc_storage.runtime.communicator import Communicator

from ...encoders.base import Encoder


class BlockLabels(NamedTuple):
    """What a fitter may know of the labels of a block's rows."""

    terms: Sequence[Array]  # From `Residuals.terms`.
    folds: Array


class Fitted:
    """A column's encoder, ready to give the training rows their features."""

    def __init__(self, column: str, encoder: Encoder) -> None:
        self.column = column
        self.encoder = encoder

    def encode(self, rows: Rows, folds: Array) -> Array:
        """Return the features of some training rows, of shape (parts, rows)."""
        return self.encoder.encode(rows, self.column)


class Fitter(ABC):
    """Fits an encoder that needs a pass over the training rows and their labels."""

    @abstractmethod
    def add(self, rows: Rows, labels: BlockLabels) -> None:
        """Take in one block. Any thread may call this, and the blocks come in any order."""

    @abstractmethod
    def finish(self, communicator: Communicator) -> Fitted:
        """Put the workers' sums together, and return the result."""
