"""Where a run starts: its intercept, and the margins of the trees so far."""

from collections.abc import Callable

import numpy as np

from ooc_storage.arrays import Array
from ooc_storage.feed import Feed
from ooc_storage.store import Targets

from ..data.dense import DenseBlocks
from ..data.training_set import TrainingSet
from ..learning.objective import exact_total, total_weight
from ..learning.quantiles import SetRows, weighted_quantiles
from ..model.content import ModelContent
from ..model.predictor import Predictor
from ..search.gradients import Gradients
from .checkpoint import Finished
from .job import Learning

_CUSTOM_BASE_SCORE = 0.5  # As in XGBoost.


def base_score(data: TrainingSet, targets: Feed[Targets], learning: Learning) -> Array:
    params, objective, blocks = learning.params, learning.objective, data.store.blocks
    if learning.label.base_margin is not None:
        return objective.as_base_score(np.zeros(1, np.float32))
    if params.base_score is not None or learning.loss is not objective:
        given = params.base_score or _CUSTOM_BASE_SCORE
        return np.resize(np.array(given, np.float32), objective.outputs)

    def summed(sums_of: Callable[[Targets], Array]) -> Array:
        parts = data.workers.map(lambda block: sums_of(targets.get((block, 0))), blocks)
        return exact_total(parts, data.workers.team)

    def labels_of(block: int) -> SetRows:
        own = targets.get((block, 0))
        return SetRows(own.labels, np.zeros(len(own.labels), np.uint32), own.weights)

    targets.schedule((block, 0) for block in blocks)
    if objective.quantile is None:
        return objective.intercept(summed(objective.intercept_sums), data.store.manifest.label)
    weight = summed(lambda own: np.array([total_weight(own)])).item()
    return weighted_quantiles(
        objective.quantile, 1, weight, lambda: labels_of, blocks, data.workers
    )


def catch_up(
    data: TrainingSet, gradients: Gradients, model: ModelContent, finished: Finished
) -> None:
    """The trees are added in the same order as in training, and so give the same margins."""
    outputs, sampler = gradients.outputs, gradients.sampler
    if finished.carried is not None:
        _add_trees(data, gradients, model)
        gradients.carry_on(finished.carried)
        return
    sampler.begin_round(len(model.trees) // outputs - 1)
    if sampler.strata is None:
        _add_trees(data, gradients, model)
        return
    # The next sample follows the scores of the last round, so those are worked out again.
    _add_trees(data, gradients, model._replace(trees=model.trees[:-outputs]))
    gradients.survey(data.workers)
    gradients.schedule(data.store.blocks)
    data.workers.map(
        lambda b: sampler.factors(b, gradients.derivatives(b, gradients.margins(b))).size,
        data.store.blocks,
    )
    gradients.pool_scores(data.workers.team)
    _add_trees(data, gradients, model._replace(trees=model.trees[-outputs:]))


def _add_trees(data: TrainingSet, gradients: Gradients, model: ModelContent) -> None:
    store, trees = data.store, Predictor(model.trees, gradients.outputs)

    def add(block: int) -> None:
        margins = trees.add_to(gradients.margins(block), dense.windows(block, trees.features))
        gradients.keep(block, margins)
        task.advance(store.block_rows[block])

    with (
        DenseBlocks(store, model.features, data.meter, data.prefetch_bytes) as dense,
        data.progress.task("Catching up", store.rows, "rows") as task,
    ):
        dense.schedule(trees.features)
        data.workers.map(add, store.blocks)
