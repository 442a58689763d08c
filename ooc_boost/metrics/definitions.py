"""The metrics, under XGBoost's names and definitions.

The row losses here take predictions of shape (outputs, rows) and labels of shape (rows,), or
(labels, rows) if there are several. They return each row's loss, or one for each of its outputs.
"""

import math
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ooc_storage import MAX_GROUP_ROWS
from ooc_storage.arrays import Array
from ooc_storage.errors import ParameterError, listing, suggestion

from ..kernels import losses
from ..kernels import ranking as ranking_kernels
from ..kernels.survival import negative_log_likelihoods
from ..objectives.base import EPSILON, UNIT_RANGE, LabelRange, Objective, Settings
from ..objectives.ranking import gains_of, grade_range
from ..objectives.regression import quantiles_in
from ..objectives.survival import log_bounds, noise_of
from ..other_boosters import metric_hint
from .accumulators import Accumulator, Area, GroupMean, Mean, area_bytes

_MIN_PROBABILITY = 1e-16
_WITH_ARGUMENT = re.compile(r"(error|tweedie-nloglik)@(\d*\.?\d+)")
_RANKING = re.compile(r"(ndcg|map)(?:@([1-9]\d*))?(-?)")


@dataclass(frozen=True)
class Metric:
    """A metric's name, its requirements, and how to make its accumulator."""

    name: str
    make_accumulator: Callable[[str], Accumulator]  # Takes the name to report the score under.
    label_range: LabelRange = LabelRange()
    multiclass: bool = False
    takes_bounds: bool = False  # Whether the labels are the two ends of an interval.
    takes_one_output: bool = False
    higher_is_better: bool = False
    by_group: bool = False  # Whether its accumulator must be given whole query groups.
    takes_margins: bool = False  # Whether it scores margins, without the inverse link.
    setting: str | None = None  # The field of `Settings` that it reads.
    # The accumulator's memory, from the number of rows and whether workers share them.
    summary_bytes: Callable[[int, bool], int] = lambda rows, is_shared: 0

    def start(self) -> Accumulator:
        """Return an empty accumulator for one pass over a data set."""
        return self.make_accumulator(self.name)


def _residuals(predictions: Array, labels: Array) -> Array:
    return np.subtract(predictions, labels, dtype=np.float64)


def _squared_error(predictions: Array, labels: Array) -> Array:
    return np.square(_residuals(predictions, labels))


def _absolute_error(predictions: Array, labels: Array) -> Array:
    return np.abs(_residuals(predictions, labels))


def _relative_error(predictions: Array, labels: Array) -> Array:
    return np.abs(_residuals(predictions, labels) / labels)


def _squared_log_error(predictions: Array, labels: Array) -> Array:
    """As in the objective, a prediction of -1 or less counts as just above that."""
    floored = np.maximum(predictions, EPSILON - 1, dtype=np.float64)
    return np.square(np.log1p(floored) - np.log1p(labels, dtype=np.float64))


def _pseudo_huber(slope: float, predictions: Array, labels: Array) -> Array:
    """The pseudo-Huber loss, in a form that stays accurate for residuals far below `slope`."""
    squares = np.square(_residuals(predictions, labels))
    return squares / (np.sqrt(1 + squares / slope**2) + 1)


def _pinball(alphas: tuple[float, ...], predictions: Array, labels: Array) -> Array:
    alpha = np.array(alphas)[:, None]
    residuals = _residuals(predictions, labels)
    return np.maximum((1 - alpha) * residuals, -alpha * residuals)


def _positive_means(predictions: Array) -> Array:
    return np.maximum(predictions, np.finfo(np.float32).tiny, dtype=np.float64)


def _poisson(predictions: Array, labels: Array) -> Array:
    means = _positive_means(predictions)
    log_factorials = np.empty(labels.shape)
    losses.log_factorials(labels.ravel(), log_factorials.ravel())
    return log_factorials + means - labels * np.log(means)


def _gamma_deviance(predictions: Array, labels: Array) -> Array:
    ratios = labels / _positive_means(predictions)
    return 2 * (ratios - np.log(ratios) - 1)


def _gamma(predictions: Array, labels: Array) -> Array:
    means = _positive_means(predictions)
    return labels / means + np.log(means)


