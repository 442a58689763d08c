"""Converting sorted tiles to bins, to dense values, or to another sparse form.

A tile's column stores (value, row) entries in ascending order of value, with missing values last.
The rows that it does not store are implicit: zero if it is `zero_filled`, and otherwise missing.
"""

from typing import NamedTuple

import numpy as np

from ooc_storage import SortedTile
from ooc_storage.arrays import Array
from ooc_storage.runtime.jit import allocating_kernel, inner_kernel, kernel

_u = np.uint64


class StoredEntries(NamedTuple):
    """The stored entries of several columns, concatenated."""

    values: Array  # (entries,) float32, ascending within each column, with any NaN last.
    rows: Array  # (entries,) uint16 row numbers within the block.
    bounds: Array  # (columns + 1,) column `i` has the entries `bounds[i]:bounds[i + 1]`.


@inner_kernel
def _count_below(values: Array, limits: Array, counts: Array) -> None:
    """Write how many of the sorted `values` are below each of `limits` to `counts`.

    The binary searches advance together, so that their cache misses overlap.
    """
    counts[:] = 0
    span = _u(len(values))
    while span:
        half = (span + _u(1)) // _u(2)
        for at in range(len(limits)):
            counts[at] += half * _u(values[counts[at] + half - _u(1)] < limits[at])
        span -= half


@kernel
def write_bins(
    tile: SortedTile,
    columns: Array,
    edges: Array,
    edge_spans: Array,
    fields: Array,
    is_shared: Array,
    bin_matrix: Array,
    unshifted: Array,
    bin_ends: Array,
) -> None:
    """Write every row's bin, for some columns of a tile, into a bin matrix.

    Args:
        tile: One block's sorted columns.
        columns: (columns,) indices into the tile.
        edges: Lower bin edges. Each column's last is NaN, for its missing bin.
        edge_spans: (columns, 2) the start and end of each column's edges.
        fields: (columns,) each column's FIELD record.
        is_shared: (columns,) whether each shares its bin column with other features. Shared bin
            columns must start as zeros.
        bin_matrix: (bin columns, block rows), written to.
        unshifted: (block rows,) scratch of the matrix's type.
        bin_ends: uint64 scratch, with an item for each bin of any column.
    """
    for index in range(len(columns)):
        column = columns[index]
        bin_column = bin_matrix[fields[index].bin_column]
        out = unshifted if is_shared[index] else bin_column
        cuts = edges[edge_spans[index, 0] + 1 : edge_spans[index, 1] - 1]
        start = tile.starts[column]
        present_end = tile.present_ends[column]
        rows = tile.rows[start : tile.ends[column]]
        missing_bin = len(cuts) + 1
        if len(rows) < len(out):
            zero_bin = 0
            for cut in cuts:
                zero_bin += cut <= 0
            out[:] = zero_bin if tile.zero_filled[column] else missing_bin
        ends = bin_ends[: missing_bin + 1]
        _count_below(tile.values[start:present_end], cuts, ends)
        ends[-2] = present_end - start
        ends[-1] = len(rows)
        first = _u(0)
        for code in range(len(ends)):
            for at in range(first, ends[code]):
                out[rows[at]] = code
            first = ends[code]
        shift = fields[index].shift
        for row in range(len(bin_column) if is_shared[index] else 0):
            bin_column[row] |= unshifted[row] << shift


@kernel
def densify(
    tile: SortedTile, columns: Array, out_columns: Array, first_row: int, out: Array
) -> None:
    """Write the values of the tile's column `columns[i]` to `out[out_columns[i]]`, in row order.

    `out` is (any, rows), and covers the block's rows from `first_row` on. Missing values are NaN.
    """
    values = tile.values
    rows = tile.rows
    for index in range(len(columns)):
        column = columns[index]
        dense = out[out_columns[index]]
        dense[:] = 0.0 if tile.zero_filled[column] else np.nan
        for at in range(_u(tile.starts[column]), _u(tile.ends[column])):
            row = _u(rows[at]) - _u(first_row)
            if row < _u(len(dense)):
                dense[row] = values[at]


@inner_kernel
def _copy_entries(tile: SortedTile, start: int, end: int, out: StoredEntries, count: int) -> int:
    """Append the tile's entries `start:end` to `out` at `count`, and return the new count."""
    for step in range(_u(end - start)):
        out.values[_u(count) + step] = tile.values[_u(start) + step]
        out.rows[_u(count) + step] = tile.rows[_u(start) + step]
    return count + end - start


@allocating_kernel
def _append_implicit_rows(
    tile: SortedTile, column: int, value: float, out: StoredEntries, count: int
) -> int:
    """Append a column's implicit rows to `out` at `count`, as `value`. Return the new count."""
    if tile.ends[column] - tile.starts[column] == tile.row_count:
        return count
    is_stored = np.zeros(tile.row_count, np.bool_)
    for at in range(tile.starts[column], tile.ends[column]):
        is_stored[tile.rows[at]] = True
    for row in range(tile.row_count):
        if not is_stored[row]:
            out.values[count] = value
            out.rows[count] = row
            count += 1
    return count


@kernel
def copy_stored_entries(
    tile: SortedTile, columns: Array, zero_filled: Array, out: StoredEntries
) -> None:
    """Copy `columns` of a tile to `out`, with a given choice of which rows are implicit.

    The copy of `columns[i]` omits its zeros if `zero_filled[i]`, and otherwise its missing rows.
    `out.bounds[0]` must be set. A column whose form changes needs room for every row of the block.
    """
    for index in range(len(columns)):
        column = columns[index]
        count = out.bounds[index]
        start = tile.starts[column]
        present_end = tile.present_ends[column]
        if tile.zero_filled[column] == zero_filled[index]:
            out.bounds[index + 1] = _copy_entries(tile, start, tile.ends[column], out, count)
            continue
        zeros = positives = start
        for at in range(start, present_end):
            zeros += tile.values[at] < 0
            positives += tile.values[at] <= 0
        count = _copy_entries(tile, start, zeros, out, count)
        if not zero_filled[index]:
            count = _append_implicit_rows(tile, column, 0.0, out, count)
        count = _copy_entries(tile, positives, present_end, out, count)
        if zero_filled[index]:
            count = _append_implicit_rows(tile, column, np.nan, out, count)
        out.bounds[index + 1] = count


@kernel
def append_runs(source: Array, bounds: Array, out: Array, ends: Array) -> None:
    """For each `i`, copy `source[bounds[i]:bounds[i + 1]]` to `out[ends[i]:]`. Advance `ends`."""
    for run in range(len(ends)):
        for step in range(_u(bounds[run + 1] - bounds[run])):
            out[_u(ends[run]) + step] = source[_u(bounds[run]) + step]
        ends[run] += bounds[run + 1] - bounds[run]


@kernel
def recode_column(tile: SortedTile, column: int, codes: Array) -> None:
    """Replace each block-local category code `c` in a tile's column by `codes[c]`, in place.

    Entries that map to NaN are removed, which makes them implicit missing values. The column is not
    sorted again.
    """
    values = tile.values
    rows = tile.rows
    end = _u(tile.starts[column])
    for at in range(end, _u(tile.ends[column])):
        code = codes[np.uint32(values[at])]
        values[end] = code
        rows[end] = rows[at]
        end += _u(code == code)
    tile.present_ends[column] = tile.ends[column] = end
