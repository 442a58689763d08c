"""Histogram building: adding the gradient pairs of a block's selected rows to their bins.

A histogram array is (slots, codes, 2) int64: fixed-point gradient and hessian sums for each node
being built. A code is a value in a bin column. It is a bin number, unless several features share
the column. `scales` are the powers of two that turn a gradient and a hessian into integers.

There are two paths for bin columns. `pack_pairs` and `add_packed` sum a pair with one int64
addition, which needs one-byte codes and gradients rounded to the block's grid (see `fixed_point`).
`widen_pairs` and `add_wide` handle everything else.

Indices are unsigned throughout, since numba checks every signed one for wrap-around.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from ooc_storage.arrays import Array
from ooc_storage.runtime.jit import kernel

from .rows import Selection

# Columns are visited four at a time: that shares each row's loads, and still fits the L1 cache.
LANES = 4
LANE_BINS = 256
# With this many nodes or more, a node's rows are so far apart that interleaving the columns pays.
_WOVEN_SLOTS = 12
_ENTRY_BATCH = 1024
_u = np.uint64


class Columns(NamedTuple):
    """The bin columns to sum, and where each one's codes lie in a histogram."""

    indices: Array  # (columns,) each one's index in the bin matrix.
    starts: Array  # (columns,) the histogram index of its code 0.
    sizes: Array  # (columns,) its number of codes.


@kernel
def pack_pairs(
    selection: Selection, scales: tuple[float, float], packed: Array, rest: Selection
) -> int:
    """Pack each selected gradient pair into one int64, with the gradient in the upper half.

    `scales` are those of the block's grid. The results go to `packed`, in the order of `selection`.
    A pair that is not on the grid packs as zero, and its row is written to `rest`, to be summed at
    full precision. Returns the number of such rows. If that is 0, `rest` is left untouched.
    """
    rows, pairs, ends = selection
    halves = packed[: ends[-1]].view(np.int32)
    if not _pack(pairs.view(np.float32), np.float32(scales[0]), np.float32(scales[1]), halves):
        return 0
    start = left_over = _u(0)
    for slot in range(len(ends)):
        for at in range(start, _u(ends[slot])):
            if packed[at] == 0 and pairs[at] != 0:
                rest.rows[left_over] = rows[at]
                rest.pairs[left_over] = pairs[at]
                left_over += _u(1)
        start = _u(ends[slot])
        rest.slot_ends[slot] = left_over
    return int(left_over)


