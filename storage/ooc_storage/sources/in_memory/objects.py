"""Columns of Python objects. Arrow would take their type from the first, and bend the others."""

import numbers
from collections.abc import Collection
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa

UNCONVERTIBLE = (pa.ArrowException, TypeError, ValueError, OverflowError)
_NUMBERS = (numbers.Real, Decimal, np.bool_)


def needs_floats(objects: Collection[Any]) -> bool:
    """Return whether the objects are numbers that no Arrow type but float64 holds."""
    kinds = set(map(type, objects))
    if not kinds or not all(issubclass(kind, _NUMBERS) for kind in kinds):
        return False
    if kinds == {int}:
        return bool(max(map(abs, objects)) > np.iinfo(np.int64).max)
    return len(kinds) > 1


def needs_timestamps(objects: Collection[Any]) -> bool:
    """Return whether the objects mix dates with times, and so must all be `as_timestamp`.

    Raises:
        ValueError: Only some of them have a time zone.
    """
    if not any(issubclass(kind, datetime) for kind in set(map(type, objects))):
        return False
    # pandas' NaT is a `datetime` too, and equals nothing.
    dates = [value for value in objects if isinstance(value, date) and value == value]
    if len({getattr(value, "tzinfo", None) is None for value in dates}) > 1:
        raise ValueError("some of its times have a time zone, and others have none")
    return not all(isinstance(value, datetime) for value in dates)


def as_timestamp(value: Any) -> Any:
    """Return a date as its midnight, and any other value as it is."""
    is_date = isinstance(value, date) and not isinstance(value, datetime)
    return datetime.combine(value, time()) if is_date else value
