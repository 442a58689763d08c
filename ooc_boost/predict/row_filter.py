"""Conditions on a source's columns, which choose the rows to score as they are read."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from ooc_storage import ChosenRows, Comparison, Condition, FeatureKind, Rows, Source, bind


class RowFilter(NamedTuple):
    """Conditions that a row must all meet, and the kinds of their columns."""

    conditions: tuple[Condition, ...]
    kinds: dict[str, FeatureKind]

    @classmethod
    def of(cls, source: Source, where: Sequence[Comparison]) -> Self:
        """Bind conditions to the columns of `source`, which may be any that it has."""
        kinds = {
            column: source.schema.usable(column, "condition's column").natural_kind
            for column, *_ in where
        }
        return cls(bind(where, kinds), kinds)

    def apply(self, rows: Rows) -> Rows:
        """Return the rows that meet the conditions. There may be none."""
        is_met = np.ones(rows.count, bool)
        for condition in self.conditions:
            name = condition.column
            is_met &= condition.holds(rows.filter_values(name, self.kinds[name]))
        return ChosenRows(rows, is_met)
