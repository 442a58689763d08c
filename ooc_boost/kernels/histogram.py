"""Routing a block's rows and adding their gradients into histograms.

Indices are unsigned throughout, since numba checks every signed one for wrap-around.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from ooc_storage.arrays import Array
from ooc_storage.jit import kernel

NO_SLOT = np.uint32(0xFFFFFFFF)
# Columns are visited four at a time: that shares each row's loads, and still fits the L1 cache.
LANES = 4
LANE_BINS = 256
_u = np.uint64

RULE = np.dtype([("column", "u4"), ("table_start", "u4"), ("left", "u4"), ("padding", "u4")])
# The bins from `low` to `high` go right.
CUT = np.dtype([(name, "u4") for name in ("node", "column", "left", "low", "high")])


class Selection(NamedTuple):
    """The rows of a block that a pass adds up, each with its histogram and gradient pair."""

    rows: Array
    slots: Array
    pairs: Array  # Two float32 in each uint64.


class Packed(NamedTuple):
    """A selection in order of slot, with each gradient and hessian as the halves of one int64."""

    rows: Array
    pairs: Array
    slot_ends: Array


class Columns(NamedTuple):
    """Lines of a panel of bins, and where each one's bins lie in a histogram."""

    lines: Array
    starts: Array
    sizes: Array


@kernel
def route_rows(bins: Array, rules: Array, goes_right: Array, positions: Array) -> None:
    """Move each row to a child. A node that does not split has a rule that keeps its rows."""
    for row in range(_u(len(positions))):
        rule = rules[positions[row]]
        code = bins[rule.column, row]
        positions[row] = rule.left + goes_right[rule.table_start + code]


@kernel
def route_few(bins: Array, cuts: Array, positions: Array) -> None:
    """The same for a few numeric splits, one sweep each, which vectorises."""
    for cut in cuts:
        codes = bins[cut.column]
        node, left = positions.dtype.type(cut.node), positions.dtype.type(cut.left)
        low, high = codes.dtype.type(cut.low), codes.dtype.type(cut.high)
        for row in range(len(positions)):
            child = positions.dtype.type(left + ((codes[row] >= low) & (codes[row] <= high)))
            positions[row] = child if positions[row] == node else positions[row]


@kernel
def add_leaves(positions: Array, values: Array, margins: Array) -> None:
    for row in range(_u(len(positions))):
        margins[row] += values[positions[row]]


@kernel
def select_rows(positions: Array, slot_of_node: Array, pairs: Array, out: Selection) -> int:
    """List the rows in nodes that have a slot, except those that would add nothing."""
    rows, slots, picked = out
    count = _u(0)
    for row in range(_u(len(positions))):
        # Written whether wanted or not, because a branch here would be unpredictable.
        rows[count] = row
        count += _u((slot_of_node[positions[row]] != NO_SLOT) & (pairs[row] != 0))
    for at in range(count):
        slots[at], picked[at] = slot_of_node[positions[rows[at]]], pairs[rows[at]]
    return int(count)


@kernel
def pack_pairs(
    selection: Selection, count: int, scales: tuple[float, float], out: Packed, rest: Selection
) -> int:
    """A pair that is not on the grid packs as zero and goes to `rest`. The result counts those."""
    rows, slots, pairs = selection
    ends = out.slot_ends
    # With several slots, the second half of `out.pairs` holds them until they are in order.
    packed = out.pairs[count * (len(ends) > 1) :][:count]
    _pack(
        pairs.view(np.float32), np.float32(scales[0]), np.float32(scales[1]), packed.view(np.int32)
    )
    left_over = 0
    for at in range(_u(count)):
        if packed[at] == 0 and pairs[at] != 0:
            rest.rows[left_over], rest.slots[left_over] = rows[at], slots[at]
            rest.pairs[left_over] = pairs[at]
            left_over += 1
    if len(ends) == 1:
        ends[0] = count
        for at in range(count):
            out.rows[at] = rows[at]
        return left_over
    ends[:] = 0
    for at in range(_u(count)):
        ends[slots[at]] += 1
    start = 0
    for slot in range(len(ends)):
        ends[slot], start = start, start + ends[slot]
    for at in range(_u(count)):
        place = ends[slots[at]]
        ends[slots[at]], out.rows[place], out.pairs[place] = place + 1, rows[at], packed[at]
    return left_over


