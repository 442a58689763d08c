"""Choosing an objective by its name, or from the label."""

from ooc_storage.errors import ParameterError, listing, suggestion
from ooc_storage.format.manifest import LabelSummary
from ooc_storage.sources.targets import MAX_CLASSES

from ..params import Params
from . import classification, ranking, regression
from .objective import Objective, Settings

OBJECTIVES: dict[str, type[Objective]] = {
    kind.name: kind
    for kind in (
        regression.SquaredError,
        regression.SquaredLogError,
        regression.PseudoHuber,
        regression.AbsoluteError,
        regression.QuantileError,
        regression.Poisson,
        regression.Gamma,
        regression.Tweedie,
        classification.LogisticRegression,
        classification.Logistic,
        classification.SoftProb,
        classification.SoftMax,
        ranking.RankPairwise,
        ranking.RankNdcg,
    )
}


def objective_named(name: str) -> type[Objective]:
    if name not in OBJECTIVES:
        raise ParameterError(
            f"The objective {name!r} is not supported.{suggestion(name, OBJECTIVES)} "
            f"The objectives are {listing(OBJECTIVES, 99)}."
        )
    return OBJECTIVES[name]


def default_objective(label: LabelSummary, num_class: int | None) -> str:
    if len(label.classes) > 2 or (num_class or 0) > 1:
        return classification.SoftProb.name
    is_binary = label.whole and label.minimum >= 0 and label.maximum <= 1
    return classification.Logistic.name if is_binary else regression.SquaredError.name


def given_settings(params: Params) -> dict[str, float]:
    given = {name: getattr(params, name) for name in Settings._fields}
    return {name: value for name, value in given.items() if value is not None}


def choose_objective(params: Params, label: LabelSummary) -> Objective:
    kind = objective_named(params.objective or default_objective(label, params.num_class))
    outputs, settings = 1, Settings()._replace(**given_settings(params))  # type: ignore[arg-type]
    if kind.is_multiclass:
        outputs = params.num_class or min(max(int(label.maximum) + 1, 2), MAX_CLASSES)
        if not 2 <= outputs <= MAX_CLASSES:
            raise ParameterError(f"num_class must be from 2 to {MAX_CLASSES:,}, not {outputs}.")
    elif (params.num_class or 0) > 1:
        raise ParameterError(f"num_class goes with multi:softprob, not with {kind.name}.")
    if settings.scale_pos_weight != 1 and "scale_pos_weight" not in kind.setting_names:
        raise ParameterError(f"{kind.name} has no scale_pos_weight. Use a weight column.")
    if settings.quantile_alpha is None and "quantile_alpha" in kind.setting_names:
        raise ParameterError(f"{kind.name} needs quantile_alpha, such as 0.9.")
    objective = kind(outputs, settings)
    if params.base_score is not None:
        objective.check_base_score(params.base_score)
    return objective
