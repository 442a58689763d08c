"""Sources that the calling program hands over: Arrow streams and NumPy matrices."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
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

_TRANSPOSE_ROWS = 1024


class TableSource(Source):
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


class StreamSource(TableSource):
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


class MatrixSource(Source):
    """A matrix whose columns are `f0`, `f1`, ..., with named arrays beside it."""

    seekable = True
    description = "the matrix"

    def __init__(self, matrix: Array, beside: Mapping[str, Any]) -> None:
        if matrix.ndim != 2 or matrix.dtype.kind in "cV":
            raise InputError(
                "A matrix must have two dimensions and hold numbers, "
                f"but this one has shape {matrix.shape} and dtype {matrix.dtype}."
            )
        self._matrix = matrix
        self.rows, self.width = matrix.shape
        check_width(self.width, self.description)
        self._positions = {f"f{position}": position for position in range(self.width)}
        self._beside = {name: self._checked(name, values) for name, values in beside.items()}
        self._dtype = arrow_dtype(matrix.dtype) if matrix.dtype != bool else np.dtype(np.uint8)
        if np.ma.isMaskedArray(matrix) or matrix.dtype.kind not in "biuf":
            self._dtype = np.dtype(np.float64)
        kind = ColumnType.FLOAT if self._dtype.kind == "f" else ColumnType.INTEGER
        self.columns = dict.fromkeys(
            self._positions, Column(kind, pa.from_numpy_dtype(self._dtype))
        )
        self.columns |= describe_columns(pa.schema({n: a.type for n, a in self._beside.items()}))

    def _checked(self, name: str, values: Any) -> pa.Array:
        if np.shape(values) == (self.rows, 1):
            values = np.ravel(values)
        if np.shape(values) != (self.rows,):
            raise InputError(
                f"With a matrix, {name} is an array of one value for each of the {self.rows:,} "
                f"rows, but this one has shape {np.shape(values)}."
            )
        if hasattr(getattr(values, "dtype", None), "fill_value"):  # Sparse, in pandas.
            values = np.asarray(values)
        dtype = getattr(values, "dtype", None)
        if isinstance(dtype, np.dtype) and arrow_dtype(dtype) != dtype:
            values = values.astype(arrow_dtype(dtype))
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
        columns = np.empty((len(positions), stop - start), self._dtype)
        # In strips that fit the cache, since one column of a row-major matrix touches every line.
        for first in range(start, stop if positions else start, _TRANSPOSE_ROWS):
            strip = np.take(self._matrix[first : min(first + _TRANSPOSE_ROWS, stop)], positions, 1)
            try:
                columns[:, first - start : first - start + len(strip)] = _as_numbers(strip).T
            except (TypeError, ValueError) as error:
                raise InputError(
                    f"A matrix must hold numbers: {error}. For text, pass a data frame."
                ) from error
        return columns


def arrow_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The nearest that Arrow takes: in this machine's byte order, and of at most 64 bits."""
    if dtype.kind == "f" and dtype.itemsize > 8:
        return np.dtype(np.float64)
    return dtype if dtype.isnative else dtype.newbyteorder("=")


def _as_numbers(values: Array) -> Array:
    """Times become seconds, and what is masked becomes NaN."""
    if values.dtype.kind == "M":
        values = values - np.datetime64(0, "s")
    if values.dtype.kind == "m":
        values = values / np.timedelta64(1, "s")
    if np.ma.isMaskedArray(values):
        return np.ma.filled(values.astype(np.float64), np.nan)
    return values
