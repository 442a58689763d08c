"""The weighted quantile sketch, and the choice of bin edges from it.

A summary is a list of ascending values. Each carries its own weight plus that of the dropped values
between it and the next. The weight below any point is thus overestimated, by no more than one
entry's dropped weight. Merging adds the two summaries' errors, and pruning a total weight W to
`size` entries adds at most W / size.

Pruning works on cumulative weights: `ranks[i]` is the weight before value `i`, and one extra item
at the end holds the total.
"""

from typing import NamedTuple

import numpy as np

from ooc_storage import SortedTile, TileSummary
from ooc_storage.arrays import Array
from ooc_storage.runtime.jit import allocating_kernel, inner_kernel, kernel

_u = np.uint64
_BISECTIONS = 10
_LOWEST = float(np.finfo(np.float32).min)


class Summaries(NamedTuple):
    """Several summaries, concatenated. One that a kernel fills must start with `bounds[0] == 0`."""

    values: Array  # (entries,) float32, ascending within each summary.
    weights: Array  # (entries,) float64.
    bounds: Array  # (summaries + 1,) summary `i` has the entries `bounds[i]:bounds[i + 1]`.


class Scratch(NamedTuple):
    """Room to prune a list of values in."""

    values: Array  # float32
    ranks: Array  # float64, one longer. The first is always 0.


def scratch_for(count: int) -> Scratch:
    """Allocate the room for up to `count` values."""
    ranks = np.empty(count + 1)
    ranks[0] = 0.0
    return Scratch(np.empty(count, np.float32), ranks)


@inner_kernel
def _prune(values: Array, ranks: Array, step: float, out_values: Array, out_weights: Array) -> int:
    """Prune ascending `values` into `out_values` and `out_weights`, and return how many are kept.

    Each kept value absorbs at most `step` of weight from the values after it, so that at most
    total / step are kept. A value heavier than two steps absorbs none: its weight pays for keeping
    its successor too. Values may repeat. A negative `step` keeps every distinct value.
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
            # Each step drops about as many values as the one before, so the search starts there.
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


@inner_kernel
def _step_for(total: float, size: int) -> float:
    """Return total / size, slightly raised so that rounding cannot keep more than `size` values."""
    return total / size * (1 + 1e-6)


@inner_kernel
def _append_summary(values: Array, ranks: Array, size: int, out: Summaries, column: int) -> None:
    """Prune ascending `values` to at most `size`, and write them as summary `column` of `out`.

    Summaries must be appended in order. Nothing is lost if at most `size` values are distinct.
    """
    distinct = 1
    for at in range(len(values) - 1):
        distinct += values[at] != values[at + 1]
    step = _step_for(ranks[len(values)], size) if distinct > size else -1.0
    start = out.bounds[column]
    count = _prune(values, ranks, step, out.values[start:], out.weights[start:])
    out.bounds[column + 1] = start + count


@inner_kernel
def _rank_rows(rows: Array, row_weights: Array, ranks: Array) -> float:
    """Write the cumulative weights of `rows` to `ranks[1:]`, and return their total.

    It takes two rows at a time, which halves the chain of dependent additions.
    """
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


@inner_kernel
def _insert_zero(values: Array, ranks: Array, weight: float, out: Array) -> None:
    """Copy `values` to `out` with a zero of this weight inserted in order, and update `ranks`."""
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
    tile: SortedTile,
    columns: Array,
    row_weights: Array,
    size: int,
    scratch: Scratch,
    out: Summaries,
) -> None:
    """Summarise some columns of a tile, with one linear scan of each.

    Implicit zeros are included, and missing values are not.

    Args:
        tile: One block's sorted columns.
        columns: (columns,) indices into the tile.
        row_weights: (block rows,) each row's weight.
        size: The most entries that a summary may have.
        scratch: For as many values as the block has rows.
        out: Receives one summary for each of `columns`.
    """
    with_zero, ranks = scratch
    block_weight = 0.0
    for row in range(tile.row_count):
        block_weight += row_weights[row]
    for index in range(len(columns)):
        column = columns[index]
        start = tile.starts[column]
        present_end = tile.present_ends[column]
        end = tile.ends[column]
        values = tile.values[start:present_end]
        stored_weight = _rank_rows(tile.rows[start:present_end], row_weights, ranks)
        if tile.zero_filled[column] and end - start < tile.row_count:
            for at in range(_u(present_end), _u(end)):
                stored_weight += row_weights[tile.rows[at]]
            _insert_zero(values, ranks, max(block_weight - stored_weight, 0.0), with_zero)
            values = with_zero[: len(values) + 1]
        _append_summary(values, ranks, size, out, index)


@kernel
def prune_tile_summary(
    stored: TileSummary, columns: Array, size: int, scratch: Scratch, out: Summaries
) -> None:
    """Do as `summarise_tile` for rows of weight 1, from the tile's stored summary."""
    ranks = scratch.ranks
    for index in range(len(columns)):
        start = stored.bounds[columns[index]]
        end = stored.bounds[columns[index] + 1]
        for at in range(end - start):
            ranks[at + 1] = ranks[at] + stored.counts[start + at]
        _append_summary(stored.values[start:end], ranks, size, out, index)


@inner_kernel
def _sum_by_slot(
    rows: Array, slots: Array, row_weights: Array, weights: Array, counts: Array
) -> None:
    """Add the weights and the number of `rows` to their slots' `weights` and `counts`."""
    for row in rows:
        if slots[row] < len(counts):
            weights[slots[row]] += row_weights[row]
            counts[slots[row]] += 1


