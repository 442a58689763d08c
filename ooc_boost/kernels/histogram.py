"""Histogram building: adding the gradient pairs of a block's selected rows to their bins.

A histogram array is (slots, codes, 2) int64: fixed-point gradient and hessian sums for each node
being built. A code is a value in a bin column. It is a bin number, unless several features share
the column. `scales` are the powers of two that turn a gradient and a hessian into integers.

These kernels add at full precision. `packed_sums` has a quicker way for most blocks.

Indices are unsigned throughout, since numba checks every signed one for wrap-around.
"""

from typing import NamedTuple

import numpy as np

from ooc_storage.arrays import Array
from ooc_storage.runtime.jit import kernel

from .fixed_point import gradient_of, hessian_of
from .intrinsics import add_pair
from .rows import Selection

# Columns are visited four at a time: that shares each row's loads, and still fits the L1 cache.
LANES = 4
_u = np.uint64


class Columns(NamedTuple):
    """The bin columns to sum, and where each one's codes lie in a histogram."""

    indices: Array  # (columns,) each one's index in the bin matrix.
    starts: Array  # (columns,) the histogram index of its code 0.


class EntryRows(NamedTuple):
    """What a sparse entry needs to know of its row."""

    is_selected: Array  # (block rows,) uint8, from `mark_rows`.
    positions: Array  # (block rows,) each row's node.
    slot_of_node: Array  # (nodes,)
    pairs: Array  # (block rows,) uint64 gradient pairs.


