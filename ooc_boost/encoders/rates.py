"""Columns of many categories: each category's label rate, and how many rows have it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa

from ooc_storage import FeatureKind, Rows
from ooc_storage.arrays import Array
from ooc_storage.runtime.hashing import hash_text
from ooc_storage.text import by_code

from .base import Encoder
from .entries import Entry, array_from_json, array_to_json, text_from_json, text_to_json
from .text_index import INDEX_VALUE_BYTES, TextIndex

_LEAST_REFIT_SHARE = 0.75


@dataclass(frozen=True, eq=False)
class Rates(Encoder):
    """Gives a category's smoothed rate of the label, or of each of some classes, and its count.

    Attributes:
        categories: Those that have rates of their own. Any other gets the last ones.
        classes: The positions of the classes, or of the several labels, that have rates. It is
            empty if there is just one rate.
        table: float32 of shape (rates + 1, categories + 1). The counts come after the rates.
        rows: How many rows it was fitted on.
    """

    categories: pa.Array
    classes: tuple[int, ...]
    table: Array
    rows: int

    name = "rates"
    kind = FeatureKind.CATEGORY

    @property
    def parts(self) -> list[str]:
        rates = [f"rate:{position}" for position in self.classes] or ["rate"]
        return [*rates, "count"]

    @property
    def nbytes(self) -> int:
        index_bytes = INDEX_VALUE_BYTES * len(self.categories)
        return int(self.categories.nbytes + self.table.nbytes + index_bytes)

    def can_be_refitted_on(self, rows: int) -> bool:
        """Whether rates from that many rows would know about as much as these do."""
        return rows >= _LEAST_REFIT_SHARE * self.rows

    def encode(self, rows: Rows, column: str) -> Array:
        codes, values = rows.coded(column)
        by_value = self.table[:, self._index.find(hash_text(values))]  # An absent one gives -1.
        return by_code(codes, by_value, null=np.nan)

    @cached_property
    def _index(self) -> TextIndex:
        return TextIndex.of(self.categories)

    def __getstate__(self) -> dict[str, Any]:
        """A copy makes its own index."""
        return {name: value for name, value in vars(self).items() if name != "_index"}

    def to_json(self) -> Entry:
        return {
            "categories": text_to_json(self.categories),
            "classes": list(self.classes),
            "table": array_to_json(self.table, "<f4"),
            "rows": self.rows,
        }

    @classmethod
    def from_json(cls, entry: Entry) -> Self:
        categories = text_from_json(entry["categories"])
        classes = tuple(map(int, entry["classes"]))
        shape = max(1, len(classes)) + 1, len(categories) + 1
        table = array_from_json(entry["table"], "<f4").reshape(shape)
        return cls(categories, classes, table, int(entry["rows"]))
