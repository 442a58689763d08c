"""What every encoder does."""

from abc import ABC, abstractmethod
from typing import ClassVar, Self

from ooc_storage import FeatureKind, Rows
from ooc_storage.arrays import Array

from .entries import Entry


class Encoder(ABC):
    """Makes numeric features from one column, a row at a time."""

    name: ClassVar[str]  # In the model's file.
    kind: ClassVar[FeatureKind]  # Of the columns that it takes.

    @property
    @abstractmethod
    def parts(self) -> list[str]:
        """A name for each of its features. The feature's own name starts with the column's.

        There are at least two. XGBoost checks only the width of a matrix, and must refuse raw rows.
        """

    @property
    def rising_parts(self) -> int:
        """How many of its features, from the first on, rise with the column's value."""
        return 0

    @property
    def nbytes(self) -> int:
        """The memory that it takes, if that is worth planning for."""
        return 0

    @abstractmethod
    def encode(self, rows: Rows, column: str) -> Array:
        """Return the features as float32 of shape (parts, rows), with NaN for missing."""

    @abstractmethod
    def to_json(self) -> Entry:
        """Return what is saved of it. The checksums of saved models cover this, so it must stay."""

    @classmethod
    @abstractmethod
    def from_json(cls, entry: Entry) -> Self:
        """Read it back. A damaged entry raises `ValueError`, `TypeError` or `KeyError`."""
