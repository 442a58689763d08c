"""Split finding: the gain, the tie rule, and the scans of histograms and of sorted columns.

`scan_histograms` serves `hist` and `approx`, and `scan_categories` serves every tree method. For
`exact`, a numeric column goes through `sum_listed` (if it has implicit rows or missing values),
`begin_column`, `scan_sorted` and `end_column`. Every scan hands its candidates to `_offer`.

`g` and `h` are sums of gradients and of hessians. Unless stated otherwise they are fixed-point:
int64 multiples of the two units in `Scoring`. A row goes left if its value is below the threshold.
A slot is a node's index among the open nodes of its tree.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from ooc_storage.arrays import Array
from ooc_storage.runtime.jit import kernel

Record = Any
_u = np.uint64
_FLOAT32_MAX = float(np.finfo(np.float32).max)
_FLOAT32_TINY = float(np.finfo(np.float32).tiny)
# A gain below this fraction of the children's scores is rounding error. A fixed minimum, such as
# XGBoost's 1e-6, would depend on the scale of the labels and weights.
_ROUNDING = 2.0**-46
# Few enough that a batch of gathered rows stays in the L1 cache.
_BATCH_ROWS = 256

# A node's best split so far. The children's sums are real values, not fixed-point.
SPLIT = np.dtype(
    [
        ("gain", "f8"),
        *((f"{side}_{part}", "f8") for side in ("left", "right") for part in "gh"),
        *((bound, "f8") for bound in ("low", "high")),  # Monotone bounds on the subtree's weights.
        ("feature", "i4"),  # -1 while there is no split.
        ("threshold", "f4"),
        ("category_count", "i4"),  # How many categories go right; 0 for a numeric split.
        ("default_left", "?"),
        ("direction", "i1"),  # The monotone constraint on the feature that is being scanned.
    ],
    align=True,
)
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
# The state of one node's scan of one feature. `seen` sums the present values scanned so far, and
# `last_value` is the latest. `_update_bound` sets the other four; `padding` is lambda in hessian
# units, and `mass` is the a + b of its formula.
SCAN = np.dtype(
    [
        *((f"{kind}_{part}", "i8") for kind in ("seen", "total", "missing") for part in "gh"),
        *((name, "f8") for name in ("last_value", "padding", "mass", "slope", "reach")),
    ]
)


class Scoring(NamedTuple):
    """XGBoost's regularisation parameters, and the units of the fixed-point sums."""

    reg_lambda: float
    reg_alpha: float
    max_delta_step: float
    min_child_weight: float
    gradient_unit: float = 1.0  # The real value of 1 in a gradient sum.
    hessian_unit: float = 1.0  # The real value of 1 in a hessian sum.


class Sweep(NamedTuple):
    """The state of exact search for one tree's open nodes, reused from column to column.

    `totals`, `listed` and `zeros` hold triples of gradient sum, hessian sum and row count.
    """

    table: Array  # (rows,) ROW records.
    totals: Array  # (nodes, 3) over all of each node's rows.
    splits: Array  # (nodes,) SPLIT records.
    scans: Array  # (nodes,) SCAN records.
    listed: Array  # (2, nodes, 1, 3) over the column's stored entries: [0] present, [1] missing.
    zeros: Array  # (nodes, 3) over the column's implicit zeros.
    extremes: Array  # (2,) the lowest and highest values scanned so far in the column.


class Best(NamedTuple):
    """The best split found so far for each node."""

    splits: Array  # (nodes,) SPLIT records.
    categories: Array  # (nodes, width) int32. A node's first `category_count` codes go right.


@kernel
def _leaf_weight(g: float, h: float, scoring: Scoring) -> float:
    """Return the optimal leaf weight for real-valued sums, before any monotone bounds."""
    if h <= 0:
        return 0.0
    size = max(abs(g) - scoring.reg_alpha, 0.0) / (h + scoring.reg_lambda)
    if scoring.max_delta_step > 0:
        size = min(size, scoring.max_delta_step)
    return -size if g > 0 else size


