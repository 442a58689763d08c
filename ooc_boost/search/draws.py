"""Random draws, keyed on the seed and on what they are for, so that no order of work matters."""

from enum import IntEnum

import numpy as np

from ooc_storage.arrays import Array

from ..params import Params
from .forest import Forest, Level


class _Purpose(IntEnum):
    ROWS = 0
    TREE = 1
    LEVEL = 2
    NODE = 3


def _draws(seed: int, purpose: _Purpose, round_number: int, index: int, count: int) -> Array:
    """Raw PCG64 output, which NumPy keeps the same from version to version."""
    sequence = np.random.SeedSequence(seed % 2**64, spawn_key=(purpose, round_number, index))
    return np.random.PCG64(sequence).random_raw(count)


def row_draws(seed: int, round_number: int, block: int, rows: int) -> Array:
    """A uniform uint32 for each row of a block."""
    return _draws(seed, _Purpose.ROWS, round_number, block, (rows + 1) // 2).view(np.uint32)[:rows]


class ColumnSampler:
    """A round's features: those of a level are drawn from the tree's, a node's from the level's."""

    def __init__(self, params: Params, round_number: int, trees: int, features: Array) -> None:
        self._params, self._round = params, round_number
        everything = np.tile(features, (trees, 1))
        self.tree_features = self._thin(everything, params.colsample_bytree, _Purpose.TREE, 0)

    def level(self, forest: Forest, nodes: Array, depth: int) -> Level:
        params, trees = self._params, forest.tree_of[nodes]
        masks = self._thin(self.tree_features, params.colsample_bylevel, _Purpose.LEVEL, depth)
        bounds = forest.weight_bounds[nodes]
        if params.colsample_bynode == 1:
            return Level(depth, nodes, masks, masks, trees, bounds)
        by_node = self._thin(masks[trees], params.colsample_bynode, _Purpose.NODE, depth)
        return Level(depth, nodes, masks, by_node, np.arange(len(nodes)), bounds)

    def _thin(self, masks: Array, share: float, purpose: _Purpose, depth: int) -> Array:
        if share == 1:
            return masks
        available = int(masks[0].sum())
        # XGBoost's count, including its float32 product.
        kept = max(1, int(np.float32(share) * np.float32(available)))
        thinned = np.zeros_like(masks)
        for line, mask in enumerate(masks):
            draws = _draws(self._params.seed, purpose, self._round, depth << 40 | line, available)
            thinned[line, np.flatnonzero(mask)[np.argsort(draws)[:kept]]] = True
        return thinned
