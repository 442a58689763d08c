"""A validation set, whose margins are updated and scored after each round."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from ooc_storage import Targets
from ooc_storage.arrays import Array
from ooc_storage.runtime.budget import Need

from ..ensemble.content import ModelContent
from ..ensemble.predictor import Predictor
from ..ensemble.tree import Tree
from ..features.base import announce_unknown
from ..features.vocabulary import count_unknown
from ..metrics.definitions import Metric
from ..metrics.evaluator import Evaluator, further_loss_bytes
from .buffers import Buffers
from .dataset_statistics import DatasetStatistics
from .workload import Workload

# While a row is scored: three copies of its margin for each output, and its targets and losses.
_OUTPUT_BYTES = 12
_ROW_BYTES = 80
_MARGIN_BYTES = 4


def scoring_needs(table: DatasetStatistics, work: Workload, rounds: int) -> list[Need]:
    """Return what scoring `rounds` rounds at once takes, on the set that `table` describes."""
    summaries = sum(metric.summary_bytes(table.rows, work.is_shared) for metric in work.metrics)
    output_bytes = _OUTPUT_BYTES + (rounds - 1) * _MARGIN_BYTES
    row_bytes = work.outputs * output_bytes + _ROW_BYTES + further_loss_bytes(work.loss)
    block_bytes = table.block_rows * row_bytes
    return [
        Need("the metrics", summaries),
        Need("the metrics", block_bytes, per_thread=True),
        Need("encoding a block", table.block_rows * work.encoding_row_bytes, per_thread=True),
        *table.dense_values,
    ]


class ValidationSet:
    """Keeps one validation set's margins, so that a round only has to add its own trees.

    Its margins, labels and feature values are in `buffers`. Call `restart` before the first
    `add_rounds`, which takes up to `most_rounds` rounds at a time. The set has that many stages of
    margins: one for after each of those rounds.
    """

    def __init__(self, name: str, buffers: Buffers, model: ModelContent, most_rounds: int) -> None:
        data = buffers.data
        store = buffers.store
        self.name = name
        self._store = store
        self._pool = data.pool
        self._objective = model.objective
        self._start_margins: Array | None = None  # Set only during `restart`.
        self._margins = buffers.row_arrays("margins", np.float32, copies=most_rounds)
        self._latest_stage = 0
        self._targets = buffers.targets(model.label.classes)
        self._dense = buffers.values(model.columns)
        is_training_set = (
            store.data_folder == data.store.data_folder
            and store.cache_prefix == data.store.cache_prefix
        )
        # The training set's unknown categories have been announced already.
        if not is_training_set:
            unknown = count_unknown(
                store, model.columns, self._dense.store_columns, data.meter, data.pool.communicator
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
        return self.add_rounds([Predictor(trees, self._objective.outputs)], metrics)[0]

    def add_rounds(self, rounds: list[Predictor], metrics: list[Metric]) -> list[dict[str, float]]:
        """Add each round's trees to the margins, and return each metric's score after each round.

        One pass over the features serves all the rounds. They are then scored in turn from their
        margins, since a metric such as the AUC takes too much memory to follow them all at once.
        """
        features = np.unique(np.concatenate([trees.features for trees in rounds]))
        positions = [features.searchsorted(trees.features) for trees in rounds]

        def add_trees(block: int, targets: Targets) -> Array:
            """Save the block's margins after each round, and return those after the first."""
            earlier = self._margins_so_far(block, targets)
            indices = [self._index(stage, block) for stage in range(len(rounds))]
            stages = [self._margins.blank(index) for index in indices]
            for window in self._dense.windows(block, features):
                rows = slice(window.first_row, window.first_row + window.matrix.shape[1])
                before = earlier
                for trees, own, margins in zip(rounds, positions, stages, strict=True):
                    margins[:, rows] = before[:, rows]
                    trees.add_to(margins, [window._replace(columns=window.columns[own])])
                    before = margins
            for index, margins in zip(indices, stages, strict=True):
                self._margins.save(index, margins)
            return stages[0]

        self._dense.schedule(features)
        scores = [self._score(add_trees, metrics)]
        self._start_margins = None
        self._latest_stage = len(rounds) - 1
        for stage in range(1, len(rounds)):
            scores.append(self._score(partial(self._saved_margins, stage), metrics))
        return scores

    def _score(
        self, margins_of: Callable[[int, Targets], Array], metrics: list[Metric]
    ) -> dict[str, float]:
        """Return each metric's score, from a function that gives a block's margins."""
        blocks = self._store.blocks
        first = self._store.first_number
        evaluator = Evaluator(metrics, self._objective, self._pool.communicator, first)

        def visit(number: int) -> None:
            targets = self._targets.get((blocks[number], 0))
            evaluator.add(first + number, margins_of(blocks[number], targets), targets)

        self._targets.schedule((block, 0) for block in blocks)
        self._pool.map(visit, range(len(blocks)))
        return evaluator.results()

    def _margins_so_far(self, block: int, targets: Targets) -> Array:
        if self._start_margins is None:
            return self._saved_margins(self._latest_stage, block, targets)
        margins = self._margins.blank(self._index(0, block))
        margins[:] = self._start_margins[:, None]
        if targets.base_margins is not None:
            margins += targets.base_margins
        return margins

    def _saved_margins(self, stage: int, block: int, targets: Targets) -> Array:
        return self._margins.load(self._index(stage, block))

    def _index(self, stage: int, block: int) -> int:
        return stage * len(self._store.block_rows) + block