@kernel
def leaf_weights(sums: Array, scoring: Scoring, out: Array) -> None:
    """Write each node's optimal weight to `out` (nodes,), from real-valued `sums` (nodes, 2)."""
    for node in range(len(sums)):
        out[node] = _leaf_weight(sums[node, 0], sums[node, 1], scoring)


@kernel
def _score(g_units: int, h_units: int, node: Record, scoring: Scoring) -> tuple[float, float]:
    """Return twice the loss reduction of a leaf with these sums, and the leaf's weight.

    The weight is clipped to the bounds in `node`, a SPLIT record.
    """
    g = g_units * scoring.gradient_unit
    h = h_units * scoring.hessian_unit
    w = min(max(_leaf_weight(g, h, scoring), node.low), node.high)
    return -(2 * g * w + (h + scoring.reg_lambda) * w * w + 2 * scoring.reg_alpha * abs(w)), w


@kernel
def _gain(g: int, h: int, total: tuple[int, int], node: Record, scoring: Scoring) -> float:
    """Return the gain of splitting a node with sums `total` so that the left child has `g`, `h`.

    The gain is rounded to float32, where it fits, so that ties fall as in XGBoost. It is 0 if a
    child has no hessian or less than `min_child_weight`, if the children's weights violate the
    monotone constraint, or if the gain is only rounding error.
    """
    lighter = min(h, total[1] - h)
    if lighter <= 0 or lighter * scoring.hessian_unit < scoring.min_child_weight:
        return 0.0
    left, left_weight = _score(g, h, node, scoring)
    right, right_weight = _score(total[0] - g, total[1] - h, node, scoring)
    if node.direction * (right_weight - left_weight) < 0:
        return 0.0
    gain = left + right - _score(total[0], total[1], node, scoring)[0]
    if gain <= _ROUNDING * (abs(left) + abs(right)):
        return 0.0
    return np.float64(np.float32(gain)) if _FLOAT32_TINY < gain < _FLOAT32_MAX else gain


@kernel
def _update_bound(scan: Record, best: Record, scoring: Scoring) -> None:
    """Set the terms in `scan` that `_may_win` uses, from the node's totals and best gain so far.

    With masses a = left H + lambda and b = right H + lambda, two children score
    G^2 / (a + b) + (left G - a G / (a + b))^2 (a + b) / (a b), or less with alpha or clipping.
    So a candidate can only win if (left G - slope a)^2 >= reach a b.
    """
    parent = _score(scan.total_g, scan.total_h, best, scoring)[0]
    # A little low, so that no rounding hides a candidate that ties.
    bar = (parent + best.gain * (1 - 1e-6)) * (1 - 1e-12)
    scan.padding = scoring.reg_lambda / scoring.hessian_unit
    scan.mass = scan.total_h + 2 * scan.padding
    scan.slope = scan.total_g / scan.mass
    scaled_bar = bar * scoring.hessian_unit / scoring.gradient_unit / scoring.gradient_unit
    scan.reach = (scaled_bar - scan.total_g * scan.slope) / scan.mass


@kernel
def _may_win(scan: Record, left_g: int, left_h: int) -> bool:
    """Return False if a split with these left sums cannot match the best gain so far.

    This tests an upper bound of `_gain` that needs no division, and rejects most candidates. Any
    change that can raise a gain must raise this bound too.
    """
    left_mass = left_h + scan.padding
    deviation = left_g - scan.slope * left_mass
    return deviation * deviation >= scan.reach * left_mass * (scan.mass - left_mass)


@kernel
def _boundary_may_win(scan: Record, g: int, h: int) -> bool:
    """Apply `_may_win` to left sums `g`, `h`, with the missing values on either side."""
    if _may_win(scan, g, h):
        return True
    return scan.missing_h != 0 and _may_win(scan, g + scan.missing_g, h + scan.missing_h)


