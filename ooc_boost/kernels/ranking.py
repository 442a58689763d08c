"""LambdaMART gradients, and the NDCG and MAP metrics.

Query group `i` has the rows `bounds[i]:bounds[i + 1]`. `scores` are the model's predictions, and
`gains` are the rows' relevance gains. For gradients, rows with tied scores keep their input order.
The metrics average over every order of the tied rows.
"""

import math
from typing import NamedTuple

import numpy as np

from ooc_storage.arrays import Array
from ooc_storage.runtime.jit import allocating_kernel, inner_kernel

_MIN_CURVATURE = 1e-16
_SCORE_PADDING = 0.01  # Keeps the weight of a pair with tied scores finite.
_LOWEST_EXPONENT = -700.0  # Keeps exp() above 0, so that a pair's probability is never 0 / 0.


class Pairing(NamedTuple):
    """Which pairs of rows LambdaMART uses, and how it weights them."""

    top: int  # A pair must include one of this many highest-scored rows.
    by_ndcg: bool  # Weight a pair by the change in NDCG from swapping its rows.
    by_precision: bool  # Weight it by the change in average precision. The gains are 0 or 1.
    by_distance: bool  # Divide a pair's weight by the difference between its scores.
    is_normalised: bool  # Rescale a group's total gradient magnitude S to log2(1 + S).


@allocating_kernel
def _rank_order(scores: Array) -> Array:
    """Return the row indices by descending score, with ties in input order."""
    return np.argsort(-scores, kind="mergesort")


@allocating_kernel
def _discounts(bounds: Array) -> Array:
    """Return the DCG discount of each rank, up to the size of the largest group."""
    longest = 0
    for group in range(len(bounds) - 1):
        longest = max(longest, bounds[group + 1] - bounds[group])
    discounts = np.empty(longest)
    for rank in range(longest):
        discounts[rank] = 1 / np.log2(rank + 2.0)
    return discounts


@allocating_kernel
def _ideal_dcg(gains: Array, discounts: Array, top: int) -> float:
    order = _rank_order(gains.astype(np.float32))
    total = 0.0
    for rank in range(min(top, len(order))):
        total += gains[order[rank]] * discounts[rank]
    return total


@inner_kernel
def _add_pairs(
    ranked: Array, discounts: Array, scale: float, pairing: Pairing, sums: Array
) -> float:
    """Add the derivatives of one group's pairs to `sums` (2, rows): gradients, then hessians.

    `ranked` (3, rows) has the scores, their exponentials and the gains. Both arrays are in rank
    order. `scale` multiplies each pair's weight. Returns the summed magnitude of the gradients.
    """
    scores = ranked[0]
    odds = ranked[1]
    gains = ranked[2]
    total_magnitude = 0.0
    hits_above = 0.0
    by_distance = pairing.by_distance and scores[0] != scores[-1]
    for upper in range(min(pairing.top, len(scores))):
        # The relevant rows above `lower`, but for `upper`, and what a swap adds to the precisions
        # of those between the two.
        hits = hits_above
        between = 0.0
        for lower in range(upper + 1, len(scores)):
            lead = gains[upper] - gains[lower]
            weight = scale
            if pairing.by_precision:
                weight *= (hits_above + 1) / (upper + 1) - (hits + 1) / (lower + 1) + between
                hits += gains[lower]
                between += gains[lower] / (lower + 1)
            if lead == 0:
                continue
            if pairing.by_ndcg:
                weight *= abs(lead) * (discounts[upper] - discounts[lower])
            if by_distance:
                weight /= scores[upper] - scores[lower] + _SCORE_PADDING
            swapped = odds[lower] / (odds[upper] + odds[lower])
            gradient = weight * (-swapped if lead > 0 else 1 - swapped)
            hessian = 2 * weight * max(swapped * (1 - swapped), _MIN_CURVATURE)
            sums[0, upper] += gradient
            sums[0, lower] -= gradient
            sums[1, upper] += hessian
            sums[1, lower] += hessian
            total_magnitude += 2 * abs(gradient)
        hits_above += gains[upper]
    return total_magnitude


