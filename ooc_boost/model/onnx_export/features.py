"""From each source column to its features, as ONNX operators that do what the encoders do.

A feature is float64 of shape (rows,), with NaN for missing. The caller rounds it to float32.
"""

import logging
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from ooc_storage.arrays import FLOAT32_MAX, Array
from ooc_storage.errors import InputError

from ...encoders.offsets import Offset
from ...encoders.rates import Rates
from ...encoders.times import DAY_SECONDS, FIRST_WEEKDAY, Calendar, ahead_of_utc, is_utc
from ...features.base import Feature
from .graph import Graph

log = logging.getLogger("ooc_boost")

_MISSING_ID = np.iinfo(np.int64).min
_WHOLE_NUMBER = re.compile(r"0|-?[1-9]\d{0,18}")
# What onnxruntime's Python API makes of a null in an array of objects.
_NULL_SPELLINGS = ("None", "nan", "<NA>")
_EXACT_IN_FLOAT64 = 2.0**53
# A zone's distance from UTC is looked up for the days of the years 1900 to 2099.
_ZONED_DAYS = range(-25_567, 47_482)


def add_features(graph: Graph, column: Feature, missing_text: str) -> list[str]:
    """Add the column's input to the graph, and return its features.

    Raises `InputError` if ONNX cannot express its encoder.
    """
    encoder = column.encoder
    if isinstance(encoder, Rates):
        return _looked_up(graph, column, encoder.categories, encoder.table, missing_text)
    if column.has_codes:
        codes = np.append(np.arange(len(column.categories)), np.nan)
        return _looked_up(graph, column, column.categories, codes[None], missing_text)
    if not isinstance(encoder, Calendar | Offset | None):
        raise _refusal(column, "ONNX has no tensors of lists")
    numbers = graph.clipped(graph.input(column.name, np.float64), -FLOAT32_MAX, FLOAT32_MAX)
    if isinstance(encoder, Calendar):
        return _calendar(graph, numbers, encoder)
    if isinstance(encoder, Offset):
        if abs(encoder.origin) >= _EXACT_IN_FLOAT64:
            raise _refusal(column, "its numbers are too large for a float64 input")
        rounded = graph.rounded(numbers)
        rests = graph.apply("Round", graph.apply("Sub", numbers, rounded))
        offsets = graph.apply("Add", graph.with_number("Sub", rounded, encoder.origin), rests)
        return [rounded, offsets]
    return [numbers]


def _refusal(column: Feature, reason: str) -> InputError:
    assert column.encoder is not None
    return InputError(
        f"ONNX cannot express the encoder {column.encoder.name!r} of the column {column.name!r}: "
        f"{reason}. Train without that column, or serve the model with MLflow."
    )


def _looked_up(
    graph: Graph, column: Feature, categories: pa.Array, table: Array, missing_text: str
) -> list[str]:
    """Look a categorical column up in each row of `table`, whose last item is for other values."""
    names = categories.to_pylist()
    other = len(names)
    null = other + 1
    keys: dict[str, Any]
    if not column.is_text and _are_ids(names):
        values = graph.input(column.name, np.int64)
        keys = {"keys_int64s": [*map(int, names), _MISSING_ID]}
        nulls = 1
    else:
        if missing_text in names:
            raise InputError(
                f"The column {column.name!r} has the category {missing_text!r}, so that cannot "
                "stand for a missing value. Choose other text with --missing-text "
                "(missing_text= in Python)."
            )
        values = graph.input(column.name, np.object_)
        for name in sorted(set(names).intersection(_NULL_SPELLINGS)):
            message = "Column %r has the category %r, so give ONNX %r and never a null for missing."
            log.warning(message, column.name, name, missing_text)
        spellings = sorted({missing_text, *_NULL_SPELLINGS}.difference(names))
        keys = {"keys_strings": [*names, *spellings]}
        nulls = len(spellings)
    positions = graph.apply(
        "LabelEncoder",
        values,
        values_int64s=[*range(other), *[null] * nulls],
        default_int64=other,
        **keys,
    )
    by_position = (graph.constant(np.append(row, np.nan), np.float32) for row in table)
    return [graph.cast(graph.apply("Gather", own, positions), np.float64) for own in by_position]


