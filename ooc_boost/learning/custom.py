"""Objectives and metrics that are the user's own functions, in XGBoost's form."""

import threading
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ooc_storage.arrays import Array
from ooc_storage.errors import InputError
from ooc_storage.grouping import group_bounds
from ooc_storage.store import Targets
from ooc_storage.team import Team

from .metrics import Metric
from .objective import Objective, total_weight
from .tallies import Tally, mean_of

# Users' functions need not be safe for threads.
_ONE_CALL_AT_A_TIME = threading.RLock()
# A whole set's predictions and targets by block, joined, and copied for the function, which gets
# as much again to work in.
_WHOLE_SET_OUTPUT_BYTES = 24
_WHOLE_SET_ROW_BYTES = 96


class Block:
    """Some consecutive rows, with the getters of XGBoost's `DMatrix`. Groups are whole."""

    def __init__(self, targets: Targets) -> None:
        self._targets = targets

    def num_row(self) -> int:
        return len(self._targets.labels)

    def get_label(self) -> Array:
        return _copy(self._targets.labels)

    def get_weight(self) -> Array:
        """One for each row. Like the getters below, it is empty if there is no such column."""
        return _copy(self._targets.weights)

    def get_base_margin(self) -> Array:
        return _copy(self._targets.base_margins)

    def get_group(self) -> Array:
        """Each group's number of rows."""
        groups = self._targets.groups
        return np.empty(0, np.int64) if groups is None else np.diff(group_bounds(groups))


Function = Callable[[Array, Block], Any]


@dataclass(frozen=True, kw_only=True)
class CustomObjective(Objective):
    """Gives only the derivatives. The model has the link of the objective that is named."""

    function: Function

    name = "the custom objective"
    default_metric = "rmse"
    by_group = True

    def derivatives(
        self, margins: Array, targets: Targets, gradients: Array, hessians: Array
    ) -> None:
        result, shape = _call(self.function, margins, targets), margins.T.shape
        try:
            for out, values in zip((gradients, hessians), result, strict=True):
                if np.shape(values) not in (shape, (margins.size,)):
                    raise ValueError(f"one has the shape {np.shape(values)}")
                out.T[:] = np.reshape(values, shape)
        except (TypeError, ValueError) as error:
            raise InputError(
                "obj must return the gradients and the hessians, each in the shape of the "
                f"predictions: {error}."
            ) from error
        if not (np.isfinite(gradients).all() and np.isfinite(hessians).all()):
            raise InputError("obj returned a gradient or hessian that is not a finite float32.")
        np.maximum(hessians, 0, out=hessians)

    def row_weights(self, targets: Targets) -> None:
        """As in XGBoost, the function applies them."""


def custom_metric(function: Function, takes_margins: bool, by_group: bool) -> Metric:
    """The mean of the function's scores on the blocks, which is right only for a mean."""

    def start(name: str) -> Tally:
        return _MeanTally(function, by_group)

    return Metric("custom_metric", start, takes_margins=takes_margins, by_group=by_group)


def on_whole_sets(metric: Metric, function: Function, outputs: int) -> Metric:
    """The same custom metric from one call with all the rows, as in XGBoost."""

    def summary_bytes(rows: int, is_shared: bool) -> int:
        return rows * (outputs * _WHOLE_SET_OUTPUT_BYTES + _WHOLE_SET_ROW_BYTES)

    def start(name: str) -> Tally:
        return _WholeSetTally(function)

    return replace(metric, make_tally=start, by_group=False, summary_bytes=summary_bytes)


def custom_scores(function: Function, predictions: Array, targets: Targets) -> dict[str, float]:
    result = _call(function, predictions, targets)
    try:
        pairs = result if isinstance(result, list) else [result]
        return {name + "": float(value) for name, value in pairs}
    except (TypeError, ValueError):
        message = f"custom_metric must return a name and a number, not {result!r}."
        raise InputError(message) from None


def weight_in_mean(targets: Targets) -> float:
    """Of the groups if there are any, and otherwise of the rows."""
    if targets.groups is not None:
        targets = targets.part(group_bounds(targets.groups)[:-1])
    return total_weight(targets)


class _MeanTally(Tally):
    def __init__(self, function: Function, by_group: bool) -> None:
        self._function, self._by_group = function, by_group
        self._sums: dict[str, list[Array]] = defaultdict(list)

    def add(self, block: int, predictions: Array, targets: Targets) -> None:
        mass = weight_in_mean(targets) if self._by_group else total_weight(targets)
        with _ONE_CALL_AT_A_TIME:
            for name, score in custom_scores(self._function, predictions, targets).items():
                self._sums[name].append(np.array([score * mass, mass]))

    def results(self, team: Team) -> dict[str, float]:
        names = dict.fromkeys(team.merged([*self._sums], list.__add__))
        return {name: mean_of(self._sums[name], team) for name in names}


class _WholeSetTally(Tally):
    def __init__(self, function: Function) -> None:
        self._function = function
        self._blocks: dict[int, tuple[Array, Targets]] = {}

    def add(self, block: int, predictions: Array, targets: Targets) -> None:
        self._blocks[block] = predictions.copy(), targets

    def results(self, team: Team) -> dict[str, float]:
        return dict(team.merged(self._blocks, dict.__or__, self._scores))

    def _scores(self, blocks: dict[int, tuple[Array, Targets]]) -> dict[str, float]:
        predictions, targets = zip(*(blocks[number] for number in sorted(blocks)), strict=True)
        return custom_scores(self._function, np.hstack(predictions), Targets.join(targets))


def _call(function: Function, predictions: Array, targets: Targets) -> Any:
    by_row = predictions.T.copy() if len(predictions) > 1 else predictions[0].copy()
    with _ONE_CALL_AT_A_TIME:
        return function(by_row, Block(targets))


def _copy(values: Array | None) -> Array:
    return np.empty(0, np.float32) if values is None else values.copy()
