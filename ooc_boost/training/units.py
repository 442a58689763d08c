"""Defaults and checks for the parameters that are in the units of the labels and weights."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from ooc_storage.errors import ParameterError

from ..objectives.base import GradientSums
from ..params import HESSIAN_PARAMS, Params
from ..rows.importance import draws_samples

log = logging.getLogger("ooc_boost")

# If a typical row's hessian is at least this, XGBoost's defaults of 1 stand for ten rows or fewer.
_ORDINARY_HESSIAN = 0.1
# A penalty or a clip that leaves less than this share of every step stalls training.
_LEAST_SHARE_OF_STEP = 0.01
# What a sample adds to the penalties, in the hessians of the rows that one drawn row stands for.
# A larger lambda suits tables with many noisy categories, and a smaller one those with fine detail.
_SAMPLE_LAMBDA = 5
_SAMPLE_CHILD_WEIGHT = 1
# Those rows' hessians count as at most this share of all rows'. The rows of a rare class are nearly
# all drawn, and larger penalties would keep the trees from learning it.
_LARGEST_UNDRAWN_SHARE = 0.001


def with_defaults_in_units(params: Params, typical_hessian: float) -> Params:
    """Scale the defaults of `reg_lambda` and `min_child_weight` down to one typical row.

    This happens only if a row's hessian is so small that XGBoost's default of 1 would stand for
    many rows. Values that the user gave are left alone.
    """
    unset = [name for name in HESSIAN_PARAMS if name not in params.given]
    if not unset or not 0 < typical_hessian < _ORDINARY_HESSIAN:
        return params
    message = "A typical row has a hessian of %.3g, which is thus the default of %s."
    log.info(message, typical_hessian, " and ".join(unset))
    return replace(params, **dict.fromkeys(unset, typical_hessian))  # type: ignore[arg-type]


def with_penalties_for_sample(
    params: Params, outputs: Sequence[GradientSums], typical_hessian: float
) -> Params:
    """Raise `reg_lambda` and `min_child_weight` if the trees grow on samples.

    A drawn row has the weight of many. Under the table's own penalties, a leaf could fit that one
    row's noise as if many rows agreed on it. `outputs` has each output's gradient sums.
    """
    rows = int(outputs[0].rows)
    if not draws_samples(params, rows):
        return params
    undrawn_hessian = (rows / params.sample_rows - 1) * typical_hessian
    undrawn_hessian = min(undrawn_hessian, _LARGEST_UNDRAWN_SHARE * min(sums.h for sums in outputs))
    reg_lambda = params.reg_lambda + _SAMPLE_LAMBDA * undrawn_hessian
    min_child_weight = params.min_child_weight + _SAMPLE_CHILD_WEIGHT * undrawn_hessian
    message = (
        "For samples of %s of the %s rows, lambda is raised to %.4g and min_child_weight to %.4g."
    )
    log.info(message, f"{params.sample_rows:,}", f"{rows:,}", reg_lambda, min_child_weight)
    return replace(params, reg_lambda=reg_lambda, min_child_weight=min_child_weight)


def require_learnable(params: Params, outputs: Sequence[GradientSums]) -> None:
    """Refuse a given parameter that would stop all learning, whatever the features are.

    `outputs` has each output's gradient sums at the constant model.
    """
    if not all(sums.h for sums in outputs) or not any(sums.abs_g for sums in outputs):
        return
    hessian = max(sums.h for sums in outputs)
    gradient = max(sums.abs_g for sums in outputs)
    gain = max(sums.perfect_gain for sums in outputs)
    step = min(sums.abs_g / sums.h for sums in outputs)
    all_hessians = f"all the rows' hessians add up to {hessian:.3g}"
    # For each parameter: whether its value stops learning, and the reason to give.
    faults = {
        "min_child_weight": (params.min_child_weight > hessian / 2, all_hessians),
        "reg_lambda": (params.reg_lambda * _LEAST_SHARE_OF_STEP > hessian, all_hessians),
        "reg_alpha": (
            params.reg_alpha >= gradient / 2,
            f"the sizes of all the rows' gradients add up to {gradient:.3g}",
        ),
        "gamma": (params.gamma > gain, f"no split can gain more than {gain:.3g}"),
        "max_delta_step": (
            0 < (params.max_delta_step or 0) < _LEAST_SHARE_OF_STEP * step,
            f"a typical row needs a step of {step:.3g}",
        ),
    }
    for name, (stops_learning, cause) in faults.items():
        if stops_learning and name in params.given:
            raise ParameterError(
                f"With {name}={getattr(params, name):g} the trees cannot learn, since {cause}. "
                "It is in the units of the labels and weights: scale it to them, or leave it out."
            )
