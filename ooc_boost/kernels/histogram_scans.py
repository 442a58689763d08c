"""Scanning histograms for each node's best split, in the terms of `splits.py`.

`scan_histograms` serves `hist` and `approx`, and `scan_categories` serves every tree method.
"""

import numpy as np

from ooc_storage.arrays import Array
from ooc_storage.runtime.jit import inner_kernel, kernel

from .intrinsics import RUN_BINS, sum_run
from .splits import (
    Best,
    Record,
    Scoring,
    boundary_may_win,
    leaf_weight,
    offer,
    offer_sides,
    run_may_win,
    split_gain,
    update_bound,
)

_u = np.uint64


@inner_kernel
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
    spare: Array,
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
        spare: (1,) a SCAN record to work in.
    """
    scan = spare[0]
    for node in range(len(histograms)):
        histogram = histograms[node]
        best = splits[node]
        has_totals = False
        for column in range(allowed.shape[1]):
            if not allowed[node, column]:
                continue
            missing = starts[column + 1] - 1
            if not has_totals:  # They are the same in every column.
                scan.total_g, scan.total_h = _sum_bins(histogram, starts[column], missing + 1)
                totals[node, 0] = scan.total_g
                totals[node, 1] = scan.total_h
                update_bound(scan, best, scoring)
                has_totals = True
            scan.missing_g = histogram[missing, 0]
            scan.missing_h = histogram[missing, 1]
            best.direction = directions[column]
            g = h = 0
            for first in range(starts[column], missing, RUN_BINS):
                end = min(first + RUN_BINS, missing)
                if end - first == RUN_BINS:  # One test rules out most runs.
                    run = sum_run(histogram, _u(first))
                    if not run_may_win(scan, g, h, run):
                        g += run[0]
                        h += run[1]
                        continue
                for at in range(_u(first), _u(end)):
                    if boundary_may_win(scan, g, h):
                        scan.seen_g = g
                        scan.seen_h = h
                        offer_sides(scan, best, features[column], edges[at], True, scoring)
                    g += histogram[at, 0]
                    h += histogram[at, 1]


@inner_kernel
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
            gain = split_gain(g, h, total, node, scoring)
            if gain > best_gain:
                best_gain = gain
                choice = (category, side == 0, g, h)
    return choice


@inner_kernel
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
        gain = split_gain(g, h, total, node, scoring)
        if gain > choice[0]:
            choice = (gain, at + 1, g, h)
    return choice


@inner_kernel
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
    weights: Array,
    orders: Array,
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
        weights: (categories,) float32 scratch.
        orders: (2, the most categories that may go right) int32 scratch.
    """
    count = bins_range[1] - bins_range[0] - 1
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
                weights[category] = leaf_weight(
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
        if offer(split, feature, np.float32(0), default_left, (g, h), total, scoring):
            split.category_count = size
            for at in range(size):
                best.categories[node, at] = orders[end, at]
