"""Scanning sorted columns for each node's best split under `exact`, in the terms of `splits.py`.

A numeric column goes through `sum_stored` (if it has implicit rows or missing values),
`begin_column`, `scan_sorted` and `end_column`. A slot is a node's index among the open nodes of its
tree.
"""

from typing import NamedTuple

import numpy as np

from ooc_storage.arrays import Array
from ooc_storage.runtime.jit import allocating_kernel, inner_kernel, kernel
from ooc_storage.runtime.tuning import tuning

from .intrinsics import prefetch
from .splits import Record, Scoring, boundary_may_win, offer, offer_sides, update_bound

_u = np.uint64
_FLOAT32_MAX = float(np.finfo(np.float32).max)
# Few enough that a batch of gathered rows stays in the L1 cache.
_BATCH_ROWS = tuning().gather_rows
# A training row in exact search: its gradient and hessian in fixed-point units, and its slot.
ROW = np.dtype([("g", "f4"), ("h", "f4"), ("slot", "u4")])
# A sorted column in exact search. The rows that it does not store are implicit: zero if
# `zero_filled`, and otherwise missing. `is_whole` means that it stores every row.
COLUMN = np.dtype(
    [
        ("feature", "i8"),
        ("direction", "i1"),
        *((flag, "?") for flag in ("zero_filled", "has_missing", "is_whole")),
    ],
    align=True,
)


class Sweep(NamedTuple):
    """The state of exact search for one tree's open nodes, reused from column to column.

    `totals`, `stored_sums` and `zeros` hold triples of gradient sum, hessian sum and row count.
    """

    table: Array  # (rows,) ROW records.
    totals: Array  # (nodes, 3) over all of each node's rows.
    splits: Array  # (nodes,) SPLIT records.
    scans: Array  # (nodes,) SCAN records.
    stored_sums: Array  # (2, nodes, 1, 3) over the stored entries: [0] present, [1] missing.
    zeros: Array  # (nodes, 3) over the column's implicit zeros.
    extremes: Array  # (2,) the lowest and highest values scanned so far in the column.


@inner_kernel
def _gather(table: Array, rows: Array, start: int, batch: Array) -> int:
    """Copy the records of the next `_BATCH_ROWS` of `rows[start:]` to `batch`. Return the count.

    A sorted column visits the table in random order. No load in this loop depends on another, so
    the cache misses overlap.
    """
    count = min(_BATCH_ROWS, len(rows) - start)
    for at in range(_u(count)):
        batch[at] = table[rows[_u(start) + at]]
    return int(count)


@inner_kernel
def _fetch_ahead(table: Array, rows: Array, position: np.uint64) -> None:
    """Prefetch the record of the row that comes one batch after `rows[position]`."""
    row = rows[_u(min(int(np.int64(position)) + _BATCH_ROWS, len(rows) - 1))]
    first_byte = _u(row) * _u(table.itemsize)
    prefetch(table, first_byte)
    prefetch(table, first_byte + _u(table.itemsize - 1))  # One record in eight spans two lines.


@allocating_kernel
def add_rows(values: Array, rows: Array, table: Array, first_slot: int, sums: Array) -> None:
    """Add each row's gradient, hessian and count to `sums[slot - first_slot, value]`.

    Args:
        values: (entries,) float32 category codes. Ignored if `sums` has only one bin.
        rows: (entries,) indices into `table`.
        table: The ROW record of every training row.
        first_slot: The slot of `sums[0]`. Rows whose slot is outside `sums` are skipped.
        sums: (nodes, bins, 2 or 3) int64, added to. Rows are counted if there is a third part.
    """
    by_value = sums.shape[1] > 1
    counts = sums.shape[2] > 2
    batch = np.empty(_BATCH_ROWS, ROW)
    for start in range(0, len(rows), _BATCH_ROWS):
        for at in range(_u(_gather(table, rows, start, batch))):
            _fetch_ahead(table, rows, _u(start) + at)
            row = batch[at]
            slot = _u(row.slot) - _u(first_slot)
            if slot < _u(len(sums)):
                column = np.uint32(values[_u(start) + at]) if by_value else np.uint32(0)
                sums[slot, column, 0] += np.int64(row.g)
                sums[slot, column, 1] += np.int64(row.h)
                if counts:
                    sums[slot, column, 2] += 1


