"""Row partitioning: moving a block's rows to child nodes, and selecting rows for histograms.

`positions` (block rows,) holds each row's node in one tree. A slot is a node's index among the
nodes whose histograms a pass builds.

Indices are unsigned throughout, since numba checks every signed one for wrap-around.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from ooc_storage.arrays import Array
from ooc_storage.runtime.jit import kernel

NO_SLOT = NO_BIN_COLUMN = np.uint32(0xFFFFFFFF)
_u = np.uint64

# A node's split, in terms of bins. A row's bin is `code >> shift & mask`, where `code` is its value
# in `bin_column` (NO_BIN_COLUMN if the node's rows stay put). Bins from `low` to `high`
# inclusive go to the right child, `left + 1`. So do those marked in a categorical split's lookup
# table, which starts at `table` (0 for a numeric split).
RULE = np.dtype(
    [(name, "u4") for name in ("bin_column", "left", "table")]
    + [(name, "u2") for name in ("low", "high", "shift", "mask")]
)

# Rows are compared this many at a time, so a buffer of selected rows needs this many spare items.
STRIDE = 8
# (256, STRIDE): for each eight-bit mask, the positions of its set bits, followed by the others.
_SET_BITS = np.argsort(~np.arange(256)[:, None] >> np.arange(STRIDE) & 1, kind="stable").astype(
    "u2"
)


class Selection(NamedTuple):
    """The rows of a block that a pass adds to histograms, grouped by slot.

    `rows` and `pairs` may be longer buffers, of which the first `slot_ends[-1]` items count.
    """

    rows: Array  # uint16 row numbers within the block, ascending within each slot.
    pairs: Array  # Each selected row's gradient and hessian, together in 64 bits.
    slot_ends: Array  # (slots,) where each slot's rows end. The next slot's start there.


@kernel
def route_rows(
    bins: Array, first_bin_column: int, rules: Array, tables: Array, positions: Array
) -> None:
    """Move each row to a child of its node, if the node splits on a column of `bins`.

    Args:
        bins: (bin columns, block rows) bin matrix.
        first_bin_column: The number by which the rules refer to `bins[0]`.
        rules: (nodes,) RULE records.
        tables: The categorical splits' lookup tables, concatenated after one zero byte. A table
            has a byte for each bin, which is 1 if the bin goes right.
        positions: Updated in place.
    """
    for row in range(_u(len(positions))):
        rule = rules[positions[row]]
        column = _u(rule.bin_column) - _u(first_bin_column)
        # `moves` is all ones or all zeros. Masking with it avoids unpredictable branches.
        moves = _u(0) - _u(column < _u(len(bins)))
        code = _u(bins[column & moves, row]) >> rule.shift & rule.mask
        goes_right = _u((code >= rule.low) & (code <= rule.high))
        if len(tables) > 1:
            goes_right |= _u(tables[(rule.table + code) * _u(rule.table != 0) & moves])
        positions[row] = (rule.left + goes_right) & moves | _u(positions[row]) & ~moves


@kernel
def route_few(
    bins: Array, first_bin_column: int, rules: Array, nodes: Array, positions: Array
) -> None:
    """Do as `route_rows` for the numeric splits at `nodes`, with one vectorised loop for each.

    This is faster when there are few splits. Each of them must be on a column of `bins`.
    """
    for parent in nodes:
        rule = rules[parent]
        codes = bins[rule.bin_column - first_bin_column]
        node = positions.dtype.type(parent)
        left = positions.dtype.type(rule.left)
        # The bounds are shifted, and not the codes, since bytes have no vector shift.
        narrow = codes.dtype.type
        low = narrow(rule.low << rule.shift)
        high = narrow(rule.high << rule.shift)
        mask = narrow(rule.mask << rule.shift)
        for row in range(len(positions)):
            code = narrow(codes[row] & mask)
            child = positions.dtype.type(left + ((code >= low) & (code <= high)))
            positions[row] = child if positions[row] == node else positions[row]


@kernel
def add_leaves(positions: Array, values: Array, margins: Array) -> None:
    """Add the value of each row's node, from `values` (nodes,), to `margins` (block rows,)."""
    for row in range(_u(len(positions))):
        margins[row] += values[positions[row]]


