"""Training rows that go down the trees by feature value, for `exact` and local `approx`."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Self

import numpy as np

from ooc_storage.arrays import Array

from ..ensemble.predictor import Predictor
from ..features.dense import DenseBlocks
from ..features.training_set import TrainingSet
from ..kernels.rows import NO_SLOT
from ..rows.gradient_pairs import Exponents
from ..rows.gradients import Gradients
from .forest import Forest, Level

# For each row and output of the block that a thread visits: its uint32 slot, and a copy.
SLOT_OUTPUT_BYTES = 8


class ValueRows(ABC):
    """A `TrainingRows` that finds each row's node by predicting with the trees so far.

    A sample is not copied: the rows that it leaves out stay in place, with gradient pairs of zero.
    """

    def __init__(self, data: TrainingSet, dense: DenseBlocks, gradients: Gradients) -> None:
        self._data = data
        self._dense = dense
        self.gradients = gradients
        self.pairs = gradients.pairs
        self.exponents: Exponents = (0, 0)  # Of the scale that this round's pairs are summed at.
        self._last_trees = Predictor([], gradients.outputs)

    def start_round(self, number: int, features: Array) -> Self:
        """Add the last round's trees to the margins, and compute the gradients, in one pass."""
        data = self._data
        trees = self._last_trees
        gradients = self.gradients
        gradients.sampler.begin_round(number)

        def refresh(block: int) -> None:
            margins = gradients.margins(block) if gradients.looks_across else add_trees(block)
            gradients.refresh(block, margins, number, may_round=False)

        def add_trees(block: int) -> Array:
            windows = self._dense.windows(block, trees.features)
            margins = trees.add_to(gradients.margins(block), windows)
            gradients.keep(block, margins)
            return margins

        gradients.schedule(data.store.blocks)
        self._dense.schedule(trees.features)
        if gradients.looks_across:
            data.pool.map(lambda block: add_trees(block).size, data.store.blocks)
            gradients.survey(data.pool)
        data.pool.map(refresh, data.store.blocks)
        if len(trees.features):
            data.passes += 1
        self.exponents = self.pairs.common_exponents(data.pool.communicator)
        return self

    @abstractmethod
    def descend(self, forest: Forest, level: Level) -> None:
        """Note each row's slot, from `_open_slots`, in the form that the splitter reads."""

    def _open_slots(self, forest: Forest, level: Level) -> Callable[[int], Array]:
        """Start a pass, and return a function from a block to its slots, of shape (trees, rows).

        A row's slot is the index of its node among the tree's open nodes, or `NO_SLOT` if that node
        is not open.
        """
        slot_of_node = np.full(len(forest.nodes), NO_SLOT)
        for span in forest.tree_spans(level.nodes):
            slot_of_node[level.nodes[span]] = np.arange(span.stop - span.start)
        return self._look_up(forest, slot_of_node)

    def row_nodes(self, forest: Forest) -> Callable[[int], Array]:
        """Start a pass, and return a function from a block to its rows' leaves in each tree."""
        return self._look_up(forest, np.arange(len(forest.nodes)))

    def _look_up(self, forest: Forest, by_node: Array) -> Callable[[int], Array]:
        """Start a pass, and return a function from a block to `by_node[leaf]`, as (trees, rows)."""
        by_tree = [by_node[forest.members(tree)] for tree in range(forest.tree_count)]
        trees = Predictor(forest.trees(), forest.tree_count)

        def look_up_block(block: int) -> Array:
            rows = self._data.store.block_rows[block]
            leaves = trees.leaves(rows, self._dense.windows(block, trees.features))
            for tree, entries in enumerate(by_tree):
                leaves[tree] = entries.take(leaves[tree])
            return leaves

        self._dense.schedule(trees.features)
        if len(trees.features):
            self._data.passes += 1
        return look_up_block

    def add_leaves(self, forest: Forest) -> None:
        """Keep the finished trees, which the next `start_round` adds to the margins."""
        self._last_trees = Predictor(forest.trees(), forest.tree_count)
