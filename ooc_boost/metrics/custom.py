"""A metric that is the user's own function, in XGBoost's form."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from ooc_storage import Targets, group_bounds
from ooc_storage.arrays import Array
from ooc_storage.errors import InputError
from ooc_storage.runtime.communicator import Communicator

from ..objectives.base import total_weight
from ..objectives.custom import ONE_CALL_AT_A_TIME, Function, call_function
from .accumulators import Accumulator, BlockSums, mean_of
from .definitions import Metric

# A whole set's predictions and targets are held three times: by block, joined, and copied for the
# function. The function is allowed as much again to work in.
_WHOLE_SET_OUTPUT_BYTES = 24
_WHOLE_SET_ROW_BYTES = 96


def custom_metric(function: Function, takes_margins: bool, by_group: bool) -> Metric:
    """Wrap `function` as a metric that calls it on each block and averages the scores by weight.

    That is right only if the function's score is itself a mean, over rows or with `by_group` over
    query groups. Any other function needs `on_whole_sets`.
    """

    def start(name: str) -> Accumulator:
        return _MeanAccumulator(function, by_group)

    return Metric("custom_metric", start, takes_margins=takes_margins, by_group=by_group)


def on_whole_sets(metric: Metric, function: Function, outputs: int) -> Metric:
    """Return a variant of a custom `metric` that calls `function` once with all of a set's rows.

    That is what XGBoost does. It takes memory in proportion to the number of rows.
    """

    def summary_bytes(rows: int, is_shared: bool) -> int:
        return rows * (outputs * _WHOLE_SET_OUTPUT_BYTES + _WHOLE_SET_ROW_BYTES)

    def start(name: str) -> Accumulator:
        return _WholeSetAccumulator(function)

    return replace(metric, make_accumulator=start, by_group=False, summary_bytes=summary_bytes)


def custom_scores(function: Function, predictions: Array, targets: Targets) -> dict[str, float]:
    """Call a custom metric on predictions of shape (outputs, rows), and return its scores by name.

    Raises `InputError` unless it returns a (name, number) pair or a list of them.
    """
    result = call_function(function, predictions, targets)
    try:
        pairs = result if isinstance(result, list) else [result]
        # Adding "" raises a TypeError if the name is not a string.
        return {name + "": float(value) for name, value in pairs}
    except (TypeError, ValueError):
        message = f"custom_metric must return a name and a number, not {result!r}."
        raise InputError(message) from None


def weight_in_mean(targets: Targets) -> float:
    """Return a block's weight in a mean: that of its query groups if it has any, else its rows'."""
    if targets.groups is not None:
        targets = targets.part(group_bounds(targets.groups)[:-1])
    return total_weight(targets)


class _MeanAccumulator(Accumulator):
    """Calls the user's function on each block, and takes the weighted mean of each score."""

    def __init__(self, function: Function, by_group: bool) -> None:
        self._function = function
        self._by_group = by_group
        self._sums: dict[str, list[BlockSums]] = defaultdict(list)

    def add(self, block: int, predictions: Array, targets: Targets) -> None:
        weight = weight_in_mean(targets) if self._by_group else total_weight(targets)
        with ONE_CALL_AT_A_TIME:
            for name, score in custom_scores(self._function, predictions, targets).items():
                self._sums[name].append((float(score * weight), float(weight)))

    def results(self, communicator: Communicator) -> dict[str, float]:
        # Every worker must reduce the same names in the same order, even if it has seen no block.
        names = dict.fromkeys(communicator.allreduce(list(self._sums), list.__add__))
        return {name: mean_of(self._sums[name], communicator) for name in names}


class _WholeSetAccumulator(Accumulator):
    """Keeps every block, and calls the user's function once on all of them in order."""

    def __init__(self, function: Function) -> None:
        self._function = function
        self._blocks: dict[int, tuple[Array, Targets]] = {}

    def add(self, block: int, predictions: Array, targets: Targets) -> None:
        self._blocks[block] = predictions.copy(), targets

    def results(self, communicator: Communicator) -> dict[str, float]:
        return dict(communicator.allreduce(self._blocks, dict.__or__, self._scores))

    def _scores(self, blocks: dict[int, tuple[Array, Targets]]) -> dict[str, float]:
        predictions, targets = zip(*(blocks[number] for number in sorted(blocks)), strict=True)
        return custom_scores(self._function, np.hstack(predictions), Targets.join(targets))
