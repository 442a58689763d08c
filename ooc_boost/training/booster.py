"""The booster, which takes the steps of each round."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ooc_storage.arrays import Array
from ooc_storage.runtime.clock import working_time

from ..ensemble.content import ModelContent
from ..ensemble.predictor import Predictor
from ..ensemble.tree import Tree
from ..metrics.definitions import Metric
from ..tree.column_sampling import ColumnSampler
from ..tree.grower import Grower
from .inputs import Baselines, GrownRound, IoCounters
from .memory_plan import MemoryPlan
from .methods.base import Prepared
from .validation import ValidationSet


@dataclass
class LocalBooster:
    """Grows rounds in this process: on all the blocks, or as one worker of a cluster."""

    start: ModelContent
    baselines: Baselines
    method: Prepared[Any]
    grower: Grower
    positions: Array  # Of the store's features in the model.
    bounded_times: Array  # The model's features that are missing only beyond the training rows.
    validation: list[ValidationSet]
    metrics: list[Metric]
    plan: MemoryPlan
    rounds_together: Callable[[int], int]  # Takes the number of the first.

    def grow_rounds(self, first: int, most: int) -> list[GrownRound]:
        """Grow one tree for each output in each of the next rounds, and then score those rounds."""
        grown = []
        for number in range(first, first + min(most, self.rounds_together(first))):
            began = working_time()
            trees = self._grow_trees(number)
            for tree in trees:
                tree.renumber_features(self.positions)
                if len(self.bounded_times):
                    tree.send_missing_to_heavier_child(self.bounded_times)
            carried = self.method.rows.gradients.carried()
            grown.append(GrownRound(trees, {}, carried, working_time() - began, 0.0))
        if not self.validation:
            return grown

        began = working_time()
        predictors = [Predictor(each.trees, self.grower.outputs) for each in grown]
        for other in self.validation:
            for each, scores in zip(grown, other.add_rounds(predictors, self.metrics), strict=True):
                each.scores[other.name] = scores
        seconds = (working_time() - began) / len(grown)
        return [each._replace(validation_seconds=seconds) for each in grown]

    def _grow_trees(self, number: int) -> list[Tree]:
        grower = self.grower
        all_rows = self.method.rows

        columns = ColumnSampler(grower.params, number, grower.outputs, grower.constraints.features)
        used_features = np.asarray(columns.tree_features.any(axis=0))
        rows = all_rows.start_round(number, used_features)

        splitter = self.method.make_splitter(rows, columns.tree_features)
        forest = grower.grow(rows, splitter, columns, self.plan.make_room_for)
        del splitter  # Frees its histograms.

        grower.set_leaf_values(forest, all_rows, grower.params.rate_in(number))
        all_rows.add_leaves(forest)
        all_rows.gradients.pool_scores(grower.data.pool.communicator)
        return forest.trees()

    def after_round(self, number: int, rounds: int, tree_bytes: int) -> None:
        self.plan.after_round(number, rounds, tree_bytes)

    def io_counters(self) -> IoCounters:
        data = self.grower.data
        return IoCounters(
            passes=data.passes,
            bytes_read=data.meter.bytes_read,
            scratch_bytes_read=data.meter.scratch_bytes_read,
            seconds_waited=data.meter.seconds_waited,
        )
