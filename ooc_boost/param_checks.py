"""The checks of single parameters' values, which also convert them from text."""

import json
import math
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from fractions import Fraction
from typing import Any

from ooc_storage.errors import ParameterError, listing

MAX_BINS = 65_535  # With the code for missing values, a bin fits 16 bits.
MAX_QUANTILES = 1000
MIN_SAMPLE_ROWS = 100  # A smaller number is more likely meant as a share, or as millions.
_ROW_UNITS = {"": 1, "K": 10**3, "M": 10**6, "B": 10**9}
LARGEST = 3.4e38  # Just within float32.

# Takes a parameter's name and value. Returns the value converted, or raises `ParameterError`.
Check = Callable[[str, Any], Any]


def number_from(low: float, high: float = LARGEST, *, above: bool = False) -> Check:
    """Make a check for a number from `low` to `high`. With `above`, `low` itself is refused."""

    def check(name: str, value: Any) -> float:
        try:
            number = float(value)
        except (TypeError, ValueError, OverflowError):
            number = math.nan
        if not low <= number <= high or (above and number == low):
            relation = "above" if above else "of at least"
            lower = "" if low == -LARGEST else f" {relation} {low:g}"
            upper = "" if high == LARGEST else f" and at most {high:g}"
            raise ParameterError(f"{name} must be a finite number{lower}{upper}, not {value!r}.")
        return number

    return check


def fraction(name: str, value: Any) -> float:
    """Return `value` as a number strictly between 0 and 1, or raise `ParameterError`."""
    number = float(number_from(0, 1, above=True)(name, value))
    if number == 1:
        raise ParameterError(f"{name} must be below 1.")
    return number


def whole_number(low: int, high: int | None = None) -> Check:
    """Make a check for an integer from `low` to `high`, inclusive. It accepts 3.0 and '3' too."""

    def check(name: str, value: Any) -> int:
        try:
            number = int(value)
            fits = (isinstance(value, str) or number == value) and number >= low
        except (TypeError, ValueError, OverflowError):
            fits = False
        if not fits or (high is not None and number > high):
            span = f"of at least {low}" if high is None else f"from {low:,} to {high:,}"
            raise ParameterError(f"{name} must be a whole number {span}, not {value!r}.")
        return number

    return check


def row_count(name: str, value: Any) -> int:
    """Check a number of rows, which may be written as 500K, 20M or 1.5B."""
    text = re.sub(r"[,_](?=\d{3})", "", str(value).strip().upper())
    spelled = re.fullmatch(r"(\d+(?:\.\d+)?(?:E\+?\d{1,2})?) ?([KMB]?)", text)
    rows = spelled and Fraction(spelled[1]) * _ROW_UNITS[spelled[2]]
    if rows is None or rows.denominator != 1 or 0 < rows < MIN_SAMPLE_ROWS:
        raise ParameterError(
            f"{name} must be a number of rows of at least {MIN_SAMPLE_ROWS}, such as 500000 or "
            f"20M, or 0 for all rows. It cannot be {value!r}."
        )
    return int(rows)


def one_of(*choices: str) -> Check:
    def check(name: str, value: Any) -> str:
        if value not in choices:
            raise ParameterError(f"{name} must be one of {listing(choices)}, not {value!r}.")
        return str(value)

    return check


def tree_method(name: str, value: Any) -> str:
    return "hist" if value == "auto" else one_of("hist", "approx", "exact")(name, value)


def switch(name: str, value: Any) -> bool:
    if str(value).lower() not in ("true", "1", "false", "0"):
        raise ParameterError(f"{name} must be true or false, not {value!r}.")
    return str(value).lower() in ("true", "1")


def text(name: str, value: Any) -> str:
    if not isinstance(value, str):
        raise ParameterError(f"{name} must be a name, not {value!r}.")
    return value


def several(check: Check) -> Check:
    """Make a check that takes one value or several, and returns a tuple."""

    def check_all(name: str, value: Any) -> tuple[Any, ...]:
        is_single = isinstance(value, str) or not isinstance(value, Iterable)
        return tuple(check(name, item) for item in ([value] if is_single else value))

    return check_all


def by_column(check: Check) -> Check:
    """Return the check of a parameter that is one value, or a mapping from columns to values."""

    def check_each(name: str, value: Any) -> Any:
        if isinstance(value, Mapping):
            return {column: check(f"{name} of {column!r}", own) for column, own in value.items()}
        return check(name, value)

    return check_each


category_limits = by_column(whole_number(1, MAX_BINS))
category_encodings = by_column(one_of("auto", "native", "rates"))


def one_or_more(check: Check) -> Check:
    """Make a check that returns a single value as it is, and several as a tuple."""

    def check_some(name: str, value: Any) -> Any:
        values = several(check)(name, value)
        if not values:
            raise ParameterError(f"{name} must have a value.")
        return values[0] if len(values) == 1 else values

    return check_some


def quantiles(name: str, value: Any) -> float | tuple[float, ...]:
    alphas = one_or_more(number_from(0, 1))(name, value)
    if isinstance(alphas, tuple) and (
        list(alphas) != sorted(set(alphas)) or len(alphas) > MAX_QUANTILES
    ):
        raise ParameterError(f"{name} must be up to {MAX_QUANTILES:,} numbers in rising order.")
    return alphas


def class_weights(name: str, value: Any) -> str | dict[str, float]:
    """Check "balanced", or weights by class. The classes become text, as they are in JSON."""
    if isinstance(value, Mapping):
        check = number_from(0, above=True)
        return {str(key): check(f"{name} of {key!r}", own) for key, own in value.items()}
    if not isinstance(value, str) or value != "balanced":
        raise ParameterError(f'{name} must be "balanced" or a dict by class, not {value!r}.')
    return value


def tweedie_power(name: str, value: Any) -> float:
    power = float(number_from(1, 2)(name, value))
    if power == 2:
        raise ParameterError(f"{name} must be below 2. For 2, use reg:gamma.")
    return power


def directions(name: str, value: Any) -> dict[str, int] | tuple[int, ...]:
    """Check monotone constraints: by column name, or in feature order such as `(1, 0, -1)`."""
    check = whole_number(-1, 1)
    if isinstance(value, Mapping):
        return {text(name, key): check(f"{name} of {key!r}", way) for key, way in value.items()}
    if isinstance(value, str):
        if not re.fullmatch(r"[-+\d\s,()\[\]]*", value):
            raise ParameterError(f'{name} must be such as {{"price": -1}}, not {value!r}.')
        value = re.findall(r"[-+]?\d+", value)
    return tuple(several(check)(name, value))


def feature_sets(name: str, value: Any) -> tuple[tuple[str | int, ...], ...]:
    """Check interaction constraints: lists of feature names or indices, or the same as JSON."""

    def member(item: Any) -> str | int:
        return (
            item if isinstance(item, str) else int(whole_number(0)(f"A position in {name}", item))
        )

    with suppress(TypeError, json.JSONDecodeError):
        sets = list(json.loads(value or "[]") if isinstance(value, str) else value)
        if not any(isinstance(some, str) for some in sets):
            return tuple(tuple(map(member, some)) for some in sets)
    raise ParameterError(f'{name} must be such as [["a", "b"], ["c", "d"]], not {value!r}.')
