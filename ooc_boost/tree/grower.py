"""The grower of all tree methods. It decides which nodes split, and a splitter finds how."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ooc_storage.arrays import FLOAT32_MAX, Array
from ooc_storage.errors import InputError

from ..ensemble.tree import ARRAY_OVERHEAD_BYTES, NO_CHILD
from ..features.training_set import TrainingSet
from ..kernels.splits import SPLIT, leaf_weights
from ..params import Params
from .column_sampling import ColumnSampler
from .constraints import Constraints
from .forest import FOREST_NODE_BYTES, Forest, ForestSize
from .leaf_limit import LEAF_LIMIT_NODE_BYTES, LeafLimit
from .row_set import RowSet, TrainingRows
from .splitter import Splitter, most_split_categories, part_of, scoring_for


@dataclass(frozen=True)
class Grower:
    """Turns the splits that a splitter offers into trees, under the parameters' rules."""

    data: TrainingSet
    outputs: int
    constraints: Constraints
    params: Params

    def grow(
        self,
        rows: RowSet,
        splitter: Splitter,
        columns: ColumnSampler,
        make_room: Callable[[ForestSize], int],
    ) -> Forest:
        """Grow one tree for each output, level by level. Their leaves have no values yet.

        Before each level, `make_room` reserves memory for the nodes, and returns the bytes that
        the splitter may take.

        Under a leaf limit, a level makes every split that may yet be among the chosen ones. Those
        that deeper splits displace are undone at the end, so best-first growth takes one search a
        level.
        """
        params = self.params
        outputs = self.outputs
        forest = Forest(outputs)
        nodes = np.arange(outputs)
        gamma = float(np.float32(params.gamma))
        limit = LeafLimit(forest, params)
        for depth in range(params.depth_limit):
            room = make_room(ForestSize(len(nodes), nodes=len(forest.nodes) + 2 * len(nodes)))
            level = self.constraints.restrict(columns.level(forest, nodes, depth), forest)
            if not level.used_features.any():
                break
            rows.descend(forest, level)
            best, sums = splitter.best_splits(forest, level, room)
            if depth == 0:  # Every other node gets its sums from its parent's split.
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
        return forest

    def set_leaf_values(self, forest: Forest, rows: TrainingRows[RowSet], rate: float) -> None:
        """Give every node its weight, its value after the learning `rate`, and its cover."""
        weights = self._weights(forest, np.arange(len(forest.nodes)))
        if rows.gradients.refits_leaves:
            self._refit(forest, rows, weights)
        weights = rows.gradients.leaf_weights(weights)
        max_step = self.params.max_delta_step
        if max_step:
            weights = np.clip(weights, -max_step, max_step)
        if np.abs(weights).max() * max(1, rate) > FLOAT32_MAX:
            raise InputError(
                "A leaf's value overflowed float32. Raise lambda or set max_delta_step."
            )
        forest.nodes["weight"] = weights
        forest.nodes["value"] = forest.nodes["weight"] * np.float32(rate)
        forest.nodes["value"] += rows.gradients.take_pending_intercepts()[forest.tree_of]
        forest.nodes["cover"] = np.minimum(forest.sums[:, 1], FLOAT32_MAX)

    def _weights(self, forest: Forest, nodes: Array) -> Array:
        """Return the regularised Newton step of each of `nodes`, clipped to its weight bounds."""
        weights = np.empty(len(nodes))
        leaf_weights(forest.sums[nodes], scoring_for(self.params), weights)
        low, high = forest.weight_bounds[nodes].T
        return np.clip(weights, low, high)

    def _refit(self, forest: Forest, rows: TrainingRows[RowSet], weights: Array) -> None:
        """Set each leaf's weight to the objective's quantile of its rows' residuals."""
        owners = forest.owners()
        leaves = np.unique(owners[forest.nodes["left"][owners] == NO_CHILD])
        sets = leaves.searchsorted(owners).astype(np.uint32)
        quantiles = rows.gradients.residual_quantiles(
            sets, forest.tree_of[leaves], lambda: rows.row_nodes(forest), self.data.pool
        )
        low, high = forest.weight_bounds[leaves].T
        weights[leaves] = np.clip(quantiles, low, high)


def shared_bytes(forest: ForestSize, params: Params, features: int, categories: int) -> int:
    """Return the memory that growing `forest` takes once, whatever the number of threads.

    `categories` is the most that any of the `features` has.
    """
    # The forest's arrays are copied to make them longer, and the finished trees are another copy.
    node_bytes = 3 * FOREST_NODE_BYTES
    if params.max_leaves:
        node_bytes += LEAF_LIMIT_NODE_BYTES
    if categories:
        split_bytes = ARRAY_OVERHEAD_BYTES + 4 * most_split_categories(params, categories)
        node_bytes += split_bytes // 2  # Every other node is a split.
    total = forest.nodes * node_bytes + thread_bytes(forest, params, categories)
    if params.colsample_bynode < 1 or params.interaction_constraints:
        total += 2 * forest.open_nodes * features  # Each node's mask of features, and a copy.
    return total


def thread_bytes(forest: ForestSize, params: Params, categories: int) -> int:
    """Return the memory of one `Best` for the open nodes, which each thread may fill."""
    return forest.open_nodes * (SPLIT.itemsize + 4 * most_split_categories(params, categories))


def _direct_unseen_missing(splits: Array, has_missing: Array) -> None:
    """Set the default direction of the splits whose feature has no missing value in training.

    A numeric split treats a missing value as 0. A categorical one sends it to the child with the
    larger sum of hessians.
    """
    goes_left = np.where(
        splits["category_count"] > 0,
        splits["left_h"] >= splits["right_h"],
        splits["threshold"] > 0,
    )
    learned = has_missing[splits["feature"]]
    splits["default_left"] = np.where(learned, splits["default_left"], goes_left)
