"""Metrics, as summaries that blocks add to in any order, in bounded memory."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial

import numpy as np

from ooc_storage.arrays import BLOCK_ROWS, Array, ceil_div
from ooc_storage.errors import ParameterError, listing, suggestion
from ooc_storage.store import Targets

from ..data.sketch import ENTRY_BYTES, Sketch, merge_levels, summarise_values
from .objectives import Objective, exact_total, weighted_sum

_MIN_PROBABILITY = 1e-16
# AUC is exact up to this many distinct scores in each class, and nearly so beyond.
AUC_SUMMARY_SIZE = 1 << 17

# Predictions are outputs by rows, after the inverse link.
RowLoss = Callable[[Array, Array], Array]


class Tally(ABC):
    @abstractmethod
    def add(self, block: int, predictions: Array, targets: Targets) -> None:
        """Blocks are numbered from 0 without gaps. Any thread may add one."""

    @abstractmethod
    def result(self) -> float: ...


@dataclass(frozen=True)
class Metric:
    name: str
    start: Callable[[], Tally]
    multiclass: bool = False
    higher_is_better: bool = False
    needs_binary_labels: bool = False
    summary_bytes: Callable[[int], int] = lambda rows: 0


class _Mean(Tally):
    def __init__(self, loss: RowLoss, finish: Callable[[float], float] = float) -> None:
        self._loss, self._finish = loss, finish
        self._sums: list[Array] = []

    def add(self, block: int, predictions: Array, targets: Targets) -> None:
        labels, weights = targets
        mass = len(labels) if weights is None else weighted_sum(weights, None)
        self._sums.append(np.array([weighted_sum(self._loss(predictions, labels), weights), mass]))

    def result(self) -> float:
        loss, mass = exact_total(self._sums)
        return self._finish(loss / mass)


class _Auc(Tally):
    """From a quantile summary of each class's scores. NaN if a class is absent."""

    def __init__(self) -> None:
        self._sketch = Sketch(AUC_SUMMARY_SIZE)

    def add(self, block: int, predictions: Array, targets: Targets) -> None:
        weights = np.float64(1) if targets.weights is None else targets.weights
        labels = targets.labels.astype(np.float64)
        classes = [(1 - labels) * weights, labels * weights]
        self._sketch.add(block, summarise_values(predictions[0], classes))

    def result(self) -> float:
        scores, weights, (_, middle, end) = self._sketch.result()
        if not 0 < middle < end:
            return math.nan
        negatives, positives = scores[:middle], scores[middle:end]
        passed = np.concatenate([[0], np.cumsum(weights[:middle])])
        # A tie counts half.
        wins = sum(
            passed[np.searchsorted(negatives, positives, side)] for side in ("left", "right")
        )
        pairs = 2 * passed[-1] * weights[middle:end].sum()
        return float((wins * weights[middle:end]).sum() / pairs)


def _auc_bytes(rows: int) -> int:
    summaries = merge_levels(ceil_div(rows, BLOCK_ROWS)) + 2
    return min(2 * AUC_SUMMARY_SIZE, rows) * ENTRY_BYTES * summaries


def _residuals(predictions: Array, labels: Array) -> Array:
    return np.subtract(predictions[0], labels, dtype=np.float64)


def _surprise(probabilities: Array) -> Array:
    return np.asarray(-np.log(np.clip(probabilities, _MIN_PROBABILITY, 1, dtype=np.float64)))


def _log_loss(predictions: Array, labels: Array) -> Array:
    positive = predictions[0].astype(np.float64)
    return np.asarray(labels * _surprise(positive) + (1 - labels) * _surprise(1 - positive))


def _error(threshold: float, predictions: Array, labels: Array) -> Array:
    return np.where(predictions[0] > threshold, 1 - labels, labels)


def _class_log_loss(predictions: Array, labels: Array) -> Array:
    return _surprise(predictions[labels.astype(np.intp), np.arange(len(labels))])


def _error_metric(name: str, threshold: float) -> Metric:
    return Metric(name, partial(_Mean, partial(_error, threshold)), needs_binary_labels=True)


_METRICS = {
    metric.name: metric
    for metric in (
        Metric("rmse", partial(_Mean, lambda p, y: np.square(_residuals(p, y)), math.sqrt)),
        Metric("mae", partial(_Mean, lambda p, y: np.abs(_residuals(p, y)))),
        Metric("logloss", partial(_Mean, _log_loss), needs_binary_labels=True),
        _error_metric("error", 0.5),
        Metric(
            "auc", _Auc, higher_is_better=True, needs_binary_labels=True, summary_bytes=_auc_bytes
        ),
        Metric("mlogloss", partial(_Mean, _class_log_loss), multiclass=True),
        Metric("merror", partial(_Mean, lambda p, y: p.argmax(axis=0) != y), multiclass=True),
    )
}


def metric_named(name: str) -> Metric:
    if name in _METRICS:
        return _METRICS[name]
    base, _, threshold = str(name).partition("@")
    if base == "error" and threshold.replace(".", "", 1).isdecimal():
        return _error_metric(name, float(threshold))
    raise ParameterError(
        f"The metric {name!r} is not supported.{suggestion(name, _METRICS)} "
        f"The metrics are {listing(_METRICS, 99)}."
    )


def choose_metrics(names: Iterable[str] | None, objective: Objective) -> list[Metric]:
    asked = [names] if isinstance(names, str) else list(names or ())
    metrics = [metric_named(name) for name in dict.fromkeys(asked or [objective.default_metric])]
    for metric in metrics:
        if metric.multiclass != objective.is_multiclass:
            fitting = [m.name for m in _METRICS.values() if m.multiclass == objective.is_multiclass]
            raise ParameterError(
                f"The metric {metric.name!r} does not go with {objective.name}. "
                f"Choose from {listing(fitting, 99)}."
            )
    return metrics
