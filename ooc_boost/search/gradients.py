"""Each training row's margin and gradients, and the fixed-point scales that they are summed at.

All sums are int64 at one common scale, so they are exact in any order. For speed, a block's
gradients are also rounded to a coarser grid of its own, on which a gradient and a hessian sum
together in one int64. Rows too small for that grid stay as they are, and are summed apart.
"""

import math
from typing import NamedTuple

import numpy as np

from ooc_storage.arrays import BLOCK_ROWS, Array
from ooc_storage.errors import InputError
from ooc_storage.feed import Feed
from ooc_storage.spill import SpillArrays
from ooc_storage.store import BlockStore, Targets

from ..kernels import fixed_point
from ..learning.objectives import Objective
from ..params import Params
from .sampling import sampled_rows

Exponents = tuple[int, int]  # Of the scales of gradients and of hessians.

# Rounding adds up to one unit a row, and the sum must still fit an int32.
_BLOCK_UNITS = 2**31 - 2 * BLOCK_ROWS
# The sum of all magnitudes starts at 59 bits. The scale then stays for as long as that sum is in
# this range, since a change costs a pass.
_COMMON_BITS, _COMMON_RANGE = 59, range(51, 63)
# A short block takes little time at full precision.
_MIN_ROUNDED_ROWS = BLOCK_ROWS // 4
# With a larger share of rows that are too small for its grid, a block is not rounded at all.
_MAX_SMALL_SHARE = 1 / 16
_NO_GRID = -128


class RowArrays(NamedTuple):
    margins: SpillArrays  # Outputs by rows, float32.
    pairs: SpillArrays  # Outputs by rows, a float32 gradient and hessian in each uint64.


class Gradients:
    def __init__(
        self,
        store: BlockStore,
        targets: Feed[Targets],
        arrays: RowArrays,
        objective: Objective,
        start_margins: Array,
        params: Params,
    ) -> None:
        self._store, self._targets = store, targets
        self._margins, self.pairs = arrays
        self._objective, self._start_margins, self._params = objective, start_margins, params
        self._bounds = np.zeros((len(store.block_rows), 2))
        self._exponents: dict[int, int] = {}
        self._has_margins = np.zeros(len(store.block_rows), bool)
        self._grids = np.empty((len(store.block_rows), objective.outputs, 2), np.int8)

    def schedule(self) -> None:
        self._targets.schedule((block, 0) for block in self._store.blocks)

    def margins(self, block: int) -> Array:
        """The margins as they were at the last `refresh`, to add the newest trees to."""
        if self._has_margins[block]:
            return self._margins.load(block)
        margins = self._margins.blank(block)
        margins[:] = self._start_margins[:, None]
        return margins

    def refresh(self, block: int, margins: Array, round_number: int, may_round: bool) -> Array:
        """Keep the margins, and compute the block's gradient pairs for a round."""
        self._margins.save(block, margins)
        self._has_margins[block] = True
        derivatives = self._derivatives(block, margins, round_number)
        pairs = self.pairs.blank(block)
        totals = [0.0, 0.0]
        for output in range(len(margins)):
            both = gradients, hessians = derivatives[0, output], derivatives[1, output]
            bounds = [fixed_point.magnitude_bound(values) for values in both]
            totals = [totals[0] + bounds[0], totals[1] + bounds[1]]
            grid = _block_grid(len(gradients), bounds) if may_round else None
            out = pairs[output].view(np.float32)
            if grid is not None:
                key = ((round_number * len(margins) + output) * 40_503 + block) * BLOCK_ROWS % 2**32
                small = fixed_point.pair_up_rounded(gradients, hessians, scales(grid), key, out)
                grid = grid if small <= _MAX_SMALL_SHARE * len(gradients) else None
            if grid is None:
                fixed_point.pair_up(gradients, hessians, out)
            self._grids[block, output] = grid or _NO_GRID
        self._bounds[block] = totals
        self.pairs.save(block, pairs)
        return pairs

    def grid(self, block: int, output: int) -> Exponents | None:
        """The grid that the gradients were rounded to, if they were."""
        gradient, hessian = self._grids[block, output].tolist()
        return None if gradient == _NO_GRID else (gradient, hessian)

    def common_exponents(self) -> Exponents:
        """The scale at which no sum of the current gradients overflows."""
        totals = [math.fsum(column) for column in self._bounds.T]
        if not all(map(math.isfinite, totals)):
            raise InputError(
                "The gradients overflowed float32. Scale the labels or weights down, "
                "or lower learning_rate."
            )
        for part, total in enumerate(totals):
            bits, exponent = math.frexp(total)[1], self._exponents.get(part)
            if exponent is None or (total and bits + exponent not in _COMMON_RANGE):
                self._exponents[part] = _COMMON_BITS - bits
        return self._exponents[0], self._exponents[1]

    def hessians(self, block: int) -> Array:
        """Each row's hessian, summed over the outputs."""
        return np.asarray(self.pairs.load(block).view(np.float32)[:, 1::2].sum(axis=0))

    def _derivatives(self, block: int, margins: Array, round_number: int) -> Array:
        targets = self._targets.get((block, 0))
        derivatives = np.empty((2, *margins.shape), np.float32)
        with np.errstate(over="ignore", invalid="ignore"):  # Reported by `common_exponents`.
            self._objective.derivatives(margins, targets.labels, derivatives[0], derivatives[1])
            if (weights := self._objective.row_weights(targets)) is not None:
                derivatives *= weights
            if self._params.subsample < 1:
                derivatives *= sampled_rows(self._params, round_number, block, margins.shape)
            if weights is not None or self._params.subsample < 1:
                derivatives += np.float32(0)  # Turns -0.0 into the zero that passes skip.
        return derivatives


def scales(exponents: Exponents) -> tuple[float, float]:
    return 2.0 ** exponents[0], 2.0 ** exponents[1]


def _block_grid(rows: int, bounds: list[float]) -> Exponents | None:
    if rows < _MIN_ROUNDED_ROWS or not all(0 < bound < math.inf for bound in bounds):
        return None
    gradient, hessian = (math.frexp(_BLOCK_UNITS / bound)[1] - 1 for bound in bounds)
    # The scales must fit a float32.
    return (gradient, hessian) if max(abs(gradient), abs(hessian)) < 120 else None
