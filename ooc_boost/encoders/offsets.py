"""Large numbers that lie so close together that float32 would merge them."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ooc_storage import FeatureKind, Rows
from ooc_storage.arrays import FLOAT32_MAX, Array

from .base import Encoder
from .entries import Entry


@dataclass(frozen=True)
class Offset(Encoder):
    """Gives a number as float32, and its distance from `origin`, to the nearest whole number.

    The first keeps any small numbers of the column apart.
    """

    origin: float

    name = "offset"
    kind = FeatureKind.NUMBER

    @property
    def parts(self) -> list[str]:
        return ["rounded", "offset"]

    @property
    def rising_parts(self) -> int:
        return 2

    def encode(self, rows: Rows, column: str) -> Array:
        numbers = rows.numbers(column)
        return self.of(numbers, rows.whole_rests(column, numbers))

    def of(self, numbers: Array, rests: Array | None) -> Array:
        """Do as `encode`, for float32 `numbers` and what they leave over of the values."""
        offsets = numbers.astype(np.float64) - self.origin
        if rests is not None:
            offsets += rests
        return np.array([numbers, offsets.clip(-FLOAT32_MAX, FLOAT32_MAX)], np.float32)

    def to_json(self) -> Entry:
        return {"origin": self.origin}

    @classmethod
    def from_json(cls, entry: Entry) -> Self:
        return cls(float(entry["origin"]))
