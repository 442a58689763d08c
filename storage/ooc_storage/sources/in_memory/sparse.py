"""A SciPy sparse matrix as a source. It is read where it lies, an entry at a time."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ...arrays import FLOAT32_MAX, Array, wrap_numbers
from ...errors import InputError
from ...runtime.budget import ORDINARY_JOB_BYTES, Need
from ...runtime.jit import allocating_kernel, inner_kernel, kernel
from ...runtime.resources import Resources
from ..base import NO_LIMITS, ReadLimits
from ..rows import Rows
from .matrix import MatrixSource


class Entries(NamedTuple):
    """Some stored values of a sparse matrix, with the column and the row of each."""

    columns: Array  # Indices into the columns that were asked for.
    rows: Array
    values: Array


class _Compressed(NamedTuple):
    """The arrays of a CSR or CSC matrix, whose slices are its rows or its columns.

    Slice `i` has the `indices` and `values` from `bounds[i]` to `bounds[i + 1]`, by rising index.
    """

    bounds: Array
    indices: Array
    values: Array
    is_by_row: bool


class SparseSource(MatrixSource):
    """A sparse matrix, in which an absent entry is zero. Its runs of rows are `SparseRows`."""

    def __init__(self, matrix: Any, beside: Mapping[str, Any], resources: Resources) -> None:
        super().__init__(matrix, beside, description="the sparse matrix")
        self._compressed = _in_order(matrix, resources)
        self._dtype = np.dtype(np.uint8) if matrix.dtype == bool else self._compressed.values.dtype

    def most_entries(self, names: Sequence[str], block_size: int) -> Array:
        most = np.zeros(len(self.positions), np.int64)
        _count_by_block(self._compressed, block_size, most)
        return most[[self.positions[name] for name in names]]

    def cut(
        self,
        names: Sequence[str],
        size: int,
        rows: range | None = None,
        limits: ReadLimits = NO_LIMITS,
    ) -> Iterator[Rows]:
        wanted = range(self.rows or 0) if rows is None else rows
        for start in wanted[::size]:
            yield SparseRows(self, range(start, min(start + size, wanted.stop)))

    def entries(self, rows: range, names: Sequence[str]) -> Entries:
        """Return the stored values of some rows and columns, as finite float32 or NaN."""
        columns = np.array([self.positions[name] for name in names], np.int64)
        nowhere = _empty_entries(0, np.dtype(np.float32))
        count = _find_entries(self._compressed, rows.start, rows.stop, columns, nowhere)
        entries = _empty_entries(count, np.dtype(np.float32))
        _find_entries(self._compressed, rows.start, rows.stop, columns, entries)
        np.clip(entries.values, -FLOAT32_MAX, FLOAT32_MAX, out=entries.values)
        return entries

    def dense_column(self, rows: range, name: str) -> Array:
        """Return a column in the matrix's own type, in which large whole numbers stay distinct."""
        columns = np.array([self.positions[name]])
        entries = _empty_entries(len(rows), self._dtype)
        count = _find_entries(self._compressed, rows.start, rows.stop, columns, entries)
        column = np.zeros(len(rows), self._dtype)
        column[entries.rows[:count]] = entries.values[:count]
        return column


class SparseRows(Rows):
    """Consecutive rows of a sparse matrix, which are looked up only when they are asked for."""

    def __init__(self, source: SparseSource, span: range) -> None:
        self._source = source
        self._span = span
        self.count = len(span)

    def column(self, name: str) -> list[pa.Array]:
        if name in self._source.beside:
            return [self._source.beside[name][self._span.start : self._span.stop]]
        return [wrap_numbers(self._source.dense_column(self._span, name))]

    def entries(self, names: Sequence[str]) -> Entries:
        """Return the stored values of the named columns."""
        return self._source.entries(self._span, names)

    def fill(self, names: Sequence[str], positions: Array, out: Array) -> None:
        if not names:
            return
        columns, rows, values = self.entries(names)
        out[positions if len(positions) < len(out) else slice(None)] = 0
        out[positions[columns], rows] = values


