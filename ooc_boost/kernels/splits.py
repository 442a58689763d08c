"""The gain, the tie rule, and the scans of histograms and sorted columns that share them.

Sums are int64 multiples of a unit, one for gradients and one for hessians.
"""

from typing import Any, NamedTuple

import numpy as np

from ooc_storage.arrays import Array

from .jit import kernel

Record = Any
_u = np.uint64
_FLOAT32_MAX = float(np.finfo(np.float32).max)
# A split must gain more than this, as in XGBoost.
MIN_GAIN = float(np.float32(1e-6))
# Few enough that the gathered rows stay in the L1 cache until they are scanned.
_GATHER_ROWS = 512

SPLIT = np.dtype(
    [
        ("gain", "f8"),
        *((f"{side}_{part}", "f8") for side in ("left", "right") for part in "gh"),
        ("feature", "i4"),  # -1 while there is no split.
        ("threshold", "f4"),
        ("category_count", "i4"),
        ("default_left", "?"),
    ],
    align=True,
)
# What exact search keeps of each training row, and of each node while it scans a column.
ROW = np.dtype([("g", "f4"), ("h", "f4"), ("slot", "u4")])
SCAN = np.dtype(
    [
        *((f"{kind}_{part}", "i8") for kind in ("seen", "total", "missing") for part in "gh"),
        ("bar", "f8"),
        ("last_value", "f8"),
    ]
)


class Scoring(NamedTuple):
    reg_lambda: float
    reg_alpha: float
    max_delta_step: float
    min_child_weight: float
    gradient_unit: float = 1.0
    hessian_unit: float = 1.0


class Best(NamedTuple):
    """The best split so far of each node, and the categories that it sends right."""

    splits: Array
    categories: Array


@kernel
def _weight(g: float, h: float, scoring: Scoring) -> float:
    if h <= 0:
        return 0.0
    size = max(abs(g) - scoring.reg_alpha, 0.0) / (h + scoring.reg_lambda)
    if scoring.max_delta_step > 0:
        size = min(size, scoring.max_delta_step)
    return -size if g > 0 else size


@kernel
def leaf_weights(sums: Array, scoring: Scoring, out: Array) -> None:
    for node in range(len(sums)):
        out[node] = _weight(sums[node, 0], sums[node, 1], scoring)


@kernel
def _score(g_units: int, h_units: int, scoring: Scoring) -> float:
    """Twice the fall in loss that a leaf with these sums brings."""
    g, h = g_units * scoring.gradient_unit, h_units * scoring.hessian_unit
    w = _weight(g, h, scoring)
    return -(2 * g * w + (h + scoring.reg_lambda) * w * w + 2 * scoring.reg_alpha * abs(w))


@kernel
def _gain(left_g: int, left_h: int, total_g: int, total_h: int, scoring: Scoring) -> float:
    """Zero if a child is too light. Rounded to float32, so that ties fall as in XGBoost."""
    lighter = min(left_h, total_h - left_h)
    if lighter <= 0 or lighter * scoring.hessian_unit < scoring.min_child_weight:
        return 0.0
    children = _score(left_g, left_h, scoring) + _score(total_g - left_g, total_h - left_h, scoring)
    gain = children - _score(total_g, total_h, scoring)
    return np.float64(np.float32(gain)) if gain < _FLOAT32_MAX else gain


@kernel
def _bar(best: Record, total_g: int, total_h: int, scoring: Scoring) -> float:
    """Children that score less than this cannot match the best split, however gains round."""
    return float((_score(total_g, total_h, scoring) + best.gain * (1 - 1e-6)) * (1 - 1e-12))


@kernel
def _may_reach(
    bar: float, left_g: int, left_h: int, total_g: int, total_h: int, scoring: Scoring
) -> bool:
    """A test without division that spares most candidates the gain. Alpha and clipping can only
    lower a score, so it leaves them out."""
    left, right = left_g * scoring.gradient_unit, (total_g - left_g) * scoring.gradient_unit
    left_mass = left_h * scoring.hessian_unit + scoring.reg_lambda
    right_mass = (total_h - left_h) * scoring.hessian_unit + scoring.reg_lambda
    return left * left * right_mass + right * right * left_mass >= bar * left_mass * right_mass


