"""The likelihood of the accelerated failure time model, and its derivatives.

`bounds` is (2, rows): the logarithms of each time's lower and upper bound, which may be infinite.
A bound's `z` is its distance above the margin, in units of the noise's scale. Probabilities are
handled as logarithms, since they underflow in the tails.
"""

import math
from typing import NamedTuple

from ooc_storage.arrays import Array
from ooc_storage.runtime.jit import inner_kernel, kernel

SHAPES = ("normal", "logistic", "extreme")
_NORMAL = 0
_LOGISTIC = 1
_LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2
_FAR = 30.0  # Beyond this z, a tail has its limiting form.
# The largest z at which each shape's derivatives are taken. The normal's and the extreme's slopes
# grow without bound, and are about 15 there, which is where XGBoost clips its gradients.
_LARGEST_Z = (15.0, _FAR, 2.8)
_LOWEST_Z = (-15.0, -_FAR, -_FAR)
_NARROW = 1e-6  # Over a narrower interval of z, the density counts as constant.
_MIN_HESSIAN = 1e-16


class Noise(NamedTuple):
    """The distribution of a time's logarithm around the margin."""

    shape: int  # The position in `SHAPES`.
    scale: float


@inner_kernel
def _density(z: float, shape: int) -> tuple[float, float, float]:
    """Return the logarithm of the density at `z`, and that logarithm's first two derivatives."""
    if shape == _NORMAL:
        return -z * z / 2 - _LOG_ROOT_TWO_PI, -z, -1.0
    if shape == _LOGISTIC:
        log_density = -abs(z) - 2 * math.log1p(math.exp(-abs(z)))
        return log_density, -math.tanh(z / 2), -2 * math.exp(log_density)
    power = math.exp(z)
    return z - power, 1 - power, -power


@inner_kernel
def _log_above(z: float, shape: int) -> float:
    """Return the logarithm of the probability of a value above `z`."""
    if shape == _NORMAL:
        if z > _FAR:
            return -z * z / 2 - _LOG_ROOT_TWO_PI - math.log(z + 1 / z)
        return math.log(math.erfc(z / math.sqrt(2.0)) / 2)
    if shape == _LOGISTIC:
        return -max(z, 0.0) - math.log1p(math.exp(-abs(z)))
    return -math.exp(z)


@inner_kernel
def _log_below(z: float, shape: int) -> float:
    """Return the logarithm of the probability of a value below `z`."""
    if shape in (_NORMAL, _LOGISTIC):  # They are symmetric.
        return _log_above(-z, shape)
    return z if z < -_FAR else math.log(-math.expm1(-math.exp(z)))


@inner_kernel
def _log_between(low: float, high: float, shape: int) -> float:
    """Return the logarithm of the probability of an interval, from the tail that it is in."""
    if high - low < _NARROW:
        return _density(low, shape)[0] + math.log(high - low)
    if low > 0:
        larger = _log_above(low, shape)
        smaller = _log_above(high, shape)
    else:
        larger = _log_below(high, shape)
        smaller = _log_below(low, shape)
    return larger + math.log(-math.expm1(smaller - larger)) if smaller < larger else larger


@inner_kernel
def _at_end(z: float, log_probability: float, shape: int) -> tuple[float, float]:
    """Return the density at one end of an interval, and its slope, over the interval's mass."""
    if math.isinf(z):
        return 0.0, 0.0
    log_density, slope, _ = _density(z, shape)
    ratio = math.exp(log_density - log_probability)
    return ratio, ratio * slope if ratio else 0.0


@kernel
def derivatives(
    margins: Array, bounds: Array, noise: Noise, gradients: Array, hessians: Array
) -> None:
    """Write each row's gradient and hessian of the negative log-likelihood."""
    shape, scale = noise
    for row in range(len(margins)):
        low = (bounds[0, row] - margins[row]) / scale
        high = (bounds[1, row] - margins[row]) / scale
        # An interval that lies wholly too far out is moved in.
        shift = max(low - _LARGEST_Z[shape], 0.0) + min(high - _LOWEST_Z[shape], 0.0)
        low -= shift
        high -= shift
        if high - low < _NARROW:
            _, gradient, curvature = _density(low, shape)
            hessian = -curvature
        else:
            log_probability = _log_between(low, high, shape)
            low_ratio, low_slope = _at_end(low, log_probability, shape)
            high_ratio, high_slope = _at_end(high, log_probability, shape)
            gradient = high_ratio - low_ratio
            hessian = gradient * gradient - (high_slope - low_slope)
        gradients[row] = gradient / scale
        hessians[row] = max(hessian / scale**2, _MIN_HESSIAN)


@kernel
def negative_log_likelihoods(margins: Array, bounds: Array, noise: Noise, out: Array) -> None:
    """Write each row's loss. An observed time has a density, and an interval a probability."""
    shape, scale = noise
    for row in range(len(margins)):
        low = (bounds[0, row] - margins[row]) / scale
        high = (bounds[1, row] - margins[row]) / scale
        if low == high:
            out[row] = math.log(scale) + bounds[0, row] - _density(low, shape)[0]
        else:
            out[row] = -_log_between(low, high, shape)
