"""The gain of a split, and the tie rule. Every scan hands its candidates to `offer`.

`g` and `h` are sums of gradients and of hessians. Unless stated otherwise they are fixed-point:
int64 multiples of the two units in `Scoring`. A row goes left if its value is below the threshold.
"""

from typing import Any, NamedTuple

import numpy as np

from ooc_storage.arrays import Array
from ooc_storage.runtime.jit import inner_kernel, kernel

Record = Any
_u = np.uint64
_FLOAT32_MAX = float(np.finfo(np.float32).max)
_FLOAT32_TINY = float(np.finfo(np.float32).tiny)
# A gain below this fraction of the children's scores is rounding error. A fixed minimum, such as
# XGBoost's 1e-6, would depend on the scale of the labels and weights.
_ROUNDING = 2.0**-46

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
# The state of one node's scan of one feature. `seen` sums the present values scanned so far, and
# `last_value` is the latest. `update_bound` sets the other four; `padding` is lambda in hessian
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


class Best(NamedTuple):
    """The best split found so far for each node."""

    splits: Array  # (nodes,) SPLIT records.
    categories: Array  # (nodes, width) int32. A node's first `category_count` codes go right.


@inner_kernel
def leaf_weight(g: float, h: float, scoring: Scoring) -> float:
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
        out[node] = leaf_weight(sums[node, 0], sums[node, 1], scoring)


@inner_kernel
def _score(g_units: int, h_units: int, node: Record, scoring: Scoring) -> tuple[float, float]:
    """Return twice the loss reduction of a leaf with these sums, and the leaf's weight.

    The weight is clipped to the bounds in `node`, a SPLIT record.
    """
    g = g_units * scoring.gradient_unit
    h = h_units * scoring.hessian_unit
    w = min(max(leaf_weight(g, h, scoring), node.low), node.high)
    return -(2 * g * w + (h + scoring.reg_lambda) * w * w + 2 * scoring.reg_alpha * abs(w)), w


@inner_kernel
def split_gain(g: int, h: int, total: tuple[int, int], node: Record, scoring: Scoring) -> float:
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


@inner_kernel
def update_bound(scan: Record, best: Record, scoring: Scoring) -> None:
    """Set the terms in `scan` that `may_win` uses, from the node's totals and best gain so far.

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


@inner_kernel
def may_win(scan: Record, left_g: int, left_h: int) -> bool:
    """Return False if a split with these left sums cannot match the best gain so far.

    This tests an upper bound of `split_gain` that needs no division, and rejects most candidates.
    Any change that can raise a gain must raise this bound too.
    """
    left_mass = left_h + scan.padding
    deviation = left_g - scan.slope * left_mass
    return deviation * deviation >= scan.reach * left_mass * (scan.mass - left_mass)


@inner_kernel
def boundary_may_win(scan: Record, g: int, h: int) -> bool:
    """Apply `may_win` to left sums `g`, `h`, with the missing values on either side."""
    if may_win(scan, g, h):
        return True
    return scan.missing_h != 0 and may_win(scan, g + scan.missing_g, h + scan.missing_h)


@inner_kernel
def run_may_win(scan: Record, g: int, h: int, run: tuple[int, int, int, int]) -> bool:
    """Return False if `boundary_may_win` rejects every boundary in a run of rows or bins.

    `g` and `h` are the left sums before the run. `run` has its own two sums, and then those of only
    its positive values, which bound every boundary's sums by a box. The sums that are rejected fill
    an ellipse, and that holds the box if it holds the four corners.
    """
    if scan.reach < 0:  # Then they fill no ellipse.
        return True
    run_g, run_h, rising_g, rising_h = run
    for corner_g in (g + run_g - rising_g, g + rising_g):
        for corner_h in (h + run_h - rising_h, h + rising_h):
            if boundary_may_win(scan, corner_g, corner_h):
                return True
    return False


@inner_kernel
def offer(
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
    gain = split_gain(left[0], left[1], total, best, scoring)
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


@inner_kernel
def offer_sides(
    scan: Record, best: Record, feature: int, threshold: np.float32, right: bool, scoring: Scoring
) -> None:
    """Offer the split whose left child is the rows scanned so far, and refresh the gain bound.

    Missing values are tried on the left, and also on the right if `right` is true.
    """
    total = (scan.total_g, scan.total_h)
    g = scan.seen_g
    h = scan.seen_h
    if right:
        offer(best, feature, threshold, False, (g, h), total, scoring)
    offer(best, feature, threshold, True, (g + scan.missing_g, h + scan.missing_h), total, scoring)
    update_bound(scan, best, scoring)
