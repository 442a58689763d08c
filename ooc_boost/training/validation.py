"""A validation set, whose margins are updated and scored after each round."""

from collections.abc import Sequence

import numpy as np

from ooc_storage.arrays import Array
from ooc_storage.runtime.budget import Need

from ..ensemble.content import ModelContent
from ..ensemble.predictor import Predictor
from ..ensemble.tree import Tree
from ..features.base import announce_unknown
from ..features.vocabulary import count_unknown
from ..metrics.definitions import Metric
from ..metrics.evaluator import Evaluator
from .buffers import Buffers
from .dataset_statistics import DatasetStatistics
from .workload import Workload

# While a row is scored: three copies of its margin for each output, and its targets and losses.
_OUTPUT_BYTES = 12
_ROW_BYTES = 80


def scoring_needs(table: DatasetStatistics, work: Workload) -> list[Need]:
    """Return what scoring a round takes on the validation set that `table` describes."""
    summaries = sum(metric.summary_bytes(table.rows, work.is_shared) for metric in work.metrics)
    block_bytes = table.block_rows * (work.outputs * _OUTPUT_BYTES + _ROW_BYTES)
    return [
        Need("the metrics", summaries),
        Need("the metrics", block_bytes, per_thread=True),
        *table.dense_values,
    ]


class ValidationSet:
    """Keeps one validation set's margins, so that a round only has to add its own trees.

    Its margins, labels and feature values are in `buffers`. Call `restart` before the first
    `add_round`.
    """

    def __init__(self, name: str, buffers: Buffers, model: ModelContent) -> None:
        data = buffers.data
        store = buffers.store
        self.name = name
        self._store = store
        self._pool = data.pool
        self._objective = model.objective
        self._start_margins: Array | None = None  # Set only during `restart`.
        self._margins = buffers.row_arrays("margins", np.float32)
        self._targets = buffers.targets(model.label.classes)
        self._dense = buffers.values(model.features)
        is_training_set = (
            store.data_folder == data.store.data_folder
            and store.cache_prefix == data.store.cache_prefix
        )
        # The training set's unknown categories have been announced already.
        if not is_training_set:
            unknown = count_unknown(
                store, model.features, self._dense.columns, data.meter, data.pool.communicator
            )
            announce_unknown(unknown, store.rows, f"the validation set {name!r}")

    def restart(
        self, margins: Array, trees: Sequence[Tree], metrics: list[Metric]
    ) -> dict[str, float]:
        """Reset the margins, add `trees`, and return the score of each metric.

        Every row starts from `margins`, one value for each output, plus its base margin if it has
        one.
        """
        self._start_margins = margins
        return self.add_round(Predictor(trees, self._objective.outputs), metrics)

    def add_round(self, trees: Predictor, metrics: list[Metric]) -> dict[str, float]:
        """Add `trees` to the margins in one pass, and return the score of each metric."""
        blocks = self._store.blocks
        first = self._store.first_number
        evaluator = Evaluator(metrics, self._objective, self._pool.communicator, first)

        def visit(number: int) -> None:
            block = blocks[number]
            targets = self._targets.get((block, 0))
            if self._start_margins is None:
                margins = self._margins.load(block)
            else:
                margins = self._margins.blank(block)
                margins[:] = self._start_margins[:, None]
                if targets.base_margins is not None:
                    margins += targets.base_margins
            trees.add_to(margins, self._dense.windows(block, trees.features))
            self._margins.save(block, margins)
            evaluator.add(first + number, margins, targets)

        self._targets.schedule((block, 0) for block in blocks)
        self._dense.schedule(trees.features)
        self._pool.map(visit, range(len(blocks)))
        self._start_margins = None
        return evaluator.results()
