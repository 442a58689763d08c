"""Row sampling by gradient size: GOSS and gradient-based sampling.

A row's score is the size of its gradient, and a `Rule` turns that into a sampling probability.
`derivatives` is (2, outputs, rows): the gradients, then the hessians.
"""

from typing import NamedTuple

import numpy as np

from ooc_storage.arrays import Array
from ooc_storage.runtime.jit import allocating_kernel, inner_kernel, kernel

_u = np.uint64
_f = np.float32
_DRAW_BITS = 24  # What a float32 holds exactly.
_FLOAT32_MAX = float(np.finfo(np.float32).max)


class Rule(NamedTuple):
    """A row's sampling probability as a function of its score."""

    threshold: float  # A row that scores above this is always drawn.
    tie_chance: float  # The probability for a score equal to the threshold.
    base: float  # Below the threshold, the probability is `base + score / divisor`.
    divisor: float  # Infinite if that probability does not depend on the score.


@kernel
def score_rows(
    derivatives: Array, hessian_weight: float, output_weights: Array, scores: Array
) -> None:
    """Write sqrt(g^2 + hessian_weight * h^2), summed over the outputs, to `scores` (rows,).

    Each output's term is multiplied by its float32 weight in `output_weights`.
    """
    scores[:] = 0
    for output in range(derivatives.shape[1]):
        gradients = derivatives[0, output]
        hessians = derivatives[1, output]
        weight = output_weights[output]
        if hessian_weight == 0:
            for row in range(len(scores)):
                scores[row] += weight * abs(gradients[row])
            continue
        for row in range(len(scores)):
            g = np.float64(gradients[row])
            h = np.float64(hessians[row])
            scores[row] += weight * _f(np.sqrt(g * g + hessian_weight * h * h))


@kernel
def one_side_rule(scores: Array, weights: Array, share: float, other_chance: float) -> Rule:
    """Return the GOSS rule that samples the fraction `share` of the rows.

    The highest-scoring rows are always drawn, and the others with probability `other_chance`.
    `scores` must descend. `weights` sum to 1, and give the fraction of rows at each score.
    """
    top = (share - other_chance) / (1 - other_chance)
    above = 0.0
    at = 0
    while True:
        threshold = scores[at]
        tied = weights[at]
        at += 1
        while at < len(scores) and scores[at] == threshold:
            tied = tied + weights[at]
            at = at + 1
        if above + tied >= top or at == len(scores):
            tie_chance = other_chance + (1 - other_chance) * min((top - above) / tied, 1.0)
            return Rule(np.float64(threshold), tie_chance, other_chance, np.inf)
        above += tied


@allocating_kernel
def proportional_rule(scores: Array, weights: Array, share: float) -> Rule:
    """Return the rule that samples `share` of the rows in proportion to their scores.

    Probabilities are capped at 1. `scores` and `weights` are as in `one_side_rule`.
    """
    tails = np.zeros(len(scores) + 1)
    for at in range(len(scores) - 1, -1, -1):
        tails[at] = tails[at + 1] + scores[at] * weights[at]
    for at in range(len(scores)):
        if 0 < scores[at] * share <= tails[at]:
            divisor = min(tails[at] / share, _FLOAT32_MAX)
            return Rule(divisor, 1.0, 0.0, divisor)
        share -= weights[at]
    return Rule(0.0, 0.0, 0.0, np.inf)  # There is room for every row that has a gradient.


@inner_kernel
def _chance(score: np.float32, rule: Rule) -> np.float32:
    below = _f(rule.base) + score / _f(rule.divisor)
    tied_or_below = _f(rule.tie_chance) if score == _f(rule.threshold) else below
    return _f(1) if score > _f(rule.threshold) else tied_or_below


@kernel
def mean_chances(scores: Array, rule: Rule, out: Array) -> None:
    """Write each block's mean sampling probability to `out`, from `scores` (blocks, strata)."""
    for block in range(len(scores)):
        total = 0.0
        for score in scores[block]:
            total += float(_chance(score, rule))
        out[block] = total / scores.shape[1]


@kernel
def draw_factors(scores: Array, rule: Rule, draws: Array, factors: Array) -> None:
    """Sample rows: write 1 / probability to `factors` for a drawn row, and 0 for any other.

    `draws` holds uniform random uint32 values. All three arrays are (rows,).
    """
    for row in range(len(scores)):
        chance = _chance(scores[row], rule)
        draw = _f(np.int32(draws[row] >> (32 - _DRAW_BITS)) + np.int32(1))
        factors[row] = _f(1) / chance if draw <= chance * _f(1 << _DRAW_BITS) else _f(0)


@kernel
def list_drawn(factors: Array, rows: Array) -> int:
    """Write the indices of the nonzero `factors` to `rows`, and return their count.

    `rows` must be as long as `factors`.
    """
    count = _u(0)
    for row in range(_u(len(factors))):
        rows[count] = row
        count += _u(factors[row] != 0)
    return int(count)


@kernel
def take_scaled(derivatives: Array, rows: Array, factors: Array, out: Array) -> None:
    """Write `derivatives[:, :, rows] * factors[rows]` to `out` (2, outputs, len(rows))."""
    for part in range(2):
        for output in range(derivatives.shape[1]):
            source = derivatives[part, output]
            target = out[part, output]
            for at in range(len(rows)):
                target[at] = source[rows[at]] * factors[rows[at]]
