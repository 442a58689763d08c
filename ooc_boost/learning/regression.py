"""Objectives for a numeric label."""

import math

import numpy as np

from ooc_storage.arrays import Array
from ooc_storage.errors import ParameterError
from ooc_storage.format.manifest import LabelSummary
from ooc_storage.store import Targets

from ..kernels import losses
from .objective import EPSILON, LabelRange, Objective


class SquaredError(Objective):
    name = "reg:squarederror"
    default_metric = "rmse"
    constant_hessian = True

    def derivatives(
        self, margins: Array, targets: Targets, gradients: Array, hessians: Array
    ) -> None:
        np.subtract(margins, targets.labels, out=gradients)
        hessians.fill(1)


class SquaredLogError(Objective):
    name = "reg:squaredlogerror"
    default_metric = "rmsle"
    label_range = LabelRange(-1, is_open=True)
    starts_by_newton = True

    def derivatives(
        self, margins: Array, targets: Targets, gradients: Array, hessians: Array
    ) -> None:
        losses.squared_log_derivatives(margins[0], targets.labels, gradients[0], hessians[0])


class PseudoHuber(Objective):
    name = "reg:pseudohubererror"
    default_metric = "mphe"
    section, setting_names = "pseudo_huber_param", ("huber_slope",)
    starts_by_newton = True

    def derivatives(
        self, margins: Array, targets: Targets, gradients: Array, hessians: Array
    ) -> None:
        shrinkage = _huber_shrinkage(margins, targets, self.settings.huber_slope, gradients)
        np.multiply(shrinkage * shrinkage, shrinkage, out=hessians)


class AbsoluteError(Objective):
    """Splits follow a pseudo-Huber loss, with the curvature of a parabola that lies above it."""

    name = "reg:absoluteerror"
    default_metric = "mae"
    setting_names = ()
    quantile = 0.5

    def derivatives(
        self, margins: Array, targets: Targets, gradients: Array, hessians: Array
    ) -> None:
        hessians[:] = _huber_shrinkage(margins, targets, self.residual_scale, gradients)


class QuantileError(Objective):
    """Splits follow the pinball loss with its corner rounded off, as in XGBoost 3.4."""

    name = "reg:quantileerror"
    default_metric = "quantile"
    section, setting_names = "quantile_loss_param", ("quantile_alpha",)

    @property
    def quantile(self) -> float | None:
        return self.settings.quantile_alpha

    def derivatives(
        self, margins: Array, targets: Targets, gradients: Array, hessians: Array
    ) -> None:
        shape = self.quantile or 0.0, self.residual_scale
        losses.quantile_derivatives(margins[0], targets.labels, *shape, gradients[0], hessians[0])


class _LogLink(Objective):
    label_range = LabelRange(0)

    def inverse_link(self, margins: Array) -> Array:
        return _exp(margins)

    def start_margins(self, base_score: Array) -> Array:
        return np.array([math.log(base_score[0])], np.float32)

    def intercept(self, sums: Array, label: LabelSummary) -> Array:
        start = super().intercept(sums, label)
        return start if start[0] > 0 else np.array([EPSILON], np.float32)

    def check_base_score(self, base_score: tuple[float, ...]) -> None:
        super().check_base_score(base_score)
        if not np.float32(base_score[0]) > 0:
            raise ParameterError(f"With {self.name}, base_score must be above 0.")


class Poisson(_LogLink):
    name = "count:poisson"
    default_metric = "poisson-nloglik"
    section, setting_names = "poisson_regression_param", ("max_delta_step",)

    def derivatives(
        self, margins: Array, targets: Targets, gradients: Array, hessians: Array
    ) -> None:
        np.subtract(_exp(margins), targets.labels, out=gradients)
        hessians[:] = _exp(margins + np.float32(self.settings.max_delta_step))


class Gamma(_LogLink):
    name = "reg:gamma"
    default_metric = "gamma-deviance"
    label_range = LabelRange(0, is_open=True)

    def derivatives(
        self, margins: Array, targets: Targets, gradients: Array, hessians: Array
    ) -> None:
        np.multiply(targets.labels, _exp(-margins), out=hessians)
        np.subtract(1, hessians, out=gradients)


class Tweedie(_LogLink):
    name = "reg:tweedie"
    section, setting_names = "tweedie_regression_param", ("tweedie_variance_power",)

    @property
    def default_metric(self) -> str:
        return f"tweedie-nloglik@{self.settings.tweedie_variance_power:g}"

    def derivatives(
        self, margins: Array, targets: Targets, gradients: Array, hessians: Array
    ) -> None:
        low, high = (np.float32(k - self.settings.tweedie_variance_power) for k in (1, 2))
        observed, expected = targets.labels * _exp(low * margins), _exp(high * margins)
        np.subtract(expected, observed, out=gradients)
        np.subtract(high * expected, low * observed, out=hessians)


def _exp(margins: Array) -> Array:
    powers = np.empty_like(margins)
    losses.exponential(margins[0], powers[0])
    return powers


def _huber_shrinkage(margins: Array, targets: Targets, slope: float, gradients: Array) -> Array:
    """Fill in the pseudo-Huber gradients, and return their ratio to the residuals."""
    residuals = np.subtract(margins, targets.labels, dtype=np.float64)
    shrinkage = 1 / np.sqrt(1 + np.square(residuals / slope))
    np.multiply(residuals, shrinkage, out=gradients)
    return shrinkage
