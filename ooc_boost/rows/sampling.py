"""Row sampling: which rows a round's trees see, and by how much their gradients are scaled up.

GOSS and gradient-based sampling rank all rows by a score, the size of their gradients, but a pass
has only one block's new gradients at hand. So the last round's scores decide what share of each
block is drawn, and the block's new scores decide which rows. A drawn row is weighted by one over
its own probability, which is unbiased whatever the shares are.
"""

import math

import numpy as np

from ooc_storage.arrays import Array, ceil_div

from ..kernels import sampling as kernels
from ..kernels.sampling import Rule
from ..params import Params
from .draws import row_draws

# XGBoost's weight for the hessian in gradient-based sampling.
_HESSIAN_WEIGHT = 0.1
# A block's scores are estimated from a probe of this many rows. The sorted probe is cut into
# equal strata, whose means are kept for the next round.
_PROBE_ROWS = 1024
_STRATA = 64
BLOCK_BYTES = 4 * _STRATA  # The memory of one block's float32 means.
# Multiples of the golden ratio do not line up with any periodic pattern in the rows.
_PROBE_POSITIONS = np.arange(_PROBE_ROWS) * 0.6180339887498949 % 1
_PROBE_WEIGHTS = np.full(_PROBE_ROWS, 1 / _PROBE_ROWS)
# The rule for the whole table is estimated from at most this many evenly spaced blocks.
_MOST_POOLED_BLOCKS = 1024
# A block gets at least this fraction of an even share, since its scores may have grown.
_LEAST_OF_SHARE = 1 / 16


def warm_up_rounds(params: Params) -> float:
    """Return how many rounds use all the rows before sampling starts. It may be infinite.

    As in LightGBM, GOSS waits until the gradients tell the rows apart.
    """
    if params.sampling_method != "goss":
        return 0
    return math.floor(1 / params.learning_rate) if params.learning_rate > 1e-9 else math.inf


class RowSampler:
    """Draws each round's rows, block by block: uniformly, by GOSS, or by gradient.

    Attributes:
        is_sampling: Whether the current round uses a sample.
        shares: The expected fraction of each block's rows that is drawn, of shape (blocks,).
        strata: A summary of each block's latest scores, of shape (blocks, _STRATA). It is None
            until a round samples by score.
    """

    def __init__(self, params: Params, block_rows: list[int]) -> None:
        self._params = params
        self._block_rows = np.array(block_rows)
        self._is_goss = params.sampling_method == "goss"
        self.strata: Array | None = None
        self.is_sampling = False
        self.shares = np.full(len(block_rows), params.row_share)

    def begin_round(self, number: int) -> None:
        """Decide whether round `number` samples, and what share of each block it draws."""
        params = self._params
        self._round = number
        self.is_sampling = params.row_share < 1 and number >= warm_up_rounds(params)
        if not self.is_sampling or params.sampling_method == "uniform":
            return
        if self.strata is None:
            self.strata = np.zeros((len(self._block_rows), _STRATA), np.float32)
        else:
            self._share_out(self.strata)

    def factors(self, block: int, derivatives: Array) -> Array:
        """Draw the block's rows, and return a multiplier for each row's gradients and hessians.

        `derivatives` has shape (2, outputs, rows). The result is float32 of shape (rows,), and is 0
        for a row that is left out. Sampling by score also updates the block's `strata`.
        """
        rows = derivatives.shape[-1]
        draws = row_draws(self._params.seed, self._round, block, rows)
        if self.strata is None:
            # As in XGBoost, a uniform sample is not scaled up.
            return (draws < int(self._params.subsample * 2**32)).astype(np.float32)
        scores, factors = np.empty((2, rows), np.float32)
        hessian_weight = 0.0 if self._is_goss else _HESSIAN_WEIGHT
        kernels.score_rows(derivatives, hessian_weight, scores)
        probe_rows = (_PROBE_POSITIONS * rows).astype(np.intp)
        probe = np.sort(scores[probe_rows])[::-1].copy()
        self.strata[block] = probe.reshape(_STRATA, -1).mean(axis=1, dtype=np.float64)
        rule = self._rule(probe, _PROBE_WEIGHTS, self.shares.item(block))
        kernels.draw_factors(scores, rule, draws, factors)
        return factors

    @property
    def _base_chance(self) -> float:
        """The probability that GOSS draws a row outside the top ones. It is 0 for other methods."""
        return self._params.other_rate / (1 - self._params.top_rate) if self._is_goss else 0.0

    def _rule(self, falling: Array, weights: Array, share: float) -> Rule:
        """Return the rule that draws `share` of the rows, given their scores in falling order."""
        if self._is_goss:
            return kernels.one_side_rule(falling, weights, share, self._base_chance)
        return kernels.proportional_rule(falling, weights, share)

    def _share_out(self, strata: Array) -> None:
        """Set `shares` to what one rule for the whole table would have drawn in the last round."""
        blocks = np.flatnonzero(self._block_rows)
        blocks = blocks[:: ceil_div(len(blocks), _MOST_POOLED_BLOCKS)]
        scores = strata[blocks].ravel()
        weights = self._block_rows[blocks].repeat(_STRATA)
        order = np.argsort(-scores, kind="stable")
        share = self._params.row_share
        base = self._base_chance
        rule = self._rule(scores[order], weights[order] / weights.sum(), share)
        kernels.mean_chances(strata, rule, self.shares)
        np.fmax(self.shares, base + (share - base) * _LEAST_OF_SHARE, out=self.shares)