def _tweedie(power: float, predictions: Array, labels: Array) -> Array:
    means = predictions.astype(np.float64)
    observed = np.log(means) if power == 1 else means ** (1 - power) / (1 - power)
    return means ** (2 - power) / (2 - power) - labels * observed


def _negative_log(probabilities: Array) -> Array:
    return np.asarray(-np.log(np.clip(probabilities, _MIN_PROBABILITY, 1, dtype=np.float64)))


def _log_loss(predictions: Array, labels: Array) -> Array:
    positive = predictions.astype(np.float64)
    return np.asarray(labels * _negative_log(positive) + (1 - labels) * _negative_log(1 - positive))


def _error(threshold: float, predictions: Array, labels: Array) -> Array:
    return np.where(predictions > threshold, 1 - labels, labels)


def _class_log_loss(predictions: Array, labels: Array) -> Array:
    return _negative_log(predictions[labels.astype(np.intp), np.arange(len(labels))])


def _class_error(predictions: Array, labels: Array) -> Array:
    return np.asarray(predictions.argmax(axis=0) != labels)


def _survival_loss(settings: Settings, margins: Array, bounds: Array) -> Array:
    row_losses = np.empty(margins.shape[1])
    own_margins = np.ascontiguousarray(margins[0])
    negative_log_likelihoods(own_margins, log_bounds(bounds), noise_of(settings), row_losses)
    return row_losses


def _is_within_bounds(predictions: Array, bounds: Array) -> Array:
    lower, upper = bounds
    return (lower <= predictions[0]) & (predictions[0] <= upper)


def _roc_area(false: Array, true: Array) -> float:
    """The area under the ROC curve, from cumulative false and true positives."""
    return float(np.trapezoid(true, false) / (false[-1] * true[-1]))


def _precision_area(false: Array, true: Array) -> float:
    """The area under the precision-recall curve, from cumulative false and true positives.

    Between two thresholds, false positives rise in step with true ones (Davis and Goadrich).
    """
    steps = np.flatnonzero(np.diff(true) > 0)  # Where recall rises.
    predicted = false + true
    hits = np.diff(true)[steps]
    width = np.diff(predicted)[steps]
    before = predicted[steps]
    rate = hits / width
    growth = np.log1p(np.divide(width, before, out=np.zeros_like(width), where=before > 0))
    # The integral of precision over each step's true positives.
    areas = rate * (hits + (true[steps] - rate * before) * growth)
    return float(areas.sum() / true[-1])


def _ranking(name: str, parts: re.Match[str], settings: Settings) -> Metric:
    """Build an NDCG or MAP metric from `parts`, the match of `_RANKING` on its name.

    A group without a relevant row scores 1, or 0 if the name ends in `-`.
    """
    family, cutoff, minus = parts.groups()
    top = min(int(cutoff or MAX_GROUP_ROWS), MAX_GROUP_ROWS)
    score_if_none_relevant = 0.0 if minus else 1.0
    is_ndcg = family == "ndcg"

    def score(predictions: Array, labels: Array, bounds: Array) -> Array:
        scores = np.full(len(bounds) - 1, score_if_none_relevant)
        if is_ndcg:
            ranking_kernels.ndcg(predictions, gains_of(labels, settings), bounds, top, scores)
        else:
            relevance = (labels > 0).astype(np.float64)
            ranking_kernels.average_precision(predictions, relevance, bounds, top, scores)
        return scores

    metric = Metric(
        name, partial(GroupMean, score), higher_is_better=True, by_group=True, takes_one_output=True
    )
    if is_ndcg:
        return replace(metric, label_range=grade_range(settings), setting="ndcg_exp_gain")
    return metric


