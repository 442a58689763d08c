"""Summaries that blocks add to in any order, in bounded memory, and that give a score."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from ooc_storage.arrays import BLOCK_ROWS, Array, ceil_div
from ooc_storage.runtime.communicator import Communicator
from ooc_storage.store.block_store import Targets

from ..binning.sketch import ENTRY_BYTES, Sketch, held_summaries, summarise_values
from ..objectives.base import exact_total, total_weight, weighted_sum
from ..objectives.ranking import groups_of

# An area is exact up to this many distinct scores in each class, and nearly so beyond.
AUC_SUMMARY_SIZE = 1 << 17

# Predictions are outputs by rows, after the inverse link.
RowLoss = Callable[[Array, Array], Array]
GroupScore = Callable[[Array, Array, Array], Array]  # Also takes the groups' bounds.


class Accumulator(ABC):
    @abstractmethod
    def add(self, block: int, predictions: Array, targets: Targets) -> None:
        """Blocks are numbered from 0 without gaps. Any thread may add one."""

    @abstractmethod
    def results(self, communicator: Communicator) -> dict[str, float]: ...


class Mean(Accumulator):
    def __init__(self, loss: RowLoss, name: str, finish: Callable[[float], float] = float) -> None:
        self._loss = loss
        self._name = name
        self._finish = finish
        self._sums: list[Array] = []

    def add(self, block: int, predictions: Array, targets: Targets) -> None:
        with np.errstate(all="ignore"):  # A loss that is undefined gives a score of NaN.
            loss = weighted_sum(self._loss(predictions, targets.labels), targets.weights)
        self._sums.append(np.array([loss, total_weight(targets)]))

    def results(self, communicator: Communicator) -> dict[str, float]:
        return {self._name: self._finish(mean_of(self._sums, communicator))}


class GroupMean(Accumulator):
    """It must be given whole groups."""

    def __init__(self, score: GroupScore, name: str) -> None:
        self._score = score
        self._name = name
        self._sums: list[Array] = []

    def add(self, block: int, predictions: Array, targets: Targets) -> None:
        bounds, weights = groups_of(targets)
        scores = self._score(np.ascontiguousarray(predictions[0]), targets.labels, bounds)
        self._sums.append(
            np.array([weighted_sum(s, weights) for s in (scores, np.ones_like(scores))])
        )

    def results(self, communicator: Communicator) -> dict[str, float]:
        return {self._name: mean_of(self._sums, communicator)}


class Area(Accumulator):
    """Under a curve, from a quantile summary of each class's scores. NaN if a class is absent."""

    def __init__(self, area: Callable[[Array, Array], float], name: str) -> None:
        """`area` takes the false and the true positives, from none at the top score to all."""
        self._area = area
        self._name = name
        self._sketch = Sketch(AUC_SUMMARY_SIZE)

    def add(self, block: int, predictions: Array, targets: Targets) -> None:
        weights = np.float64(1) if targets.weights is None else targets.weights
        labels = targets.labels.astype(np.float64)
        classes = [(1 - labels) * weights, labels * weights]
        self._sketch.add(block, summarise_values(predictions[0], classes))

    def results(self, communicator: Communicator) -> dict[str, float]:
        scores, weights, (_, middle, end) = self._sketch.result(communicator)
        if not 0 < middle < end:
            return {self._name: math.nan}
        distinct, places = np.unique(-scores[:end], return_inverse=True)
        passed = (
            np.bincount(places[own] + 1, weights[own], len(distinct) + 1).cumsum()
            for own in (slice(middle), slice(middle, end))
        )
        return {self._name: self._area(*passed)}


def area_bytes(rows: int, is_shared: bool) -> int:
    summaries = held_summaries(ceil_div(rows, BLOCK_ROWS), is_shared) + 8
    return min(2 * AUC_SUMMARY_SIZE, rows) * ENTRY_BYTES * summaries


def mean_of(sums: list[Array], communicator: Communicator) -> float:
    loss, mass = exact_total(sums, communicator)
    return float(loss / mass)
