"""A validation set, whose margins follow the model round by round."""

from contextlib import ExitStack
from pathlib import Path
from typing import Self

import numpy as np

from ooc_storage.arrays import Array
from ooc_storage.spill import SpillArrays
from ooc_storage.store import BlockStore

from ..data.dense import DenseBlocks
from ..data.features import announce_unknown
from ..data.training_set import TrainingSet, targets_feed
from ..data.vocabulary import count_unknown
from ..learning.metrics import Metric
from ..learning.objectives import Objective
from ..model.labels import LabelSpec
from ..model.predictor import Predictor
from .plan import MemoryPlan, validation_demands


class ValidationSet:
    def __init__(
        self,
        store: BlockStore,
        name: str,
        data: TrainingSet,
        label: LabelSpec,
        objective: Objective,
        start_margins: Array,
        plan: MemoryPlan,
        scratch: Path,
    ) -> None:
        self.name = name
        self._store, self._workers, self._label = store, data.workers, label
        self._objective = objective
        self._start_margins: Array | None = start_margins
        margins, labels, values = (plan.allowances[kind] for kind in validation_demands(name))
        shapes = [(objective.outputs, rows) for rows in store.block_rows]
        with ExitStack() as stack:
            self._margins = stack.enter_context(
                SpillArrays(shapes, np.float32, margins, scratch, data.meter)
            )
            self._targets = stack.enter_context(
                targets_feed(store, data.meter, plan.prefetch_bytes, labels)
            )
            self._dense = stack.enter_context(
                DenseBlocks(store, data.features, data.meter, plan.prefetch_bytes, values)
            )
            if store.data_folder != data.store.data_folder:
                unknown = count_unknown(store, data.features, self._dense.columns, data.meter)
                announce_unknown(unknown, store.rows, f"the validation set {name!r}")
            self._cleanup = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def add_round(self, trees: Predictor, metrics: list[Metric]) -> dict[str, float]:
        tallies = {metric.name: metric.start() for metric in metrics}
        blocks, classes = self._store.blocks, self._store.manifest.label.classes

        def visit(number: int) -> None:
            block = blocks[number]
            if self._start_margins is None:
                margins = self._margins.load(block)
            else:
                margins = self._margins.blank(block)
                margins[:] = self._start_margins[:, None]
            trees.add_to(margins, self._dense.windows(block, trees.features))
            self._margins.save(block, margins)
            predictions = self._objective.inverse_link(margins)
            targets = self._label.recode(self._targets.get((block, 0)), classes)
            for tally in tallies.values():
                tally.add(number, predictions, targets)

        self._targets.schedule((block, 0) for block in blocks)
        self._dense.schedule(trees.features)
        self._workers.map(visit, range(len(blocks)))
        self._start_margins = None
        return {name: tally.result() for name, tally in tallies.items()}