@allocating_kernel
def summarise_nodes(
    tile: SortedTile, columns: Array, slots: Array, row_weights: Array, size: int, out: Summaries
) -> None:
    """Do as `summarise_tile` for each node separately.

    `slots` (block rows,) has each row's node, from 0. Rows whose slot is the number of nodes
    or more are skipped. Summary `i * nodes + slot` of `out` is for `columns[i]`, so the length of
    `out.bounds` gives the number of nodes. No sort is needed, since a stable partition of a sorted
    column leaves each node's values sorted.
    """
    nodes = (len(out.bounds) - 1) // len(columns)
    block_weights = np.zeros(nodes)
    block_counts = np.zeros(nodes, np.int64)
    stored_weights = np.zeros(nodes)
    stored_counts = np.zeros(nodes, np.int64)
    rows = np.empty(tile.row_count, np.uint16)
    ends = np.empty(nodes, np.uint64)
    for row in range(tile.row_count):
        rows[row] = row
    _sum_by_slot(rows, slots, row_weights, block_weights, block_counts)
    # Each node's run has two spare places: for the total after its ranks, and for a zero.
    partitioned = np.empty(tile.row_count + 2 * nodes, np.float32)
    all_ranks = np.empty(len(partitioned), np.float64)
    with_zero = np.empty(tile.row_count, np.float32)
    for index in range(len(columns)):
        column = columns[index]
        start = tile.starts[column]
        present_end = tile.present_ends[column]
        end = tile.ends[column]
        is_whole = present_end - start == tile.row_count
        for slot in range(nodes):
            stored_weights[slot] = 0.0
            stored_counts[slot] = block_counts[slot] * is_whole
        present = tile.rows[start:present_end]
        if not is_whole:
            _sum_by_slot(present, slots, row_weights, stored_weights, stored_counts)
        first = 0
        for slot in range(nodes):
            ends[slot] = first
            all_ranks[first] = 0.0
            first += stored_counts[slot] + 2
        values = tile.values[start:present_end]
        _partition(values, present, slots, row_weights, ends, partitioned, all_ranks)
        _sum_by_slot(tile.rows[present_end:end], slots, row_weights, stored_weights, stored_counts)
        first = 0
        for slot in range(nodes):
            last = int(np.int64(ends[slot]))
            values = partitioned[first:last]
            ranks = all_ranks[first:]
            if tile.zero_filled[column] and stored_counts[slot] < block_counts[slot]:
                zeros = max(block_weights[slot] - stored_weights[slot], 0.0)
                _insert_zero(values, ranks, zeros, with_zero)
                values = with_zero[: len(values) + 1]
            _append_summary(values, ranks, size, out, index * nodes + slot)
            first = last + 2


@inner_kernel
def _partition(
    values: Array,
    rows: Array,
    slots: Array,
    row_weights: Array,
    ends: Array,
    out_values: Array,
    out_ranks: Array,
) -> None:
    """Append each value to its slot's run, which ends at `ends[slot]`, and write the next rank."""
    for at in range(_u(len(rows))):
        row = rows[at]
        slot = slots[row]
        if slot < len(ends):
            end = ends[slot]
            ends[slot] = end + _u(1)
            out_values[end] = values[at]
            out_ranks[end + _u(1)] = out_ranks[end] + row_weights[row]


@kernel
def merge_summaries(
    first: Summaries, second: Summaries, size: int, scratch: Scratch, out: Summaries
) -> None:
    """Merge each summary of `first` with its counterpart in `second`, and write it to `out`.

    The results are pruned to `size` entries. No input summary may be longer than that. `scratch`
    is for the values of any two counterparts.
    """
    values, ranks = scratch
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
        _append_summary(values[:count], ranks, size, out, column)


@inner_kernel
def _candidates(values: Array, weights: Array, size: int, scratch: Scratch, spare: Array) -> int:
    """Choose at most `size` of a longer summary's values, at even weighted ranks, from the lowest.

    They are written to `scratch.values`, and their number is returned.
    """
    out, ranks = scratch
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
        return count
    # A heavy value would take several quantiles and waste bins. Instead, bisect for the shortest
    # step that keeps at most `size` values, so that the other values share the remaining bins.
    too_short = 0.0
    enough = _step_for(ranks[len(values)], size)
    for _ in range(_BISECTIONS):
        middle = (too_short + enough) / 2
        if _prune(values, ranks, middle, out, spare) <= size:
            enough = middle
        else:
            too_short = middle
    return _prune(values, ranks, enough, out, spare)


@kernel
def write_edges(
    summaries: Summaries,
    picks: Array,
    sizes: Array,
    scratch: Scratch,
    spare: Array,
    edges: Array,
    starts: Array,
) -> None:
    """Choose each column's bins, and write their lower edges.

    A column's first edge is the lowest float32. After its last comes a NaN, for the missing bin.

    Args:
        summaries: The summaries to take quantiles from.
        picks: (columns,) the index of each column's summary, or -1 for a categorical column.
        sizes: (columns,) the most bins for present values, or the number of categories.
        scratch: For the values of the longest summary.
        spare: float64 scratch of that length.
        edges: Receives all the columns' edges, concatenated.
        starts: (columns + 1,) receives their offsets in `edges`. `starts[0]` must be set.
    """
    for index in range(len(picks)):
        out = edges[starts[index] :]
        count = sizes[index]
        if picks[index] < 0:
            for code in range(count):
                out[code] = code
        else:
            start = summaries.bounds[picks[index]]
            end = summaries.bounds[picks[index] + 1]
            values = summaries.values[start:end]
            if len(values) > count:
                chosen = _candidates(values, summaries.weights[start:end], count, scratch, spare)
                values = scratch.values[:chosen]
            count = len(values)
            for at in range(count):
                out[at] = values[at]
        out[0] = _LOWEST
        out[max(count, 1)] = np.nan
        starts[index + 1] = starts[index] + max(count, 1) + 1
