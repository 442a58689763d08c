"""Which features each tree, level and node may split on."""

import numpy as np

from ooc_storage.arrays import Array

from ..params import Params
from ..rows.draws import Purpose, raw_draws
from .forest import Forest, Level

# A draw's index has the depth above this many bits, and the tree or node in them.
_DEPTH_SHIFT = 40


class ColumnSampler:
    """Draws a round's features: a level's from its tree's, and a node's from its level's.

    `features` is a mask of those that the model may use. `tree_features` holds each tree's draw
    from them, as a mask of shape (trees, features).
    """

    def __init__(self, params: Params, round_number: int, trees: int, features: Array) -> None:
        self._params = params
        self._round = round_number
        everything = np.tile(features, (trees, 1))
        self.tree_features = self._thin(everything, params.colsample_bytree, Purpose.TREE, 0)

    def level(self, forest: Forest, nodes: Array, depth: int) -> Level:
        """Return the `Level` of the open `nodes`, with the features that each may split on."""
        params = self._params
        trees = forest.tree_of[nodes]
        masks = self._thin(self.tree_features, params.colsample_bylevel, Purpose.LEVEL, depth)
        bounds = forest.weight_bounds[nodes]
        if params.colsample_bynode == 1:
            feature_masks = masks
            mask_of_node = trees
        else:
            feature_masks = self._thin(masks[trees], params.colsample_bynode, Purpose.NODE, depth)
            mask_of_node = np.arange(len(nodes))
        return Level(
            depth=depth,
            nodes=nodes,
            tree_masks=masks,
            feature_masks=feature_masks,
            mask_of_node=mask_of_node,
            weight_bounds=bounds,
        )

    def _thin(self, masks: Array, share: float, purpose: Purpose, depth: int) -> Array:
        """Keep a random `share` of each mask's features. All the masks must mark equally many."""
        if share == 1:
            return masks
        available = int(masks[0].sum())
        # XGBoost's count, including its float32 product.
        kept = max(1, int(np.float32(share) * np.float32(available)))
        thinned = np.zeros_like(masks)
        for number, mask in enumerate(masks):
            index = (depth << _DEPTH_SHIFT) | number
            draws = raw_draws(self._params.seed, purpose, self._round, index, available)
            chosen = np.argsort(draws)[:kept]
            thinned[number, np.flatnonzero(mask)[chosen]] = True
        return thinned
