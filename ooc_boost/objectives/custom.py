"""Custom objectives, and the calling convention that they share with custom metrics."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ooc_storage import Targets, group_bounds
from ooc_storage.arrays import Array
from ooc_storage.errors import InputError

from .base import Objective

# Users' functions need not be safe for threads.
ONE_CALL_AT_A_TIME = threading.RLock()


class Block:
    """The second argument of a custom objective or metric, in place of XGBoost's `DMatrix`.

    It describes some consecutive rows, and never splits a query group. The getters return copies.
    """

    def __init__(self, targets: Targets) -> None:
        self._targets = targets

    def num_row(self) -> int:
        """Return the number of rows."""
        return len(self._targets.labels)

    def get_label(self) -> Array:
        """Return each row's label. Several labels have the shape (rows, labels)."""
        return _copy(self._targets.labels)

    def get_weight(self) -> Array:
        """Return each row's weight, or an empty array if there is no weight column."""
        return _copy(self._targets.weights)

    def get_base_margin(self) -> Array:
        """Return each row's base margin, or an empty array if there is no such column."""
        return _copy(self._targets.base_margins)

    def get_group(self) -> Array:
        """Return each query group's number of rows, or an empty array if there are no groups."""
        groups = self._targets.groups
        return np.empty(0, np.int64) if groups is None else np.diff(group_bounds(groups))


Function = Callable[[Array, Block], Any]


@dataclass(frozen=True, kw_only=True)
class CustomObjective(Objective):
    """Takes gradients and hessians from the user's function, which is `obj` in `train`.

    It supplies only the derivatives. The model keeps the link of the `objective` parameter.
    """

    function: Function

    name = "the custom objective"
    default_metric = "rmse"
    by_group = True
    is_joint = True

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
        """Return None: as in XGBoost, the user's function applies the weights itself."""


def call_function(function: Function, predictions: Array, targets: Targets) -> Any:
    """Call a custom objective or metric as XGBoost does, and return its result.

    `predictions` has shape (outputs, rows). The function gets a copy of shape (rows, outputs), or
    (rows,) if there is one output.
    """
    by_row = predictions.T.copy() if len(predictions) > 1 else predictions[0].copy()
    with ONE_CALL_AT_A_TIME:
        return function(by_row, Block(targets))


def _copy(values: Array | None) -> Array:
    return np.empty(0, np.float32) if values is None else values.copy()
