"""The metrics, under XGBoost's names and definitions."""

import math
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ooc_storage.arrays import Array
from ooc_storage.errors import ParameterError, listing, suggestion
from ooc_storage.format.grouping import MAX_GROUP_ROWS

from ..kernels import losses
from ..kernels import ranking as ranking_kernels
from ..objectives.base import EPSILON, UNIT_RANGE, LabelRange, Objective, Settings
from ..objectives.ranking import gains_of, grade_range
from .accumulators import Accumulator, Area, GroupMean, Mean, area_bytes

_MIN_PROBABILITY = 1e-16
_WITH_ARGUMENT = re.compile(r"(error|tweedie-nloglik)@(\d*\.?\d+)")
_RANKING = re.compile(r"(ndcg|map)(?:@([1-9]\d*))?(-?)")


@dataclass(frozen=True)
class Metric:
    name: str
    make_accumulator: Callable[[str], Accumulator]
    label_range: LabelRange = LabelRange()
    multiclass: bool = False
    higher_is_better: bool = False
    by_group: bool = False
    takes_margins: bool = False
    setting: str | None = None  # The parameter that it reads.
    summary_bytes: Callable[[int, bool], int] = lambda rows, is_shared: 0

    def start(self) -> Accumulator:
        return self.make_accumulator(self.name)


def _residuals(predictions: Array, labels: Array) -> Array:
    return np.subtract(predictions[0], labels, dtype=np.float64)


def _squared_log_error(predictions: Array, labels: Array) -> Array:
    """As in the objective, a prediction of -1 or less counts as just above that."""
    floored = np.maximum(predictions[0], EPSILON - 1, dtype=np.float64)
    return np.square(np.log1p(floored) - np.log1p(labels, dtype=np.float64))


def _pseudo_huber(slope: float, predictions: Array, labels: Array) -> Array:
    """In a form that keeps its digits where the residuals are far below the slope."""
    squares = np.square(_residuals(predictions, labels))
    return squares / (np.sqrt(1 + squares / slope**2) + 1)


def _pinball(alpha: float, predictions: Array, labels: Array) -> Array:
    residuals = _residuals(predictions, labels)
    return np.maximum((1 - alpha) * residuals, -alpha * residuals)


def _positive_means(predictions: Array) -> Array:
    return np.maximum(predictions[0], np.finfo(np.float32).tiny, dtype=np.float64)


def _poisson(predictions: Array, labels: Array) -> Array:
    means = _positive_means(predictions)
    log_factorials = np.empty(len(labels))
    losses.log_factorials(labels, log_factorials)
    return log_factorials + means - labels * np.log(means)


def _gamma_deviance(predictions: Array, labels: Array) -> Array:
    ratios = labels / _positive_means(predictions)
    return 2 * (ratios - np.log(ratios) - 1)


def _gamma(predictions: Array, labels: Array) -> Array:
    means = _positive_means(predictions)
    return labels / means + np.log(means)


def _tweedie(power: float, predictions: Array, labels: Array) -> Array:
    means = predictions[0].astype(np.float64)
    observed = np.log(means) if power == 1 else means ** (1 - power) / (1 - power)
    return means ** (2 - power) / (2 - power) - labels * observed


def _surprise(probabilities: Array) -> Array:
    return np.asarray(-np.log(np.clip(probabilities, _MIN_PROBABILITY, 1, dtype=np.float64)))


def _log_loss(predictions: Array, labels: Array) -> Array:
    positive = predictions[0].astype(np.float64)
    return np.asarray(labels * _surprise(positive) + (1 - labels) * _surprise(1 - positive))


def _error(threshold: float, predictions: Array, labels: Array) -> Array:
    return np.where(predictions[0] > threshold, 1 - labels, labels)


def _class_log_loss(predictions: Array, labels: Array) -> Array:
    return _surprise(predictions[labels.astype(np.intp), np.arange(len(labels))])


def _roc_area(false: Array, true: Array) -> float:
    return float(np.trapezoid(true, false) / (false[-1] * true[-1]))


