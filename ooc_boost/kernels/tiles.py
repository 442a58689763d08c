"""Turning sorted tiles back into row order, as bins or as values."""

import numpy as np

from ooc_storage.arrays import Array
from ooc_storage.format.tiles import SortedTile
from ooc_storage.jit import kernel

_u = np.uint64


@kernel
def _count_below(values: Array, limits: Array, counts: Array) -> None:
    """Bisect the sorted `values` for all limits in step, so that their cache misses overlap."""
    counts[:] = 0
    span = _u(len(values))
    while span:
        half = (span + _u(1)) // _u(2)
        for at in range(len(limits)):
            counts[at] += half * _u(values[counts[at] + half - _u(1)] < limits[at])
        span -= half


@kernel
def bin_columns(
    tile: SortedTile, columns: Array, edges: Array, edge_starts: Array, panel: Array
) -> None:
    """Write each row's bin. A column's edges end with one for missing values, which is NaN."""
    for line in range(len(columns)):
        column, out = columns[line], panel[line]
        cuts = edges[edge_starts[column] + 1 : edge_starts[column + 1] - 1]
        start, present_end = tile.starts[column], tile.present_ends[column]
        rows, missing_bin = tile.rows[start : tile.ends[column]], len(cuts) + 1
        if len(rows) < len(out):
            zero_bin = 0
            for cut in cuts:
                zero_bin += cut <= 0
            out[:] = zero_bin if tile.zero_filled[column] else missing_bin
        ends = np.empty(missing_bin + 1, np.uint64)
        _count_below(tile.values[start:present_end], cuts, ends)
        ends[-2], ends[-1] = present_end - start, len(rows)
        first = _u(0)
        for code in range(len(ends)):
            for at in range(first, ends[code]):
                out[rows[at]] = code
            first = ends[code]


@kernel
def densify(tile: SortedTile, columns: Array, lines: Array, first_row: int, out: Array) -> None:
    """Write the values of the rows from `first_row` on, as many as `out` has room for."""
    values, rows = tile.values, tile.rows
    for index in range(len(columns)):
        column, line = columns[index], out[lines[index]]
        line[:] = 0.0 if tile.zero_filled[column] else np.nan
        for at in range(_u(tile.starts[column]), _u(tile.ends[column])):
            row = _u(rows[at]) - _u(first_row)
            if row < _u(len(line)):
                line[row] = values[at]


@kernel
def recode_column(tile: SortedTile, column: int, codes: Array) -> None:
    """Replace a block's category codes by `codes`, and unlist those that become NaN."""
    values, rows = tile.values, tile.rows
    end = _u(tile.starts[column])
    for at in range(end, _u(tile.ends[column])):
        code = codes[np.uint32(values[at])]
        values[end] = code
        rows[end] = rows[at]
        end += _u(code == code)
    tile.present_ends[column] = tile.ends[column] = end
