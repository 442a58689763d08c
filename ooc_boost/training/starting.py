"""Where a run starts: its intercept, and the margins of the trees so far."""

from typing import NamedTuple

import numpy as np

from ooc_storage.arrays import Array
from ooc_storage.buffers.reader import PrefetchingReader
from ooc_storage.store.block_store import Targets

from ..ensemble.content import ModelContent
from ..ensemble.predictor import Predictor
from ..features.dense import DenseBlocks
from ..features.training_set import TrainingSet
from ..params import Params
from ..rows.gradients import Carried, Gradients
from .config import Learning
from .inputs import TrainingInputs
from .intercept import InterceptFitter
from .units import require_learnable, with_defaults_in_units

_CUSTOM_BASE_SCORE = 0.5  # As in XGBoost.


class Start(NamedTuple):
    """Margins have one value for each output, and are added to any base margins."""

    base_score: Array
    first_margins: Array  # At which the first tree's gradients are taken.
    constant_margins: Array  # Of the constant model.
    params: Params  # With the defaults that follow the data's units.


def choose_start(
    data: TrainingSet,
    targets: PrefetchingReader[Targets],
    gradients: Gradients,
    inputs: TrainingInputs,
) -> Start:
    """Fit the intercept, and hold the parameters against the gradients there.

    This tries margins out on `gradients`, so the caller must then set those that it starts from.
    """
    params, objective, loss, label, _ = inputs.learning
    fitter = InterceptFitter(data, targets, gradients, objective)
    base_score, default_margins = _default_intercept(fitter, inputs.learning)

    # The units come from the data alone, so that a continued run finds the same defaults.
    outputs = gradients.sums_at(default_margins, data.pool)
    if inputs.finished is None:
        require_learnable(params, outputs)
    summary = data.store.manifest.label
    typical = max(s.typical_weight * objective.typical_hessian(s, summary) for s in outputs)

    constant_margins = default_margins
    if loss is not objective and inputs.validation:
        constant_margins = fitter.for_custom_objective(default_margins)
    first_margins = default_margins
    if params.base_score is not None:
        given = _repeated(params.base_score, loss.outputs)
        first_margins = objective.start_margins(given)
        if label.base_margin is None:
            base_score = given
    if inputs.initial is not None:
        base_score = inputs.initial.content.base_score
    return Start(
        base_score, first_margins, constant_margins, with_defaults_in_units(params, typical)
    )


def _default_intercept(fitter: InterceptFitter, learning: Learning) -> tuple[Array, Array]:
    """The model's `base_score`, and the margins to start from. Neither is fitted for an `obj`."""
    objective = learning.objective
    is_custom = learning.loss is not objective
    if learning.label.base_margin is not None:
        zero = np.zeros(1, np.float32)
        margins = zero if is_custom else fitter.over_base_margins()
        return objective.as_base_score(zero), margins
    if is_custom:
        base_score = _repeated(_CUSTOM_BASE_SCORE, objective.outputs)
    else:
        base_score = fitter.base_score()
    return base_score, objective.start_margins(base_score)


def _repeated(base_score: float | tuple[float, ...], outputs: int) -> Array:
    return np.resize(np.array(base_score, np.float32), outputs)


def margins_before_trees(model: ModelContent) -> Array:
    """What a model adds to a row's base margin, or starts from if it has none."""
    if model.label.base_margin is not None:
        return np.zeros(1, np.float32)
    return model.objective.start_margins(model.base_score)


def catch_up(
    data: TrainingSet, gradients: Gradients, model: ModelContent, carried: Carried | None
) -> None:
    """The trees are added in the same order as in training, and so give the same margins."""
    outputs = gradients.outputs
    sampler = gradients.sampler
    if carried is not None:
        _add_trees(data, gradients, model)
        gradients.carry_on(carried)
        return
    sampler.begin_round(len(model.trees) // outputs - 1)
    if sampler.strata is None:
        _add_trees(data, gradients, model)
        return
    # The next sample follows the scores of the last round, so those are worked out again.
    _add_trees(data, gradients, model._replace(trees=model.trees[:-outputs]))
    gradients.survey(data.pool)
    gradients.schedule(data.store.blocks)
    data.pool.map(
        lambda b: sampler.factors(b, gradients.derivatives(b, gradients.margins(b))).size,
        data.store.blocks,
    )
    gradients.pool_scores(data.pool.communicator)
    _add_trees(data, gradients, model._replace(trees=model.trees[-outputs:]))


def _add_trees(data: TrainingSet, gradients: Gradients, model: ModelContent) -> None:
    store = data.store
    trees = Predictor(model.trees, gradients.outputs)

    def add(block: int) -> None:
        margins = trees.add_to(gradients.margins(block), dense.windows(block, trees.features))
        gradients.keep(block, margins)
        task.advance(store.block_rows[block])

    with (
        DenseBlocks(store, model.features, data.meter, data.prefetch_bytes) as dense,
        data.progress.task("Catching up", store.rows, "rows") as task,
    ):
        dense.schedule(trees.features)
        data.pool.map(add, store.blocks)
