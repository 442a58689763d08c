"""A pandas data frame as a source, with the columns that Arrow has no type for."""

import numbers
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from ..errors import InputError
from .columns import describe_columns
from .convert import column_type
from .memory import TableSource, arrow_dtype
from .nested import piece_rows

Converter = Callable[[Any], pa.Array]  # Takes some rows of a series.

_SAMPLE_ROWS = 1024
_UNCONVERTIBLE = (pa.ArrowException, TypeError, ValueError, OverflowError)
_NUMBERS = (numbers.Real, Decimal, np.bool_)


class FrameSource(TableSource):
    """The frame's own Arrow stream would copy all of it, unwanted columns included."""

    seekable = True
    description = "the DataFrame"

    def __init__(self, frame: Any) -> None:
        self.rows = len(frame)
        self._series = {str(name): series for name, series in frame.items()}
        self._converters: dict[str, Converter] = {}
        fields = []
        problems = {}
        for key, series in frame.items():
            name = str(key)
            try:
                self._converters[name] = _converter_for(series)
                data_type = self._converters[name](series.iloc[:0]).type
            except _UNCONVERTIBLE as error:
                data_type = pa.null()
                problems[name] = str(error)
            fields.append(pa.field(name, data_type))
        self.columns = describe_columns(pa.schema(fields), self._width_of)
        for name, problem in problems.items():
            self.columns[name] = replace(self.columns[name], problem=problem)

    def _sample(self, name: str) -> pa.RecordBatch:
        values = self._column(name, slice(0, None, (self.rows or 0) // _SAMPLE_ROWS + 1))
        is_chunked = isinstance(values, pa.ChunkedArray)
        return pa.record_batch([values.combine_chunks() if is_chunked else values], [name])

    def batches(
        self, names: Sequence[str], batch_rows: int, rows: range | None = None
    ) -> Iterator[pa.RecordBatch]:
        wanted = range(self.rows or 0) if rows is None else rows
        size = piece_rows(map(self.columns.__getitem__, names), batch_rows)
        whole = dict.fromkeys((self.columns[name].path or (name,))[0] for name in names)
        # Any column serves to count the rows.
        held = [name for name in whole if name in self._series] or [next(iter(self._series))]
        for start in wanted[::size]:
            span = slice(start, min(start + size, wanted.stop))
            for batch in pa.table({name: self._column(name, span) for name in held}).to_batches():
                yield from self._taken(batch, names)

    def _column(self, name: str, rows: slice) -> pa.Array:
        try:
            return self._converters.get(name, pa.array)(self._series[name].iloc[rows])
        except _UNCONVERTIBLE as error:
            raise InputError(f"Cannot read column {name!r}: {error}. Give it one type.") from error


def column_name(frame: Any, key: Any) -> Any:
    """The name here of the one column that `frame[key]` gives; or else `key` as it is."""
    if not isinstance(key, str | int | tuple) or key not in frame.columns:
        return key
    positions = np.ravel(np.arange(frame.shape[1])[frame.columns.get_loc(key)])
    return str(frame.columns[positions[0]]) if len(positions) == 1 else key


def _converter_for(series: Any) -> Converter:
    """It is chosen from the whole column, so that all its pieces get one type."""
    dtype = series.dtype
    if hasattr(dtype, "fill_value"):
        return _dense
    if dtype.name == "category" and not _are_plain(dtype.categories):
        return partial(_spelled, pa.array([*map(_spelling, dtype.categories)]))
    if not isinstance(dtype, np.dtype):
        return pa.array
    if dtype.kind != "O":
        return lambda rows: pa.array(rows.to_numpy(arrow_dtype(dtype)), from_pandas=True)
    if _needs_floats(series.dropna().to_numpy()):
        return lambda rows: pa.array(rows.to_numpy(np.float64, na_value=np.nan), from_pandas=True)
    return partial(pa.array, type=pa.infer_type(series.to_numpy(), from_pandas=True))


def _dense(rows: Any) -> pa.Array:
    return pa.array(rows.sparse.to_dense())


def _are_plain(categories: Any) -> bool:
    """Not so intervals, as from `pd.cut`, or tuples, or a mix of text and numbers."""
    with suppress(*_UNCONVERTIBLE):
        return column_type(pa.array(categories).type) is not None
    return False


def _spelling(category: Any) -> str:
    """As for numbers that are categories, 1.0 is 1: `(0.0, 1.0]` is `(0, 1]`."""
    is_interval = type(category).__name__ == "Interval"
    return re.sub(r"\.0\b", "", str(category)) if is_interval else str(category)


def _spelled(spellings: pa.Array, rows: Any) -> pa.Array:
    codes = rows.cat.codes.to_numpy()
    return pa.DictionaryArray.from_arrays(pa.array(codes, mask=codes < 0), spellings)


def _needs_floats(objects: Any) -> bool:
    """Whether they are numbers that no other Arrow type holds."""
    kinds = set(map(type, objects))
    if not kinds or not all(issubclass(kind, _NUMBERS) for kind in kinds):
        return False
    if kinds == {int}:
        return max(map(abs, objects)) > np.iinfo(np.int64).max
    return len(kinds) > 1
