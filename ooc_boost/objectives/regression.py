"""Objectives for a numeric label."""

import math
from dataclasses import replace
from typing import Self

import numpy as np

from ooc_storage import LabelSummary, Targets
from ooc_storage.arrays import Array
from ooc_storage.errors import ParameterError

from ..kernels import losses
from .base import EPSILON, GradientSums, LabelRange, Objective, Settings

# The largest size of (y - mean) / (y + mean) that sums of rounded gradients can be trusted for.
_MOST_CONTRAST = 1 - 1e-4


class SquaredError(Objective):
    """Half the squared difference between the prediction and the label."""

    name = "reg:squarederror"
    default_metric = "rmse"
    constant_hessian = True

    def derivatives(
        self, margins: Array, targets: Targets, gradients: Array, hessians: Array
    ) -> None:
        np.subtract(margins, targets.labels, out=gradients)
        hessians.fill(1)


class SquaredLogError(Objective):
    """Half the squared difference between log(1 + prediction) and log(1 + label)."""

    name = "reg:squaredlogerror"
    default_metric = "rmsle"
    tolerates_outliers = True
    label_range = LabelRange(-1, is_open=True)
    is_minimised_by_mean = False

    def derivatives(
        self, margins: Array, targets: Targets, gradients: Array, hessians: Array
    ) -> None:
        losses.squared_log_derivatives(margins[0], targets.labels, gradients[0], hessians[0])

    def typical_hessian(self, sums: GradientSums, label: LabelSummary) -> float:
        """Return the hessian at the largest label, since hessians fall with the label's square."""
        return 1 / (1 + label.maximum) ** 2


class PseudoHuber(Objective):
    """A loss that is quadratic for residuals below `huber_slope`, and linear far above it.

    The true hessian vanishes for large residuals, so that of a parabola above the loss is used.
    """

    name = "reg:pseudohubererror"
    default_metric = "mphe"
    tolerates_outliers = True
    section = "pseudo_huber_param"
    setting_names = ("huber_slope",)
    is_minimised_by_mean = False

    def derivatives(
        self, margins: Array, targets: Targets, gradients: Array, hessians: Array
    ) -> None:
        hessians[:] = _huber_shrinkage(margins, targets, self.settings.huber_slope, gradients)


class AbsoluteError(Objective):
    """The absolute residual. Each leaf is refitted to the median of its rows' residuals.

    Splits follow a pseudo-Huber loss, with the curvature of a parabola that lies above it.
    """

    name = "reg:absoluteerror"
    default_metric = "mae"
    tolerates_outliers = True
    setting_names = ()
    quantile = 0.5

    def derivatives(
        self, margins: Array, targets: Targets, gradients: Array, hessians: Array
    ) -> None:
        hessians[:] = _huber_shrinkage(margins, targets, _residual_scale(self), gradients)


class QuantileError(Objective):
    """The pinball loss. Each leaf is refitted to the `quantile_alpha` quantile of its residuals.

    Splits follow that loss with its corner rounded off, as in XGBoost 3.4. Each of several
    quantiles has an output of its own.
    """

    name = "reg:quantileerror"
    default_metric = "quantile"
    tolerates_outliers = True
    section = "quantile_loss_param"
    setting_names = ("quantile_alpha",)
    label_count = 1

    @property
    def quantile(self) -> float:
        return quantiles_in(self.settings)[0]

    @property
    def sorts_predictions(self) -> bool:
        return self.outputs > 1

    @classmethod
    def outputs_for(cls, labels: int, settings: Settings) -> int:
        return len(quantiles_in(settings))

    def of_output(self, output: int) -> Self:
        settings = self.settings._replace(quantile_alpha=quantiles_in(self.settings)[output])
        return replace(super().of_output(output), settings=settings)

    def derivatives(
        self, margins: Array, targets: Targets, gradients: Array, hessians: Array
    ) -> None:
        scale = _residual_scale(self)
        losses.quantile_derivatives(
            margins[0], targets.labels, self.quantile, scale, gradients[0], hessians[0]
        )

    def inverse_link(self, margins: Array) -> Array:
        """Sort each row's quantiles, so that they never cross. That never raises their loss."""
        return np.sort(margins, axis=0) if self.sorts_predictions else margins