def _empty_entries(count: int, dtype: np.dtype[Any]) -> Entries:
    return Entries(np.empty(count, np.uint32), np.empty(count, np.uint32), np.empty(count, dtype))


def _in_order(matrix: Any, resources: Resources) -> _Compressed:
    """Return the matrix's own arrays if it is CSR or CSC, in order and without repeats.

    Any other matrix is copied.
    """
    is_compressed = matrix.format in ("csr", "csc")
    # SciPy's own flag is cached, and so goes stale if the indices are changed in place.
    if not is_compressed or not _rises(_checked(matrix).indptr, matrix.indices):
        size = matrix.nnz * 2 * (8 + matrix.dtype.itemsize) + 8 * max(matrix.shape)
        advice = "pass it as CSR or CSC after sum_duplicates()"
        _check_copy_fits(resources, "Putting the sparse matrix in order", size, advice)
        matrix = _checked(matrix.copy() if is_compressed else matrix.tocsr())
        matrix.sum_duplicates()
    values = matrix.data
    if not values.dtype.isnative or values.dtype.char in "eg":  # Kernels take neither such float.
        advice = "pass it as float32"
        _check_copy_fits(
            resources, "Converting the sparse matrix's values", 8 * len(values), advice
        )
        values = values.astype(np.float64)
    return _Compressed(
        bounds=np.ascontiguousarray(matrix.indptr),
        indices=np.ascontiguousarray(matrix.indices),
        values=np.ascontiguousarray(values),
        is_by_row=matrix.format == "csr",
    )


def _check_copy_fits(resources: Resources, job: str, size: int, advice: str) -> None:
    copy = Need("a copy of the matrix", size, advice=advice)
    resources.budget(job).check([copy], at_most=[copy, Need("the job", ORDINARY_JOB_BYTES)])


def _checked(matrix: Any) -> Any:
    try:
        matrix.check_format(full_check=True)
    except ValueError as error:
        raise InputError(f"The sparse matrix is malformed: {error}.") from error
    return matrix


@kernel
def _rises(bounds: Array, indices: Array) -> bool:
    """Return whether the indices rise within each slice."""
    for major in range(len(bounds) - 1):
        for at in range(bounds[major] + 1, bounds[major + 1]):
            if indices[at] <= indices[at - 1]:
                return False
    return True


@inner_kernel
def _first_from(matrix: _Compressed, major: int, minor: int) -> int:
    """Return the position of the first entry of slice `major` whose index is at least `minor`."""
    low = np.int64(matrix.bounds[major])
    high = np.int64(matrix.bounds[major + 1])
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if matrix.indices[middle] < minor else (low, middle)
    return int(low)


@allocating_kernel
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
        major = start + step if matrix.is_by_row else columns[step]
        for at in range(_first_from(matrix, major, first), matrix.bounds[major + 1]):
            minor = matrix.indices[at]
            if minor >= end:
                break
            index = index_of[minor - low] if matrix.is_by_row else step
            if index >= 0 and count < len(out.rows):
                out.columns[count] = index
                out.values[count] = matrix.values[at]
                out.rows[count] = step if matrix.is_by_row else minor - start
            count += index >= 0
    return count


@allocating_kernel
def _count_by_block(matrix: _Compressed, block_rows: int, most: Array) -> None:
    """Write to `most` the most entries that each column has in any block."""
    block_ends = np.zeros(len(most), np.int64)
    counts = np.zeros(len(most), np.int64)
    for major in range(len(matrix.bounds) - 1):
        for at in range(matrix.bounds[major], matrix.bounds[major + 1]):
            minor = np.int64(matrix.indices[at])
            row, column = (np.int64(major), minor) if matrix.is_by_row else (minor, np.int64(major))
            if row >= block_ends[column]:
                block_ends[column] = (row // block_rows + 1) * block_rows
                counts[column] = 0
            counts[column] += 1
            most[column] = max(most[column], counts[column])
