"""What every encoder does, and how it saves its arrays."""

import base64
from abc import ABC, abstractmethod
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa

from ooc_storage import FeatureKind, Rows
from ooc_storage.arrays import Array
from ooc_storage.text import pack_text, unpack_text

Entry = dict[str, Any]  # An encoder as JSON.


class Encoder(ABC):
    """Makes numeric features from one column, a row at a time."""

    name: ClassVar[str]  # In the model's file.
    kind: ClassVar[FeatureKind]  # Of the columns that it takes.

    @property
    @abstractmethod
    def parts(self) -> list[str]:
        """A name for each of its features. The feature's own name starts with the column's."""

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
        """Return all that `from_json` needs."""

    @classmethod
    @abstractmethod
    def from_json(cls, entry: Entry) -> Self:
        """Undo `to_json`. A damaged entry raises `ValueError`, `TypeError` or `KeyError`."""


def array_to_json(values: Array, dtype: str) -> str:
    """Return an array's bytes in base64. A list of numbers would take ten times the memory."""
    return base64.b64encode(np.ascontiguousarray(values, dtype).tobytes()).decode()


def array_from_json(text: str, dtype: str) -> Array:
    """Undo `array_to_json`, as a flat array."""
    return np.frombuffer(base64.b64decode(text, validate=True), dtype).copy()


def text_to_json(values: pa.Array) -> Entry:
    """Return strings as their UTF-8 bytes and their lengths."""
    data, lengths = pack_text(values)
    return {"utf8": array_to_json(data, "u1"), "lengths": array_to_json(lengths, "<u4")}


def text_from_json(entry: Entry) -> pa.Array:
    """Undo `text_to_json`."""
    lengths = array_from_json(entry["lengths"], "<u4").astype(np.int64)
    values = unpack_text(array_from_json(entry["utf8"], "u1"), lengths)
    values.validate(full=True)
    return values
