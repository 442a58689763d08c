"""What the grower asks of a splitter, and what all splitters share."""

from collections.abc import Sequence
from typing import ClassVar, NamedTuple, Protocol

import numpy as np

from ooc_storage.arrays import Array

from ..binning.cuts import Cuts
from ..features.training_set import TrainingSet
from ..kernels.splits import SPLIT, Best, Scoring, scan_categories, scan_histograms
from ..params import Params
from .forest import Forest, Level

BIN_BYTES = 16


class Splitter(Protocol):
    """Finds splits on one round's rows. The booster makes a new one for each round."""

    # As in XGBoost, exact search applies gamma after growing, and the others while growing.
    prunes_afterwards: ClassVar[bool]

    def best_splits(self, forest: Forest, level: Level) -> tuple[Best, Array]:
        """Return each open node's best split, and its sums of gradients and hessians.

        The rows have already descended to this level.
        """


class RoundLimits(NamedTuple):
    """What a splitter may use in one round."""

    tree_features: Array  # Trees by features: whether each tree may use each feature.
    histogram_bytes: int


def scoring_for(params: Params, exponents: tuple[int, int] = (0, 0)) -> Scoring:
    """For sums that are scaled by two to the `exponents`. XGBoost's parameters are float32."""
    settings = (
        params.reg_lambda,
        params.reg_alpha,
        params.max_delta_step or 0,
        params.min_child_weight,
    )
    units = (2.0**-exponent for exponent in exponents)
    return Scoring(*np.array(settings, np.float32).tolist(), *units)


def in_real_units(totals: Array, scoring: Scoring) -> Array:
    return np.asarray(totals[:, :2] * [scoring.gradient_unit, scoring.hessian_unit])


def no_splits(level: Level, data: TrainingSet, params: Params) -> Best:
    splits = np.zeros(len(level.nodes), SPLIT)
    splits["low"], splits["high"] = level.weight_bounds.T
    splits["feature"] = -1
    width = min(params.max_cat_threshold - 1, int(data.category_counts.max()))
    return Best(splits, np.zeros((len(splits), width), np.int32))


def part_of(best: Best, positions: slice | Array) -> Best:
    return Best(best.splits[positions], best.categories[positions])


def best_of(candidates: Sequence[Best]) -> Best:
    """Combine searches over different features. The lower feature wins a tie."""
    best, *others = candidates
    for other in others:
        gain = best.splits["gain"]
        other_gain = other.splits["gain"]
        is_lower = other.splits["feature"] < best.splits["feature"]
        wins = (other_gain > gain) | ((other_gain == gain) & is_lower)
        best.splits[wins] = other.splits[wins]
        best.categories[wins] = other.categories[wins]
    return best


def search_bins(
    histograms: Array,
    features: Array,
    cuts: Cuts,
    allowed: Array,
    data: TrainingSet,
    params: Params,
    scoring: Scoring,
    best: Best,
    totals: Array,
) -> None:
    """Search each node's histogram of `features`, as far as `allowed`, and note its totals."""
    is_category = data.is_category[features]
    directions = data.directions[features]
    numeric = np.ascontiguousarray(allowed & ~is_category)
    scan_histograms(histograms, features, directions, *cuts, numeric, scoring, best.splits, totals)
    for column in np.flatnonzero(is_category & allowed.any(axis=0)).tolist():
        feature = features.item(column)
        span = (cuts.starts.item(column), cuts.starts.item(column + 1))
        search_categories(
            histograms, feature, span, allowed[:, column], params, scoring, best, totals
        )


def search_categories(
    histograms: Array,
    feature: int,
    bins: tuple[int, int],
    allowed: Array,
    params: Params,
    scoring: Scoring,
    best: Best,
    totals: Array,
) -> None:
    """Search one feature, which has a bin for each category and then one for missing values."""
    one_hot = bins[1] - bins[0] - 1 < params.max_cat_to_onehot
    allowed = np.ascontiguousarray(allowed)
    scan_categories(histograms, feature, bins, allowed, one_hot, scoring, best, totals)
