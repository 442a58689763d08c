"""Conditions on filter columns, such as `day < 2025-06-24`. A null meets no condition."""

import math
import numbers
import operator
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..arrays import Array, unwrap_numbers
from ..errors import ParameterError, listing
from ..format.filter_columns import FilterValues
from ..format.manifest import FeatureKind
from ..text import CodedText, by_code, text_array

# Each sign's function for NumPy arrays, and the name of its Arrow function.
_OPERATORS = {
    "==": (operator.eq, "equal"),
    "!=": (operator.ne, "not_equal"),
    "<=": (operator.le, "less_equal"),
    ">=": (operator.ge, "greater_equal"),
    "<": (operator.lt, "less"),
    ">": (operator.gt, "greater"),
}
_QUOTED = r"""("[^"]*"|'[^']*')"""
# COL OP VALUE. The groups are a quoted column, an unquoted column, the sign and the value.
_WRITTEN = re.compile(rf"\s*(?:{_QUOTED}|(.+?))\s*(==|!=|<=|>=|<|>)\s*(.*?)\s*", re.DOTALL)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class Comparison(NamedTuple):
    """A condition as the user gave it, before its value is converted to the column's kind."""

    column: str
    sign: str
    value: Any
    is_bare_number: bool = False  # Text that was written as a number, without quotes.


class Condition(NamedTuple):
    """A condition whose value has been converted to its column's kind, ready to evaluate."""

    column: str
    sign: str
    value: str | tuple[float, float]  # In the form of the column's `FilterValues`.

    def holds(self, column: FilterValues) -> Array:
        """Which of the column's values meet the condition, as bools of shape (rows,)."""
        if isinstance(column, CodedText):
            return by_code(column.codes, self.holds_for_text(column.dictionary), null=False)
        assert not isinstance(self.value, str)
        compare, _ = _OPERATORS[self.sign]
        values, rests = column.T
        value, rest = self.value
        # The pairs compare by their first number, and by the second where the first ties.
        met = np.where(values == value, compare(rests, rest), compare(values, value))
        return met & ~np.isnan(values)

    def holds_for_text(self, values: pa.Array) -> Array:
        """Which of some strings meet the condition, as bools."""
        assert isinstance(self.value, str)
        _, arrow_name = _OPERATORS[self.sign]
        met = pc.call_function(arrow_name, [values, text_array([self.value])[0]])
        return np.asarray(unwrap_numbers(met.cast(pa.float32())) == 1)

    def verdict(self, lowest: float, highest: float, nulls: float) -> bool | None:
        """Decide a block from its lowest value, its highest value and its number of nulls.

        Returns True if every row meets the condition, False if none does, and None if the values
        must be read.
        """
        if lowest > highest:  # Every value is null.
            return False
        if isinstance(self.value, str) or lowest <= self.value[0] <= highest:
            return None
        # The value lies outside the range, so every number in it compares as the lowest does.
        compare, _ = _OPERATORS[self.sign]
        is_met = bool(compare(lowest, self.value[0]))
        return None if is_met and nulls else is_met


def comparisons(given: Any) -> list[Comparison]:
    """Parse `"a < 1"`, `("a", "<", 1)`, or a list of those. None gives an empty list."""
    if given is None:
        return []
    if isinstance(given, str) or not isinstance(given, Iterable) or _is_triple(given):
        return [_comparison(given)]
    return [_comparison(item) for item in given]


def bind(asked: Iterable[Comparison], kinds: Mapping[str, FeatureKind]) -> tuple[Condition, ...]:
    """Convert each comparison's value to its column's kind, or raise `ParameterError`."""
    return tuple(Condition(c.column, c.sign, _value(c, kinds[c.column])) for c in asked)


def _is_triple(given: Any) -> bool:
    is_three = isinstance(given, tuple | list) and len(given) == 3
    return is_three and isinstance(given[0], str) and given[1] in ("=", *_OPERATORS)


def _comparison(given: Any) -> Comparison:
    if _is_triple(given):
        return Comparison(given[0], "==" if given[1] == "=" else given[1], given[2])
    parts = _WRITTEN.fullmatch(given) if isinstance(given, str) else None
    if parts is None:
        form = "COL OP VALUE" if isinstance(given, str) else "(column, operator, value)"
        raise ParameterError(
            f"A condition is {form}, with one of {listing(_OPERATORS)}, but this is {given!r}."
        )
    quoted, plain, sign, value = parts.groups()
    is_bare_number = re.fullmatch(r"[-+]?\d+(\.\d+)?", value) is not None
    if re.fullmatch(_QUOTED, value):
        value = value[1:-1]
    elif not value or re.search("[<>=\"']", value):
        raise ParameterError(
            f"A condition is one COL OP VALUE, but this is {given!r}. "
            "Give several one by one, and quote a value that is empty or has <, >, = or a quote."
        )
    return Comparison(plain or quoted[1:-1], sign, value, is_bare_number)


def _value(asked: Comparison, kind: FeatureKind) -> str | tuple[float, float]:
    if kind is FeatureKind.CATEGORY and asked.is_bare_number:
        raise ParameterError(
            f"Column {asked.column!r} is text, in which '10' comes before '9', and '09' is not "
            "'9'. To compare text, quote the value as the column spells it, with any leading "
            "zeros, as in \"month<'09'\"."
        )
    wanted = "text"
    with suppress(ValueError, TypeError, OverflowError):
        if kind is FeatureKind.NUMBER:
            wanted = "a number"
            return _number(asked.value)
        if kind is FeatureKind.TIMESTAMP:
            wanted = "a date or time, such as 2025-06-24 or 2025-06-24T09:30"
            return _moment(asked.value)
        # `encode` raises a ValueError for text that UTF-8 cannot hold, such as a lone surrogate.
        if isinstance(asked.value, str) and asked.value.encode() is not None:
            return asked.value
    raise ParameterError(f"A condition on {asked.column!r} needs {wanted}, not {asked.value!r}.")


def _number(value: Any) -> tuple[float, float]:
    """The nearest float64 to a number, and for an integer the remainder that it leaves."""
    if isinstance(value, str | Decimal | np.floating | np.bool_):
        text = {"true": "1", "false": "0"}.get(str(value).lower(), str(value))
        value = int(text) if text.lstrip("+-").isdecimal() else float(text)
    if not isinstance(value, numbers.Real) or math.isnan(value):
        raise ValueError(value)
    is_whole = isinstance(value, numbers.Integral)
    return float(value), float(int(value) - int(float(value))) if is_whole else 0.0  # type: ignore[call-overload]


def _moment(value: Any) -> tuple[float, float]:
    """A date or time as whole seconds since 1970, and nanoseconds. Without a zone, it is UTC."""
    if not isinstance(value, str | date | np.datetime64):
        raise TypeError(value)
    text = str(value)
    moment = datetime.fromisoformat(text)
    since = moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH
    nanoseconds = 1000 * since.microseconds
    # Python's own types end at microseconds, so any further digits are taken from the text.
    further_digits = re.search(r"[.,]\d{6}(\d{1,3})", text)
    if further_digits:
        nanoseconds += int(further_digits[1].ljust(3, "0"))
    return float(since // timedelta(seconds=1)), float(nanoseconds)
