"""Every row's gradient pair and open node, in memory, for the scans of sorted columns."""

from collections.abc import Iterator
from typing import Self

import numpy as np

from ooc_storage.arrays import Array

from ...features.dense import DenseBlocks
from ...features.training_set import TrainingSet
from ...kernels.sorted_scans import ROW, add_rows
from ...rows.gradient_pairs import scales
from ...rows.gradients import Gradients
from ..by_value import ValueRows
from ..forest import Forest, Level


class RowTable(ValueRows):
    """The `TrainingRows` of `exact`.

    The table is the one thing that `exact` cannot stream, since a sorted column visits the rows in
    any order.

    Attributes:
        tables: `ROW` records of shape (trees, rows): the gradient and hessian in fixed-point units,
            and the row's slot among the tree's open nodes.
        totals: Each open node's gradient sum, hessian sum and row count, of shape (nodes, 3).
    """

    def __init__(
        self, data: TrainingSet, dense: DenseBlocks, gradients: Gradients, first_rows: Array
    ) -> None:
        """`first_rows` has the number of each block's first row, and then the number of rows."""
        super().__init__(data, dense, gradients)
        self._first_rows = first_rows
        self.tables = np.empty((gradients.outputs, data.store.rows), ROW)
        self.totals = np.empty((0, 3), np.int64)

    def start_round(self, number: int, features: Array) -> Self:
        """Compute the round's gradient pairs, and copy them into the tables."""
        super().start_round(number, features)
        gradient_scale, hessian_scale = np.array(scales(self.exponents))

        def fill(block: int) -> None:
            pairs = self.pairs.load(block).view(np.float32)
            rows = self.tables[:, self._rows_of(block)]
            rows["g"] = pairs[:, 0::2] * gradient_scale
            rows["h"] = pairs[:, 1::2] * hessian_scale

        self._data.pool.map(fill, self._data.store.blocks)
        return self

    def descend(self, forest: Forest, level: Level) -> None:
        """Note each row's open node in the tables, and add up the nodes' totals."""
        spans = forest.tree_spans(level.nodes)
        slots_of = self._open_slots(forest, level)

        def note_slots(blocks: Iterator[int]) -> Array:
            totals = np.zeros((len(level.nodes), 1, 3), np.int64)
            for block in blocks:
                span = self._rows_of(block)
                rows = np.arange(span.start, span.stop, dtype=np.uint32)
                self.tables["slot"][:, span] = slots_of(block)
                for table, nodes in zip(self.tables, spans, strict=True):
                    # With one bin for each node the values are ignored, so any array will do.
                    add_rows(rows.view(np.float32), rows, table, 0, totals[nodes])
            return totals[:, 0]

        by_thread = self._data.pool.share(self._data.store.blocks, note_slots)
        self.totals = np.asarray(sum(by_thread))

    def _rows_of(self, block: int) -> slice:
        return slice(self._first_rows[block], self._first_rows[block + 1])
