"""Sources that the calling program hands over: Arrow streams, data frames and NumPy matrices."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from ..arrays import Array, wrap_numbers
from ..errors import InputError
from .base import Source
from .columns import Column, FieldPath, check_width, describe_columns
from .convert import ColumnType
from .lengths import mean_length
from .nested import LIST_READER_BYTES, common_width, field_at, flatten, piece_rows

_TRANSPOSE_ROWS = _SAMPLE_ROWS = 1024


class _TableSource(Source):
    """Batches of whole top-level columns, from which the wanted ones are taken."""

    @abstractmethod
    def _sample(self, name: str) -> pa.RecordBatch:
        """Some rows that have the top-level column."""

    def _width_of(self, path: FieldPath) -> int | None:
        return common_width(field_at(self._sample(path[0]), path))

    def value_length(self, name: str) -> float:
        path = self.columns[name].path or (name,)
        return mean_length(field_at(self._sample(path[0]), path))

    def reader_bytes(self, names: Sequence[str]) -> int:
        return LIST_READER_BYTES * any(self.columns[name].element is not None for name in names)

    def _taken(self, batch: pa.RecordBatch, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        columns = {name: self.columns[name] for name in names}
        size = piece_rows(columns.values(), len(batch) or 1)
        for start in range(0, len(batch), size):
            yield flatten(batch.slice(start, size), columns, self.description)


class StreamSource(_TableSource):
    """Anything with the Arrow stream protocol. It is read once, from start to end."""

    def __init__(self, stream: Any) -> None:
        self.description = f"the {type(stream).__name__}"
        try:
            self._reader = pa.RecordBatchReader.from_stream(stream)
        except (pa.ArrowException, TypeError, ValueError) as error:
            raise InputError(
                f"Cannot read {self.description} as an Arrow table: {error}"
            ) from error
        self._peeked: list[pa.RecordBatch] = []
        self.columns = describe_columns(self._reader.schema, self._width_of)

    def _sample(self, name: str) -> pa.RecordBatch:
        if not self._peeked:
            self._peeked = list(islice(self._read(), 1))
        schema = self._reader.schema
        nothing = [] if self._peeked else [pa.nulls(0, field.type) for field in schema]
        return self._peeked[0] if self._peeked else pa.record_batch(nothing, schema)

    def batches(
        self, names: Sequence[str], batch_rows: int, rows: range | None = None
    ) -> Iterator[pa.RecordBatch]:
        if self._peeked:
            yield from self._taken(self._peeked.pop(), names)
        for batch in self._read():
            yield from self._taken(batch, names)

    def _read(self) -> Iterator[pa.RecordBatch]:
        try:
            yield from filter(len, self._reader)
        except (OSError, pa.ArrowException) as error:
            raise InputError(f"Reading {self.description} failed: {error}") from error


class FrameSource(_TableSource):
    """A pandas data frame. Its own Arrow stream would copy all of it, unwanted columns included."""

    seekable = True
    description = "the DataFrame"

    def __init__(self, frame: Any) -> None:
        self.rows = len(frame)
        self._series = {str(name): series for name, series in frame.items()}
        fields, problems = [], {}
        for name, series in frame.items():
            try:
                is_untyped = series.dtype == object
                data_type = (
                    pa.infer_type(series.array.to_numpy(), from_pandas=True)
                    if is_untyped
                    else pa.array(series.iloc[:0]).type
                )
            except (pa.ArrowException, TypeError, ValueError) as error:
                data_type, problems[str(name)] = pa.null(), str(error)
            fields.append(pa.field(str(name), data_type))
        self._types = {field.name: field.type for field in fields}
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
        series = self._series[name].iloc[rows]
        try:
            return pa.array(series, self._types[name] if series.dtype == object else None)
        except (pa.ArrowException, TypeError, ValueError, OverflowError) as error:
            raise InputError(f"Cannot read column {name!r}: {error}. Give it one type.") from error


class MatrixSource(Source):
    """A matrix whose columns are `f0`, `f1`, ..., with named arrays beside it."""

    seekable = True
    description = "the matrix"

    def __init__(self, matrix: Array, beside: Mapping[str, Any]) -> None:
        if matrix.ndim != 2 or matrix.dtype.kind not in "biuf":
            raise InputError(
                "A matrix must have two dimensions and hold numbers, "
                f"but this one has shape {matrix.shape} and dtype {matrix.dtype}."
            )
        self._matrix = matrix
        self.rows, self.width = matrix.shape
        check_width(self.width, self.description)
        self._positions = {f"f{position}": position for position in range(self.width)}
        self._beside = {name: self._checked(name, values) for name, values in beside.items()}
        self._dtype = matrix.dtype.newbyteorder("=") if matrix.dtype != bool else np.dtype(np.uint8)
        if np.ma.isMaskedArray(matrix) or matrix.dtype.itemsize > 8:
            self._dtype = np.dtype(np.float64)
        kind = ColumnType.FLOAT if self._dtype.kind == "f" else ColumnType.INTEGER
        self.columns = dict.fromkeys(
            self._positions, Column(kind, pa.from_numpy_dtype(self._dtype))
        )
        self.columns |= describe_columns(pa.schema({n: a.type for n, a in self._beside.items()}))

    def _checked(self, name: str, values: Any) -> pa.Array:
        if np.shape(values) != (self.rows,):
            raise InputError(
                f"With a matrix, {name} is an array of one value for each of the {self.rows:,} "
                f"rows, but this one has shape {np.shape(values)}."
            )
        try:
            return pa.chunked_array([pa.array(values, from_pandas=True)]).combine_chunks()
        except (pa.ArrowException, TypeError) as error:
            raise InputError(f"Cannot read the {name} array: {error}") from error

    def batches(
        self, names: Sequence[str], batch_rows: int, rows: range | None = None
    ) -> Iterator[pa.RecordBatch]:
        wanted = range(len(self._matrix)) if rows is None else rows
        inside = [name for name in dict.fromkeys(names) if name in self._positions]
        beside = [name for name in dict.fromkeys(names) if name in self._beside]
        for start in wanted[::batch_rows]:
            stop = min(start + batch_rows, wanted.stop)
            columns = self._transposed(start, stop, [self._positions[name] for name in inside])
            arrays = [*map(wrap_numbers, columns), *(self._beside[n][start:stop] for n in beside)]
            yield pa.RecordBatch.from_arrays(arrays, names=inside + beside)

    def _transposed(self, start: int, stop: int, positions: list[int]) -> Array:
        masked = np.ma.isMaskedArray(self._matrix)
        columns = np.empty((len(positions), stop - start), self._dtype)
        # In strips that fit the cache, since one column of a row-major matrix touches every line.
        for first in range(start, stop if positions else start, _TRANSPOSE_ROWS):
            strip = np.take(self._matrix[first : min(first + _TRANSPOSE_ROWS, stop)], positions, 1)
            if masked:
                strip = np.ma.filled(strip.astype(np.float64), np.nan)
            columns[:, first - start : first - start + len(strip)] = strip.T
        return columns
