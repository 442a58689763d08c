"""The one grower: it decides which nodes split, and knows nothing of how splits are found."""

from dataclasses import dataclass

import numpy as np

from ooc_storage.arrays import FLOAT32_MAX, Array
from ooc_storage.errors import InputError

from ..ensemble.tree import NO_CHILD, Tree
from ..features.training_set import TrainingSet
from ..kernels.splits import leaf_weights
from ..params import Params
from ..rows.gradients import Gradients
from .column_sampling import ColumnSampler
from .constraints import Constraints
from .forest import Forest
from .leaf_limit import LeafLimit
from .splitter import Splitter, part_of, scoring_for


@dataclass(frozen=True)
class Grower:
    data: TrainingSet
    splitter: Splitter
    gradients: Gradients
    constraints: Constraints
    params: Params

    def grow_round(self, number: int) -> list[Tree]:
        """Grow one tree for each output, level by level.

        Under a leaf limit, a level makes every split that may yet be among the chosen ones. Those
        that deeper splits displace are undone at the end, so best-first growth takes one search a
        level.
        """
        splitter = self.splitter
        params = self.params
        outputs = self.gradients.outputs
        sampler = ColumnSampler(params, number, outputs, self.constraints.features)
        splitter.begin_round(number, sampler.tree_features)
        forest = Forest(outputs)
        nodes = np.arange(outputs)
        gamma = float(np.float32(params.gamma))
        limit = LeafLimit(forest, params)
        for depth in range(params.depth_limit):
            level = self.constraints.restrict(sampler.level(forest, nodes, depth), forest)
            if not level.used_features.any():
                break
            best, sums = splitter.best_splits(forest, level)
            if not depth:
                forest.sums[nodes] = sums
            expands = best.splits["feature"] >= 0
            if not splitter.prunes_afterwards:
                expands &= best.splits["gain"] >= gamma
            if params.max_leaves:
                expands = limit.admit(np.where(expands, best.splits["gain"], 0))
            if not expands.any():
                break
            best = part_of(best, expands)
            _direct_unseen_missing(best.splits, self.data.missing > 0)
            nodes = forest.split(nodes[expands], best)
            if self.constraints.directions.any():
                self.constraints.separate(forest, nodes, self._weights(forest, nodes))
        forest.undo(limit.displaced())
        if splitter.prunes_afterwards:
            forest.prune(gamma)
        self._set_values(forest)
        splitter.end_round(forest)
        return forest.trees()

    def _weights(self, forest: Forest, nodes: Array) -> Array:
        weights = np.empty(len(nodes))
        leaf_weights(forest.sums[nodes], scoring_for(self.params), weights)
        return np.clip(weights, *forest.weight_bounds[nodes].T)

    def _refit(self, forest: Forest, weights: Array) -> None:
        owners = forest.owners()
        leaves = np.unique(owners[forest.nodes["left"][owners] == NO_CHILD])
        sets = leaves.searchsorted(owners).astype(np.uint32)
        quantiles = self.gradients.residual_quantiles(
            sets, lambda: self.splitter.row_nodes(forest), self.data.pool
        )
        weights[leaves] = np.clip(quantiles[: len(leaves)], *forest.weight_bounds[leaves].T)

    def _set_values(self, forest: Forest) -> None:
        weights = self._weights(forest, np.arange(len(forest.nodes)))
        rate = self.params.learning_rate
        if self.gradients.quantile is not None:
            self._refit(forest, weights)
        weights = self.gradients.leaf_weights(weights)
        if step := self.params.max_delta_step:
            weights = np.clip(weights, -step, step)
        if np.abs(weights).max() * max(1, rate) > FLOAT32_MAX:
            raise InputError(
                "A leaf's value overflowed float32. Raise lambda or set max_delta_step."
            )
        forest.nodes["weight"] = weights
        forest.nodes["value"] = forest.nodes["weight"] * np.float32(rate)
        forest.nodes["value"] += self.gradients.take_pending_intercept()
        forest.nodes["cover"] = np.minimum(forest.sums[:, 1], FLOAT32_MAX)


def _direct_unseen_missing(splits: Array, has_missing: Array) -> None:
    """Where training saw no missing value, one goes the way of zero, or of most of the weight."""
    usual_way = np.where(
        splits["category_count"] > 0,
        splits["left_h"] >= splits["right_h"],
        splits["threshold"] > 0,
    )
    learned = has_missing[splits["feature"]]
    splits["default_left"] = np.where(learned, splits["default_left"], usual_way)
