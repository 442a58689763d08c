"""Blocks of gradient and hessian pairs, and the fixed-point scales that they are summed at.

All sums are int64 at one common scale, so they are exact in any order. For speed, a block's
gradients are also rounded to a coarser grid of its own, on which a gradient and a hessian sum
together in one int64. Rows too small for that grid stay as they are, and are summed apart.
"""

import math
from collections.abc import Callable

import numpy as np

from ooc_storage import BlockArrays
from ooc_storage.arrays import MAX_BLOCK_ROWS, Array
from ooc_storage.errors import InputError
from ooc_storage.runtime.communicator import Communicator

from ..kernels import fixed_point
from ..objectives.base import exact_total

# A fixed-point scale: gradients are multiplied by 2**exponents[0], hessians by 2**exponents[1].
Exponents = tuple[int, int]

# Rounding adds up to one unit a row, and the sum must still fit an int32.
_BLOCK_UNITS = 2**31 - 2 * MAX_BLOCK_ROWS
# The sum of all magnitudes starts at 59 bits. The scale then stays for as long as that sum is in
# this range, since a change costs a pass.
_COMMON_BITS = 59
_COMMON_RANGE = range(51, 63)
# A short block takes little time at full precision.
_MIN_ROUNDED_ROWS = MAX_BLOCK_ROWS // 4
# With a larger share of rows that are too small for its grid, a block is not rounded at all.
_MAX_SMALL_SHARE = 1 / 16
# A grid's scales must fit a float32, so its exponents stay below this.
_GRID_EXPONENT_LIMIT = 120
_NO_GRID = -128  # In place of the exponents of a block that is not rounded.
# Spaces the trees' dither keys apart, so that each tree has rounding noise of its own.
_DITHER_STRIDE = 40_503


class Pairs:
    """The gradient pairs of every block, and the scales at which they are summed.

    A block's array is uint64 of shape (outputs, rows). Each element holds a row's float32 gradient
    and then its float32 hessian.
    """

    def __init__(self, arrays: BlockArrays, blocks: int, outputs: int) -> None:
        self._arrays = arrays
        # Upper bounds of each block's sum of |gradient| and of |hessian|, over all outputs.
        self._bounds = np.zeros((blocks, 2))
        self._grids = np.empty((blocks, outputs, 2), np.int8)
        # The common scale, once it is chosen. Key 0 is for gradients, and 1 for hessians.
        self.exponents: dict[int, int] = {}

    def put(
        self, block: int, compute: Callable[[Array], object], round_number: int, may_round: bool
    ) -> Array:
        """Store a block's gradient pairs, and return them as `load` would.

        Args:
            block: The block's number.
            compute: Writes the gradients and then the hessians into its argument, of shape
                (2, outputs, rows).
            round_number: The boosting round, which seeds the rounding noise.
            may_round: Whether the values may be rounded to a grid of the block's own.
        """
        pairs = self._arrays.blank(block)
        # They are computed in the pairs' own memory and interleaved one output at a time, since a
        # second array would be large with many classes.
        apart = pairs.view(np.float32).reshape(len(pairs), 2, -1)
        compute(apart.transpose(1, 0, 2))
        totals = [0.0, 0.0]
        for output in range(len(pairs)):
            gradients, hessians = apart[output].copy()
            bounds = [fixed_point.magnitude_bound(gradients), fixed_point.magnitude_bound(hessians)]
            totals = [totals[0] + bounds[0], totals[1] + bounds[1]]
            grid = _block_grid(len(gradients), bounds) if may_round else None
            out = pairs[output].view(np.float32)
            if grid is not None:
                tree = round_number * len(pairs) + output
                key = (tree * _DITHER_STRIDE + block) * MAX_BLOCK_ROWS % 2**32
                small = fixed_point.pair_up_rounded(gradients, hessians, scales(grid), key, out)
                if small > _MAX_SMALL_SHARE * len(gradients):
                    grid = None
            if grid is None:
                fixed_point.pair_up(gradients, hessians, out)
            self._grids[block, output] = grid or _NO_GRID
        self._bounds[block] = totals
        self._arrays.save(block, pairs)
        return pairs

    def load(self, block: int) -> Array:
        """Return the block's gradient pairs: uint64 of shape (outputs, rows)."""
        return self._arrays.load(block)

    def hessians(self, block: int) -> Array:
        """Return each row's hessian, summed over the outputs. The shape is (rows,)."""
        return np.asarray(self.load(block).view(np.float32)[:, 1::2].sum(axis=0))

    def grid(self, block: int, output: int) -> Exponents | None:
        """Return the scale that the block's pairs were rounded to, or None if they were not."""
        gradient, hessian = self._grids[block, output].tolist()
        return None if gradient == _NO_GRID else (gradient, hessian)

    def common_exponents(self, communicator: Communicator) -> Exponents:
        """Choose and return a scale at which no sum of the current pairs overflows an int64.

        The previous scale is kept while it suits. On a cluster, every worker must call this.

        Raises:
            InputError: A gradient or hessian is not finite.
        """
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
    """Return the factors that turn a gradient and a hessian into fixed-point units."""
    return 2.0 ** exponents[0], 2.0 ** exponents[1]


def _block_grid(rows: int, bounds: list[float]) -> Exponents | None:
    """Return the finest scale at which a block's sums fit an int32, or None to not round it."""
    if rows < _MIN_ROUNDED_ROWS or not all(0 < bound < math.inf for bound in bounds):
        return None
    gradient, hessian = (math.frexp(_BLOCK_UNITS / bound)[1] - 1 for bound in bounds)
    if max(abs(gradient), abs(hessian)) >= _GRID_EXPONENT_LIMIT:
        return None
    return gradient, hessian
