"""Which features each tree, level and node may split on."""

import numpy as np

from ooc_storage.arrays import Array

from ..params import Params
from ..rows.draws import Purpose, raw_draws
from .forest import Forest, Level


class ColumnSampler:
    """A round's features: those of a level are drawn from the tree's, a node's from the level's."""

    def __init__(self, params: Params, round_number: int, trees: int, features: Array) -> None:
        self._params = params
        self._round = round_number
        everything = np.tile(features, (trees, 1))
        self.tree_features = self._thin(everything, params.colsample_bytree, Purpose.TREE, 0)

    def level(self, forest: Forest, nodes: Array, depth: int) -> Level:
        params = self._params
        trees = forest.tree_of[nodes]
        masks = self._thin(self.tree_features, params.colsample_bylevel, Purpose.LEVEL, depth)
        bounds = forest.weight_bounds[nodes]
        if params.colsample_bynode == 1:
            return Level(depth, nodes, masks, masks, trees, bounds)
        by_node = self._thin(masks[trees], params.colsample_bynode, Purpose.NODE, depth)
        return Level(depth, nodes, masks, by_node, np.arange(len(nodes)), bounds)

    def _thin(self, masks: Array, share: float, purpose: Purpose, depth: int) -> Array:
        if share == 1:
            return masks
        available = int(masks[0].sum())
        # XGBoost's count, including its float32 product.
        kept = max(1, int(np.float32(share) * np.float32(available)))
        thinned = np.zeros_like(masks)
        for line, mask in enumerate(masks):
            draws = raw_draws(
                self._params.seed, purpose, self._round, depth << 40 | line, available
            )
            thinned[line, np.flatnonzero(mask)[np.argsort(draws)[:kept]]] = True
        return thinned
