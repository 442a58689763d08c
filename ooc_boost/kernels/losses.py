"""Link functions and loss derivatives, with float32 results as in XGBoost.

Arrays are (rows,) unless stated otherwise. Results are written to `out`, or to `gradients` and
`hessians`. Row weights are not applied here.
"""

import math

import numpy as np

from ooc_storage.arrays import Array
from ooc_storage.runtime.jit import allocating_kernel, inner_kernel, kernel

_ONE = np.float32(1)
_MIN_HESSIAN = np.float32(1e-16)
_FLOOR = 1e-6  # The least margin + 1 in the squared log error, whose logarithm must exist.
_CORNER_WIDTH = 0.04  # The width of the pinball loss's smoothing, relative to the residuals' scale.
_MIN_SECANT = 3e-4
_LN2 = math.log(2)
# The Taylor coefficients of exp, highest power first for Horner's rule.
_TAYLOR = tuple(1 / math.factorial(power) for power in range(9, -1, -1))


@inner_kernel
def _exp(exponent: np.float32) -> np.float32:
    """Return exp(exponent), with the exponent clamped so that the result is a finite float32.

    Unlike the C library's, this vectorises, and gives the same bits on every machine.
    """
    x = min(max(np.float64(exponent), -104.0), 88.7)
    doublings = np.floor(x * (1 / _LN2) + 0.5)
    rest = x - doublings * _LN2
    series = 0.0
    for coefficient in _TAYLOR:
        series = series * rest + coefficient
    # 2 ** doublings is built directly from its float64 exponent bits.
    return np.float32(series * np.int64((np.int32(doublings) + 1023) << 52).view(np.float64))


@kernel
def exponential(margins: Array, out: Array) -> None:
    """Write exp(margin) to `out`."""
    for row in range(len(margins)):
        out[row] = _exp(margins[row])


@kernel
def log_factorials(counts: Array, out: Array) -> None:
    """Write log(count!) to `out`. Counts need not be whole numbers."""
    for row in range(len(counts)):
        out[row] = math.lgamma(np.float64(counts[row]) + 1)


@kernel
def squared_log_derivatives(
    margins: Array, labels: Array, gradients: Array, hessians: Array
) -> None:
    """Write the gradients and hessians of the squared log error.

    The loss is not convex, so the hessian is replaced by the gradient's secant slope, with which a
    Newton step takes a row to its label.
    """
    for row in range(len(margins)):
        shifted = max(np.float64(margins[row]) + 1, _FLOOR)
        residual = shifted - 1 - np.float64(labels[row])
        error = math.log1p(residual / (np.float64(labels[row]) + 1))
        gradients[row] = error / shifted
        hessians[row] = (error / residual if residual else 1 / shifted) / shifted


@kernel
def quantile_derivatives(
    margins: Array, labels: Array, alpha: float, scale: float, gradients: Array, hessians: Array
) -> None:
    """Write the gradients and hessians of a smoothed pinball loss for the quantile `alpha`.

    The jump in the loss's slope is smoothed to a tanh, whose secant slope serves as the hessian.
    `scale` is the typical size of a residual. It scales the tanh's width and the gradient.
    """
    for row in range(len(margins)):
        x = (np.float64(margins[row]) - labels[row]) / (_CORNER_WIDTH * scale)
        decay = np.float64(_exp(np.float32(-2 * min(abs(x), 20.0))))
        # tanh(x) / x, by its series near 0, where the quotient loses precision.
        secant = (1 - decay) / ((1 + decay) * abs(x)) if abs(x) > 0.02 else 1 - x * x / 3
        gradients[row] = scale / 2 * (secant * x + 1 - 2 * alpha)
        hessians[row] = max(secant, _MIN_SECANT) / (2 * _CORNER_WIDTH)


@kernel
def sigmoid(margins: Array, out: Array) -> None:
    """Write 1 / (1 + exp(-margin)) to `out`."""
    for row in range(len(margins)):
        out[row] = _ONE / (_exp(-margins[row]) + _ONE)


@kernel
def logistic_derivatives(margins: Array, labels: Array, gradients: Array, hessians: Array) -> None:
    """Write the gradients and hessians of the logistic loss."""
    sigmoid(margins, gradients)
    for row in range(len(margins)):
        probability = gradients[row]
        gradients[row] = probability - labels[row]
        hessians[row] = max(probability * (_ONE - probability), _MIN_HESSIAN)


@allocating_kernel
def softmax(margins: Array, out: Array) -> None:
    """Write each row's class probabilities to `out`. Both arrays are (classes, rows)."""
    classes, rows = margins.shape
    largest = margins[0].copy()
    total = np.zeros(rows)
    for index in range(1, classes):
        for row in range(rows):
            largest[row] = max(largest[row], margins[index, row])
    for index in range(classes):
        probabilities = _contiguous(out[index])
        for row in range(rows):
            probabilities[row] = _exp(margins[index, row] - largest[row])
            total[row] += probabilities[row]
    for index in range(classes):
        probabilities = _contiguous(out[index])
        for row in range(rows):
            probabilities[row] /= np.float32(total[row])


@allocating_kernel
def softmax_derivatives(margins: Array, labels: Array, gradients: Array, hessians: Array) -> None:
    """Write the gradients and hessians of the softmax loss. The hessian is XGBoost's 2 p (1 - p).

    `labels` (rows,) holds class numbers. The other arrays are (classes, rows).
    """
    softmax(margins, gradients)
    classes, rows = margins.shape
    for index in range(classes):
        own_gradients = _contiguous(gradients[index])
        own_hessians = _contiguous(hessians[index])
        for row in range(rows):
            probability = own_gradients[row]
            own_gradients[row] = probability - np.float32(labels[row] == np.float32(index))
            hessian = np.float32(2) * probability * (_ONE - probability)
            own_hessians[row] = max(hessian, _MIN_HESSIAN)


@allocating_kernel
def _contiguous(values: Array) -> Array:
    """Return a view of `values`, which must be contiguous, that is typed as such.

    An output's rows are adjacent even where the outputs are not. Only this type is vectorised.
    """
    return np.ascontiguousarray(values)