@kernel
def _offer(
    best: Record,
    feature: int,
    threshold: np.float32,
    default_left: bool,
    left: tuple[int, int],
    total: tuple[int, int],
    scoring: Scoring,
) -> bool:
    """Overwrite the SPLIT record `best` if this candidate beats it, and return whether it did.

    `left` and `total` are the (g, h) of the left child and of the node. A feature's candidates must
    come in ascending order of threshold. Ties follow XGBoost, which prefers the lower feature; then
    missing to the right, at the lowest threshold; then missing to the left, at the highest.
    """
    gain = _gain(left[0], left[1], total, best, scoring)
    wins_tie = feature < best.feature or (feature == best.feature and best.default_left)
    if not (gain > best.gain or (gain == best.gain and wins_tie)):
        return False
    best.gain = gain
    best.feature = feature
    best.category_count = 0
    best.threshold = threshold
    best.default_left = default_left
    best.left_g = left[0] * scoring.gradient_unit
    best.left_h = left[1] * scoring.hessian_unit
    best.right_g = (total[0] - left[0]) * scoring.gradient_unit
    best.right_h = (total[1] - left[1]) * scoring.hessian_unit
    return True


@kernel
def _offer_sides(
    scan: Record, best: Record, feature: int, threshold: np.float32, right: bool, scoring: Scoring
) -> None:
    """Offer the split whose left child is the rows scanned so far, and refresh the gain bound.

    Missing values are tried on the left, and also on the right if `right` is true.
    """
    total = (scan.total_g, scan.total_h)
    g = scan.seen_g
    h = scan.seen_h
    if right:
        _offer(best, feature, threshold, False, (g, h), total, scoring)
    _offer(best, feature, threshold, True, (g + scan.missing_g, h + scan.missing_h), total, scoring)
    _update_bound(scan, best, scoring)


@kernel
def _sum_bins(histogram: Array, start: int, end: int) -> tuple[int, int]:
    """Return the (g, h) of `histogram[start:end]`."""
    g = h = 0
    for at in range(_u(start), _u(end)):
        g += histogram[at, 0]
        h += histogram[at, 1]
    return g, h


@kernel
def scan_histograms(
    histograms: Array,
    features: Array,
    directions: Array,
    edges: Array,
    starts: Array,
    allowed: Array,
    scoring: Scoring,
    splits: Array,
    totals: Array,
) -> None:
    """Search numeric features for each node's best split, trying the lower edge of every bin.

    Args:
        histograms: (nodes, bins, 2) sums. Each column's last bin holds its missing values.
        features: (columns,) each column's feature number.
        directions: (columns,) each column's monotone constraint: -1, 0 or 1.
        edges: (bins,) each bin's lower edge.
        starts: (columns + 1,) column `c` has the bins `starts[c]:starts[c + 1]`.
        allowed: (nodes, columns) whether the node may split on the column.
        scoring: The regularisation and units.
        splits: (nodes,) SPLIT records, updated where a better split is found.
        totals: (nodes, 2) receives the sums of each node that has an allowed column.
    """
    scans = np.empty(1, SCAN)
    for node in range(len(histograms)):
        histogram = histograms[node]
        best = splits[node]
        scan = scans[0]
        for column in range(allowed.shape[1]):
            if not allowed[node, column]:
                continue
            missing = starts[column + 1] - 1
            scan.total_g, scan.total_h = _sum_bins(histogram, starts[column], missing + 1)
            scan.missing_g = histogram[missing, 0]
            scan.missing_h = histogram[missing, 1]
            totals[node, 0] = scan.total_g
            totals[node, 1] = scan.total_h
            best.direction = directions[column]
            _update_bound(scan, best, scoring)
            g = h = 0
            for at in range(_u(starts[column]), _u(missing)):
                if _boundary_may_win(scan, g, h):
                    scan.seen_g = g
                    scan.seen_h = h
                    _offer_sides(scan, best, features[column], edges[at], True, scoring)
                g += histogram[at, 0]
                h += histogram[at, 1]


@kernel
def _best_one_hot(
    bins: Array, total: tuple[int, int], node: Record, scoring: Scoring
) -> tuple[int, bool, int, int]:
    """Find the best one-hot split, which sends one category right.

    `bins` is (categories + 1, 2), with missing values last. Returns the category (-1 if none has a
    gain), `default_left`, and the left child's g and h.
    """
    missing = len(bins) - 1
    best_gain = 0.0
    choice = (-1, True, 0, 0)
    for category in range(missing):
        for side in range(2):
            g = total[0] - bins[category, 0] - side * bins[missing, 0]
            h = total[1] - bins[category, 1] - side * bins[missing, 1]
            gain = _gain(g, h, total, node, scoring)
            if gain > best_gain:
                best_gain = gain
                choice = (category, side == 0, g, h)
    return choice


