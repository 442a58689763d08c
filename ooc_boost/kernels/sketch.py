"""The weighted quantile sketch.

A summary lists rising values, each with the weight of itself and of the dropped values above it.
The weight below any point is thus overestimated, by no more than one entry's dropped weight.
Merging adds the two summaries' errors, and pruning a total weight W to `size` adds W / size.

Pruning works on ranks: `ranks[i]` is the weight before value `i`, and one more holds the total.
"""

from typing import NamedTuple

import numpy as np

from ooc_storage.arrays import Array
from ooc_storage.format.tiles import SortedTile
from ooc_storage.runtime.jit import kernel

_u = np.uint64
_BISECTIONS = 10
_LOWEST = float(np.finfo(np.float32).min)


class Summaries(NamedTuple):
    """One summary for each of several columns, end to end."""

    values: Array
    weights: Array
    bounds: Array


@kernel
def _thin(values: Array, ranks: Array, step: float, out_values: Array, out_weights: Array) -> int:
    """Drop values, at most `step` of weight in a row. At most total / step remain.

    A value heavier than two steps pays for keeping its successor too, and so stands alone.
    Values may repeat. With a negative step, every distinct one is kept.
    """
    count = _u(len(values))
    one = _u(1)
    at = kept = dropped = _u(0)
    while at < count:
        end = at + one
        while end < count and values[end] == values[at]:
            end += one
        # Negated, so that weights which overflowed to NaN drop values rather than overrun `out`.
        if not ranks[end] - ranks[at] > 2 * step:
            # About as many go as last time, so the search starts there.
            first = end
            limit = ranks[end] + step
            end = min(first + dropped, count)
            while end < count and not ranks[end + one] > limit:
                end += one
            while ranks[end] > limit or (end < count and values[end - one] == values[end]):
                end -= one
            dropped = end - first
        out_values[kept] = values[at]
        out_weights[kept] = ranks[end] - ranks[at]
        at = end
        kept = kept + one
    return int(kept)


@kernel
def _room_for_ranks(count: int) -> Array:
    ranks = np.empty(count + 1, np.float64)
    ranks[0] = 0.0
    return ranks


@kernel
def _step_for(total: float, size: int) -> float:
    """Slightly long, so that rounding cannot leave more than `size` values."""
    return total / size * (1 + 1e-6)


@kernel
def _append(values: Array, ranks: Array, size: int, out: Summaries, column: int) -> None:
    """Prune rising values into a column of `out`. Up to `size` distinct ones lose nothing."""
    distinct = 1
    for at in range(len(values) - 1):
        distinct += values[at] != values[at + 1]
    step = _step_for(ranks[len(values)], size) if distinct > size else -1.0
    start = out.bounds[column]
    count = _thin(values, ranks, step, out.values[start:], out.weights[start:])
    out.bounds[column + 1] = start + count


