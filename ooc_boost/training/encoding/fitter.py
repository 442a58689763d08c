"""What the fitting of every encoder has in common."""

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


class Fitter:
    """Fits one column's encoder in a pass over the training rows, and then encodes those rows.

    This base class is for an encoder that is known without such a pass.
    """

    encoder: Encoder  # A subclass sets it in `finish`.
    reads_labels = False  # Whether it needs that pass.

    def __init__(self, column: str, encoder: Encoder) -> None:
        self.column = column
        self.encoder = encoder

    def add(self, rows: Rows, labels: BlockLabels) -> None:
        """Take in one block. Any thread may call this, and the blocks come in any order."""

    def finish(self, communicator: Communicator) -> None:
        """Put the workers' sums together, and set `encoder`."""

    def encode(self, rows: Rows, folds: Array) -> Array:
        """Return the features of some training rows, of shape (parts, rows)."""
        return self.encoder.encode(rows, self.column)