@kernel
def _best_prefix(
    bins: Array, order: Array, total: tuple[int, int], node: Record, scoring: Scoring
) -> tuple[float, int, int, int]:
    """Find the best prefix of the categories in `order` to send right. Missing values go left.

    Returns the gain, the length of the prefix, and the left child's g and h.
    """
    g, h = total
    choice = (0.0, 0, 0, 0)
    for at in range(len(order)):
        g -= bins[order[at], 0]
        h -= bins[order[at], 1]
        gain = _gain(g, h, total, node, scoring)
        if gain > choice[0]:
            choice = (gain, at + 1, g, h)
    return choice


@kernel
def _partial_argsort(keys: Array, backwards: bool, out: Array) -> None:
    """Fill `out` with the first `len(out)` indices of a stable argsort of `keys`.

    With `backwards`, fill it with the last ones instead, highest key first.
    """
    sign = -1.0 if backwards else 1.0
    count = 0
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
    """Search one categorical feature for each node's best split.

    A partition split sorts the categories by leaf weight, and sends those at one end right.

    Args:
        histograms: (nodes, bins, 2) sums.
        feature: The feature's number.
        bins_range: The start and end of its bins: one for each category, then one for missing.
        allowed: (nodes,) whether the node may split on the feature.
        one_hot: Whether to try only single categories, instead of partitions.
        scoring: The regularisation and units.
        best: Updated where a better split is found. The width of `best.categories` limits how
            many categories go right.
        totals: (nodes, 2) receives the sums of each allowed node.
    """
    count = bins_range[1] - bins_range[0] - 1
    weights = np.empty(count, np.float32)
    orders = np.empty((2, max(1, min(best.categories.shape[1], count - 1))), np.int32)
    for node in range(len(histograms)):
        if not allowed[node]:
            continue
        bins = histograms[node, bins_range[0] : bins_range[1]]
        total = _sum_bins(bins, 0, count + 1)
        totals[node, 0], totals[node, 1] = total
        split = best.splits[node]
        split.direction = 0
        if one_hot or count < 2:
            orders[0, 0], default_left, g, h = _best_one_hot(bins, total, split, scoring)
            end = 0
            size = 1
        else:
            for category in range(count):
                g_real = bins[category, 0] * scoring.gradient_unit
                weights[category] = _leaf_weight(
                    g_real, bins[category, 1] * scoring.hessian_unit, scoring
                )
            default_left = True
            best_gain = 0.0
            end = 0
            size = 0
            g = 0
            h = 0
            for side in range(2):
                _partial_argsort(weights, side == 1, orders[side])
                run = _best_prefix(bins, orders[side], total, split, scoring)
                if run[0] > best_gain:
                    end = side
                    best_gain, size, g, h = run
        if _offer(split, feature, np.float32(0), default_left, (g, h), total, scoring):
            split.category_count = size
            for at in range(size):
                best.categories[node, at] = orders[end, at]