@kernel
def _pack(pairs: Array, gradient_scale: Any, hessian_scale: Any, halves: Array) -> None:
    for at in range(len(halves) // 2):
        gradient, hessian = pairs[2 * at] * gradient_scale, pairs[2 * at + 1] * hessian_scale
        is_on_grid = (gradient == np.floor(gradient)) & (hessian == np.floor(hessian))
        halves[2 * at] = np.int32(hessian) if is_on_grid else np.int32(0)
        halves[2 * at + 1] = np.int32(gradient) if is_on_grid else np.int32(0)


@kernel
def widen_pairs(selection: Selection, count: int, scales: tuple[float, float], out: Array) -> None:
    pairs = selection.pairs.view(np.float32)
    for at in range(count):
        out[2 * at] = np.int64(pairs[2 * at] * scales[0])
        out[2 * at + 1] = np.int64(pairs[2 * at + 1] * scales[1])


@kernel
def add_packed(
    bins: Array,
    columns: Columns,
    packed: Packed,
    shifts: tuple[int, int],
    words: Array,
    histograms: Array,
) -> None:
    """Sum one-byte bins, four columns and one node at a time, so that the sums stay in L1.

    The four columns are first woven into `words`: a row then costs one load, and memory is read
    in order however few rows a node has.
    """
    rows, pairs, lines = packed.rows, packed.pairs, columns.lines
    sums = np.zeros(LANES * LANE_BINS, np.int64)
    for first in range(0, len(lines), LANES):
        last = min(first + LANES, len(lines)) - 1  # Spare lanes repeat the last column.
        a, b = bins[lines[first]], bins[lines[min(first + 1, last)]]
        c, d = bins[lines[min(first + 2, last)]], bins[lines[last]]
        for row in range(len(a)):
            words[row] = a[row] | b[row] << 8 | c[row] << 16 | d[row] << 24
        start = _u(0)
        for slot in range(len(histograms)):
            for at in range(start, _u(packed.slot_ends[slot])):
                word, pair = _u(words[rows[at]]), pairs[at]
                for lane in range(LANES):
                    sums[_u(lane * LANE_BINS) + (word >> _u(8 * lane) & _u(0xFF))] += pair
            start = _u(packed.slot_ends[slot])
            for column in range(first, last + 1):
                size = min(int(np.int64(columns.sizes[column])), LANE_BINS)
                target = histograms[slot, np.int64(columns.starts[column]) :].reshape(-1)
                _flush(sums[(column - first) * LANE_BINS :][:size], shifts, target)
            sums[:] = 0


@kernel
def _flush(packed: Array, shifts: tuple[int, int], sums: Array) -> None:
    for code in range(len(packed)):
        hessian = np.int64(np.int32(packed[code]))
        sums[2 * code] += ((packed[code] - hessian) >> 32) << shifts[0]
        sums[2 * code + 1] += hessian << shifts[1]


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
    """Sum bins of any width straight into `histograms`, at full precision."""
    rows, slots, lines, starts = selection.rows, selection.slots, columns.lines, columns.starts
    stride, count = _u(histograms.shape[1]), _u(len(wide) // 2)
    add: Any = _add_pair
    whole = len(lines) // LANES * LANES
    for first in range(0, whole, LANES):
        a, b = bins[lines[first]], bins[lines[first + 1]]
        c, d = bins[lines[first + 2]], bins[lines[first + 3]]
        start_a, start_b = starts[first], starts[first + 1]
        start_c, start_d = starts[first + 2], starts[first + 3]
        for at in range(count):
            row, base = rows[at], slots[at] * stride
            gradient, hessian = wide[at + at], wide[at + at + _u(1)]
            add(histograms, base + start_a + a[row], gradient, hessian)
            add(histograms, base + start_b + b[row], gradient, hessian)
            add(histograms, base + start_c + c[row], gradient, hessian)
            add(histograms, base + start_d + d[row], gradient, hessian)
    for column in range(whole, len(lines)):
        a, start_a = bins[lines[column]], starts[column]
        for at in range(count):
            index = slots[at] * stride + start_a + a[rows[at]]
            add(histograms, index, wide[at + at], wide[at + at + _u(1)])


@kernel
def add_siblings(built: Array, sides: Array, parents: Array, rows: Array, out: Array) -> None:
    """Lay out both children of each parent: the one that was built, and the parent less it."""
    for pair in range(len(built)):
        child, parent = built[pair].reshape(-1), parents[rows[pair]].reshape(-1)
        copy = out[2 * pair + sides[pair]].reshape(-1)
        sibling = out[2 * pair + 1 - sides[pair]].reshape(-1)
        for at in range(len(child)):
            copy[at] = child[at]
            sibling[at] = parent[at] - child[at]
