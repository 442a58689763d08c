"""Turning sorted tiles back into row order, as bins or as values."""

import numpy as np

from ooc_storage.arrays import Array
from ooc_storage.format.tiles import SortedTile
from ooc_storage.jit import kernel

_u = np.uint64


@kernel
def _count_below(values: Array, low: int, high: int, limit: float) -> int:
    """The first position in the sorted `values[low:high]` that is not below `limit`."""
    while low < high:
        middle = (low + high) // 2
        if values[middle] < limit:
            low = middle + 1
        else:
            high = middle
    return low


@kernel
def bin_columns(
    tile: SortedTile, columns: Array, edges: Array, edge_starts: Array, panel: Array
) -> None:
    """Write each row's bin. A column's edges end with one for missing values, which is NaN."""
    values, rows = tile.values, tile.rows
    for line in range(len(columns)):
        column, out = columns[line], panel[line]
        first_edge = edge_starts[column]
        missing_bin = edge_starts[column + 1] - first_edge - 1
        start, present_end = tile.starts[column], tile.present_ends[column]
        if tile.ends[column] - start < len(out):
            unlisted_bin = missing_bin
            if tile.zero_filled[column]:
                # 1e-60 is above zero and below every positive float32.
                above = _count_below(edges, first_edge, first_edge + missing_bin, 1e-60)
                unlisted_bin = above - first_edge - 1
            out[:] = unlisted_bin
        for code in range(missing_bin):
            end = present_end
            if code + 1 < missing_bin:
                end = _count_below(values, start, present_end, edges[first_edge + code + 1])
            for at in range(_u(start), _u(end)):
                out[rows[at]] = code
            start = end
        for at in range(_u(present_end), _u(tile.ends[column])):
            out[rows[at]] = missing_bin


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
