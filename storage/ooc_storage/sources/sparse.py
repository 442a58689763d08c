"""A SciPy sparse matrix as a source. It is read where it lies, an entry at a time."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ..arrays import BLOCK_ROWS, FLOAT32_MAX, Array, wrap_numbers
from ..errors import InputError
from ..runtime.jit import kernel
from ..runtime.resources import Resources
from .base import Rows
from .memory import MatrixSource


class Entries(NamedTuple):
    columns: Array  # Places among the columns that were asked for.
    rows: Array
    values: Array


class _Compressed(NamedTuple):
    """CSR or CSC: the lines are rows or columns, and each lists rising places along it."""

    bounds: Array
    places: Array
    values: Array
    is_by_row: bool


class SparseSource(MatrixSource):
    """An absent entry is zero."""

    description = "the sparse matrix"

    def __init__(self, matrix: Any, beside: Mapping[str, Any], resources: Resources) -> None:
        super().__init__(matrix, beside)
        self._compressed = _in_order(matrix, resources)
        self._dtype = self._compressed.values.dtype if matrix.dtype != bool else self._dtype

    def most_listed(self, names: Sequence[str]) -> Array:
        return self._most_listed[[self._positions[name] for name in names]]

    def cut(self, names: Sequence[str], size: int, rows: range | None = None) -> Iterator[Rows]:
        wanted = range(self.rows or 0) if rows is None else rows
        for start in wanted[::size]:
            span = range(start, min(start + size, wanted.stop))
            yield SparseRows(self, span, self._beside)

    def entries(self, rows: range, names: Sequence[str]) -> Entries:
        """The stored values, as float32 with infinities made finite."""
        columns = np.array([self._positions[name] for name in names], np.int64)
        room = 0
        for _ in ("count", "fill"):
            out = Entries(*(np.empty(room, dtype) for dtype in (np.uint32, np.uint32, np.float32)))
            room = _find_entries(self._compressed, rows.start, rows.stop, columns, out)
        np.clip(out.values, -FLOAT32_MAX, FLOAT32_MAX, out=out.values)
        return out

    def dense_column(self, rows: range, name: str) -> Array:
        """In the matrix's own type, in which large whole numbers stay distinct categories."""
        columns = np.array([self._positions[name]])
        column = np.zeros(len(rows), self._dtype)
        out = Entries(
            *(np.empty(len(rows), dtype) for dtype in (np.uint32, np.uint32, self._dtype))
        )
        count = _find_entries(self._compressed, rows.start, rows.stop, columns, out)
        column[out.rows[:count]] = out.values[:count]
        return column

    @cached_property
    def _most_listed(self) -> Array:
        most = np.zeros(self.width, np.int64)
        _count_by_block(self._compressed, BLOCK_ROWS, most)
        return most


class SparseRows(Rows):
    def __init__(self, source: SparseSource, span: range, beside: Mapping[str, pa.Array]) -> None:
        self._source = source
        self._span = span
        self._beside = beside
        self.count = len(span)

    def column(self, name: str) -> list[pa.Array]:
        if name in self._beside:
            return [self._beside[name][self._span.start : self._span.stop]]
        return [wrap_numbers(self._source.dense_column(self._span, name))]

    def entries(self, names: Sequence[str]) -> Entries:
        return self._source.entries(self._span, names)

    def fill(self, names: Sequence[str], lines: Array, out: Array) -> None:
        if names:
            columns, rows, values = self.entries(names)
            out[lines if len(lines) < len(out) else slice(None)] = 0
            out[lines[columns], rows] = values


def _in_order(matrix: Any, resources: Resources) -> _Compressed:
    """The matrix's own arrays if it is CSR or CSC, in order and without repeats, or else a copy."""
    is_compressed = matrix.format in ("csr", "csc")
    # SciPy's own flag is cached, and so goes stale if the indices are changed in place.
    if not is_compressed or not _rises(_checked(matrix).indptr, matrix.indices):
        size = matrix.nnz * 2 * (8 + matrix.dtype.itemsize) + 8 * max(matrix.shape)
        advice = ", or pass it as CSR or CSC after sum_duplicates()"
        resources.require(size, "Putting the sparse matrix in order", advice)
        matrix = _checked(matrix.copy() if is_compressed else matrix.tocsr())
        matrix.sum_duplicates()
    values = matrix.data
    if not values.dtype.isnative or values.dtype.char in "eg":  # Kernels take neither such float.
        resources.require(8 * len(values), "Converting the sparse matrix's values")
        values = values.astype(np.float64)
    bounds, places, values = map(np.ascontiguousarray, (matrix.indptr, matrix.indices, values))
    return _Compressed(bounds, places, values, matrix.format == "csr")


def _checked(matrix: Any) -> Any:
    try:
        matrix.check_format(full_check=True)
    except ValueError as error:
        raise InputError(f"The sparse matrix is malformed: {error}.") from error
    return matrix


@kernel
def _rises(bounds: Array, places: Array) -> bool:
    for line in range(len(bounds) - 1):
        for at in range(bounds[line] + 1, bounds[line + 1]):
            if places[at] <= places[at - 1]:
                return False
    return True


@kernel
def _first_from(matrix: _Compressed, line: int, place: int) -> int:
    low = np.int64(matrix.bounds[line])
    high = np.int64(matrix.bounds[line + 1])
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if matrix.places[middle] < place else (low, middle)
    return int(low)


@kernel
def _find_entries(matrix: _Compressed, start: int, stop: int, columns: Array, out: Entries) -> int:
    """Count the columns' entries in these rows, and write as many as `out` has room for."""
    low = columns.min()
    high = columns.max() + 1
    index_of = np.full(high - low, -1, np.int32)
    for index in range(len(columns)):
        index_of[columns[index] - low] = index
    first, end = (low, high) if matrix.is_by_row else (start, stop)
    count = 0
    for step in range(stop - start if matrix.is_by_row else len(columns)):
        line = start + step if matrix.is_by_row else columns[step]
        for at in range(_first_from(matrix, line, first), matrix.bounds[line + 1]):
            place = matrix.places[at]
            if place >= end:
                break
            index = index_of[place - low] if matrix.is_by_row else step
            if index >= 0 and count < len(out.rows):
                out.columns[count] = index
                out.values[count] = matrix.values[at]
                out.rows[count] = step if matrix.is_by_row else place - start
            count += index >= 0
    return count


@kernel
def _count_by_block(matrix: _Compressed, block_rows: int, most: Array) -> None:
    """The most entries that each column has in any block."""
    block_ends = np.zeros(len(most), np.int64)
    counts = np.zeros(len(most), np.int64)
    for line in range(len(matrix.bounds) - 1):
        for at in range(matrix.bounds[line], matrix.bounds[line + 1]):
            place = np.int64(matrix.places[at])
            row, column = (np.int64(line), place) if matrix.is_by_row else (place, np.int64(line))
            if row >= block_ends[column]:
                block_ends[column] = (row // block_rows + 1) * block_rows
                counts[column] = 0
            counts[column] += 1
            most[column] = max(most[column], counts[column])
