"""A NumPy matrix as a source, with its labels and the like in arrays beside it."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from ...arrays import Array, wrap_numbers
from ...errors import InputError
from ..base import Source
from ..columns import Column, check_width, describe_columns
from ..convert import ColumnType
from ..fragment import ColumnSize, Fragment
from ..schema import Schema

_TRANSPOSE_ROWS = 1024


class MatrixSource(Source):
    """A matrix whose columns are `f0`, `f1`, ..., and the arrays `beside` it, by their names."""

    def __init__(
        self, matrix: Array, beside: Mapping[str, Any], description: str = "the matrix"
    ) -> None:
        if matrix.ndim != 2 or matrix.dtype.kind in "cV":
            raise InputError(
                "A matrix must have two dimensions and hold numbers, "
                f"but this one has shape {matrix.shape} and dtype {matrix.dtype}."
            )
        rows, width = matrix.shape
        check_width(width, description)
        self.beside = {name: _as_column(name, values, rows) for name, values in beside.items()}
        self.positions = {f"f{position}": position for position in range(width)}

        dtype = _read_as(matrix)
        kind = ColumnType.FLOAT if dtype.kind == "f" else ColumnType.INTEGER
        columns = dict.fromkeys(self.positions, Column(kind, pa.from_numpy_dtype(dtype)))
        types_beside = {name: array.type for name, array in self.beside.items()}
        columns |= describe_columns(pa.schema(types_beside))
        fragment = _MatrixFragment(matrix, self.positions, self.beside)
        super().__init__(Schema(columns, description), [fragment])
        self.matrix_width = width


class _MatrixFragment(Fragment):
    def __init__(
        self, matrix: Array, positions: Mapping[str, int], beside: Mapping[str, pa.Array]
    ) -> None:
        self.rows = matrix.shape[0]
        self._matrix = matrix
        self._positions = positions
        self._beside = beside

    def read(
        self, columns: Mapping[str, Column], batch_rows: int, rows: range, text_room: int
    ) -> Iterator[pa.RecordBatch]:
        inside = [name for name in columns if name in self._positions]
        beside = [name for name in columns if name in self._beside]
        positions = [self._positions[name] for name in inside]
        for start in rows[::batch_rows]:
            stop = min(start + batch_rows, rows.stop)
            arrays = [wrap_numbers(column) for column in self._transposed(start, stop, positions)]
            arrays += [self._beside[name][start:stop] for name in beside]
            yield pa.RecordBatch.from_arrays(arrays, names=inside + beside)

    def column_sizes(
        self, columns: Mapping[str, Column], is_thorough: bool
    ) -> dict[str, ColumnSize]:
        return {
            name: ColumnSize(value_bytes=array.nbytes / max(1, len(array)))
            for name, array in self._beside.items()
            if name in columns
        }

    def _transposed(self, start: int, stop: int, positions: list[int]) -> Array:
        """Return some columns of some rows, with the shape (columns, rows)."""
        columns = np.empty((len(positions), stop - start), _read_as(self._matrix))
        if not positions:
            return columns
        # In strips that fit the cache, since one column of a row-major matrix touches all of it.
        for first in range(start, stop, _TRANSPOSE_ROWS):
            strip = np.take(self._matrix[first : min(first + _TRANSPOSE_ROWS, stop)], positions, 1)
            try:
                columns[:, first - start : first - start + len(strip)] = _as_numbers(strip).T
            except (TypeError, ValueError) as error:
                raise InputError(
                    f"A matrix must hold numbers: {error}. For text, pass a data frame."
                ) from error
        return columns


def _read_as(matrix: Array) -> np.dtype[Any]:
    """Return the type in which the matrix's values are handed to Arrow."""
    if np.ma.isMaskedArray(matrix) or matrix.dtype.kind not in "biuf":
        return np.dtype(np.float64)
    return np.dtype(np.uint8) if matrix.dtype == bool else arrow_dtype(matrix.dtype)


def _as_column(name: str, values: Any, rows: int) -> pa.Array:
    """Convert an array that is given beside a matrix, such as its labels."""
    if np.shape(values) == (rows, 1):
        values = np.ravel(values)
    if np.shape(values) != (rows,):
        raise InputError(
            f"With a matrix, {name} is an array of one value for each of the {rows:,} "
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


def arrow_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Return the nearest type that Arrow takes: in native byte order, and of at most 64 bits."""
    if dtype.kind == "f" and dtype.itemsize > 8:
        return np.dtype(np.float64)
    return dtype if dtype.isnative else dtype.newbyteorder("=")


def _as_numbers(values: Array) -> Array:
    """Convert times to seconds, and what is masked to NaN."""
    if values.dtype.kind == "M":
        values = values - np.datetime64(0, "s")
    if values.dtype.kind == "m":
        values = values / np.timedelta64(1, "s")
    if np.ma.isMaskedArray(values):
        return np.ma.filled(values.astype(np.float64), np.nan)
    return values