@inner_kernel
def _count_below(values: Array, limit: float) -> int:
    """Return how many of the sorted `values` are below `limit`. NaN sorts last and never counts."""
    low = 0
    high = len(values)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if values[middle] < limit else (low, middle)
    return low


@kernel
def sum_stored(values: Array, rows: Array, sweep: Sweep) -> None:
    """Add one chunk of a sorted column to the per-node sums in `sweep.stored_sums`.

    A column that is not `is_whole` needs this extra pass before `begin_column`, which gets the sums
    of the implicit rows by subtracting these from the node totals. `values` and `rows` are as in
    `scan_sorted`.
    """
    end = _count_below(values, np.inf)
    for kind, span in enumerate((slice(0, end), slice(end, len(values)))):
        add_rows(values[span], rows[span], sweep.table, 0, sweep.stored_sums[kind])


@kernel
def begin_column(column: Record, allowed: Array, scoring: Scoring, sweep: Sweep) -> None:
    """Reset `sweep` to scan the column that the COLUMN record `column` describes.

    This derives each node's sums over zeros and over missing values from `sweep.stored_sums`,
    and clears that for the next column. `allowed` (nodes,) says which nodes may split on it.
    """
    totals = sweep.totals
    present = sweep.stored_sums[0]
    missing = sweep.stored_sums[1]
    sweep.extremes[0] = np.inf
    sweep.extremes[1] = -np.inf
    for slot in range(len(sweep.scans)):
        for part in range(3):
            rest = totals[slot, part] - present[slot, 0, part] - missing[slot, 0, part]
            sweep.zeros[slot, part] = rest if column.zero_filled else 0
            missing[slot, 0, part] += 0 if column.zero_filled or column.is_whole else rest
        scan = sweep.scans[slot]
        scan.seen_g = scan.seen_h = 0
        scan.total_g = totals[slot, 0]
        scan.total_h = totals[slot, 1]
        scan.missing_g = missing[slot, 0, 0]
        scan.missing_h = missing[slot, 0, 1]
        scan.last_value = -np.inf
        sweep.splits[slot].direction = column.direction
        update_bound(scan, sweep.splits[slot], scoring)
        if not allowed[slot]:
            scan.total_h = 0
            scan.slope = np.nan  # NaN fails `may_win`, and a zero total fails `split_gain`.
    sweep.stored_sums[:] = 0


@inner_kernel
def _offer_boundary(
    scan: Record, best: Record, column: Record, value: float, scoring: Scoring
) -> None:
    """Offer the threshold midway between the node's previous value and `value`."""
    if scan.last_value == -np.inf or scan.total_h == 0:
        return
    threshold = np.float32((scan.last_value + value) / 2)
    if threshold <= scan.last_value:  # The midpoint of adjacent float32 values can round down.
        threshold = np.float32(value)
    offer_sides(scan, best, column.feature, threshold, column.has_missing, scoring)


@allocating_kernel
def _scan_values(
    values: Array, rows: Array, column: Record, scoring: Scoring, sweep: Sweep
) -> None:
    """Add ascending values to their nodes' left sums, offering a split before each new value."""
    table = sweep.table
    scans = sweep.scans
    splits = sweep.splits
    batch = np.empty(_BATCH_ROWS, ROW)
    for start in range(0, len(rows), _BATCH_ROWS):
        for at in range(_u(_gather(table, rows, start, batch))):
            _fetch_ahead(table, rows, _u(start) + at)
            row = batch[at]
            if row.slot < len(scans):
                scan = scans[row.slot]
                value = np.float64(values[_u(start) + at])
                g = scan.seen_g
                h = scan.seen_h
                # The bound is tested first: it rarely passes, so its branch predicts well,
                # whereas a branch on repeated values does not.
                if boundary_may_win(scan, g, h) and value != scan.last_value:
                    _offer_boundary(scan, splits[row.slot], column, value, scoring)
                scan.seen_g = g + np.int64(row.g)
                scan.seen_h = h + np.int64(row.h)
                scan.last_value = value
    if len(values):
        sweep.extremes[0] = min(sweep.extremes[0], values[0])
        sweep.extremes[1] = values[-1]


