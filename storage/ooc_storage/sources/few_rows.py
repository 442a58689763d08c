"""Copying numbers and known text out of a few rows in memory, without opening a source.

The values come out as a source would give them. Whatever is in doubt is left to a source.
"""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ..arrays import FLOAT32_MAX, Array
from .in_memory.records import Records, records_in
from .opening import is_pandas

_MOST_ROWS = 4096
_MOST_VALUES = 1 << 20
_PLAIN_KINDS = "biuf"
_PLAIN_TYPES = frozenset({float, bool, type(None), np.float64, np.float32, np.int64})

Vocabulary = Mapping[Any, float]
PlainColumns = Mapping[str, Vocabulary | None]  # A column of numbers has no vocabulary.


class TakenNumbers(NamedTuple):
    """Some of the data's columns as numbers or codes, and the data that has the others."""

    names: Sequence[str]
    values: Array  # float32 of shape (names, rows), with NaN for null.
    rest: Any  # None if no other column is wanted.

    @property
    def rows(self) -> int:
        """How many rows the data has."""
        return int(self.values.shape[1])


def are_few_rows(data: Any) -> bool:
    """Whether it is a small array, data frame, Arrow table, dict or list of dicts."""
    if type(data) is np.ndarray or is_pandas(data) or isinstance(data, pa.Table):
        shape = data.shape
    elif records := records_in(data):
        shape = len(records), len(records[0])
    else:
        return False
    return len(shape) == 2 and 0 < shape[0] <= _MOST_ROWS and shape[0] * shape[1] <= _MOST_VALUES


def take_numbers(data: Any, columns: PlainColumns, others: list[str]) -> TakenNumbers:
    """Take those of the `columns` that hold plain numbers or known text, in their order.

    `others` are the further columns that will be read.
    """
    if isinstance(data, np.ndarray):
        is_plain = data.dtype.kind in _PLAIN_KINDS
        if is_plain and not others and [*columns.items()] == _matrix_columns(data.shape[1]):
            return TakenNumbers([*columns], _as_features(data.T), None)
    elif is_pandas(data):
        return _from_frame(data, columns, others)
    elif records := records_in(data):
        return _from_records(records, columns, others)
    return TakenNumbers([], np.empty((0, len(data)), np.float32), data)


def vocabulary_of(categories: pa.Array) -> Vocabulary:
    """Return the code of each category, and NaN for the ways in which Python spells a null."""
    codes = {text: float(code) for code, text in enumerate(categories.to_pylist())}
    return codes | {None: np.nan, np.nan: np.nan}


def _from_frame(frame: Any, columns: PlainColumns, others: list[str]) -> TakenNumbers:
    keys = frame.columns.tolist()
    positions = {str(key): position for position, key in enumerate(keys)}
    if len(positions) < len(keys):  # A source says which names are repeated.
        positions = {}
    is_plain = [isinstance(own, np.dtype) and own.kind in _PLAIN_KINDS for own in frame.dtypes]
    numbers = []
    taken: dict[str, Any] = {}
    for name, vocabulary in columns.items():
        position = positions.get(name)
        if position is None:
            continue
        if vocabulary is None and is_plain[position]:
            numbers.append(name)
            taken[name] = None  # Holds its place, until all the numbers are copied at once.
        elif vocabulary and (codes := _codes(frame[keys[position]].tolist(), vocabulary)):
            taken[name] = codes
    chosen = [positions[name] for name in numbers]
    if all(is_plain):
        block = frame.to_numpy(np.float64).T[chosen]
    else:
        block = frame.take(chosen, axis=1).to_numpy(np.float64).T
    taken.update(zip(numbers, block, strict=True))

    wanted = _still_wanted(taken, columns, others)
    rest = frame if wanted else None
    if wanted and wanted <= positions.keys():
        rest = frame.take([positions[name] for name in wanted], axis=1)
    return _stacked(taken, len(frame), rest)


def _from_records(records: Records, columns: PlainColumns, others: list[str]) -> TakenNumbers:
    first = records[0]
    taken: dict[str, list[Any]] = {}
    for name, vocabulary in columns.items():
        if name not in first:
            continue
        values = [row.get(name) for row in records]
        if vocabulary is None and all(map(_is_plain, values)):
            taken[name] = values
        elif vocabulary and (codes := _codes(values, vocabulary)):
            taken[name] = codes

    wanted = _still_wanted(taken, columns, others)
    rest = records if wanted else None
    if wanted and wanted <= first.keys():
        rest = [{name: row.get(name) for name in wanted} for row in records]
    return _stacked(taken, len(records), rest)


def _is_plain(value: Any) -> bool:
    return type(value) in _PLAIN_TYPES or (type(value) is int and abs(value) < 2**63)


def _codes(values: list[Any], vocabulary: Vocabulary) -> list[float] | None:
    """Return None if some value is not in the vocabulary. A source spells it, or warns of it."""
    try:
        return [vocabulary[value] for value in values]
    except (KeyError, TypeError):
        return None


def _still_wanted(taken: Iterable[str], columns: PlainColumns, others: list[str]) -> set[str]:
    """If any of these is no top-level column, a source needs them all, to find it or to refuse."""
    return set(columns).difference(taken).union(others)


def _stacked(taken: Mapping[str, Any], rows: int, rest: Any) -> TakenNumbers:
    values = np.array([*taken.values()], np.float64).reshape(len(taken), rows)
    return TakenNumbers([*taken], _as_features(values), rest)


def _as_features(values: Array) -> Array:
    """Round numbers as `to_numbers` does: by way of float64, and with infinities made finite."""
    if values.dtype != np.float32:
        values = values.astype(np.float64, copy=False)
    features = np.empty(values.shape, np.float32)
    return np.minimum(np.maximum(values, -FLOAT32_MAX), FLOAT32_MAX, out=features)


@lru_cache(maxsize=8)
def _matrix_columns(width: int) -> list[tuple[str, None]]:
    return [(f"f{position}", None) for position in range(width)]