@allocating_kernel
def lambdas(
    scores: Array, gains: Array, bounds: Array, pairing: Pairing, gradients: Array, hessians: Array
) -> None:
    """Write each row's LambdaMART gradient and hessian. All arrays but `bounds` are (rows,)."""
    discounts = _discounts(bounds)
    for group in range(len(bounds) - 1):
        first = bounds[group]
        end = bounds[group + 1]
        order = first + _rank_order(scores[first:end])
        ranked = np.empty((3, end - first))
        sums = np.zeros((2, end - first))
        for rank, row in enumerate(order):
            exponent = max(np.float64(scores[row]) - scores[order[0]], _LOWEST_EXPONENT)
            ranked[0, rank] = scores[row]
            ranked[2, rank] = gains[row]
            ranked[1, rank] = math.exp(exponent)
        ideal = 1.0  # What the pairs' weights are divided by.
        if pairing.by_ndcg:
            ideal = _ideal_dcg(gains[first:end], discounts, pairing.top)
        elif pairing.by_precision:
            ideal = gains[first:end].sum()
        total_magnitude = (
            _add_pairs(ranked, discounts, 1 / ideal, pairing, sums) if ideal > 0 else 0.0
        )
        factor = (
            np.log2(1 + total_magnitude) / total_magnitude
            if pairing.is_normalised and total_magnitude > 0
            else 1.0
        )
        for rank, row in enumerate(order):
            gradients[row] = factor * sums[0, rank]
            hessians[row] = factor * sums[1, rank]


@inner_kernel
def _tie(scores: Array, values: Array, order: Array, start: int) -> tuple[int, float]:
    """Return where the run of tied scores from rank `start` ends, and the sum of its `values`."""
    end = start + 1
    total = np.float64(values[order[start]])
    while end < len(order) and scores[order[end]] == scores[order[start]]:
        total += values[order[end]]
        end += 1
    return end, float(total)


@allocating_kernel
def _dcg(scores: Array, gains: Array, discounts: Array, top: int) -> float:
    """Return one group's DCG at `top`. Tied rows each count with their mean gain."""
    order = _rank_order(scores)
    total = 0.0
    start = 0
    while start < min(top, len(order)):
        end, gain = _tie(scores, gains, order, start)
        for rank in range(start, min(end, top)):
            total += gain / (end - start) * discounts[rank]
        start = end
    return total


@allocating_kernel
def ndcg(scores: Array, gains: Array, bounds: Array, top: int, out: Array) -> None:
    """Write each group's NDCG at `top` to `out` (groups,).

    A group with no relevant row keeps the value that `out` already has.
    """
    discounts = _discounts(bounds)
    for group in range(len(out)):
        first = bounds[group]
        end = bounds[group + 1]
        ideal = _ideal_dcg(gains[first:end], discounts, top)
        if ideal > 0:
            out[group] = _dcg(scores[first:end], gains[first:end], discounts, top) / ideal


@allocating_kernel
def average_precision(scores: Array, relevance: Array, bounds: Array, top: int, out: Array) -> None:
    """Write each group's average precision at `top` to `out` (groups,).

    `relevance` (rows,) is 0 or 1. Each rank within a tie adds its expected precision. A group with
    no relevant row keeps the value that `out` already has.
    """
    for group in range(len(out)):
        own = slice(bounds[group], bounds[group + 1])
        order = _rank_order(scores[own])
        hits = 0.0
        total = 0.0
        start = 0
        while start < len(order):
            end, tied_hits = _tie(scores[own], relevance[own], order, start)
            chance = tied_hits / (end - start)
            # Given that one row of the tie is a hit, this is the chance that another is too.
            other_chance = (tied_hits - 1) / max(end - start - 1, 1)
            for rank in range(start, min(end, top)):
                total += chance * (hits + 1 + (rank - start) * other_chance) / (rank + 1)
            hits += tied_hits
            start = end
        if hits:
            out[group] = total / min(hits, top)