@kernel
def _offer(
    best: Record,
    feature: int,
    threshold: float,
    default_left: bool,
    left: tuple[int, int],
    total: tuple[int, int],
    scoring: Scoring,
) -> bool:
    """Keep the candidate if it wins. Candidates of one feature must come in rising order.

    Ties follow XGBoost: the lower feature; then missing to the right, at the lowest threshold;
    then missing to the left, at the highest.
    """
    gain = _gain(left[0], left[1], total[0], total[1], scoring)
    wins_tie = feature < best.feature or (feature == best.feature and best.default_left)
    if not (gain > best.gain or (gain == best.gain and wins_tie)):
        return False
    best.gain, best.feature, best.category_count = gain, feature, 0
    best.threshold, best.default_left = threshold, default_left
    best.left_g, best.left_h = left[0] * scoring.gradient_unit, left[1] * scoring.hessian_unit
    best.right_g = (total[0] - left[0]) * scoring.gradient_unit
    best.right_h = (total[1] - left[1]) * scoring.hessian_unit
    return True


@kernel
def _sum_bins(histogram: Array, start: int, end: int) -> tuple[int, int]:
    g = h = 0
    for at in range(_u(start), _u(end)):
        g += histogram[at, 0]
        h += histogram[at, 1]
    return g, h


@kernel
def scan_histograms(
    histograms: Array,
    first_feature: int,
    edges: Array,
    starts: Array,
    allowed: Array,
    scoring: Scoring,
    splits: Array,
    totals: Array,
) -> None:
    """Try the lower edge of every bin. Each feature's last bin holds its missing values."""
    for node in range(len(histograms)):
        histogram, best = histograms[node], splits[node]
        for column in range(allowed.shape[1]):
            if not allowed[node, column]:
                continue
            feature, missing = first_feature + column, starts[column + 1] - 1
            total = total_g, total_h = _sum_bins(histogram, starts[column], missing + 1)
            totals[node, 0], totals[node, 1] = total
            missing_g, missing_h = histogram[missing, 0], histogram[missing, 1]
            bar = _bar(best, total_g, total_h, scoring)
            g = h = 0
            for at in range(_u(starts[column]), _u(missing)):
                if h and _may_reach(bar, g, h, total_g, total_h, scoring):
                    _offer(best, feature, edges[at], False, (g, h), total, scoring)
                    bar = _bar(best, total_g, total_h, scoring)
                left = g + missing_g, h + missing_h
                if missing_h and _may_reach(bar, left[0], left[1], total_g, total_h, scoring):
                    _offer(best, feature, edges[at], True, left, total, scoring)
                    bar = _bar(best, total_g, total_h, scoring)
                g += histogram[at, 0]
                h += histogram[at, 1]


@kernel
def _best_single(
    bins: Array, total: tuple[int, int], scoring: Scoring
) -> tuple[int, bool, int, int]:
    """One category against the rest: the category, where missing goes, and the left sums."""
    missing = len(bins) - 1
    best_gain, choice = 0.0, (-1, True, 0, 0)
    for category in range(missing):
        for side in range(2):
            g = total[0] - bins[category, 0] - side * bins[missing, 0]
            h = total[1] - bins[category, 1] - side * bins[missing, 1]
            gain = _gain(g, h, total[0], total[1], scoring)
            if gain > best_gain:
                best_gain, choice = gain, (category, side == 0, g, h)
    return choice


@kernel
def _best_run(
    bins: Array, order: Array, total: tuple[int, int], scoring: Scoring
) -> tuple[float, int, int, int]:
    """The best first few of `order` to send right: the gain, how many, and the left sums."""
    g, h = total
    choice = (0.0, 0, 0, 0)
    for at in range(len(order)):
        g -= bins[order[at], 0]
        h -= bins[order[at], 1]
        gain = _gain(g, h, total[0], total[1], scoring)
        if gain > choice[0]:
            choice = (gain, at + 1, g, h)
    return choice