@inner_kernel
def _scan_zeros(column: Record, scoring: Scoring, sweep: Sweep) -> None:
    """Scan all of a column's implicit zeros in one step, unless the scan is already past them."""
    zeros = sweep.zeros
    if not column.zero_filled or sweep.extremes[1] >= 0:
        return
    sweep.extremes[0] = min(sweep.extremes[0], 0.0)
    sweep.extremes[1] = 0.0
    for slot in range(len(zeros)):
        scan = sweep.scans[slot]
        if zeros[slot, 2]:
            _offer_boundary(scan, sweep.splits[slot], column, 0.0, scoring)
            scan.seen_g += zeros[slot, 0]
            scan.seen_h += zeros[slot, 1]
            scan.last_value = 0.0


@kernel
def scan_sorted(values: Array, rows: Array, column: Record, scoring: Scoring, sweep: Sweep) -> None:
    """Continue every open node's scan through the next chunk of a sorted column.

    `values` (entries,) ascend, with any NaN last, and `rows` (entries,) index `sweep.table`. Chunks
    must come in order. Better splits are written to `sweep.splits`.
    """
    middle = _count_below(values, 0.0)
    end = _count_below(values, np.inf)
    _scan_values(values[:middle], rows[:middle], column, scoring, sweep)
    if middle < end:
        _scan_zeros(column, scoring, sweep)
        _scan_values(values[middle:end], rows[middle:end], column, scoring, sweep)


@kernel
def end_column(column: Record, scoring: Scoring, sweep: Sweep) -> None:
    """Finish a column's scan, and offer the split of its present values from its missing ones.

    That split has XGBoost's threshold where that is finite. It is written to `sweep.splits` if it
    wins.
    """
    _scan_zeros(column, scoring, sweep)
    if not column.has_missing:
        return
    is_constant = sweep.extremes[0] == sweep.extremes[1]
    feature = column.feature
    for slot in range(len(sweep.scans)):
        scan = sweep.scans[slot]
        best = sweep.splits[slot]
        last = np.float32(scan.last_value)
        total = (scan.total_g, scan.total_h)
        gap = abs(last) + np.float32(1e-6)
        has_room = not is_constant and last + gap < np.inf
        if has_room:
            offer(best, feature, last + gap, False, (scan.seen_g, scan.seen_h), total, scoring)
        # Missing left and present right has the same gain, so it is only needed if the split
        # above was not offered, or a monotone constraint may rule it out.
        if not has_room or column.direction:
            lowest = np.float32(-_FLOAT32_MAX)
            threshold = max(last - gap, lowest) if is_constant else lowest
            offer(best, feature, threshold, True, (scan.missing_g, scan.missing_h), total, scoring)


@kernel
def scan_short_columns(
    values: Array,
    rows: Array,
    bounds: Array,
    columns: Array,
    allowed: Array,
    scoring: Scoring,
    sweep: Sweep,
) -> None:
    """Run every step of exact search on several complete columns, in one call.

    Column `c` has the COLUMN record `columns[c]`, and the entries `bounds[c]:bounds[c + 1]` of
    `values` and `rows`. `allowed` is (columns, nodes). Better splits are written to `sweep.splits`.
    """
    for at in range(len(columns)):
        if allowed[at].any():
            column = columns[at]
            span = slice(bounds[at], bounds[at + 1])
            if not column.is_whole:
                sum_stored(values[span], rows[span], sweep)
            begin_column(column, allowed[at], scoring, sweep)
            scan_sorted(values[span], rows[span], column, scoring, sweep)
            end_column(column, scoring, sweep)
