"""Row partitioning: moving a block's rows to child nodes, and selecting rows for histograms.

`positions` (block rows,) holds each row's node in one tree. A slot is a node's index among the
nodes whose histograms a pass builds.

Indices are unsigned throughout, since numba checks every signed one for wrap-around.
"""

from typing import NamedTuple

import numpy as np

from ooc_storage.arrays import Array
from ooc_storage.runtime.jit import inner_kernel, kernel

from .intrinsics import SET_BITS, VECTOR_BYTES, append_rows, prefetch, rows_within

NO_SLOT = np.uint32(0xFFFFFFFF)
_u = np.uint64
# Routing asks for the bins of rows this far ahead, once in each stretch of rows.
_ROWS_AHEAD = 256
_STRETCH_ROWS = 64

# A node's split, in terms of a row's code in `bin_column`. Its bits in `mask` are the feature's.
# If those are from `low` to `low + span` inclusive, the row goes to the right child, `left + 1`.
# So it does if they are marked in a categorical split's table, which starts at `table` (0 for a
# numeric split).
RULE = np.dtype(
    [("left", "u4"), ("table", "u4")]
    + [(name, "u2") for name in ("bin_column", "mask", "low", "span")]
)


class Selection(NamedTuple):
    """The rows of a block that a pass adds to histograms, grouped by slot.

    `rows` and `pairs` may be longer buffers, of which the first `slot_ends[-1]` items count.
    """

    rows: Array  # uint16 row numbers within the block, ascending within each slot.
    pairs: Array  # Each selected row's gradient and hessian, together in 64 bits.
    slot_ends: Array  # (slots,) where each slot's rows end. The next slot's start there.


@inner_kernel
def _list_rows(positions: Array, low: int, high: int, rows: Array, count: np.uint64) -> np.uint64:
    """Append the rows in the nodes from `low` to `high` to `rows[count:]`. Return the new count.

    `rows` needs room for SPARE_ROWS more.
    """
    span = _u(high - low)
    vectors = _u(len(positions) // VECTOR_BYTES)
    for vector in range(vectors):
        first = vector * _u(VECTOR_BYTES)
        mask = rows_within(positions, first, _u(low), span)
        count = append_rows(mask, first, SET_BITS, rows, count)
    for row in range(vectors * _u(VECTOR_BYTES), _u(len(positions))):
        rows[count] = row
        count += _u(_u(positions[row]) - _u(low) <= span)
    return count


@kernel
def route_rows(
    bins: Array,
    nodes: Array,
    rules: Array,
    tables: Array,
    scratch: tuple[Array, Array],
    positions: Array,
) -> None:
    """Move the rows in each of `nodes` to its children.

    Args:
        bins: (bin columns, block rows) bin matrix.
        nodes: (splits,) ascending.
        rules: (splits,) their RULE records.
        tables: The categorical splits' lookup tables, concatenated after one zero byte. A table
            has a byte for each masked code, which is 1 if the row goes right.
        scratch: A RULE for every node from the first of `nodes` to the last, and uint16 for the
            block's rows and SPARE_ROWS more.
        positions: Updated in place.
    """
    every_rule, spare = scratch
    first_node = nodes[0]
    for step in range(len(every_rule)):
        # A node that is not split leads to itself. With a mask of 0, no code reaches `low`.
        rule = every_rule[step]
        rule.left = first_node + step
        rule.table = rule.bin_column = rule.mask = rule.span = 0
        rule.low = 1
    for split in range(len(nodes)):
        every_rule[nodes[split] - first_node] = rules[split]
    count = _list_rows(positions, first_node, nodes[-1], spare, _u(0))
    for start in range(_u(0), count, _u(_STRETCH_ROWS)):
        # The processor does not foresee reads that hop between so many columns.
        ahead = _u(spare[min(start + _u(_ROWS_AHEAD), count - _u(1))])
        for column in range(_u(len(bins))):
            prefetch(bins, (column * _u(len(positions)) + ahead) * _u(bins.itemsize))
        for at in range(start, min(start + _u(_STRETCH_ROWS), count)):
            row = spare[at]
            rule = every_rule[_u(positions[row]) - _u(first_node)]
            code = _u(bins[rule.bin_column, row] & rule.mask)
            goes_right = _u(code - rule.low <= rule.span)
            if len(tables) > 1:
                goes_right |= _u(tables[(rule.table + code) * _u(rule.table != 0)])
            positions[row] = rule.left + goes_right


@kernel
def route_few(
    bins: Array, nodes: Array, rules: Array, tables: Array, spare: Array, positions: Array
) -> None:
    """Do as `route_rows` with one vectorised loop for each split, which is faster for a few splits.

    `spare` is uint16 scratch for the block's rows and SPARE_ROWS more.
    """
    for index in range(len(nodes)):
        rule = rules[index]
        codes = bins[rule.bin_column]
        node = positions.dtype.type(nodes[index])
        left = positions.dtype.type(rule.left)
        narrow = codes.dtype.type
        mask = narrow(rule.mask)
        low = narrow(rule.low)
        span = narrow(rule.span)
        if rule.table:  # A lookup is not vectorised, so only the node's own rows make one.
            table = tables[rule.table :]
            for row in spare[: _list_rows(positions, nodes[index], nodes[index], spare, _u(0))]:
                code = narrow(codes[row] & mask)
                positions[row] = left + (table[code] | (narrow(code - low) <= span))
            continue
        for row in range(len(positions)):
            goes_right = narrow((codes[row] & mask) - low) <= span
            child = positions.dtype.type(left + goes_right)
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
        spare: (at least block rows,) uint64 scratch.
        out: Overwritten with the result.
    """
    rows, picked, ends = out
    count = _u(0)
    for row in range(_u(len(positions))):
        slot = slot_of_node[positions[row]]
        # Written whether wanted or not, because a branch here would be unpredictable.
        spare[count] = _u(slot) << _u(16) | row
        count += _u(slot != NO_SLOT)
        prefetch(pairs, row * _u(pairs.itemsize))
    ends[:] = 0
    for at in range(count):
        ends[spare[at] >> _u(16)] += 1
    start = 0
    for slot in range(len(ends)):
        rows_in_slot = ends[slot]
        ends[slot] = start
        start += rows_in_slot
    for at in range(count):
        chosen = np.uint16(spare[at])
        slot = spare[at] >> _u(16)
        index = ends[slot]
        ends[slot] = index + 1
        rows[index] = chosen
        picked[index] = pairs[chosen]


@kernel
def select_few(positions: Array, nodes: Array, pairs: Array, out: Selection) -> None:
    """Do as `select_rows` with one vectorised loop for each node, which is faster for a few nodes.

    `nodes[i]` gets slot `i`. `out.rows` needs room for SPARE_ROWS more.
    """
    rows, picked, ends = out
    count = _u(0)
    for slot in range(len(nodes)):
        count = _list_rows(positions, nodes[slot], nodes[slot], rows, count)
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
