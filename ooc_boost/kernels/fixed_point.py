"""Gradient quantisation: putting gradients on an integer grid, so that sums are exact.

A grid is the multiples of 1 / scale, where the scale is a power of two. Integer sums do not depend
on the order of addition, which makes training reproducible.
"""

import math

import numpy as np

from ooc_storage.arrays import Array
from ooc_storage.runtime.jit import inner_kernel, kernel

# Smaller values are not rounded, so rounding moves none by more than one part in this many.
_FEWEST_UNITS = 32


@inner_kernel
def gradient_of(pair: np.uint64) -> np.float32:
    """Return the gradient of a gradient pair, which is two float32 in a uint64."""
    return np.uint32(pair).view(np.float32)


@inner_kernel
def hessian_of(pair: np.uint64) -> np.float32:
    """Return the hessian of a gradient pair."""
    return np.uint32(pair >> np.uint64(32)).view(np.float32)


@kernel
def magnitude_bound(values: Array) -> float:
    """Return a tight upper bound of `sum(abs(values))`, or infinity if a value is not finite.

    `values` is contiguous float32. The sum is taken in integers, so it does not depend on order.
    """
    largest = np.int32(0)
    for index in range(len(values)):
        bits = np.float32(values[index]).view(np.int32)
        largest = max(largest, np.int32(bits & 0x7FFFFFFF))
    if largest == 0:
        return 0.0
    if largest >= 0x7F800000:
        return math.inf
    scale = math.ldexp(1.0, 156 - (int(largest) >> 23))  # Every value is then below 2^30.
    total = len(values)  # One unit for each value makes up for the truncation below.
    for index in range(len(values)):
        total += int(np.int32(abs(values[index]) * scale))
    return total / scale


@kernel
def pair_up(gradients: Array, hessians: Array, pairs: Array) -> None:
    """Interleave `gradients` and `hessians` (rows,) into the float32 `pairs` (2 * rows,)."""
    for row in range(len(gradients)):
        pairs[2 * row] = gradients[row]
        pairs[2 * row + 1] = hessians[row]


@kernel
def pair_up_rounded(
    gradients: Array, hessians: Array, scales: tuple[float, float], key: int, pairs: Array
) -> int:
    """Do as `pair_up`, with stochastic rounding of each value to a multiple of 1 / scale.

    `scales` has the gradients' scale and the hessians'. The rounding is unbiased, and its random
    bits are a hash of `key` and the row. A value below `_FEWEST_UNITS` grid units is not rounded.
    Returns the number of rows that are left off the grid for that reason.
    """
    gradient_scale = np.float32(scales[0])
    hessian_scale = np.float32(scales[1])
    gradient_unit = np.float32(1 / scales[0])
    hessian_unit = np.float32(1 / scales[1])
    small = np.int32(0)
    for row in range(len(gradients)):
        noise = np.uint32((row + key) * 0x9E3779B1)
        noise = np.uint32((noise ^ (noise >> 15)) * 0x85EBCA6B)
        noise = np.uint32((noise ^ (noise >> 13)) * 0xC2B2AE35)
        noise = np.uint32(noise ^ (noise >> 16))
        gradient = _round(gradients[row] * gradient_scale, np.int32(noise & 0xFFFF))
        hessian = _round(hessians[row] * hessian_scale, np.int32(noise >> 16))
        pairs[2 * row] = gradient * gradient_unit
        pairs[2 * row + 1] = hessian * hessian_unit
        is_small = (gradient != np.floor(gradient)) | (hessian != np.floor(hessian))
        small = np.int32(small + is_small)
    return int(small)


@inner_kernel
def _round(units: np.float32, dither: np.int32) -> np.float32:
    """Round up if the fraction exceeds `dither` / 65536, or else down. Keep small values as is."""
    whole = np.floor(units)
    rounded = whole + np.float32((units - whole) * np.float32(65536) > np.float32(dither))
    return units if abs(units) < np.float32(_FEWEST_UNITS) else rounded
