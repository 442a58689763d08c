"""The accelerated failure time model, for times that are only known to lie between two bounds."""

import numpy as np

from ooc_storage import LabelSummary, Targets, label_names
from ooc_storage.arrays import FLOAT32_MAX, Array
from ooc_storage.errors import InputError

from ..kernels import survival as kernels
from .base import Settings
from .regression import LogLink


class AcceleratedFailureTime(LogLink):
    """The logarithm of the time is the margin, plus noise from `aft_loss_distribution`.

    A row's two labels are its time's lower and upper bound. They are equal for an observed time,
    and the upper one is infinite for an event that has yet to happen.
    """

    name = "survival:aft"
    default_metric = "aft-nloglik"
    section = "aft_loss_param"
    setting_names = ("aft_loss_distribution", "aft_loss_distribution_scale")
    takes_bounds = True
    label_count = 2
    is_minimised_by_mean = False
    tolerates_outliers = True
    # In a tail, the hessian vanishes and the gradient does not, so a Newton step has no bound.
    largest_leaf = 4.0

    @classmethod
    def outputs_for(cls, labels: int, settings: Settings) -> int:
        return 1

    def check_labels(self, label: LabelSummary) -> None:
        if len(label_names(label.name)) != self.label_count:
            raise InputError(
                f"{self.name} needs two labels, the lower and the upper bound of each time, and "
                f"has {label.name!r}. Give --label twice (a list of two in Python)."
            )
        super().check_labels(label)

    def derivatives(
        self, margins: Array, targets: Targets, gradients: Array, hessians: Array
    ) -> None:
        bounds = log_bounds(targets.labels.T)
        kernels.derivatives(margins[0], bounds, noise_of(self.settings), gradients[0], hessians[0])

    def intercept_sums(self, targets: Targets) -> Array:
        """Sum each row's largest finite bound, from whose mean the search for the best starts."""
        lower, upper = targets.labels.T
        times = np.where(upper < FLOAT32_MAX, upper, lower)
        return super().intercept_sums(targets._replace(labels=times))


def noise_of(settings: Settings) -> kernels.Noise:
    """Return the distribution of the noise, as the kernels take it."""
    shape = kernels.SHAPES.index(settings.aft_loss_distribution)
    return kernels.Noise(shape, settings.aft_loss_distribution_scale)


def log_bounds(bounds: Array) -> Array:
    """Return the float64 logarithms of stored `bounds`, of shape (2, rows), or refuse them."""
    lower, upper = bounds
    is_wrong = (lower > upper) | (upper <= 0) | (lower >= FLOAT32_MAX)
    if is_wrong.any():
        row = is_wrong.argmax()
        shown = np.where(bounds[:, row] < FLOAT32_MAX, bounds[:, row], np.inf)
        raise InputError(
            f"A survival time has the bounds {shown[0]:g} and {shown[1]:g}. The first label must "
            "be finite, and the second must be above 0 and at least as large."
        )
    with np.errstate(divide="ignore"):
        logs = np.log(bounds, dtype=np.float64, order="C")
    logs[1, upper >= FLOAT32_MAX] = np.inf
    return logs
