"""Drawing rows with chances that follow their gradients."""

from typing import NamedTuple

import numpy as np

from ooc_storage.arrays import Array
from ooc_storage.runtime.jit import kernel

_u = np.uint64
_f = np.float32
_DRAW_BITS = 24  # What a float32 holds exactly.
_FLOAT32_MAX = float(np.finfo(np.float32).max)


class Rule(NamedTuple):
    """A row above the threshold is always drawn, and one below it with `base + score / divisor`."""

    threshold: float
    tie_chance: float
    base: float
    divisor: float


@kernel
def score_rows(derivatives: Array, hessian_weight: float, scores: Array) -> None:
    """The root of g^2 + `hessian_weight` h^2, summed over the outputs."""
    scores[:] = 0
    for output in range(derivatives.shape[1]):
        gradients = derivatives[0, output]
        hessians = derivatives[1, output]
        if hessian_weight == 0:
            for row in range(len(scores)):
                scores[row] += abs(gradients[row])
            continue
        for row in range(len(scores)):
            g = np.float64(gradients[row])
            h = np.float64(hessians[row])
            scores[row] += _f(np.sqrt(g * g + hessian_weight * h * h))


@kernel
def one_side_rule(scores: Array, weights: Array, share: float, other_chance: float) -> Rule:
    """Draw `share` of the rows: the top ones for sure, and the others with `other_chance`.

    The scores fall, and their weights add up to 1.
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


@kernel
def proportional_rule(scores: Array, weights: Array, share: float) -> Rule:
    """Draw `share` of the rows with chances in proportion to their scores, but at most 1."""
    tails = np.zeros(len(scores) + 1)
    for at in range(len(scores) - 1, -1, -1):
        tails[at] = tails[at + 1] + scores[at] * weights[at]
    for at in range(len(scores)):
        if 0 < scores[at] * share <= tails[at]:
            divisor = min(tails[at] / share, _FLOAT32_MAX)
            return Rule(divisor, 1.0, 0.0, divisor)
        share -= weights[at]
    return Rule(0.0, 0.0, 0.0, np.inf)  # There is room for every row that has a gradient.


@kernel
def _chance(score: np.float32, rule: Rule) -> np.float32:
    below = _f(rule.base) + score / _f(rule.divisor)
    tied_or_below = _f(rule.tie_chance) if score == _f(rule.threshold) else below
    return _f(1) if score > _f(rule.threshold) else tied_or_below


@kernel
def mean_chances(scores: Array, rule: Rule, out: Array) -> None:
    for line in range(len(scores)):
        total = 0.0
        for score in scores[line]:
            total += float(_chance(score, rule))
        out[line] = total / scores.shape[1]


@kernel
def draw_factors(scores: Array, rule: Rule, draws: Array, factors: Array) -> None:
    """Zero for a row that is left out, and one over its chance for a row that is drawn."""
    for row in range(len(scores)):
        chance = _chance(scores[row], rule)
        draw = _f(np.int32(draws[row] >> (32 - _DRAW_BITS)) + np.int32(1))
        factors[row] = _f(1) / chance if draw <= chance * _f(1 << _DRAW_BITS) else _f(0)


@kernel
def list_drawn(factors: Array, rows: Array) -> int:
    count = _u(0)
    for row in range(_u(len(factors))):
        rows[count] = row
        count += _u(factors[row] != 0)
    return int(count)


@kernel
def take_scaled(derivatives: Array, rows: Array, factors: Array, out: Array) -> None:
    for part in range(2):
        for output in range(derivatives.shape[1]):
            source = derivatives[part, output]
            target = out[part, output]
            for at in range(len(rows)):
                target[at] = source[rows[at]] * factors[rows[at]]