def _are_ids(names: Sequence[str]) -> bool:
    """Whether the categories are all whole numbers that int64 holds."""
    return all(_WHOLE_NUMBER.fullmatch(name) and abs(int(name)) < 2**63 for name in names)


def _calendar(graph: Graph, seconds: str, encoder: Calendar) -> list[str]:
    """Do as `Calendar.encode`, for seconds since 1970."""
    is_null = graph.apply("IsNaN", seconds)
    times = graph.rounded(graph.with_number("Sub", seconds, encoder.origin))
    if encoder.span is not None:
        first, last = np.array(encoder.span, np.float32).tolist()
        times = graph.replaced(times, graph.with_number("Less", times, first), np.nan)
        times = graph.replaced(times, graph.with_number("Greater", times, last), np.nan)
    if encoder.null_time is not None:
        times = graph.replaced(times, is_null, encoder.null_time)

    if not is_utc(encoder.zone):
        present = graph.replaced(seconds, is_null, 0)
        seconds = graph.apply("Add", seconds, _ahead_of_utc(graph, present, str(encoder.zone)))
    days, into_day = _divided(graph, seconds, DAY_SECONDS)
    by_part = {
        "time": times,
        "time_of_day": graph.with_number("Div", into_day, 3600),
        "weekday": _divided(graph, graph.with_number("Add", days, FIRST_WEEKDAY), 7)[1],
        "is_null": graph.cast(is_null, np.float64),
    }
    return [by_part[part] for part in encoder.parts]


def _divided(graph: Graph, value: str, divisor: int) -> tuple[str, str]:
    """Return the quotient, rounded down, and the remainder."""
    quotient = graph.apply("Floor", graph.with_number("Div", value, divisor))
    return quotient, graph.apply("Sub", value, graph.with_number("Mul", quotient, divisor))


def _ahead_of_utc(graph: Graph, seconds: str, zone: str) -> str:
    """Look up how far the zone's clocks are ahead, in tables by day. ONNX knows no zones."""
    at_midnight, changes = _clock_changes(zone)
    days, into_day = _divided(graph, seconds, DAY_SECONDS)
    days = graph.clipped(graph.with_number("Sub", days, _ZONED_DAYS.start), 0, len(changes) - 1)
    day = graph.cast(days, np.int64)
    change = graph.cast(graph.apply("Gather", graph.constant(changes, np.int32), day), np.float64)
    has_changed = graph.cast(graph.apply("GreaterOrEqual", into_day, change), np.int64)
    midnight = graph.apply("Add", day, has_changed)
    ahead = graph.apply("Gather", graph.constant(at_midnight, np.int32), midnight)
    return graph.cast(ahead, np.float64)


def _clock_changes(zone: str) -> tuple[Array, Array]:
    """Tabulate a zone over `_ZONED_DAYS`, in which its clocks change at most once a day.

    Returns its distance from UTC at each midnight, and the second of each day from which the next
    midnight's distance holds.
    """
    midnights = np.arange(_ZONED_DAYS.start, _ZONED_DAYS.stop + 1) * DAY_SECONDS
    at_midnight = ahead_of_utc(midnights, zone)
    changing = np.flatnonzero(np.diff(at_midnight))
    before = np.zeros(len(changing), np.int64)
    after = np.full(len(changing), DAY_SECONDS)
    while (after - before > 1).any():
        middle = (before + after) // 2
        has_changed = ahead_of_utc(midnights[changing] + middle, zone) != at_midnight[changing]
        before = np.where(has_changed, before, middle)
        after = np.where(has_changed, middle, after)
    changes = np.zeros(len(_ZONED_DAYS), np.int64)
    changes[changing] = after
    return at_midnight, changes
