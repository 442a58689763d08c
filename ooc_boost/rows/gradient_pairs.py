"""Blocks of gradient and hessian pairs, and the fixed-point scales that they are summed at.

All sums are int64 at one common scale, so they are exact in any order. For speed, a block's
gradients are also rounded to a coarser grid of its own, on which a gradient and a hessian sum
together in one int64. Rows too small for that grid stay as they are, and are summed apart.
"""

import math

import numpy as np

from ooc_storage.arrays import BLOCK_ROWS, Array
from ooc_storage.buffers.spill import BlockArrays
from ooc_storage.errors import InputError
from ooc_storage.runtime.communicator import Communicator

from ..kernels import fixed_point
from ..objectives.base import exact_total

Exponents = tuple[int, int]  # Of the scales of gradients and of hessians.

# Rounding adds up to one unit a row, and the sum must still fit an int32.
_BLOCK_UNITS = 2**31 - 2 * BLOCK_ROWS
# The sum of all magnitudes starts at 59 bits. The scale then stays for as long as that sum is in
# this range, since a change costs a pass.
_COMMON_BITS = 59
_COMMON_RANGE = range(51, 63)
# A short block takes little time at full precision.
_MIN_ROUNDED_ROWS = BLOCK_ROWS // 4
# With a larger share of rows that are too small for its grid, a block is not rounded at all.
_MAX_SMALL_SHARE = 1 / 16
_NO_GRID = -128


class Pairs:
    """A block is outputs by rows, with a float32 gradient and hessian in each uint64."""

    def __init__(self, arrays: BlockArrays, blocks: int, outputs: int) -> None:
        self._arrays = arrays
        self._bounds = np.zeros((blocks, 2))
        self._grids = np.empty((blocks, outputs, 2), np.int8)
        self.exponents: dict[int, int] = {}

    def put(self, block: int, derivatives: Array, round_number: int, may_round: bool) -> Array:
        pairs = self._arrays.blank(block)
        totals = [0.0, 0.0]
        for output in range(len(pairs)):
            both = gradients, hessians = derivatives[0, output], derivatives[1, output]
            bounds = [fixed_point.magnitude_bound(values) for values in both]
            totals = [totals[0] + bounds[0], totals[1] + bounds[1]]
            grid = _block_grid(len(gradients), bounds) if may_round else None
            out = pairs[output].view(np.float32)
            if grid is not None:
                key = ((round_number * len(pairs) + output) * 40_503 + block) * BLOCK_ROWS % 2**32
                small = fixed_point.pair_up_rounded(gradients, hessians, scales(grid), key, out)
                grid = grid if small <= _MAX_SMALL_SHARE * len(gradients) else None
            if grid is None:
                fixed_point.pair_up(gradients, hessians, out)
            self._grids[block, output] = grid or _NO_GRID
        self._bounds[block] = totals
        self._arrays.save(block, pairs)
        return pairs

    def load(self, block: int) -> Array:
        return self._arrays.load(block)

    def hessians(self, block: int) -> Array:
        """Each row's hessian, summed over the outputs."""
        return np.asarray(self.load(block).view(np.float32)[:, 1::2].sum(axis=0))

    def grid(self, block: int, output: int) -> Exponents | None:
        """The grid that the gradients were rounded to, if they were."""
        gradient, hessian = self._grids[block, output].tolist()
        return None if gradient == _NO_GRID else (gradient, hessian)

    def common_exponents(self, communicator: Communicator) -> Exponents:
        """The scale at which no sum of the current gradients overflows."""
        totals = exact_total(self._bounds.tolist(), communicator).tolist()
        if not all(map(math.isfinite, totals)):
            raise InputError(
                "The gradients overflowed float32. Scale the labels or weights down, "
                "or lower learning_rate."
            )
        for part, total in enumerate(totals):
            bits = math.frexp(total)[1]
            exponent = self.exponents.get(part)
            if exponent is None or (total and bits + exponent not in _COMMON_RANGE):
                self.exponents[part] = _COMMON_BITS - bits
        return self.exponents[0], self.exponents[1]


def scales(exponents: Exponents) -> tuple[float, float]:
    return 2.0 ** exponents[0], 2.0 ** exponents[1]


def _block_grid(rows: int, bounds: list[float]) -> Exponents | None:
    if rows < _MIN_ROUNDED_ROWS or not all(0 < bound < math.inf for bound in bounds):
        return None
    gradient, hessian = (math.frexp(_BLOCK_UNITS / bound)[1] - 1 for bound in bounds)
    # The scales must fit a float32.
    return (gradient, hessian) if max(abs(gradient), abs(hessian)) < 120 else None