def _precision_area(false: Array, true: Array) -> float:
    """Between two scores, false positives rise in step with true ones (Davis and Goadrich)."""
    steps = np.flatnonzero(np.diff(true) > 0)
    seen = false + true
    hits = np.diff(true)[steps]
    width = np.diff(seen)[steps]
    before = seen[steps]
    rate = hits / width
    growth = np.log1p(np.divide(width, before, out=np.zeros_like(width), where=before > 0))
    return float((rate * (hits + (true[steps] - rate * before) * growth)).sum() / true[-1])


def _ranking(name: str, parts: re.Match[str], settings: Settings) -> Metric:
    """A group without a relevant row scores 1, or with a `-` after the name 0."""
    top = min(int(parts[2] or MAX_GROUP_ROWS), MAX_GROUP_ROWS)
    if_none = float(not parts[3])
    is_ndcg = parts[1] == "ndcg"

    def score(predictions: Array, labels: Array, bounds: Array) -> Array:
        scores = np.full(len(bounds) - 1, if_none)
        if is_ndcg:
            ranking_kernels.ndcg(predictions, gains_of(labels, settings), bounds, top, scores)
        else:
            relevance = (labels > 0).astype(np.float64)
            ranking_kernels.average_precision(predictions, relevance, bounds, top, scores)
        return scores

    metric = Metric(name, partial(GroupMean, score), higher_is_better=True, by_group=True)
    grades = grade_range(settings)
    return replace(metric, label_range=grades, setting="ndcg_exp_gain") if is_ndcg else metric


def _plain_metrics(settings: Settings) -> dict[str, Metric]:
    def area(name: str, measure: Callable[[Array, Array], float]) -> Metric:
        accumulator = partial(Area, measure)
        return Metric(
            name, accumulator, UNIT_RANGE, higher_is_better=True, summary_bytes=area_bytes
        )

    root = partial(Mean, finish=math.sqrt)
    positive = LabelRange(0, is_open=True)
    huber = partial(_pseudo_huber, settings.huber_slope)
    pinball = partial(_pinball, settings.quantile_alpha or 0.0)
    metrics = (
        Metric("rmse", partial(root, lambda p, y: np.square(_residuals(p, y)))),
        Metric("rmsle", partial(root, _squared_log_error), LabelRange(-1, is_open=True)),
        Metric("mae", partial(Mean, lambda p, y: np.abs(_residuals(p, y)))),
        Metric("mape", partial(Mean, lambda p, y: np.abs(_residuals(p, y) / y))),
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
        Metric("merror", partial(Mean, lambda p, y: p.argmax(axis=0) != y), multiclass=True),
    )
    return {metric.name: metric for metric in metrics}


def metric_named(name: str, settings: Settings = Settings()) -> Metric:  # noqa: B008
    if name in (plain := _plain_metrics(settings)):
        return plain[name]
    if parts := _RANKING.fullmatch(str(name)):
        return _ranking(name, parts, settings)
    if parts := _WITH_ARGUMENT.fullmatch(str(name)):
        if parts[1] == "error":
            return Metric(name, partial(Mean, partial(_error, float(parts[2]))), UNIT_RANGE)
        if 1 <= float(parts[2]) < 2:
            return Metric(name, partial(Mean, partial(_tweedie, float(parts[2]))), LabelRange(0))
    known = [*plain, "error@0.7", "tweedie-nloglik@1.5", "ndcg", "ndcg@10", "map", "map@10"]
    raise ParameterError(
        f"The metric {name!r} is not supported.{suggestion(name, known)} "
        f"The metrics are {listing(known, 99)}."
    )


def choose_metrics(names: Iterable[str] | None, objective: Objective) -> list[Metric]:
    asked = dict.fromkeys([names] if isinstance(names, str) else names or ())
    metrics = [metric_named(n, objective.settings) for n in asked or [objective.default_metric]]
    for metric in metrics:
        if metric.multiclass != objective.is_multiclass:
            advice = (
                "Choose 'mlogloss' or 'merror'" if objective.is_multiclass else "It is for softmax"
            )
            raise ParameterError(
                f"The metric {metric.name!r} does not go with {objective.name}. {advice}."
            )
        if metric.setting and getattr(objective.settings, metric.setting) is None:
            raise ParameterError(f"The metric {metric.name!r} needs {metric.setting}.")
    return metrics
