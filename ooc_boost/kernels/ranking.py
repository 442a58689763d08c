"""Loops over the groups of a ranking task. Rows with equal scores keep their order."""

import math
from typing import NamedTuple

import numpy as np

from ooc_storage.arrays import Array
from ooc_storage.jit import kernel

_MIN_CURVATURE, _SCORE_PADDING = 1e-16, 0.01
_LOWEST_EXPONENT = -700.0


class Pairing(NamedTuple):
    top: int  # Each pair has a row among this many of the best scored.
    by_ndcg: bool  # A pair counts by what swapping it does to NDCG,
    by_distance: bool  # and less, the further apart its scores are.
    is_normalised: bool  # A group's total pull grows only as a logarithm.


@kernel
def _ranks(scores: Array) -> Array:
    return np.argsort(-scores, kind="mergesort")


@kernel
def _discounts(bounds: Array) -> Array:
    longest = 0
    for group in range(len(bounds) - 1):
        longest = max(longest, bounds[group + 1] - bounds[group])
    discounts = np.empty(longest)
    for rank in range(longest):
        discounts[rank] = 1 / np.log2(rank + 2.0)
    return discounts


@kernel
def _dcg(gains: Array, order: Array, discounts: Array, top: int) -> float:
    total = 0.0
    for rank in range(min(top, len(order))):
        total += gains[order[rank]] * discounts[rank]
    return total


@kernel
def _ideal_dcg(gains: Array, discounts: Array, top: int) -> float:
    return _dcg(gains, _ranks(gains.astype(np.float32)), discounts, top)


@kernel
def _add_pairs(
    ranked: Array, discounts: Array, scale: float, pairing: Pairing, sums: Array
) -> float:
    """`ranked` has the scores, their exponentials and the gains. The result is the total pull."""
    scores, odds, gains, pull = ranked[0], ranked[1], ranked[2], 0.0
    by_distance = pairing.by_distance and scores[0] != scores[-1]
    for upper in range(min(pairing.top, len(scores))):
        for lower in range(upper + 1, len(scores)):
            lead = gains[upper] - gains[lower]
            if lead == 0:
                continue
            weight = scale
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
            pull += 2 * abs(gradient)
    return pull


@kernel
def lambdas(
    scores: Array, gains: Array, bounds: Array, pairing: Pairing, gradients: Array, hessians: Array
) -> None:
    discounts = _discounts(bounds)
    for group in range(len(bounds) - 1):
        first, end = bounds[group], bounds[group + 1]
        order = first + _ranks(scores[first:end])
        ranked, sums = np.empty((3, end - first)), np.zeros((2, end - first))
        for rank, row in enumerate(order):
            exponent = max(np.float64(scores[row]) - scores[order[0]], _LOWEST_EXPONENT)
            ranked[0, rank], ranked[2, rank] = scores[row], gains[row]
            ranked[1, rank] = math.exp(exponent)
        ideal = _ideal_dcg(gains[first:end], discounts, pairing.top) if pairing.by_ndcg else 1.0
        pull = _add_pairs(ranked, discounts, 1 / ideal, pairing, sums) if ideal > 0 else 0.0
        factor = np.log2(1 + pull) / pull if pairing.is_normalised and pull > 0 else 1.0
        for rank, row in enumerate(order):
            gradients[row], hessians[row] = factor * sums[0, rank], factor * sums[1, rank]


@kernel
def ndcg(scores: Array, gains: Array, bounds: Array, top: int, out: Array) -> None:
    """Here and below, a group without a relevant row keeps what `out` has."""
    discounts = _discounts(bounds)
    for group in range(len(out)):
        first, end = bounds[group], bounds[group + 1]
        ideal = _ideal_dcg(gains[first:end], discounts, top)
        if ideal > 0:
            out[group] = _dcg(gains[first:end], _ranks(scores[first:end]), discounts, top) / ideal


@kernel
def average_precision(
    scores: Array, is_relevant: Array, bounds: Array, top: int, out: Array
) -> None:
    for group in range(len(out)):
        hits, total = 0, 0.0
        for rank, row in enumerate(_ranks(scores[bounds[group] : bounds[group + 1]])):
            if is_relevant[bounds[group] + row]:
                hits += 1
                total += hits / (rank + 1) if rank < top else 0.0
        if hits:
            out[group] = total / min(hits, top)