@kernel
def _rank_rows(rows: Array, row_weights: Array, ranks: Array) -> float:
    """Two rows at a step, which halves the chain of dependent additions."""
    total = 0.0
    for pair in range(len(rows) // 2):
        first = np.float64(row_weights[rows[2 * pair]])
        ranks[2 * pair + 1] = total + first
        total += first + row_weights[rows[2 * pair + 1]]
        ranks[2 * pair + 2] = total
    if len(rows) % 2:
        total += row_weights[rows[-1]]
        ranks[len(rows)] = total
    return total


@kernel
def _insert_zero(values: Array, ranks: Array, weight: float, out: Array) -> None:
    at = len(values)
    while at and values[at - 1] > 0:
        out[at] = values[at - 1]
        ranks[at + 1] = ranks[at] + weight
        at -= 1
    out[at] = 0.0
    ranks[at + 1] = ranks[at] + weight
    for lower in range(at):
        out[lower] = values[lower]


@kernel
def summarise_tile(
    tile: SortedTile, columns: Array, row_weights: Array, size: int, out: Summaries
) -> None:
    """One linear scan of each sorted column."""
    ranks = _room_for_ranks(tile.row_count)
    with_zero = np.empty(tile.row_count, np.float32)
    block_weight = 0.0
    for row in range(tile.row_count):
        block_weight += row_weights[row]
    for index in range(len(columns)):
        column = columns[index]
        start = tile.starts[column]
        present_end = tile.present_ends[column]
        end = tile.ends[column]
        values = tile.values[start:present_end]
        listed_weight = _rank_rows(tile.rows[start:present_end], row_weights, ranks)
        if tile.zero_filled[column] and end - start < tile.row_count:
            for at in range(_u(present_end), _u(end)):
                listed_weight += row_weights[tile.rows[at]]
            _insert_zero(values, ranks, max(block_weight - listed_weight, 0.0), with_zero)
            values = with_zero[: len(values) + 1]
        _append(values, ranks, size, out, index)


@kernel
def _sum_by_slot(
    rows: Array, slots: Array, row_weights: Array, weights: Array, counts: Array
) -> None:
    for row in rows:
        if slots[row] < len(counts):
            weights[slots[row]] += row_weights[row]
            counts[slots[row]] += 1


@kernel
def summarise_nodes(
    tile: SortedTile, columns: Array, slots: Array, row_weights: Array, size: int, out: Summaries
) -> None:
    """A summary for each column and each node of it. Rows with a larger slot are in none.

    Dealing a sorted column out to the nodes leaves each one's values sorted.
    """
    nodes = (len(out.bounds) - 1) // len(columns)
    block_weights = np.zeros(nodes)
    block_counts = np.zeros(nodes, np.int64)
    listed_weights = np.zeros(nodes)
    listed_counts = np.zeros(nodes, np.int64)
    rows = np.empty(tile.row_count, np.uint16)
    ends = np.empty(nodes, np.int64)
    for row in range(tile.row_count):
        rows[row] = row
    _sum_by_slot(rows, slots, row_weights, block_weights, block_counts)
    dealt = np.empty(tile.row_count, np.float32)
    with_zero = np.empty(tile.row_count, np.float32)
    ranks = _room_for_ranks(tile.row_count)
    for index in range(len(columns)):
        column = columns[index]
        start = tile.starts[column]
        present_end = tile.present_ends[column]
        end = tile.ends[column]
        is_whole = present_end - start == tile.row_count
        for slot in range(nodes):
            listed_weights[slot] = 0.0
            listed_counts[slot] = block_counts[slot] * is_whole
        if not is_whole:
            present = tile.rows[start:present_end]
            _sum_by_slot(present, slots, row_weights, listed_weights, listed_counts)
        first = 0
        for slot in range(nodes):
            ends[slot] = first
            first = first + listed_counts[slot]
        for at in range(_u(start), _u(present_end)):
            slot = slots[tile.rows[at]]
            if slot < nodes:
                place = _u(ends[slot])
                dealt[place] = tile.values[at]
                rows[place] = tile.rows[at]
                ends[slot] += 1
        _sum_by_slot(tile.rows[present_end:end], slots, row_weights, listed_weights, listed_counts)
        first = 0
        for slot in range(nodes):
            values = dealt[first : ends[slot]]
            _rank_rows(rows[first : ends[slot]], row_weights, ranks)
            if tile.zero_filled[column] and listed_counts[slot] < block_counts[slot]:
                zeros = max(block_weights[slot] - listed_weights[slot], 0.0)
                _insert_zero(values, ranks, zeros, with_zero)
                values = with_zero[: len(values) + 1]
            _append(values, ranks, size, out, index * nodes + slot)
            first = ends[slot]


@kernel
def merge_summaries(first: Summaries, second: Summaries, size: int, out: Summaries) -> None:
    room = min(2 * size, len(first.values) + len(second.values))
    values = np.empty(room, np.float32)
    ranks = _room_for_ranks(room)
    for column in range(len(out.bounds) - 1):
        a = _u(first.bounds[column])
        a_end = _u(first.bounds[column + 1])
        b = _u(second.bounds[column])
        b_end = _u(second.bounds[column + 1])
        count = _u(0)
        total = 0.0
        while a < a_end and b < b_end:
            # Without branches, as the next value is equally likely to come from either side.
            takes_a = first.values[a] <= second.values[b]
            takes_b = second.values[b] <= first.values[a]
            values[count] = min(first.values[a], second.values[b])
            total += first.weights[a] * takes_a + second.weights[b] * takes_b
            a = a + _u(takes_a)
            b = b + _u(takes_b)
            count = count + _u(1)
            ranks[count] = total
        rest, start, end = (first, a, a_end) if a < a_end else (second, b, b_end)
        for at in range(start, end):
            values[count] = rest.values[at]
            total = total + rest.weights[at]
            count += _u(1)
            ranks[count] = total
        _append(values[:count], ranks, size, out, column)


@kernel
def _candidates(values: Array, weights: Array, size: int) -> Array:
    """At most `size` of a summary's values, the lowest among them, at even weighted ranks."""
    if len(values) <= size:
        return values
    ranks = _room_for_ranks(len(values))
    out = np.empty(len(values), np.float32)
    heaviest = 0.0
    for at in range(len(weights)):
        ranks[at + 1] = ranks[at] + weights[at]
        heaviest = max(heaviest, weights[at])
    share = ranks[len(values)] / size
    if heaviest < share:
        # The quantiles that XGBoost takes, so that the trees stay close to its own.
        out[0] = values[0]
        count = 1
        at = 0
        for step in range(1, size):
            while at + 1 < len(values) and ranks[at + 1] <= share * step:
                at += 1
            out[count] = values[at]
            count += values[at] > out[count - 1]
        return out[:count]
    # A heavy value would take several quantiles, so the others share out what is left.
    spare_weights = np.empty(len(values), np.float64)
    too_short = 0.0
    enough = _step_for(ranks[len(values)], size)
    for _ in range(_BISECTIONS):
        middle = (too_short + enough) / 2
        if _thin(values, ranks, middle, out, spare_weights) <= size:
            enough = middle
        else:
            too_short = middle
    return out[: _thin(values, ranks, enough, out, spare_weights)]


@kernel
def write_edges(
    summaries: Summaries, picks: Array, sizes: Array, edges: Array, starts: Array
) -> None:
    """Up to `sizes[i]` bins from the summary `picks[i]`, or if that is -1 as many categories."""
    for index in range(len(picks)):
        out = edges[starts[index] :]
        count = sizes[index]
        if picks[index] < 0:
            for code in range(count):
                out[code] = code
        else:
            span = slice(summaries.bounds[picks[index]], summaries.bounds[picks[index] + 1])
            values = _candidates(summaries.values[span], summaries.weights[span], count)
            count = len(values)
            for at in range(count):
                out[at] = values[at]
        out[0] = _LOWEST
        out[max(count, 1)] = np.nan
        starts[index + 1] = starts[index] + max(count, 1) + 1