@kernel
def _pack(pairs: Array, gradient_scale: Any, hessian_scale: Any, halves: Array) -> int:
    """Write scaled pairs to the int32 `halves`, and return how many are off the grid."""
    off_grid = np.int32(0)
    for at in range(len(halves) // 2):
        gradient = pairs[2 * at] * gradient_scale
        hessian = pairs[2 * at + 1] * hessian_scale
        is_on_grid = (gradient == np.floor(gradient)) & (hessian == np.floor(hessian))
        halves[2 * at] = np.int32(hessian) if is_on_grid else np.int32(0)
        halves[2 * at + 1] = np.int32(gradient) if is_on_grid else np.int32(0)
        off_grid = np.int32(off_grid + (not is_on_grid))
    return int(off_grid)


@kernel
def widen_pairs(selection: Selection, scales: tuple[float, float], out: Array) -> None:
    """Write the selected pairs to `out` (2 * rows,) as int64, gradient and hessian alternating."""
    pairs = selection.pairs.view(np.float32)
    for at in range(len(out) // 2):
        out[2 * at] = np.int64(pairs[2 * at] * scales[0])
        out[2 * at + 1] = np.int64(pairs[2 * at + 1] * scales[1])


@kernel
def add_packed(
    bins: Array,
    columns: Columns,
    packed: Selection,
    shifts: tuple[int, int],
    words: Array,
    histograms: Array,
) -> None:
    """Add packed gradient pairs to histograms of one-byte bin columns.

    It sums four columns for one node at a time, so that the running sums stay in the L1 cache. With
    many nodes, the four columns are first interleaved, so that a row's codes cost one load.

    Args:
        bins: (bin columns, block rows) uint8 bin matrix.
        columns: The bin columns to sum.
        packed: The selected rows, with pairs from `pack_pairs`.
        shifts: The left shifts that take a gradient and a hessian from the block's grid to the
            histograms' scale.
        words: (at least block rows,) uint32 scratch for the interleaved columns.
        histograms: (slots, codes, 2), contiguous, added to.
    """
    rows = packed.rows
    pairs = packed.pairs
    indices = columns.indices
    sums = np.zeros(LANES * LANE_BINS, np.int64)
    flat = histograms.reshape(-1)
    is_interleaved = len(histograms) >= _WOVEN_SLOTS
    for first in range(0, len(indices), LANES):
        last = min(first + LANES, len(indices)) - 1  # Spare lanes repeat the last column.
        a = bins[indices[first]]
        b = bins[indices[min(first + 1, last)]]
        c = bins[indices[min(first + 2, last)]]
        d = bins[indices[last]]
        if is_interleaved and first < last:
            _interleave((a, b, c, d), words)
        start = _u(0)
        for slot in range(len(histograms)):
            end = _u(packed.slot_ends[slot])
            if first == last:
                _add_one_column(sums, a, rows[start:end], pairs[start:end])
            elif end - start == _u(len(a)):  # The node has every row, so `rows` is not needed.
                for row in range(len(a)):
                    _add_to_lanes(sums, (a[row], b[row], c[row], d[row]), pairs[row])
            elif is_interleaved:
                _add_interleaved(sums, words, rows[start:end], pairs[start:end])
            else:
                _add_four_columns(sums, (a, b, c, d), rows[start:end], pairs[start:end])
            start = end
            for column in range(first, last + 1):
                size = min(int(np.int64(columns.sizes[column])), LANE_BINS)
                first_bin = slot * histograms.shape[1] + np.int64(columns.starts[column])
                _unpack_sums(
                    sums, _u((column - first) * LANE_BINS), size, shifts, flat, _u(first_bin)
                )
            sums[:] = 0


# The inner loops of `add_packed` take slices. With whole arrays and a `start` and `end`, their
# variables would not all fit in registers.


@kernel
def _add_one_column(sums: Array, codes: Array, rows: Array, pairs: Array) -> None:
    for at in range(len(rows)):
        sums[codes[rows[at]]] += pairs[at]


@kernel
def _add_four_columns(sums: Array, columns: tuple[Array, ...], rows: Array, pairs: Array) -> None:
    a, b, c, d = columns
    for at in range(len(rows)):
        row = rows[at]
        _add_to_lanes(sums, (a[row], b[row], c[row], d[row]), pairs[at])


@kernel
def _interleave(columns: tuple[Array, ...], words: Array) -> None:
    """Interleave four one-byte bin columns into `words`, one uint32 for each row."""
    a, b, c, d = columns
    for row in range(len(a)):
        words[row] = a[row] | b[row] << 8 | c[row] << 16 | d[row] << 24


@kernel
def _add_interleaved(sums: Array, words: Array, rows: Array, pairs: Array) -> None:
    for at in range(len(rows)):
        word = words[rows[at]]
        byte = np.uint8
        codes = byte(word), byte(word >> 8), byte(word >> 16), byte(word >> 24)
        _add_to_lanes(sums, codes, pairs[at])


@kernel
def _add_to_lanes(sums: Array, codes: tuple[Any, ...], pair: int) -> None:
    for lane in range(LANES):
        sums[_u(lane * LANE_BINS) + codes[lane]] += pair


@kernel
def _unpack_sums(
    packed: Array, first: Any, count: int, shifts: tuple[int, int], sums: Array, first_bin: Any
) -> None:
    """Unpack `count` sums from `packed[first:]`, and add them to the flat histograms `sums`."""
    for code in range(_u(count)):
        pair = packed[first + code]
        at = _u(2) * (first_bin + code)
        hessian = np.int64(np.int32(pair))
        # A negative hessian borrows from the upper half, so it is subtracted first.
        sums[at] += np.int64(np.int32((pair - hessian) >> 32)) << shifts[0]
        sums[at + _u(1)] += hessian << shifts[1]


@intrinsic
def _add_pair(context: Any, sums: Any, index: Any, gradient: Any, hessian: Any) -> Any:
    """Add to the `index`-th pair of int64 in `sums`, with one vector instruction."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pair_type = ir.VectorType(ir.IntType(64), 2)
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        address = builder.gep(builder.bitcast(data, pair_type.as_pointer()), [arguments[1]])
        pair = ir.Constant(pair_type, None)
        for lane in range(2):
            pair = builder.insert_element(pair, arguments[2 + lane], ir.IntType(32)(lane))
        builder.store(builder.add(builder.load(address, align=8), pair), address, align=8)
        return context.get_dummy_value()

    return types.void(sums, types.uint64, types.int64, types.int64), generate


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
    add: Any = _add_pair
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
                add(histograms, base + start_a + a[row], gradient, hessian)
                add(histograms, base + start_b + b[row], gradient, hessian)
                add(histograms, base + start_c + c[row], gradient, hessian)
                add(histograms, base + start_d + d[row], gradient, hessian)
                at += _u(1)
    for column in range(whole, len(indices)):
        a = bins[indices[column]]
        at = _u(0)
        for slot in range(_u(len(ends))):
            base = slot * stride + starts[column]
            end = _u(ends[slot])
            while at < end:
                add(histograms, base + a[rows[at]], wide[at + at], wide[at + at + _u(1)])
                at += _u(1)


@kernel
def add_totals(selection: Selection, scales: tuple[float, float], totals: Array) -> None:
    """Add each slot's fixed-point gradient and hessian sums to `totals` (slots, 2)."""
    pairs = selection.pairs.view(np.float32)
    start = _u(0)
    for slot in range(len(totals)):
        gradient = hessian = np.int64(0)
        for at in range(start, _u(selection.slot_ends[slot])):
            gradient += np.int64(pairs[at + at] * scales[0])
            hessian += np.int64(pairs[at + at + _u(1)] * scales[1])
        totals[slot, 0] = totals[slot, 0] + gradient
        totals[slot, 1] = totals[slot, 1] + hessian
        start = _u(selection.slot_ends[slot])


@kernel
def add_entries(
    entries: Array,
    positions: Array,
    slot_of_node: Array,
    pairs: Array,
    scales: tuple[float, float],
    histograms: Array,
) -> None:
    """Add the gradient pairs of a sparse tile's entries to histograms, at full precision.

    Args:
        entries: (entries,) uint32, each `code << 16 | row`.
        positions: (block rows,) each row's node.
        slot_of_node: (nodes,) each node's slot, or NO_SLOT to skip its rows.
        pairs: (block rows,) uint64, each a float32 gradient and hessian.
        scales: The histograms' fixed-point scales.
        histograms: (slots, codes, 2), contiguous, added to.
    """
    add: Any = _add_pair
    halves = pairs.view(np.float32)
    stride = _u(histograms.shape[1])
    wanted = np.empty(_ENTRY_BATCH, np.uint64)
    for start in range(0, len(entries), _ENTRY_BATCH):
        count = _u(0)
        for entry in entries[start : start + _ENTRY_BATCH]:
            # Written whether wanted or not, because a branch here would be unpredictable.
            slot = slot_of_node[positions[np.uint16(entry)]]
            wanted[count] = _u(slot) << _u(32) | _u(entry)
            count += _u(slot < len(histograms))
        for at in range(count):
            row = _u(np.uint16(wanted[at]))
            code = _u(np.uint16(wanted[at] >> _u(16)))
            gradient = np.int64(halves[row + row] * scales[0])
            hessian = np.int64(halves[row + row + _u(1)] * scales[1])
            add(histograms, (wanted[at] >> _u(32)) * stride + code, gradient, hessian)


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
        out: (nodes, bins, 2), added to.
    """
    for node in range(len(sums)):
        for feature in range(len(fields)):
            bin_column = fields[feature].bin_column
            shift = fields[feature].shift
            mask = fields[feature].mask
            first_code = _u(code_starts[bin_column])
            first_bin = _u(starts[feature])
            last_bin = _u(starts[feature + 1] - 1)  # The mask can exceed the feature's last bin.
            for code in range(_u(code_counts[bin_column])):
                bin_index = min(first_bin + (code >> shift & mask), last_bin)
                out[node, bin_index, 0] += sums[node, first_code + code, 0]
                out[node, bin_index, 1] += sums[node, first_code + code, 1]


@kernel
def add_siblings(built: Array, sides: Array, parents: Array, rows: Array, out: Array) -> None:
    """Write both children's histograms, getting the unbuilt one by subtraction from the parent.

    Args:
        built: (pairs, bins, 2) the histogram of one child in each pair of siblings.
        sides: (pairs,) 0 if that is the left child, and 1 if it is the right.
        parents: (any, bins, 2) histograms of the level above.
        rows: (pairs,) the index in `parents` of each pair's parent.
        out: (2 * pairs, bins, 2), overwritten with each left child and then its sibling.
    """
    for pair in range(len(built)):
        child = built[pair].reshape(-1)
        parent = parents[rows[pair]].reshape(-1)
        copy = out[2 * pair + sides[pair]].reshape(-1)
        sibling = out[2 * pair + 1 - sides[pair]].reshape(-1)
        for at in range(len(child)):
            copy[at] = child[at]
            sibling[at] = parent[at] - child[at]
