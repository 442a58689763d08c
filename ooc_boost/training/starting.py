"""Where a run starts: its intercept, and the margins of the trees so far."""

from typing import NamedTuple

import numpy as np

from ooc_storage import PrefetchingReader, Targets
from ooc_storage.arrays import Array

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
    """A run's intercept, and the parameters whose defaults depend on it.

    The margins have one value for each output, and are added to any base margins.
    """

    base_score: Array
    first_margins: Array  # The first round's gradients are computed at these.
    constant_margins: Array  # The constant model's, for the baseline scores.
    params: Params  # With the defaults that follow the data's units.


def choose_start(
    data: TrainingSet,
    targets: PrefetchingReader[Targets],
    gradients: Gradients,
    inputs: TrainingInputs,
) -> Start:
    """Fit the intercept, and check the parameters against the gradients at it.

    This overwrites the margins in `gradients`, so the caller must then set the ones to start from.
    """
    params, objective, loss, label, _ = inputs.learning
    fitter = InterceptFitter(data, targets, gradients, objective)
    base_score, default_margins = _default_intercept(fitter, inputs.learning)

    # The units come from the data alone, so that a continued run finds the same defaults.
    sums_by_output = gradients.sums_at(default_margins, data.pool)
    if inputs.finished is None:
        require_learnable(params, sums_by_output)
    summary = data.store.manifest.label
    typical_hessian = max(
        sums.typical_weight * objective.typical_hessian(sums, summary) for sums in sums_by_output
    )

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
        base_score=base_score,
        first_margins=first_margins,
        constant_margins=constant_margins,
        params=with_defaults_in_units(params, typical_hessian),
    )


def _default_intercept(fitter: InterceptFitter, learning: Learning) -> tuple[Array, Array]:
    """Return the `base_score` and the starting margins for a run that is given no `base_score`.

    Neither is fitted under a custom objective.
    """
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
    """Return the margins before the first tree: the intercept, or 0 on top of base margins."""
    if model.label.base_margin is not None:
        return np.zeros(1, np.float32)
    return model.objective.start_margins(model.base_score)


def catch_up(
    data: TrainingSet, gradients: Gradients, model: ModelContent, carried: Carried | None
) -> None:
    """Add the trees of `model` to the training margins, and restore the sampler's state.

    The trees are added in the same order as in training, and so give the same margins. `carried` is
    the state that the last round left, or None for an initial model, which has none.
    """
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

    def score_block(block: int) -> None:
        sampler.factors(block, gradients.derivatives(block, gradients.margins(block)))

    # The next sample depends on the sampler's scores in the last round. To compute those again,
    # stop one round short, score every block, and only then add the last round's trees.
    _add_trees(data, gradients, model._replace(trees=model.trees[:-outputs]))
    gradients.survey(data.pool)
    gradients.schedule(data.store.blocks)
    data.pool.map(score_block, data.store.blocks)
    gradients.pool_scores(data.pool.communicator)
    _add_trees(data, gradients, model._replace(trees=model.trees[-outputs:]))


def _add_trees(data: TrainingSet, gradients: Gradients, model: ModelContent) -> None:
    """Add the trees' predictions to every training row's margins, in one pass."""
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
