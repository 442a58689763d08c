"""Sending rows down finished trees by their bins, which lets many rows be compared at once.

`codes` has the shape (strips, columns, STRIP_ROWS): the bins of the features that the trees split
on, in strips of rows that each fit the processor's cache. Nodes are numbered in the type of the
bins, so with small trees and one-byte bins an instruction handles 32 or 64 rows.
"""

from typing import NamedTuple

import numpy as np

from ooc_storage.arrays import Array
from ooc_storage.runtime.jit import allocating_kernel, inner_kernel, kernel

STRIP_ROWS = 1024
_u = np.uint64

# A node, numbered within its tree. Its feature's bins are at `offset` in a flattened strip. A row
# goes to the right child, `left + 1`, if its bin is among the `count` bins from `low` on. On a
# level with categories, a bit set from `first_word` on says so instead, with a bit for every bin.
# A leaf is its own left child, and sends no row right.
BIN_STEP = np.dtype([(name, "u4") for name in ("offset", "left", "low", "count", "first_word")])
# The nodes from `start` to `stop` of one tree, which are all those at one depth.
LEVEL = np.dtype([("start", "u4"), ("stop", "u4"), ("is_swept", "?"), ("has_categories", "?")])


class FlatBinnedTrees(NamedTuple):
    """Trees laid out end to end."""

    node_bounds: Array  # (trees + 1,) offsets into `steps` and `values`.
    level_bounds: Array  # (trees + 1,) offsets into `levels`.
    outputs: Array  # (trees,) the output that each tree adds to.
    steps: Array  # BIN_STEP records.
    values: Array  # What each leaf adds to the margin.
    levels: Array  # LEVEL records, for the depths that have splits.
    bits: Array  # The bit sets, as uint32 words. They start with an empty one, for the leaves.


@kernel
def copy_bins(bins: Array, fields: Array, columns: Array, first_row: int, codes: Array) -> None:
    """Unpack some features from a bin matrix into `codes`, from the matrix's `first_row` on.

    The feature at `fields[i]` goes to the column `columns[i]`.
    """
    narrow = bins.dtype.type
    for index in range(len(fields)):
        source = bins[fields[index].bin_column]
        shift = narrow(fields[index].shift & 7)  # Such a bound lets the loop work on narrow types.
        mask = narrow(fields[index].mask)
        column = columns[index]
        for strip in range(len(codes)):
            start = _u(first_row + strip * STRIP_ROWS)
            for row in range(min(_u(STRIP_ROWS), _u(len(source)) - start)):
                codes[strip, column, row] = narrow(source[start + row] >> shift) & mask


@inner_kernel
def _sweep(steps: Array, start: int, stop: int, strip: Array, nodes: Array) -> None:
    """Move a strip's rows through a level of numeric splits, with a vectorised loop for each."""
    narrow = nodes.dtype.type
    for parent in range(start, stop):
        step = steps[parent]
        if step.left == parent:
            continue
        offset = _u(step.offset)
        node = narrow(parent)
        right = narrow(step.left + 1)
        low = narrow(step.low)
        count = narrow(step.count)
        for row in range(_u(STRIP_ROWS)):
            # Bins below `low` wrap around, so one comparison checks both ends.
            child = narrow(right - (narrow(strip[offset + row] - low) >= count))
            nodes[row] = child if nodes[row] == node else nodes[row]


@inner_kernel
def _look_up(steps: Array, strip: Array, nodes: Array) -> None:
    """Move a strip's rows through a level of numeric splits, by looking up each row's split."""
    for row in range(_u(STRIP_ROWS)):
        step = steps[nodes[row]]
        nodes[row] = step.left + _u(_u(strip[step.offset + row]) - step.low < step.count)


@inner_kernel
def _look_up_bits(steps: Array, bits: Array, strip: Array, nodes: Array) -> None:
    """Do as `_look_up`, for a level whose splits have bit sets."""
    for row in range(_u(STRIP_ROWS)):
        step = steps[nodes[row]]
        code = _u(strip[step.offset + row])
        word = bits[step.first_word + (code >> _u(5))]
        nodes[row] = step.left + (word >> (code & _u(31)) & _u(1))


@allocating_kernel
def add_binned_tree_values(
    flat: FlatBinnedTrees, codes: Array, first_row: int, margins: Array
) -> None:
    """Add every tree's leaf values to `margins` (outputs, rows), from its `first_row` on.

    The last strip of `codes` may go past the last row, and must be filled with zeros there.
    """
    nodes = np.empty(STRIP_ROWS, codes.dtype)
    for number in range(len(codes)):
        strip = codes[number].reshape(-1)
        start = first_row + number * STRIP_ROWS
        for tree in range(len(flat.outputs)):
            steps = flat.steps[flat.node_bounds[tree] :]
            nodes[:] = 0
            for at in range(flat.level_bounds[tree], flat.level_bounds[tree + 1]):
                level = flat.levels[at]
                if level.is_swept:
                    _sweep(steps, level.start, level.stop, strip, nodes)
                elif level.has_categories:
                    _look_up_bits(steps, flat.bits, strip, nodes)
                else:
                    _look_up(steps, strip, nodes)
            values = flat.values[flat.node_bounds[tree] :]
            out = margins[flat.outputs[tree], start : start + STRIP_ROWS]
            for row in range(_u(len(out))):
                out[row] += values[nodes[row]]
