"""Histogram building for local `approx`, where each node has its own bin edges."""

import numpy as np

from ooc_storage import SortedTile
from ooc_storage.arrays import Array
from ooc_storage.runtime.jit import allocating_kernel, inner_kernel

from .intrinsics import add_pair

_u = np.uint64


@allocating_kernel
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
    wide = np.empty((tile.row_count, 2), np.int64)
    for row in range(tile.row_count):
        wide[row, 0] = np.int64(pairs[row, 0] * scales[0])
        wide[row, 1] = np.int64(pairs[row, 1] * scales[1])
        if slots[row] < nodes:
            add_pair(totals, _u(slots[row]), wide[row, 0], wide[row, 1])
    stored_sums = np.empty((nodes, 2), np.int64)
    current_bins = np.empty(nodes, np.uint64)
    for index in range(len(columns)):
        column = columns[index]
        firsts = starts[index :: len(columns)]
        ends = starts[index + 1 :: len(columns)]
        start = tile.starts[column]
        present_end = tile.present_ends[column]
        end = tile.ends[column]
        for node in range(nodes):
            current_bins[node] = firsts[node]
        values = tile.values[start:present_end]
        _add_ascending(values, tile.rows[start:present_end], slots, wide, edges, current_bins, sums)
        for row in tile.rows[present_end:end]:
            if slots[row] < nodes:
                add_pair(sums, _u(ends[slots[row]] - 1), wide[row, 0], wide[row, 1])
        if end - start == tile.row_count:
            continue
        stored_sums[:] = 0
        for row in tile.rows[start:end]:
            if slots[row] < nodes:
                add_pair(stored_sums, _u(slots[row]), wide[row, 0], wide[row, 1])
        for node in range(nodes):
            bin_index = firsts[node] if tile.zero_filled[column] else ends[node] - 1
            while tile.zero_filled[column] and edges[bin_index + 1] <= 0:
                bin_index += 1
            for part in range(2):
                sums[bin_index, part] += totals[node, part] - stored_sums[node, part]


@inner_kernel
def _add_ascending(
    values: Array,
    rows: Array,
    slots: Array,
    wide: Array,
    edges: Array,
    current_bins: Array,
    sums: Array,
) -> None:
    """Add the `wide` pairs of `rows` to the bins of their `values`, from each node's current on."""
    for at in range(_u(len(rows))):
        row = rows[at]
        slot = slots[row]
        if slot < len(current_bins):
            bin_index = current_bins[slot]
            while values[at] >= edges[bin_index + _u(1)]:
                bin_index += _u(1)
                current_bins[slot] = bin_index
            add_pair(sums, bin_index, wide[row, 0], wide[row, 1])
