"""A pandas data frame as a source, with the columns that Arrow has no type for."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from ...errors import InputError
from ..base import Source
from ..columns import Column
from ..convert import column_type
from ..nested import piece_rows
from .matrix import arrow_dtype
from .objects import UNCONVERTIBLE, as_timestamp, needs_floats, needs_timestamps
from .streams import TableFragment, table_source

Converter = Callable[[Any], pa.Array]  # Takes some rows of a series.

_SAMPLE_ROWS = 1024


def frame_source(frame: Any) -> Source:
    """Open a data frame. Its own Arrow stream would copy all of it, unwanted columns included."""
    fragment = _FrameFragment(frame)
    return table_source(fragment, fragment.arrow_schema, fragment.problems)


class _FrameFragment(TableFragment):
    """Converts the wanted columns, a batch at a time. `problems` says why some cannot be."""

    description = "the DataFrame"

    def __init__(self, frame: Any) -> None:
        self.rows = len(frame)
        self._series = {str(name): series for name, series in frame.items()}
        self._converters: dict[str, Converter] = {}
        self.problems: dict[str, str] = {}
        fields = []
        for key, series in frame.items():
            name = str(key)
            try:
                self._converters[name] = _converter_for(series)
                data_type = self._converters[name](series.iloc[:0]).type
            except UNCONVERTIBLE as error:
                data_type = pa.null()
                self.problems[name] = str(error)
            fields.append(pa.field(name, data_type))
        self.arrow_schema = pa.schema(fields)

    def sample(self, name: str) -> pa.RecordBatch:
        step = (self.rows or 0) // _SAMPLE_ROWS + 1
        values = self._column(name, slice(0, None, step))
        if isinstance(values, pa.ChunkedArray):
            values = values.combine_chunks()
        return pa.record_batch([values], [name])

    def read(
        self, columns: Mapping[str, Column], batch_rows: int, rows: range, text_room: int
    ) -> Iterator[pa.RecordBatch]:
        size = piece_rows(columns.values(), batch_rows)
        top_level = dict.fromkeys((column.path or (name,))[0] for name, column in columns.items())
        names = [name for name in top_level if name in self._series]
        names = names or [next(iter(self._series))]  # Any column serves to count the rows.
        for start in rows[::size]:
            span = slice(start, min(start + size, rows.stop))
            table = pa.table({name: self._column(name, span) for name in names})
            for batch in table.to_batches():
                yield from self._flattened(batch, columns)

    def _column(self, name: str, rows: slice) -> pa.Array:
        convert = self._converters.get(name, pa.array)
        try:
            return convert(self._series[name].iloc[rows])
        except UNCONVERTIBLE as error:
            raise InputError(f"Cannot read column {name!r}: {error}. Give it one type.") from error


def column_name(frame: Any, key: Any) -> Any:
    """Return the source's name for the one column that `frame[key]` gives, or else `key`."""
    if not isinstance(key, str | int | tuple) or key not in frame.columns:
        return key
    positions = np.ravel(np.arange(frame.shape[1])[frame.columns.get_loc(key)])
    return str(frame.columns[positions[0]]) if len(positions) == 1 else key


def _converter_for(series: Any) -> Converter:
    """Choose how to convert a column from all its values, so that its pieces get one type."""
    dtype = series.dtype
    if hasattr(dtype, "fill_value"):
        return _dense
    if dtype.name == "category" and not _are_plain(dtype.categories):
        return partial(_spelled, pa.array([*map(_spelling, dtype.categories)]))
    if not isinstance(dtype, np.dtype):
        return pa.array
    if dtype.kind != "O":
        return lambda rows: pa.array(rows.to_numpy(arrow_dtype(dtype)), from_pandas=True)
    present = series.dropna().to_numpy()
    if needs_timestamps(present):
        return lambda rows: pa.array(map(as_timestamp, rows), pa.timestamp("us"), from_pandas=True)
    if needs_floats(present):
        return lambda rows: pa.array(rows.to_numpy(np.float64, na_value=np.nan), from_pandas=True)
    return partial(pa.array, type=pa.infer_type(series.to_numpy(), from_pandas=True))


def _dense(rows: Any) -> pa.Array:
    return pa.array(rows.sparse.to_dense())


def _are_plain(categories: Any) -> bool:
    """Return whether Arrow takes the categories. It does not take intervals, tuples or a mix."""
    with suppress(*UNCONVERTIBLE):
        return column_type(pa.array(categories).type) is not None
    return False


def _spelling(category: Any) -> str:
    """Spell a category as text. As for numbers, 1.0 is 1, so `(0.0, 1.0]` is `(0, 1]`."""
    is_interval = type(category).__name__ == "Interval"
    return re.sub(r"\.0\b", "", str(category)) if is_interval else str(category)


def _spelled(spellings: pa.Array, rows: Any) -> pa.Array:
    codes = rows.cat.codes.to_numpy()
    return pa.DictionaryArray.from_arrays(pa.array(codes, mask=codes < 0), spellings)
