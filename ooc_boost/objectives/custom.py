"""An objective that is the user's own function, and how such a function is called."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ooc_storage.arrays import Array
from ooc_storage.errors import InputError
from ooc_storage.format.grouping import group_bounds
from ooc_storage.store.block_store import Targets

from .base import Objective

# Users' functions need not be safe for threads.
ONE_CALL_AT_A_TIME = threading.RLock()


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
        result = call_function(self.function, margins, targets)
        shape = margins.T.shape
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


def call_function(function: Function, predictions: Array, targets: Targets) -> Any:
    """Call a custom objective or metric as XGBoost does, with a row of outputs for each row."""
    by_row = predictions.T.copy() if len(predictions) > 1 else predictions[0].copy()
    with ONE_CALL_AT_A_TIME:
        return function(by_row, Block(targets))


def _copy(values: Array | None) -> Array:
    return np.empty(0, np.float32) if values is None else values.copy()
