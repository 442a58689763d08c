"""Histogram building for local `approx`, where each node has its own bin edges."""

import numpy as np

from ooc_storage import SortedTile
from ooc_storage.arrays import Array
from ooc_storage.runtime.jit import kernel

_u = np.uint64


@kernel
def _add(sums: Array, bin_index: int, pairs: Array, row: int, scales: tuple[float, float]) -> None:
    sums[_u(bin_index), 0] += np.int64(pairs[_u(row), 0] * scales[0])
    sums[_u(bin_index), 1] += np.int64(pairs[_u(row), 1] * scales[1])


@kernel
def add_by_value(
    tile: SortedTile,
    columns: Array,
    slots: Array,
    pairs: Array,
    scales: tuple[float, float],
    edges: Array,
    starts: Array,
    sums: Array,
) -> None:
    """Add a tile's gradient pairs to per-node histograms, binning the raw values on the way.

    A column's values ascend, so each node's current bin only moves forward and needs no search.
    The bin of the implicit rows gets the node's total less the stored entries.

    Args:
        tile: One block's sorted columns.
        columns: (columns,) indices into the tile.
        slots: (block rows,) each row's node, from 0. Rows with a slot past the last are skipped.
        pairs: (block rows, 2) gradients and hessians.
        scales: The fixed-point scales of gradients and of hessians.
        edges: (bins,) lower edges. Each column's last is NaN, for its missing bin.
        starts: (nodes * columns + 1,) offsets into `edges` and `sums`, by node and then column.
        sums: (bins, 2) int64, added to.
    """
    nodes = (len(starts) - 1) // len(columns)
    totals = np.zeros((nodes, 2), np.int64)
    stored_sums = np.empty((nodes, 2), np.int64)
    current_bins = np.empty(nodes, np.int64)
    for row in range(tile.row_count):
        if slots[row] < nodes:
            _add(totals, slots[row], pairs, row, scales)
    for index in range(len(columns)):
        column = columns[index]
        firsts = starts[index :: len(columns)]
        ends = starts[index + 1 :: len(columns)]
        has_implicit_rows = tile.ends[column] - tile.starts[column] < tile.row_count
        for node in range(nodes):
            current_bins[node] = firsts[node]
            stored_sums[node, 0] = 0
            stored_sums[node, 1] = 0
        for at in range(_u(tile.starts[column]), _u(tile.ends[column])):
            value = tile.values[at]
            row = tile.rows[at]
            slot = slots[row]
            if slot < nodes:
                bin_index = current_bins[slot] if value == value else ends[slot] - 1
                while value == value and value >= edges[_u(bin_index + 1)]:
                    bin_index += 1
                current_bins[slot] = bin_index
                _add(sums, bin_index, pairs, row, scales)
                if has_implicit_rows:
                    _add(stored_sums, slot, pairs, row, scales)
        for node in range(nodes if has_implicit_rows else 0):
            bin_index = firsts[node] if tile.zero_filled[column] else ends[node] - 1
            while tile.zero_filled[column] and edges[bin_index + 1] <= 0:
                bin_index += 1
            for part in range(2):
                sums[bin_index, part] += totals[node, part] - stored_sums[node, part]