@kernel
def select_rows(
    positions: Array, slot_of_node: Array, pairs: Array, spare: Array, out: Selection
) -> None:
    """Group the rows whose node has a slot by that slot, with a counting sort.

    Args:
        positions: (block rows,) each row's node.
        slot_of_node: (nodes,) each node's slot, or NO_SLOT to skip its rows.
        pairs: (block rows,) uint64 gradient pairs.
        spare: (at least block rows,) uint16 scratch.
        out: Overwritten with the result.
    """
    rows, picked, ends = out
    count = _u(0)
    for row in range(_u(len(positions))):
        # Written whether wanted or not, because a branch here would be unpredictable.
        spare[count] = row
        count += _u(slot_of_node[positions[row]] != NO_SLOT)
    ends[:] = 0
    for at in range(count):
        ends[slot_of_node[positions[spare[at]]]] += 1
    start = 0
    for slot in range(len(ends)):
        rows_in_slot = ends[slot]
        ends[slot] = start
        start += rows_in_slot
    for at in range(count):
        row = spare[at]
        slot = slot_of_node[positions[row]]
        index = ends[slot]
        ends[slot] = index + 1
        rows[index] = row
        picked[index] = pairs[row]


@intrinsic
def _append_matches(
    context: Any, positions: Any, first: Any, node: Any, set_bits: Any, rows: Any, count: Any
) -> Any:
    """Append to `rows[count:]` those of the eight rows from `first` that are in `node`.

    Returns the new count. It always stores eight items, so `rows` needs that much spare room.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def data(index: int) -> Any:
            return context.make_array(signature.args[index])(
                context, builder, arguments[index]
            ).data

        def vector_at(index: int, offset: Any) -> Any:
            item = context.get_data_type(signature.args[index].dtype)
            address = builder.gep(data(index), [offset])
            return builder.bitcast(address, ir.VectorType(item, STRIDE).as_pointer())

        def repeated(value: Any, kind: Any) -> Any:
            one = builder.trunc(value, kind.element)
            vector = builder.insert_element(ir.Constant(kind, None), one, ir.IntType(32)(0))
            zeros = ir.Constant(ir.VectorType(ir.IntType(32), STRIDE), None)
            return builder.shuffle_vector(vector, vector, zeros)

        _, first, node, _, _, count = arguments
        nodes = builder.load(vector_at(0, first), align=1)
        matches = builder.icmp_unsigned("==", nodes, repeated(node, nodes.type))
        pattern = builder.zext(builder.bitcast(matches, ir.IntType(STRIDE)), count.type)
        found = builder.load(vector_at(3, builder.mul(pattern, count.type(STRIDE))), align=1)
        builder.store(builder.add(found, repeated(first, found.type)), vector_at(4, count), align=1)
        return builder.add(count, builder.ctpop(pattern))

    return types.uint64(
        positions, types.uint64, types.uint64, set_bits, rows, types.uint64
    ), generate


@kernel
def select_few(positions: Array, nodes: Array, pairs: Array, out: Selection) -> None:
    """Do as `select_rows` with one vectorised loop for each node, which is faster for a few nodes.

    `nodes[i]` gets slot `i`. `out.rows` needs room for STRIDE more items than there are rows.
    """
    rows, picked, ends = out
    append: Any = _append_matches
    whole = _u(len(positions) // STRIDE * STRIDE)
    count = _u(0)
    for slot in range(len(nodes)):
        node = _u(nodes[slot])
        for step in range(whole // _u(STRIDE)):
            count = append(positions, step * _u(STRIDE), node, _SET_BITS, rows, count)
        for row in range(whole, _u(len(positions))):
            rows[count] = row
            count += _u(positions[row] == node)
        ends[slot] = count
    for at in range(count):
        picked[at] = pairs[rows[at]]


@kernel
def take_rows(bins: Array, rows: Array, out: Array) -> None:
    """Copy `bins[:, rows]` to `out` (bin columns, len(rows))."""
    for column in range(len(bins)):
        source = bins[column]
        target = out[column]
        for at in range(len(rows)):
            target[at] = source[rows[at]]


@kernel
def drop_zeros(selection: Selection) -> None:
    """Remove the rows whose gradient pair is zero, such as unsampled ones, from `selection`."""
    rows, pairs, ends = selection
    start = count = _u(0)
    for slot in range(len(ends)):
        for at in range(start, _u(ends[slot])):
            rows[count] = rows[at]
            pairs[count] = pairs[at]
            count += _u(pairs[at] != 0)
        start = _u(ends[slot])
        ends[slot] = count
