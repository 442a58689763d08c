"""A validation set, whose margins are updated and scored after each round."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Self

import numpy as np

from ooc_storage.arrays import Array
from ooc_storage.buffers.spill import SpillArrays
from ooc_storage.store.block_store import BlockStore

from ..ensemble.content import ModelContent
from ..ensemble.predictor import Predictor
from ..ensemble.tree import Tree
from ..features.base import announce_unknown
from ..features.dense import DenseBlocks
from ..features.training_set import TrainingSet, targets_reader
from ..features.vocabulary import count_unknown
from ..metrics.definitions import Metric
from ..metrics.evaluator import Evaluator
from .demands import validation_demand_name
from .memory_plan import MemoryPlan


class ValidationSet:
    """Keeps one validation set's margins, so that a round only has to add its own trees.

    Its margins, labels and feature values stay in memory as far as `plan` allows. Use it as a
    context manager, and call `restart` before the first `add_round`.
    """

    def __init__(
        self, store: BlockStore, name: str, data: TrainingSet, model: ModelContent, plan: MemoryPlan
    ) -> None:
        self.name = name
        objective = model.objective
        self._store = store
        self._pool = data.pool
        self._objective = objective
        self._start_margins: Array | None = None  # Set only during `restart`.
        margin_allowance = plan.allowances[validation_demand_name("margins", name)]
        label_allowance = plan.allowances[validation_demand_name("labels", name)]
        value_allowance = plan.allowances[validation_demand_name("values", name)]
        shapes = [(objective.outputs, rows) for rows in store.block_rows]
        with ExitStack() as stack:
            self._margins = stack.enter_context(
                SpillArrays(
                    shapes, np.float32, margin_allowance, plan.resources.scratch, data.meter
                )
            )
            self._targets = stack.enter_context(
                targets_reader(
                    store, model.label.classes, data.meter, plan.prefetch_bytes, label_allowance
                )
            )
            self._dense = stack.enter_context(
                DenseBlocks(store, model.features, data.meter, plan.prefetch_bytes, value_allowance)
            )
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
            self._cleanup = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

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
