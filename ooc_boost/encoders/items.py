"""Lists of varying length: their length, and which frequent items they have."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ooc_storage import FeatureKind, Rows, split_lists
from ooc_storage.arrays import Array
from ooc_storage.text import by_code, look_up, text_array

from .base import Encoder
from .entries import Entry


@dataclass(frozen=True)
class Items(Encoder):
    """Gives a list's length, and a 0 or 1 for each of `items`. All are missing for a null list.

    Without `items`, its second feature is whether the list is empty.
    """

    items: tuple[str, ...]

    name = "items"
    kind = FeatureKind.LIST

    @property
    def parts(self) -> list[str]:
        flags = [f"has:{item}" for item in self.items]
        return ["length", *(flags or ["is_empty"])]

    def encode(self, rows: Rows, column: str) -> Array:
        codes, spelled = rows.coded(column)
        by_list = np.zeros((len(self.parts), len(spelled)), np.float32)
        flagged = text_array(self.items)
        for lists, lengths, items, owners in split_lists(spelled):
            by_list[0, lists] = lengths
            positions = look_up(items, flagged)
            is_flagged = ~np.isnan(positions)
            by_list[1 + positions[is_flagged].astype(np.intp), owners[is_flagged]] = 1
        if not self.items:
            by_list[1] = by_list[0] == 0
        return by_code(codes, by_list, null=np.nan)

    def to_json(self) -> Entry:
        return {"items": list(self.items)}

    @classmethod
    def from_json(cls, entry: Entry) -> Self:
        return cls(tuple(map(str, entry["items"])))