@intrinsic
def _prefetch(context: Any, array: Any, index: Any) -> Any:
    """Start loading the ROW record `array[index]` into the L2 cache, without waiting for it.

    Its first and last bytes are both requested, since one record in eight spans two cache lines.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        pointer = ir.IntType(8).as_pointer()
        word = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [pointer, word, word, word])
        address = builder.bitcast(builder.gep(data, [arguments[1]]), pointer)
        for_reading = word(0)
        outer_levels = word(2)
        as_data = word(1)
        function = builder.module.declare_intrinsic("llvm.prefetch", [pointer], kind)
        for offset in (0, ROW.itemsize - 1):
            end = builder.gep(address, [word(offset)])
            builder.call(function, [end, for_reading, outer_levels, as_data])
        return context.get_dummy_value()

    return types.void(array, types.uint64), generate


@kernel
def _gather(table: Array, rows: Array, start: int, batch: Array) -> int:
    """Copy the records of the next `_BATCH_ROWS` of `rows[start:]` to `batch`. Return the count.

    A sorted column visits the table in random order. No load in this loop depends on another, so
    the cache misses overlap.
    """
    count = min(_BATCH_ROWS, len(rows) - start)
    for at in range(_u(count)):
        batch[at] = table[rows[_u(start) + at]]
    return int(count)


@kernel
def _fetch_ahead(table: Array, rows: Array, position: np.uint64) -> None:
    """Prefetch the record of the row that comes one batch after `rows[position]`."""
    prefetch: Any = _prefetch
    prefetch(table, rows[_u(min(int(np.int64(position)) + _BATCH_ROWS, len(rows) - 1))])


@kernel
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


@kernel
def _count_below(values: Array, limit: float) -> int:
    """Return how many of the sorted `values` are below `limit`. NaN sorts last and never counts."""
    low = 0
    high = len(values)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if values[middle] < limit else (low, middle)
    return low


@kernel
def sum_listed(values: Array, rows: Array, sweep: Sweep) -> None:
    """Add one chunk of a sorted column to the per-node sums in `sweep.listed`.

    A column that is not `is_whole` needs this extra pass before `begin_column`, which gets the sums
    of the implicit rows by subtracting these from the node totals. `values` and `rows` are as in
    `scan_sorted`.
    """
    end = _count_below(values, np.inf)
    for kind, span in enumerate((slice(0, end), slice(end, len(values)))):
        add_rows(values[span], rows[span], sweep.table, 0, sweep.listed[kind])


@kernel
def begin_column(column: Record, allowed: Array, scoring: Scoring, sweep: Sweep) -> None:
    """Reset `sweep` to scan the column that the COLUMN record `column` describes.

    This derives each node's sums over zeros and over missing values from `sweep.listed`, and clears
    that for the next column. `allowed` (nodes,) says which nodes may split on the column.
    """
    totals = sweep.totals
    present = sweep.listed[0]
    missing = sweep.listed[1]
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
        _update_bound(scan, sweep.splits[slot], scoring)
        if not allowed[slot]:
            scan.total_h = 0
            scan.slope = np.nan  # NaN fails `_may_win`, and a zero total fails `_gain`.
    sweep.listed[:] = 0


@kernel
def _offer_boundary(
    scan: Record, best: Record, column: Record, value: float, scoring: Scoring
) -> None:
    """Offer the threshold midway between the node's previous value and `value`."""
    if scan.last_value == -np.inf or scan.total_h == 0:
        return
    threshold = np.float32((scan.last_value + value) / 2)
    if threshold <= scan.last_value:  # The midpoint of adjacent float32 values can round down.
        threshold = np.float32(value)
    _offer_sides(scan, best, column.feature, threshold, column.has_missing, scoring)


@kernel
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
                if _boundary_may_win(scan, g, h) and value != scan.last_value:
                    _offer_boundary(scan, splits[row.slot], column, value, scoring)
                scan.seen_g = g + np.int64(row.g)
                scan.seen_h = h + np.int64(row.h)
                scan.last_value = value
    if len(values):
        sweep.extremes[0] = min(sweep.extremes[0], values[0])
        sweep.extremes[1] = values[-1]


@kernel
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
            _offer(best, feature, last + gap, False, (scan.seen_g, scan.seen_h), total, scoring)
        # Missing left and present right has the same gain, so it is only needed if the split
        # above was not offered, or a monotone constraint may rule it out.
        if not has_room or column.direction:
            lowest = np.float32(-_FLOAT32_MAX)
            threshold = max(last - gap, lowest) if is_constant else lowest
            _offer(best, feature, threshold, True, (scan.missing_g, scan.missing_h), total, scoring)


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
                sum_listed(values[span], rows[span], sweep)
            begin_column(column, allowed[at], scoring, sweep)
            scan_sorted(values[span], rows[span], column, scoring, sweep)
            end_column(column, scoring, sweep)