@kernel
def widen_pairs(selection: Selection, scales: tuple[float, float], out: Array) -> None:
    """Write the selected pairs to `out` (2 * rows,) as int64, gradient and hessian alternating."""
    for at in range(len(out) // 2):
        out[2 * at] = np.int64(gradient_of(selection.pairs[at]) * scales[0])
        out[2 * at + 1] = np.int64(hessian_of(selection.pairs[at]) * scales[1])


@kernel
def add_wide(
    bins: Array, columns: Columns, selection: Selection, wide: Array, histograms: Array
) -> None:
    """Add gradient pairs to histograms at full precision, for bin columns of either width.

    Args:
        bins: (bin columns, block rows) uint8 or uint16 bin matrix.
        columns: The bin columns to sum.
        selection: The rows to add.
        wide: (2 * selected rows,) their pairs, from `widen_pairs`.
        histograms: (slots, codes, 2), contiguous, added to.
    """
    rows = selection.rows
    ends = selection.slot_ends
    indices = columns.indices
    starts = columns.starts
    stride = _u(histograms.shape[1])
    whole = len(indices) // LANES * LANES
    for first in range(0, whole, LANES):
        a = bins[indices[first]]
        b = bins[indices[first + 1]]
        c = bins[indices[first + 2]]
        d = bins[indices[first + 3]]
        start_a = starts[first]
        start_b = starts[first + 1]
        start_c = starts[first + 2]
        start_d = starts[first + 3]
        at = _u(0)
        for slot in range(_u(len(ends))):
            base = slot * stride
            end = _u(ends[slot])
            while at < end:
                row = rows[at]
                gradient = wide[at + at]
                hessian = wide[at + at + _u(1)]
                add_pair(histograms, base + start_a + a[row], gradient, hessian)
                add_pair(histograms, base + start_b + b[row], gradient, hessian)
                add_pair(histograms, base + start_c + c[row], gradient, hessian)
                add_pair(histograms, base + start_d + d[row], gradient, hessian)
                at += _u(1)
    for column in range(whole, len(indices)):
        a = bins[indices[column]]
        at = _u(0)
        for slot in range(_u(len(ends))):
            base = slot * stride + starts[column]
            end = _u(ends[slot])
            while at < end:
                add_pair(histograms, base + a[rows[at]], wide[at + at], wide[at + at + _u(1)])
                at += _u(1)


@kernel
def add_totals(wide: Array, slot_ends: Array, histograms: Array) -> None:
    """Add all of each slot's pairs, from `widen_pairs`, to the last code of its histogram."""
    start = _u(0)
    for slot in range(len(histograms)):
        gradient = hessian = 0
        for at in range(start, _u(slot_ends[slot])):
            gradient += wide[at + at]
            hessian += wide[at + at + _u(1)]
        histograms[slot, -1, 0] += gradient
        histograms[slot, -1, 1] += hessian
        start = _u(slot_ends[slot])


@kernel
def mark_rows(selection: Selection, is_selected: Array) -> None:
    """Set `is_selected` (block rows,) to 1 for the selected rows, and to 0 for the others."""
    for row in range(len(is_selected)):
        is_selected[row] = 0
    for at in range(_u(selection.slot_ends[-1])):
        is_selected[selection.rows[at]] = 1


@kernel
def add_entries(
    entries: Array, rows: EntryRows, scales: tuple[float, float], spare: Array, histograms: Array
) -> None:
    """Add the gradient pairs of a sparse tile's entries to histograms, at full precision.

    Args:
        entries: (entries,) uint32, each `code << 16 | row`.
        rows: The block's rows.
        scales: The histograms' fixed-point scales.
        spare: uint32 scratch, for as many entries as are to be taken at a time.
        histograms: (slots, codes, 2), contiguous, added to.
    """
    is_selected, positions, slot_of_node, pairs = rows
    stride = _u(histograms.shape[1])
    for start in range(0, len(entries), len(spare)):
        batch = entries[start : start + len(spare)]
        count = _u(0)
        for at in range(len(batch)):
            # Written whether wanted or not, because a branch here would be unpredictable.
            entry = batch[at]
            spare[count] = entry
            count += is_selected[np.uint16(entry)]
        for at in range(_u(count)):
            row = np.uint16(spare[at])
            code = _u(spare[at] >> 16)
            gradient = np.int64(gradient_of(pairs[row]) * scales[0])
            hessian = np.int64(hessian_of(pairs[row]) * scales[1])
            add_pair(histograms, slot_of_node[positions[row]] * stride + code, gradient, hessian)


@kernel
def sum_by_field(
    sums: Array, fields: Array, code_starts: Array, code_counts: Array, starts: Array, out: Array
) -> None:
    """Turn histograms by code into histograms by bin, where features share bin columns.

    Args:
        sums: (nodes, codes, 2) sums by code.
        fields: (features,) FIELD records. A feature's bin is `code >> shift & mask`, for a code
            in its `bin_column`.
        code_starts: (bin columns,) where each bin column's codes start in `sums`.
        code_counts: (bin columns,) how many codes each has.
        starts: (features + 1,) where each feature's bins start in `out`.
        out: (nodes, bins, 2), overwritten.
    """
    for node in range(len(sums)):
        for feature in range(len(fields)):
            bin_column = fields[feature].bin_column
            shift = fields[feature].shift
            mask = fields[feature].mask
            codes = sums[node, code_starts[bin_column] :][: code_counts[bin_column]]
            bins = out[node, starts[feature] : starts[feature + 1]]
            if mask >= 0xFF:  # The feature has the bin column to itself.
                for code in range(_u(len(codes))):
                    bins[code, 0] = codes[code, 0]
                    bins[code, 1] = codes[code, 1]
                continue
            bins[:] = 0
            last_bin = _u(len(bins) - 1)  # The mask can exceed it.
            for code in range(_u(len(codes))):
                bin_index = min(code >> shift & mask, last_bin)
                bins[bin_index, 0] += codes[code, 0]
                bins[bin_index, 1] += codes[code, 1]


@kernel
def add_siblings(built: Array, sides: Array, parents: Array, rows: Array, out: Array) -> None:
    """Write both children's histograms, getting the unbuilt one by subtraction from the parent.

    Each histogram is flat, with two sums for each bin.

    Args:
        built: (pairs, sums) the histogram of one child in each pair of siblings.
        sides: (pairs,) 0 if that is the left child, and 1 if it is the right.
        parents: (any, sums) histograms of the level above.
        rows: (pairs,) the index in `parents` of each pair's parent.
        out: (2 * pairs, sums), overwritten with each left child and then its sibling.
    """
    for pair in range(len(built)):
        child = built[pair]
        parent = parents[rows[pair]]
        copy = out[2 * pair + sides[pair]]
        sibling = out[2 * pair + 1 - sides[pair]]
        for at in range(_u(len(child))):
            copy[at] = child[at]
            sibling[at] = parent[at] - child[at]
