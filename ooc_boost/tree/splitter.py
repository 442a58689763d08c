"""The splitter interface, and the helpers that all splitters share."""

from collections.abc import Sequence
from typing import ClassVar, Protocol

import numpy as np

from ooc_storage.arrays import Array

from ..binning.cuts import Cuts
from ..features.training_set import TrainingSet
from ..kernels.histogram_scans import scan_categories, scan_histograms
from ..kernels.splits import SCAN, SPLIT, Best, Scoring
from ..params import Params
from .forest import Forest, Level

BIN_BYTES = 16  # A histogram bin holds two int64 sums: of gradients and of hessians.


class Splitter(Protocol):
    """Finds splits on one round's rows. The booster makes a new one for each round."""

    # As in XGBoost, exact search applies gamma after growing, and the others while growing.
    prunes_afterwards: ClassVar[bool]

    def best_splits(self, forest: Forest, level: Level, room: int) -> tuple[Best, Array]:
        """Return each open node's best split, and its sums of gradients and hessians.

        The sums have shape (nodes, 2). The rows must already have descended to this level. The
        search may take `room` bytes for its histograms.
        """


def scoring_for(params: Params, exponents: tuple[int, int] = (0, 0)) -> Scoring:
    """Return the settings of the gain, for fixed-point sums at the scale `exponents`.

    The parameters are rounded to float32, as XGBoost's are.
    """
    settings = (
        params.reg_lambda,
        params.reg_alpha,
        params.max_delta_step or 0,
        params.min_child_weight,
    )
    reg_lambda, reg_alpha, max_delta_step, min_child_weight = np.array(
        settings, np.float32
    ).tolist()
    return Scoring(
        reg_lambda=reg_lambda,
        reg_alpha=reg_alpha,
        max_delta_step=max_delta_step,
        min_child_weight=min_child_weight,
        gradient_unit=2.0 ** -exponents[0],
        hessian_unit=2.0 ** -exponents[1],
    )


def in_real_units(totals: Array, scoring: Scoring) -> Array:
    """Convert the nodes' fixed-point sums of gradients and hessians to floats, as (nodes, 2)."""
    return np.asarray(totals[:, :2] * [scoring.gradient_unit, scoring.hessian_unit])


def no_splits(level: Level, data: TrainingSet, params: Params) -> Best:
    """Return the `Best` that a search starts from: no split yet for any of the level's nodes."""
    splits = np.zeros(len(level.nodes), SPLIT)
    splits["low"], splits["high"] = level.weight_bounds.T
    splits["feature"] = -1
    width = most_split_categories(params, int(data.category_counts.max()))
    return Best(splits, np.zeros((len(splits), width), np.int32))


def most_split_categories(params: Params, categories: int) -> int:
    """Return how many of a feature's `categories` one split can send to the right."""
    return min(params.max_cat_threshold - 1, categories)


def part_of(best: Best, positions: slice | Array) -> Best:
    """Return the entries of `best` at `positions`. A slice gives views, which a search can fill."""
    return Best(best.splits[positions], best.categories[positions])


def best_of(candidates: Sequence[Best]) -> Best:
    """Merge searches over different features into the first one. The lower feature wins a tie."""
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
    """Search some nodes' histograms, and update `best` wherever a split improves on it.

    Args:
        histograms: Fixed-point sums, of shape (nodes, bins, 2), laid out like `cuts.edges`.
        features: The features that `cuts` describes, in the same order.
        cuts: Their bin edges.
        allowed: Whether each node may split on each feature, of shape (nodes, features).
        data: Gives each feature's kind and monotone direction.
        params: Gives `max_cat_to_onehot`.
        scoring: The settings of the gain, and the units of the sums.
        best: Each node's best split so far.
        totals: Receives each node's fixed-point sums, of shape (nodes, 2).
    """
    is_category = data.is_category[features]
    directions = data.directions[features]
    numeric = np.ascontiguousarray(allowed & ~is_category)
    scan_histograms(
        histograms=histograms,
        features=features,
        directions=directions,
        edges=cuts.edges,
        starts=cuts.starts,
        allowed=numeric,
        scoring=scoring,
        splits=best.splits,
        totals=totals,
        spare=np.empty(1, SCAN),
    )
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
    """Search one categorical feature, as `search_bins` does.

    `bins` is the start and stop of the feature's bins: one for each category, and then one for
    missing values. `allowed` has shape (nodes,).
    """
    categories = bins[1] - bins[0] - 1
    most_right = max(1, min(best.categories.shape[1], categories - 1))
    scan_categories(
        histograms=histograms,
        feature=feature,
        bins_range=bins,
        allowed=np.ascontiguousarray(allowed),
        one_hot=categories < params.max_cat_to_onehot,
        scoring=scoring,
        best=best,
        totals=totals,
        weights=np.empty(categories, np.float32),
        orders=np.empty((2, most_right), np.int32),
    )
