"""Accumulators, which compute a metric from blocks that come in any order, in bounded memory."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import numpy as np

from ooc_storage import Targets
from ooc_storage.arrays import MAX_BLOCK_ROWS, Array, ceil_div
from ooc_storage.runtime.communicator import Communicator

from ..binning.sketch import ENTRY_BYTES, Sketch, held_summaries, summarise_values
from ..objectives.base import exact_total, total_weight, weighted_sum
from ..objectives.ranking import groups_of

# An area is exact up to this many distinct scores in each class, and nearly so beyond.
AUC_SUMMARY_SIZE = 1 << 17
# Merging the summaries, and drawing the curve, take as much memory as this many more of them.
_CURVE_SUMMARIES = 4

# Takes predictions of shape (outputs, rows), after the inverse link, and labels of shape (rows,).
# Returns each row's loss.
RowLoss = Callable[[Array, Array], Array]
# Takes predictions and labels of shape (rows,), and the query groups' row offsets.
# Returns each group's score.
GroupScore = Callable[[Array, Array, Array], Array]

# A block's weighted sum and its weight. As small arrays, they would fragment the heap.
BlockSums = tuple[float, float]


class Accumulator(ABC):
    """The running state of one metric during one pass over a data set."""

    @abstractmethod
    def add(self, block: int, predictions: Array, targets: Targets) -> None:
        """Add one block's predictions, of shape (outputs, rows). Any thread may call this.

        Blocks are numbered from 0 without gaps, and may come in any order.
        """

    @abstractmethod
    def results(self, communicator: Communicator) -> dict[str, float]:
        """Return the scores of all the workers' blocks, by name. Every worker must call this."""


class Mean(Accumulator):
    """The weighted mean of a loss over the rows and outputs, passed through `finish`."""

    def __init__(self, loss: RowLoss, name: str, finish: Callable[[float], float] = float) -> None:
        self._loss = loss
        self._name = name
        self._finish = finish
        self._sums: list[BlockSums] = []

    def add(self, block: int, predictions: Array, targets: Targets) -> None:
        with np.errstate(all="ignore"):  # A loss that is undefined gives a score of NaN.
            by_output = np.atleast_2d(self._loss(predictions, targets.labels.T))
            loss = weighted_sum(by_output, targets.weights) / len(by_output)
        self._sums.append((float(loss), float(total_weight(targets))))

    def results(self, communicator: Communicator) -> dict[str, float]:
        return {self._name: self._finish(mean_of(self._sums, communicator))}


class GroupMean(Accumulator):
    """The weighted mean of a score over the query groups. `add` must be given whole groups."""

    def __init__(self, score: GroupScore, name: str) -> None:
        self._score = score
        self._name = name
        self._sums: list[BlockSums] = []

    def add(self, block: int, predictions: Array, targets: Targets) -> None:
        bounds, weights = groups_of(targets)
        scores = self._score(np.ascontiguousarray(predictions[0]), targets.labels, bounds)
        score_sum = weighted_sum(scores, weights)
        weight_sum = weighted_sum(np.ones_like(scores), weights)
        self._sums.append((float(score_sum), float(weight_sum)))

    def results(self, communicator: Communicator) -> dict[str, float]:
        return {self._name: mean_of(self._sums, communicator)}


class Area(Accumulator):
    """The area under a ROC or precision-recall curve, or NaN if a class is absent.

    The curve comes from a quantile sketch of each class's scores.
    """

    def __init__(self, area: Callable[[Array, Array], float], name: str) -> None:
        """`area` takes the cumulative false and true positives, from 0 as the threshold falls."""
        self._area = area
        self._name = name
        self._sketch = Sketch(AUC_SUMMARY_SIZE)

    def add(self, block: int, predictions: Array, targets: Targets) -> None:
        weights = np.float64(1) if targets.weights is None else targets.weights
        labels = targets.labels.astype(np.float64)
        class_weights = [(1 - labels) * weights, labels * weights]
        self._sketch.add(block, summarise_values(predictions[0], class_weights))

    def results(self, communicator: Communicator) -> dict[str, float]:
        # The negative class's entries come before `middle`, and the positive class's from there on.
        scores, weights, (_, middle, end) = self._sketch.result(communicator)
        if not 0 < middle < end:
            return {self._name: math.nan}
        distinct, ranks = np.unique(-scores[:end], return_inverse=True)

        def cumulative_weights(entries: slice) -> Array:
            # Rank r is counted at r + 1, so that the curve starts at 0.
            return np.bincount(ranks[entries] + 1, weights[entries], len(distinct) + 1).cumsum()

        false_positives = cumulative_weights(slice(middle))
        true_positives = cumulative_weights(slice(middle, end))
        return {self._name: self._area(false_positives, true_positives)}


def area_bytes(rows: int, is_shared: bool) -> int:
    """Estimate the peak memory of an `Area`. `is_shared` says that workers share the rows."""
    summaries = held_summaries(ceil_div(rows, MAX_BLOCK_ROWS), is_shared) + _CURVE_SUMMARIES
    # With fractions for labels, a row is in the summaries of both classes.
    return 2 * min(AUC_SUMMARY_SIZE, rows) * ENTRY_BYTES * summaries


def mean_of(sums: Sequence[BlockSums], communicator: Communicator) -> float:
    """Return the weighted mean from all the workers' blocks' pairs of [weighted sum, weight]."""
    total, weight = exact_total(sums, communicator)
    return float(total / weight)