def _plain_metrics(settings: Settings) -> dict[str, Metric]:
    """Return the metrics whose names take no argument, by name."""

    def area(name: str, measure: Callable[[Array, Array], float]) -> Metric:
        accumulator = partial(Area, measure)
        return Metric(
            name,
            accumulator,
            UNIT_RANGE,
            higher_is_better=True,
            takes_one_output=True,
            summary_bytes=area_bytes,
        )

    root = partial(Mean, finish=math.sqrt)
    positive = LabelRange(0, is_open=True)
    huber = partial(_pseudo_huber, settings.huber_slope)
    pinball = partial(_pinball, quantiles_in(settings))
    survival = partial(Mean, partial(_survival_loss, settings))
    within = partial(Mean, _is_within_bounds)
    metrics = (
        Metric("rmse", partial(root, _squared_error)),
        Metric("rmsle", partial(root, _squared_log_error), LabelRange(-1, is_open=True)),
        Metric("mae", partial(Mean, _absolute_error)),
        Metric("mape", partial(Mean, _relative_error)),
        Metric("mphe", partial(Mean, huber), setting="huber_slope"),
        Metric("quantile", partial(Mean, pinball), setting="quantile_alpha"),
        Metric("poisson-nloglik", partial(Mean, _poisson), LabelRange(0)),
        Metric("gamma-deviance", partial(Mean, _gamma_deviance), positive),
        Metric("gamma-nloglik", partial(Mean, _gamma), positive),
        Metric("logloss", partial(Mean, _log_loss), UNIT_RANGE),
        Metric("error", partial(Mean, partial(_error, 0.5)), UNIT_RANGE),
        area("auc", _roc_area),
        area("aucpr", _precision_area),
        Metric("mlogloss", partial(Mean, _class_log_loss), multiclass=True),
        Metric("merror", partial(Mean, _class_error), multiclass=True),
        Metric("aft-nloglik", survival, takes_bounds=True, takes_margins=True),
        Metric("interval-regression-accuracy", within, takes_bounds=True, higher_is_better=True),
    )
    return {metric.name: metric for metric in metrics}


def metric_named(name: str, settings: Settings = Settings()) -> Metric:  # noqa: B008
    """Return the metric for a name such as `rmse` or `ndcg@10`, or raise `ParameterError`."""
    plain = _plain_metrics(settings)
    if name in plain:
        return plain[name]
    if parts := _RANKING.fullmatch(str(name)):
        return _ranking(name, parts, settings)
    if parts := _WITH_ARGUMENT.fullmatch(str(name)):
        argument = float(parts[2])  # The threshold of `error`, or the Tweedie variance power.
        if parts[1] == "error":
            return Metric(name, partial(Mean, partial(_error, argument)), UNIT_RANGE)
        if 1 <= argument < 2:
            return Metric(name, partial(Mean, partial(_tweedie, argument)), LabelRange(0))
    known = [*plain, "error@0.7", "tweedie-nloglik@1.5", "ndcg", "ndcg@10", "map", "map@10"]
    hint = metric_hint(name) or suggestion(name, known)
    raise ParameterError(
        f"The metric {name!r} is not supported.{hint} The metrics are {listing(known, 99)}."
    )


def choose_metrics(names: Iterable[str] | None, objective: Objective) -> list[Metric]:
    """Return the named metrics without repeats, or the objective's default if none is named.

    Raises `ParameterError` if one does not suit the objective, or lacks a parameter.
    """
    if isinstance(names, str):
        names = [names]
    distinct_names = list(dict.fromkeys(names or ()))
    if not distinct_names:
        distinct_names = [objective.default_metric]
    metrics = [metric_named(name, objective.settings) for name in distinct_names]
    for metric in metrics:
        if advice := _misfit(metric, objective):
            raise ParameterError(
                f"The metric {metric.name!r} does not go with {objective.name}. {advice}."
            )
        if metric.setting and getattr(objective.settings, metric.setting) is None:
            raise ParameterError(f"The metric {metric.name!r} needs {metric.setting}.")
    return metrics


def _misfit(metric: Metric, objective: Objective) -> str:
    """Return advice if the metric cannot score the objective's predictions, and otherwise ""."""
    if objective.is_multiclass:
        return "" if metric.multiclass else "Choose 'mlogloss' or 'merror'"
    if objective.takes_bounds:
        return (
            "" if metric.takes_bounds else "Choose 'aft-nloglik' or 'interval-regression-accuracy'"
        )
    if metric.multiclass:
        return "It is for softmax"
    if metric.takes_bounds:
        return "It is for survival:aft"
    if metric.takes_one_output and objective.outputs > 1:
        return f"It scores one output, and this model has {objective.outputs:,}"
    has_several_quantiles = len(quantiles_in(objective.settings)) > 1
    if (
        metric.setting == "quantile_alpha"
        and has_several_quantiles
        and not objective.sorts_predictions
    ):
        return "Several quantiles need reg:quantileerror"
    return ""
