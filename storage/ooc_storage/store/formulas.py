"""Targets that follow from a column: a label such as `delay>15`, or a base margin `log(years)`.

A formula is known by its text, wherever a column's name would stand. A column of that name wins.
"""

import re
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array
from ..errors import InputError, ParameterError
from ..format.filter_columns import FilterValues
from ..format.manifest import FeatureKind
from ..text import CodedText
from .conditions import Condition, bind, comparisons

_LOGARITHM = re.compile(r"log\((.+)\)", re.DOTALL)
_SIGN = re.compile("[<>]|[=!]=")


class Formula(NamedTuple):
    """A condition on a column, or without one the column's logarithm."""

    column: str
    kind: FeatureKind  # The column's.
    condition: Condition | None

    def evaluate(self, values: FilterValues) -> Array:
        """Return the float32 result for each of the column's values, with NaN for a null."""
        numbers = values.codes if isinstance(values, CodedText) else values[:, 0]
        if self.condition is not None:
            met = self.condition.holds(values)
            return np.where(np.isnan(numbers), np.nan, met).astype(np.float32)
        with np.errstate(divide="ignore", invalid="ignore"):  # The targets are checked afterwards.
            return np.log(numbers).astype(np.float32)


def column_behind(name: str, columns: Collection[str]) -> str:
    """Return the column that `name` reads: itself, unless it is a formula and no column."""
    if name in columns or not isinstance(name, str):
        return name
    if logarithm := _LOGARITHM.fullmatch(name):
        return logarithm[1]
    return comparisons(name)[0].column if _SIGN.search(name) else name


def formula_for(
    name: str, columns: Collection[str], kind_of: Callable[[str], FeatureKind]
) -> Formula | None:
    """Return the formula that `name` stands for, or None if it is to be taken as a column's name.

    `kind_of` gives a column's kind, and raises if there is no such column.
    """
    column = column_behind(name, columns)
    if column == name:
        return None
    kind = kind_of(column)
    if not is_logarithm(name):
        return Formula(column, kind, bind(comparisons(name), {column: kind})[0])
    if kind is not FeatureKind.NUMBER:
        raise InputError(f"{name!r} needs numbers, and {column!r} is a {kind}.")
    return Formula(column, kind, condition=None)


def is_logarithm(name: Any) -> bool:
    """Whether `name` is written as an exposure's logarithm."""
    return isinstance(name, str) and _LOGARITHM.fullmatch(name) is not None


def base_margin_from(base_margin: Any, exposure: Any) -> Any:
    """Return the base margin that the user's two options amount to: a name, an array or None."""
    if exposure is None:
        return base_margin
    if base_margin is not None:
        raise ParameterError("An exposure sets the base margin. Give only one of the two.")
    if isinstance(exposure, str):
        return f"log({exposure})"
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.log(np.asarray(exposure, np.float64))