@kernel
def _lowest(keys: Array, backwards: bool, out: Array) -> None:
    """The start of a stable sort of `keys`, or with `backwards` its end, reversed."""
    sign, count = (-1.0 if backwards else 1.0), 0
    for step in range(len(keys)):
        index = len(keys) - 1 - step if backwards else step
        key = sign * keys[index]
        if count == len(out) and key >= sign * keys[out[count - 1]]:
            continue
        count = min(count + 1, len(out))
        at = count - 1
        while at > 0 and key < sign * keys[out[at - 1]]:
            out[at] = out[at - 1]
            at -= 1
        out[at] = index


@kernel
def scan_categories(
    histograms: Array,
    feature: int,
    bins_range: tuple[int, int],
    allowed: Array,
    one_hot: bool,
    scoring: Scoring,
    best: Best,
    totals: Array,
) -> None:
    """Send one category right, or those with the lowest or the highest weights."""
    count = bins_range[1] - bins_range[0] - 1
    weights = np.empty(count, np.float32)
    orders = np.empty((2, max(1, min(best.categories.shape[1], count - 1))), np.int32)
    for node in range(len(histograms)):
        if not allowed[node]:
            continue
        bins = histograms[node, bins_range[0] : bins_range[1]]
        total = _sum_bins(bins, 0, count + 1)
        totals[node, 0], totals[node, 1] = total
        if one_hot or count < 2:
            orders[0, 0], default_left, g, h = _best_single(bins, total, scoring)
            end, size = 0, 1
        else:
            for category in range(count):
                g_real = bins[category, 0] * scoring.gradient_unit
                weights[category] = _weight(
                    g_real, bins[category, 1] * scoring.hessian_unit, scoring
                )
            default_left, best_gain, end, size, g, h = True, 0.0, 0, 0, 0, 0
            for side in range(2):
                _lowest(weights, side == 1, orders[side])
                run = _best_run(bins, orders[side], total, scoring)
                if run[0] > best_gain:
                    end, (best_gain, size, g, h) = side, run
        if _offer(best.splits[node], feature, np.float32(0), default_left, (g, h), total, scoring):
            best.splits[node].category_count = size
            for at in range(size):
                best.categories[node, at] = orders[end, at]


@kernel
def _gather(
    values: Array, rows: Array, table: Array, slots: int, out_values: Array, out_rows: Array
) -> int:
    """Fetch the rows that are in open nodes. No load here waits for another, so the cache
    misses overlap, which they could not between the scan's dependent steps."""
    count = _u(0)
    for at in range(_u(len(rows))):
        row = table[rows[at]]
        out_values[count], out_rows[count] = values[at], row
        count += _u(row.slot < slots)
    return int(count)


@kernel
def add_rows(
    values: Array, rows: Array, table: Array, first_slot: int, scoring: Scoring, sums: Array
) -> None:
    """Add each row's gradient, hessian and 1 at `sums[slot - first_slot, value]`.

    A single column of `sums` takes every value.
    """
    gradient_scale, hessian_scale = 1 / scoring.gradient_unit, 1 / scoring.hessian_unit
    by_value, counts = sums.shape[1] > 1, sums.shape[2] > 2
    for at in range(_u(len(rows))):
        row = table[rows[at]]
        slot = _u(row.slot) - _u(first_slot)
        if slot < _u(len(sums)):
            column = np.uint32(values[at]) if by_value else np.uint32(0)
            sums[slot, column, 0] += np.int64(row.g * gradient_scale)
            sums[slot, column, 1] += np.int64(row.h * hessian_scale)
            if counts:
                sums[slot, column, 2] += 1


@kernel
def begin_column(
    totals: Array, missing: Array, splits: Array, scoring: Scoring, scans: Array
) -> None:
    for slot in range(len(scans)):
        scan = scans[slot]
        scan.seen_g = scan.seen_h = 0
        scan.total_g, scan.total_h = totals[slot, 0], totals[slot, 1]
        scan.missing_g, scan.missing_h = missing[slot, 0], missing[slot, 1]
        scan.bar = _bar(splits[slot], scan.total_g, scan.total_h, scoring)
        scan.last_value = -np.inf


