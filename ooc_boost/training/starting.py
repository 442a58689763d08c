"""Where a run starts: its intercept, and the defaults that follow from the gradients at it."""

import numpy as np

from ooc_storage import PrefetchingReader, Targets
from ooc_storage.arrays import Array

from ..ensemble.content import ModelContent
from ..features.training_set import TrainingSet
from ..rows.gradients import Gradients
from .config import Learning
from .inputs import TrainingInputs
from .intercept import InterceptFitter, Start
from .units import require_learnable, with_defaults_in_units, with_penalties_for_sample

_CUSTOM_BASE_SCORE = 0.5  # As in XGBoost.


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
    typical_hessians = [
        sums.typical_weight * objective.typical_hessian(sums, summary) for sums in sums_by_output
    ]
    # Several labels may differ in their units, and the defaults must let the smallest be learned.
    smallest = min((own for own in typical_hessians if own > 0), default=0.0)
    typical_hessian = smallest if objective.label_count > 1 else max(typical_hessians)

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
    params = with_defaults_in_units(params, typical_hessian)
    return Start(
        base_score=base_score,
        first_margins=first_margins,
        constant_margins=constant_margins,
        params=with_penalties_for_sample(params, sums_by_output, typical_hessian),
        sums=sums_by_output,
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
