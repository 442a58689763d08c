"""The weighted quantile sketch.

A summary lists rising values, each with the weight of itself and of the dropped values above it.
The weight below any point is thus overestimated, by no more than one entry's dropped weight.
Merging adds the two summaries' errors, and pruning a total weight W to `size` adds W / size.
"""

from typing import NamedTuple

import numpy as np

from ooc_storage.arrays import Array
from ooc_storage.format.tiles import SortedTile
from ooc_storage.jit import kernel

_u = np.uint64
_BISECTIONS = 10


class Summaries(NamedTuple):
    """One summary for each of several columns, end to end."""

    values: Array
    weights: Array
    bounds: Array


@kernel
def _thin(values: Array, weights: Array, step: float, out_values: Array, out_weights: Array) -> int:
    """Drop values, at most `step` of weight in a row. At most total / step remain.

    A value heavier than two steps pays for keeping its successor too, and so stands alone.
    """
    kept = _u(0)
    out_values[0], own, dropped = values[0], weights[0], 0.0
    for at in range(_u(1), _u(len(values))):
        if dropped + weights[at] > step or weights[at - _u(1)] > 2 * step:
            out_weights[kept] = own + dropped
            kept += _u(1)
            out_values[kept], own, dropped = values[at], weights[at], 0.0
        else:
            dropped += weights[at]
    out_weights[kept] = own + dropped
    return int(kept) + 1


@kernel
def _step_for(total: float, size: int) -> float:
    """Slightly long, so that rounding cannot leave more than `size` values."""
    return total / size * (1 + 1e-6)


@kernel
def _append(
    values: Array, weights: Array, total: float, size: int, out: Summaries, column: int
) -> None:
    """Prune distinct values into a column of `out`. Up to `size` of them lose nothing."""
    start, count = out.bounds[column], len(values)
    if count > size:
        step = _step_for(total, size)
        count = _thin(values, weights, step, out.values[start:], out.weights[start:])
    else:
        for at in range(count):
            out.values[start + at], out.weights[start + at] = values[at], weights[at]
    out.bounds[column + 1] = start + count


@kernel
def summarise_tile(
    tile: SortedTile, columns: Array, row_weights: Array, size: int, out: Summaries
) -> None:
    """One linear scan of each sorted column."""
    values, rows = tile.values, tile.rows
    distinct = np.empty(tile.row_count + 2, np.float32)
    weights = np.empty(tile.row_count + 2, np.float64)
    block_weight = 0.0
    for row in range(tile.row_count):
        block_weight += row_weights[row]
    for index in range(len(columns)):
        column = columns[index]
        start, present_end, end = tile.starts[column], tile.present_ends[column], tile.ends[column]
        # Entries start at 2, which leaves room to put the unlisted zeros in.
        first, last = 2, _u(1)
        previous, total, total_before = np.float32(np.nan), 0.0, 0.0
        for at in range(_u(start), _u(present_end)):
            is_new = values[at] != previous
            previous = values[at]
            last += _u(is_new)
            total_before = total if is_new else total_before
            total += row_weights[rows[at]]
            distinct[last], weights[last] = previous, total - total_before
        stop = np.int64(last) + 1
        if tile.zero_filled[column] and end - start < tile.row_count:
            zero_weight = block_weight - total
            for at in range(_u(present_end), _u(end)):
                zero_weight -= row_weights[rows[at]]
            first = zero = 1
            while zero + 1 < stop and distinct[zero + 1] < 0:
                distinct[zero], weights[zero] = distinct[zero + 1], weights[zero + 1]
                zero += 1
            distinct[zero], weights[zero] = 0.0, max(zero_weight, 0.0)
            total += weights[zero]
        _append(distinct[first:stop], weights[first:stop], total, size, out, index)


@kernel
def merge_summaries(first: Summaries, second: Summaries, size: int, out: Summaries) -> None:
    room = min(2 * size, len(first.values) + len(second.values))
    values, weights = np.empty(room, np.float32), np.empty(room, np.float64)
    for column in range(len(out.bounds) - 1):
        a, a_end = _u(first.bounds[column]), _u(first.bounds[column + 1])
        b, b_end = _u(second.bounds[column]), _u(second.bounds[column + 1])
        count, total = _u(0), 0.0
        while a < a_end and b < b_end:
            # Without branches, as the next value is equally likely to come from either side.
            takes_a, takes_b = (
                first.values[a] <= second.values[b],
                second.values[b] <= first.values[a],
            )
            values[count] = min(first.values[a], second.values[b])
            weights[count] = first.weights[a] * takes_a + second.weights[b] * takes_b
            total += weights[count]
            a, b, count = a + _u(takes_a), b + _u(takes_b), count + _u(1)
        rest, start, end = (first, a, a_end) if a < a_end else (second, b, b_end)
        for at in range(start, end):
            values[count], weights[count] = rest.values[at], rest.weights[at]
            total += weights[count]
            count += _u(1)
        _append(values[:count], weights[:count], total, size, out, column)


@kernel
def choose_candidates(values: Array, weights: Array, size: int, out: Array) -> int:
    """Thin one summary to at most `size` values, with the shortest step that achieves it."""
    spare_weights = np.empty(len(values), np.float64)
    total = 0.0
    for at in range(len(weights)):
        total += weights[at]
    too_short, enough = 0.0, _step_for(total, size)
    for _ in range(_BISECTIONS):
        step = (too_short + enough) / 2
        if _thin(values, weights, step, out, spare_weights) <= size:
            enough = step
        else:
            too_short = step
    return _thin(values, weights, enough, out, spare_weights)
