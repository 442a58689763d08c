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


class Selection(NamedTuple):
    """The rows of a block that a pass adds up, each with its histogram and gradient pair."""

    rows: Array
    slots: Array
    pairs: Array  # Two float32 in each uint64.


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
    selection: Selection, scales: tuple[float, float], out: Array, rest: Selection
) -> int:
    """Gradient and hessian as the halves of one int64, so that one addition sums both.

    A pair that is not on the grid packs as zero and goes to `rest`. The result counts those.
    """
    pairs, halves = selection.pairs.view(np.float32), out.view(np.int32)
    gradient_scale, hessian_scale = np.float32(scales[0]), np.float32(scales[1])
    for at in range(len(out)):
        gradient, hessian = pairs[2 * at] * gradient_scale, pairs[2 * at + 1] * hessian_scale
        is_on_grid = (gradient == np.floor(gradient)) & (hessian == np.floor(hessian))
        halves[2 * at] = np.int32(hessian) if is_on_grid else np.int32(0)
        halves[2 * at + 1] = np.int32(gradient) if is_on_grid else np.int32(0)
    count = 0
    for at in range(_u(len(out))):
        if out[at] == 0 and selection.pairs[at] != 0:
            rest.rows[count], rest.slots[count] = selection.rows[at], selection.slots[at]
            rest.pairs[count] = selection.pairs[at]
            count += 1
    return count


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
    selection: Selection,
    packed: Array,
    shifts: tuple[int, int],
    scratch: Array,
    histograms: Array,
) -> None:
    """Sum one-byte bins in `scratch`, which is zero before and after, and then in `histograms`."""
    rows, slots, lines = selection.rows, selection.slots, columns.lines
    is_whole_block = len(histograms) == 1 and len(packed) == bins.shape[1]
    for first in range(0, len(lines), LANES):
        lanes = min(LANES, len(lines) - first)
        if lanes == LANES:
            a, b = bins[lines[first]], bins[lines[first + 1]]
            c, d = bins[lines[first + 2]], bins[lines[first + 3]]
            if is_whole_block:
                for row in range(_u(len(packed))):
                    _add_lanes(scratch, _u(0), (a[row], b[row], c[row], d[row]), packed[row])
            else:
                for at in range(_u(len(packed))):
                    row, base = rows[at], _u(slots[at]) * _u(LANES * LANE_BINS)
                    _add_lanes(scratch, base, (a[row], b[row], c[row], d[row]), packed[at])
        else:
            for lane in range(lanes):
                a = bins[lines[first + lane]]
                for at in range(_u(len(packed))):
                    base = _u(slots[at]) * _u(LANES * LANE_BINS) + _u(lane * LANE_BINS)
                    scratch[base + a[rows[at]]] += packed[at]
        for slot in range(len(histograms)):
            sums = histograms[slot].reshape(-1)
            for lane in range(lanes):
                start = (slot * LANES + lane) * LANE_BINS
                size = min(int(np.int64(columns.sizes[first + lane])), LANE_BINS)
                target = sums[2 * np.int64(columns.starts[first + lane]) :]
                _flush(scratch[start : start + size], shifts, target)


@kernel
def _add_lanes(scratch: Array, base: np.uint64, codes: tuple[int, ...], pair: int) -> None:
    scratch[base + codes[0]] += pair
    scratch[base + codes[1] + _u(LANE_BINS)] += pair
    scratch[base + codes[2] + _u(2 * LANE_BINS)] += pair
    scratch[base + codes[3] + _u(3 * LANE_BINS)] += pair


@kernel
def _flush(packed: Array, shifts: tuple[int, int], sums: Array) -> None:
    for code in range(len(packed)):
        hessian = np.int64(np.int32(packed[code]))
        sums[2 * code] += ((packed[code] - hessian) >> 32) << shifts[0]
        sums[2 * code + 1] += hessian << shifts[1]
        packed[code] = 0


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