def quantiles_in(settings: Settings) -> tuple[float, ...]:
    """Return the values of `quantile_alpha`, whether there is one or several."""
    alphas = settings.quantile_alpha
    return alphas if isinstance(alphas, tuple) else (alphas or 0.0,)


def _residual_scale(objective: Objective) -> float:
    return objective.residual_scales[0] if objective.residual_scales else 1.0


class LogLink(Objective):
    """The base of the objectives whose margin is the logarithm of the predicted mean."""

    label_range = LabelRange(0)
    link = "log"

    def inverse_link(self, margins: Array) -> Array:
        return _exp(margins)

    def start_margins(self, base_score: Array) -> Array:
        return np.array([math.log(own) for own in base_score], np.float32)

    def intercept(self, sums: Array) -> Array:
        start = super().intercept(sums)
        return start if start[0] > 0 else np.array([EPSILON], np.float32)

    def check_base_score(self, base_score: tuple[float, ...]) -> None:
        super().check_base_score(base_score)
        if not np.float32(min(base_score)) > 0:
            raise ParameterError(f"With {self.name}, base_score must be above 0.")


class Poisson(LogLink):
    """Poisson regression for counts. As in XGBoost, `max_delta_step` inflates the hessian."""

    name = "count:poisson"
    default_metric = "poisson-nloglik"
    section = "poisson_regression_param"
    setting_names = ("max_delta_step",)

    def derivatives(
        self, margins: Array, targets: Targets, gradients: Array, hessians: Array
    ) -> None:
        np.subtract(_exp(margins), targets.labels, out=gradients)
        hessians[:] = _exp(margins + np.float32(self.settings.max_delta_step))


class Gamma(LogLink):
    """Gamma regression with a log link, for positive labels."""

    name = "reg:gamma"
    default_metric = "gamma-deviance"
    tolerates_outliers = True
    label_range = LabelRange(0, is_open=True)

    def derivatives(
        self, margins: Array, targets: Targets, gradients: Array, hessians: Array
    ) -> None:
        _log_link_derivatives(targets.labels * _exp(-margins), 1, gradients, hessians)

    def leaf_weights(self, newton_steps: Array) -> Array:
        """Recover the optimal weight: the log of the leaf's mean ratio of label to prediction.

        For a mean ratio r, the Newton step is 2 (r - 1) / (r + 1), which is 2 tanh(log(r) / 2).
        """
        return 2 * np.arctanh(np.clip(newton_steps / 2, -_MOST_CONTRAST, _MOST_CONTRAST))


class Tweedie(LogLink):
    """Tweedie regression with a log link, for labels that are positive or exactly 0."""

    name = "reg:tweedie"
    section = "tweedie_regression_param"
    setting_names = ("tweedie_variance_power",)

    @property
    def default_metric(self) -> str:
        return f"tweedie-nloglik@{self.settings.tweedie_variance_power:g}"

    def derivatives(
        self, margins: Array, targets: Targets, gradients: Array, hessians: Array
    ) -> None:
        power = self.settings.tweedie_variance_power
        observed = targets.labels * _exp(np.float32(1 - power) * margins)
        expected = _exp(np.float32(2 - power) * margins)
        _log_link_derivatives(observed, expected, gradients, hessians)


def _log_link_derivatives(
    observed: Array, expected: Array | int, gradients: Array, hessians: Array
) -> None:
    """Fill `gradients` with `expected - observed`, and `hessians` with the mean of the two.

    With that hessian, no step goes past the optimum. It equals the true hessian at the optimum,
    and everywhere for a Tweedie power of 1.5.
    """
    np.subtract(expected, observed, out=gradients)
    np.add(expected, observed, out=hessians)
    hessians /= 2


def _exp(margins: Array) -> Array:
    powers = np.empty(margins.shape, margins.dtype)
    losses.exponential(margins.ravel(), powers.ravel())
    return powers


def _huber_shrinkage(margins: Array, targets: Targets, slope: float, gradients: Array) -> Array:
    """Fill in the pseudo-Huber gradients, and return their ratio to the residuals."""
    residuals = np.subtract(margins, targets.labels, dtype=np.float64)
    shrinkage = 1 / np.sqrt(1 + np.square(residuals / slope))
    np.multiply(residuals, shrinkage, out=gradients)
    return shrinkage
