"""Choosing an objective by its name, or from the label."""

from dataclasses import replace
from typing import Any

import numpy as np

from ooc_storage import (
    MAX_CLASS_VALUE,
    MAX_CLASSES,
    LabelKind,
    Labels,
    LabelSummary,
    label_names,
    spelled,
)
from ooc_storage.errors import InputError, ParameterError, listing, suggestion

from ..other_boosters import objective_hint
from ..params import Params
from . import classification, ranking, regression, survival
from .base import Objective, Settings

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
        ranking.RankMap,
        survival.AcceleratedFailureTime,
    )
}

# Numbers with fractions can be classes, as half stars are. More values are measurements.
_MOST_FRACTIONAL_CLASSES = 32


def objective_named(name: str) -> type[Objective]:
    """Return the class for one of XGBoost's objective names, or raise `ParameterError`."""
    if name not in OBJECTIVES:
        hint = objective_hint(name) or suggestion(name, OBJECTIVES)
        raise ParameterError(
            f"The objective {name!r} is not supported.{hint} "
            f"The objectives are {listing(OBJECTIVES, 99)}."
        )
    return OBJECTIVES[name]


def default_objective(label: LabelSummary, num_class: int | None) -> str:
    """Name the objective that suits `label`: multiclass, binary, or else squared error."""
    if len(label.classes) > 2 or (num_class or 0) > 1:
        return classification.SoftProb.name
    is_binary = len(label.classes) == 2 or (label.whole and _lies_in(label, 1))
    return classification.Logistic.name if is_binary else regression.SquaredError.name


def with_classes(labels: Labels, kind: type[Objective], num_class: int | None) -> LabelSummary:
    """Summarise the label as an objective of type `kind` sees it.

    A classifier's classes are the label's distinct values, and it trains on their positions.
    Numbers that count from 0 are their own positions, so their summary has no `classes`. Finding
    the values of other numeric labels can take a pass over the data.

    Raises `InputError` if there are too many classes, or if float32 may have merged some.
    """
    label = labels.summary
    if label.kind is LabelKind.TEXT:
        return label
    as_numbers = replace(label, classes=())
    if not kind.is_classifier or len(label_names(label.name)) > 1:
        return as_numbers
    if kind.is_multiclass:
        if label.whole and _lies_in(label, (num_class or 2) - 1):
            return as_numbers
    elif _lies_in(label, 1) and (label.whole or not label.classes):
        return as_numbers  # Fractions are probabilities.
    values = labels.find_values()
    most = MAX_CLASSES if label.whole or label.classes else _MOST_FRACTIONAL_CLASSES
    if len(values) > most:
        raise InputError(
            f"{kind.name} needs classes, but the label {label.name!r} has more than "
            f"{most:,} values, from {label.minimum:g} to {label.maximum:g}. "
            "Choose another objective."
        )
    if np.abs(values).max() >= MAX_CLASS_VALUE:
        raise InputError(
            f"The label {label.name!r} has classes from {label.minimum:g} to {label.maximum:g}, "
            "and is float32, which may have merged some. Convert it to text."
        )
    if kind.is_multiclass and num_class is None and (values == np.arange(len(values))).all():
        return as_numbers
    return as_positions(label, spelled(values))


def as_positions(label: LabelSummary, classes: tuple[str, ...]) -> LabelSummary:
    """Summarise `label` as it is once each value is replaced by its position in `classes`."""
    return replace(label, minimum=0.0, maximum=len(classes) - 1.0, whole=True, classes=classes)


def _lies_in(label: LabelSummary, highest: int) -> bool:
    return label.minimum >= 0 and label.maximum <= highest


def given_settings(params: Params) -> dict[str, Any]:
    """Return the fields of `Settings` that have a value in `params`, by name."""
    given = {name: getattr(params, name) for name in Settings._fields}
    return {name: value for name, value in given.items() if value is not None}


def choose_objective(params: Params, label: LabelSummary) -> Objective:
    """Build the objective that `params` names, for a `label` that comes from `with_classes`.

    Raises `ParameterError` if the parameters do not suit that objective.
    """
    kind = objective_named(str(params.objective))
    settings = Settings()._replace(**given_settings(params))
    outputs = kind.outputs_for(len(label_names(label.name)), settings)
    if kind.is_multiclass:
        if params.num_class:
            outputs = params.num_class
        else:
            label_classes = max(int(label.maximum) + 1, 2)
            outputs = min(label_classes, MAX_CLASSES)
        if not 2 <= outputs <= MAX_CLASSES:
            raise ParameterError(f"num_class must be from 2 to {MAX_CLASSES:,}, not {outputs}.")
    elif (params.num_class or 0) > 1:
        raise ParameterError(f"num_class goes with multi:softprob, not with {kind.name}.")
    if settings.scale_pos_weight != 1 and not (kind.takes_scale_pos_weight and label.whole):
        raise ParameterError(
            f"scale_pos_weight weighs the second of two classes, and {kind.name} has no such "
            f"class in the label {label.name!r}. Set it to 1, and use a weight column."
        )
    if settings.quantile_alpha is None and "quantile_alpha" in kind.setting_names:
        raise ParameterError(f"{kind.name} needs quantile_alpha, such as 0.9.")
    objective = kind(outputs, settings)
    if params.base_score is not None:
        objective.check_base_score(params.base_score)
    return objective