@kernel
def _boundary_may_win(scan: Record, scoring: Scoring) -> bool:
    g, h, total_g, total_h = scan.seen_g, scan.seen_h, scan.total_g, scan.total_h
    return _may_reach(scan.bar, g, h, total_g, total_h, scoring) or (
        scan.missing_h != 0
        and _may_reach(scan.bar, g + scan.missing_g, h + scan.missing_h, total_g, total_h, scoring)
    )


@kernel
def _offer_boundary(
    scan: Record, best: Record, feature: int, value: float, has_missing: bool, scoring: Scoring
) -> None:
    """Try the threshold between the node's last value and `value`."""
    if scan.last_value == -np.inf:
        return
    threshold = np.float32((scan.last_value + value) / 2)
    if threshold <= scan.last_value:
        threshold = np.float32(value)
    total = scan.total_g, scan.total_h
    if has_missing:
        _offer(best, feature, threshold, False, (scan.seen_g, scan.seen_h), total, scoring)
    left = scan.seen_g + scan.missing_g, scan.seen_h + scan.missing_h
    _offer(best, feature, threshold, True, left, total, scoring)
    scan.bar = _bar(best, scan.total_g, scan.total_h, scoring)


@kernel
def scan_sorted(
    values: Array,
    rows: Array,
    table: Array,
    feature: int,
    has_missing: bool,
    scoring: Scoring,
    scans: Array,
    splits: Array,
) -> None:
    """Carry the scan of every open node on through the next stretch of a sorted column."""
    gradient_scale, hessian_scale = 1 / scoring.gradient_unit, 1 / scoring.hessian_unit
    near_values, near_rows = np.empty(_GATHER_ROWS, np.float32), np.empty(_GATHER_ROWS, ROW)
    for start in range(0, len(rows), _GATHER_ROWS):
        end = start + _GATHER_ROWS
        count = _gather(
            values[start:end], rows[start:end], table, len(scans), near_values, near_rows
        )
        for at in range(_u(count)):
            value, row = np.float64(near_values[at]), near_rows[at]
            scan = scans[row.slot]
            # The rare condition first: whether values repeat is unpredictable.
            if _boundary_may_win(scan, scoring) and value != scan.last_value:
                _offer_boundary(scan, splits[row.slot], feature, value, has_missing, scoring)
            scan.seen_g += np.int64(row.g * gradient_scale)
            scan.seen_h += np.int64(row.h * hessian_scale)
            scan.last_value = value


@kernel
def scan_zeros(
    zeros: Array, feature: int, has_missing: bool, scoring: Scoring, scans: Array, splits: Array
) -> None:
    """Pass a column's unlisted zeros in one step, given each node's sums and count of them."""
    for slot in range(len(scans)):
        scan = scans[slot]
        if zeros[slot, 2]:
            _offer_boundary(scan, splits[slot], feature, 0.0, has_missing, scoring)
            scan.seen_g += zeros[slot, 0]
            scan.seen_h += zeros[slot, 1]
            scan.last_value = 0.0


@kernel
def end_column(
    feature: int, is_constant: bool, scoring: Scoring, scans: Array, splits: Array
) -> None:
    """Try the present values against the missing ones, at XGBoost's threshold if it is finite."""
    for slot in range(len(scans)):
        scan, best = scans[slot], splits[slot]
        last, total = np.float32(scan.last_value), (scan.total_g, scan.total_h)
        gap = abs(last) + np.float32(1e-6)
        if not is_constant and last + gap < np.inf:
            _offer(best, feature, last + gap, False, (scan.seen_g, scan.seen_h), total, scoring)
        else:
            lowest = np.float32(-_FLOAT32_MAX)
            threshold = max(last - gap, lowest) if is_constant else lowest
            _offer(best, feature, threshold, True, (scan.missing_g, scan.missing_h), total, scoring)
