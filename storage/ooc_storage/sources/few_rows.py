"""Copying the plain numbers out of a few rows in memory, without the cost of opening a source.

The numbers come out as a source would give them. Whatever is in doubt is left to a source.
"""

from collections.abc import Sequence
from contextlib import suppress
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
_PLAIN_TYPES = frozenset({float, int, bool, type(None), np.float64, np.float32, np.int64})


class TakenNumbers(NamedTuple):
    """Some of the data's columns as numbers, and the data that has the others."""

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


def take_numbers(data: Any, numbers: list[str], others: list[str]) -> TakenNumbers:
    """Take those of the columns `numbers` that hold plain numbers, in that order.

    `others` are the further columns that will be read.
    """
    if isinstance(data, np.ndarray):
        is_plain = data.dtype.kind in _PLAIN_KINDS
        if is_plain and not others and numbers == _matrix_names(data.shape[1]):
            return TakenNumbers(numbers, _as_features(data.T), None)
    elif is_pandas(data):
        return _from_frame(data, numbers, others)
    elif records := records_in(data):
        with suppress(OverflowError):
            return _from_records(records, numbers, others)
    return TakenNumbers([], np.empty((0, len(records_in(data) or data)), np.float32), data)


def _from_frame(frame: Any, numbers: list[str], others: list[str]) -> TakenNumbers:
    positions = {str(name): position for position, name in enumerate(frame.columns.tolist())}
    if len(positions) < frame.shape[1]:  # A source says which names are repeated.
        positions = {}
    is_plain = [isinstance(own, np.dtype) and own.kind in _PLAIN_KINDS for own in frame.dtypes]
    names = [name for name in numbers if name in positions and is_plain[positions[name]]]
    chosen = [positions[name] for name in names]
    if all(is_plain):
        values = frame.to_numpy(np.float64).T[chosen]
    else:
        values = frame.take(chosen, axis=1).to_numpy(np.float64).T

    wanted = _still_wanted(names, numbers, others)
    rest = frame if wanted else None
    if wanted and wanted <= positions.keys():
        rest = frame.take([positions[name] for name in wanted], axis=1)
    return TakenNumbers(names, _as_features(values), rest)


def _from_records(records: Records, numbers: list[str], others: list[str]) -> TakenNumbers:
    first = records[0]
    columns = {name: [row.get(name) for row in records] for name in numbers if name in first}
    plain = {name: own for name, own in columns.items() if _PLAIN_TYPES.issuperset(map(type, own))}
    values = np.array([*plain.values()], np.float64).reshape(len(plain), len(records))

    wanted = _still_wanted([*plain], numbers, others)
    rest = records if wanted else None
    if wanted and wanted <= first.keys():
        rest = [{name: row.get(name) for name in wanted} for row in records]
    return TakenNumbers([*plain], _as_features(values), rest)


def _still_wanted(taken: list[str], numbers: list[str], others: list[str]) -> set[str]:
    """If any of these is no top-level column, a source needs them all, to find it or to refuse."""
    return set(numbers).difference(taken).union(others)


def _as_features(values: Array) -> Array:
    """Round numbers as `to_numbers` does: by way of float64, and with infinities made finite."""
    if values.dtype != np.float32:
        values = values.astype(np.float64, copy=False)
    features = np.empty(values.shape, np.float32)
    return np.minimum(np.maximum(values, -FLOAT32_MAX), FLOAT32_MAX, out=features)


@lru_cache(maxsize=8)
def _matrix_names(width: int) -> list[str]:
    return [f"f{position}" for position in range(width)]
