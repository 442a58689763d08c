"""The one grower: it decides which nodes split, and knows nothing of how splits are found."""

import numpy as np

from ooc_storage.arrays import FLOAT32_MAX, Array
from ooc_storage.errors import InputError

from ..kernels.splits import leaf_weights
from ..model.tree import Tree
from ..params import Params
from ..search.base import SplitSearch, part_of, scoring_for
from ..search.forest import Forest
from ..search.sampling import ColumnSampler
from .leaf_limit import LeafLimit


def grow_round(
    search: SplitSearch, params: Params, number: int, outputs: int, has_missing: Array
) -> list[Tree]:
    """Grow one tree for each output, level by level.

    Under a leaf limit, a level makes every split that may yet be among the chosen ones. Those that
    deeper splits displace are undone at the end, so best-first growth takes one search a level.
    """
    sampler = ColumnSampler(params, number, outputs, len(has_missing))
    search.begin_round(number, sampler.tree_features)
    forest, nodes = Forest(outputs), np.arange(outputs)
    gamma = float(np.float32(params.gamma))
    limit = LeafLimit(forest, params)
    for depth in range(params.depth_limit):
        best, sums = search.best_splits(forest, sampler.level(forest, nodes, depth))
        forest.sums[nodes] = sums
        expands = best.splits["feature"] >= 0
        if not search.prunes_afterwards:
            expands &= best.splits["gain"] >= gamma
        if params.max_leaves:
            expands = limit.admit(np.where(expands, best.splits["gain"], 0))
        if not expands.any():
            break
        best = part_of(best, expands)
        _direct_unseen_missing(best.splits, has_missing)
        nodes = forest.split(nodes[expands], best)
    forest.undo(limit.displaced())
    if search.prunes_afterwards:
        forest.prune(gamma)
    _set_weights(forest, params)
    search.end_round(forest)
    return forest.trees()


def _direct_unseen_missing(splits: Array, has_missing: Array) -> None:
    """Where training saw no missing value, one goes the way of zero, or of most of the weight."""
    usual_way = np.where(
        splits["category_count"] > 0,
        splits["left_h"] >= splits["right_h"],
        splits["threshold"] > 0,
    )
    learned = has_missing[splits["feature"]]
    splits["default_left"] = np.where(learned, splits["default_left"], usual_way)


def _set_weights(forest: Forest, params: Params) -> None:
    weights = np.empty(len(forest.nodes))
    leaf_weights(forest.sums, scoring_for(params), weights)
    if np.abs(weights).max() * max(1, params.learning_rate) > FLOAT32_MAX:
        raise InputError("A leaf's value overflowed float32. Raise lambda or set max_delta_step.")
    forest.nodes["weight"] = weights
    forest.nodes["value"] = forest.nodes["weight"] * np.float32(params.learning_rate)
    forest.nodes["cover"] = np.minimum(forest.sums[:, 1], FLOAT32_MAX)
