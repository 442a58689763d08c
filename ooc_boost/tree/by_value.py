"""The rows' side of the searches that read sorted values: they go down the trees by value too."""

from collections.abc import Callable

import numpy as np

from ooc_storage.arrays import Array

from ..ensemble.predictor import Predictor
from ..features.dense import DenseBlocks
from ..features.training_set import TrainingSet
from ..kernels.rows import NO_SLOT
from ..rows.gradient_pairs import Exponents
from ..rows.gradients import Gradients
from .forest import Forest, Level


class ValueRows:
    def __init__(self, data: TrainingSet, dense: DenseBlocks, gradients: Gradients) -> None:
        self._data = data
        self._dense = dense
        self._gradients = gradients
        self.pairs = gradients.pairs
        self._last_trees = Predictor([], gradients.outputs)

    def begin_round(self, number: int) -> Exponents:
        """Add the last trees to the margins, and compute the pairs. The result is their scale."""
        data = self._data
        trees = self._last_trees
        gradients = self._gradients

        def refresh(block: int) -> None:
            margins = gradients.margins(block) if gradients.looks_across else add_trees(block)
            gradients.refresh(block, margins, number, may_round=False)

        def add_trees(block: int) -> Array:
            windows = self._dense.windows(block, trees.features)
            gradients.keep(block, margins := trees.add_to(gradients.margins(block), windows))
            return margins

        gradients.sampler.begin_round(number)
        gradients.schedule(data.store.blocks)
        self._dense.schedule(trees.features)
        if gradients.looks_across:
            data.pool.map(lambda block: add_trees(block).size, data.store.blocks)
            gradients.survey(data.pool)
        data.pool.map(refresh, data.store.blocks)
        data.passes += bool(len(trees.features))
        return self.pairs.common_exponents(data.pool.communicator)

    def placing(self, forest: Forest, level: Level) -> Callable[[int], Array]:
        """Start a pass that gives each row's place among each tree's open nodes, or `NO_SLOT`."""
        slot_of_node = np.full(len(forest.nodes), NO_SLOT)
        for span in forest.tree_spans(level.nodes):
            slot_of_node[level.nodes[span]] = np.arange(span.stop - span.start)
        return self._look_up(forest, slot_of_node)

    def row_nodes(self, forest: Forest) -> Callable[[int], Array]:
        nodes_of = self._look_up(forest, np.arange(len(forest.nodes)))
        return lambda block: nodes_of(block)[0]

    def _look_up(self, forest: Forest, by_node: Array) -> Callable[[int], Array]:
        slots = [by_node[forest.members(tree)] for tree in range(forest.tree_count)]
        trees = Predictor(forest.trees(), forest.tree_count)

        def place(block: int) -> Array:
            rows = self._data.store.block_rows[block]
            leaves = trees.leaves(rows, self._dense.windows(block, trees.features))
            for tree, own in enumerate(slots):
                leaves[tree] = own.take(leaves[tree])
            return leaves

        self._dense.schedule(trees.features)
        self._data.passes += bool(len(trees.features))
        return place

    def end_round(self, forest: Forest) -> None:
        self._last_trees = Predictor(forest.trees(), forest.tree_count)
