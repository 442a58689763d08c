"""Which rows a round's trees see, and by how much their gradients are scaled up.

GOSS and gradient-based sampling rank all rows, but a pass has only one block's new gradients at
hand. So the last round's scores decide each block's share, and its new scores which rows make up
that share. A drawn row counts one over its own chance, which is unbiased whatever the shares are.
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
# A block's scores are judged by a probe, of which the means of a few strata are kept.
_PROBE_ROWS = 1024
_STRATA = 64
BLOCK_BYTES = 4 * _STRATA
# Steps of the golden ratio fall in step with no pattern in the rows.
_PROBE_PLACES = np.arange(_PROBE_ROWS) * 0.6180339887498949 % 1
_PROBE_WEIGHTS = np.full(_PROBE_ROWS, 1 / _PROBE_ROWS)
_MOST_POOLED_BLOCKS = 1024
# The least that a block gets of its even share, since its scores may have grown.
_LEAST_OF_SHARE = 1 / 16


def warm_up_rounds(params: Params) -> float:
    """As in LightGBM, GOSS waits until the gradients tell the rows apart."""
    if params.sampling_method != "goss":
        return 0
    return math.floor(1 / params.learning_rate) if params.learning_rate > 1e-9 else math.inf


class RowSampler:
    def __init__(self, params: Params, block_rows: list[int]) -> None:
        self._params = params
        self._block_rows = np.array(block_rows)
        self._is_goss = params.sampling_method == "goss"
        self.strata: Array | None = None  # Each block's scores in the last round.
        self.is_sampling = False
        self.shares = np.full(len(block_rows), params.row_share)

    def begin_round(self, number: int) -> None:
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
        """What each row's gradients and hessians are multiplied by."""
        rows = derivatives.shape[-1]
        draws = row_draws(self._params.seed, self._round, block, rows)
        if self.strata is None:
            # As in XGBoost, a uniform sample is not scaled up.
            return (draws < int(self._params.subsample * 2**32)).astype(np.float32)
        scores, factors = np.empty((2, rows), np.float32)
        kernels.score_rows(derivatives, 0.0 if self._is_goss else _HESSIAN_WEIGHT, scores)
        probe = np.sort(scores[(_PROBE_PLACES * rows).astype(np.intp)])[::-1].copy()
        self.strata[block] = probe.reshape(_STRATA, -1).mean(axis=1, dtype=np.float64)
        rule = self._rule(probe, _PROBE_WEIGHTS, self.shares.item(block))
        kernels.draw_factors(scores, rule, draws, factors)
        return factors

    @property
    def _base_chance(self) -> float:
        return self._params.other_rate / (1 - self._params.top_rate) if self._is_goss else 0.0

    def _rule(self, falling: Array, weights: Array, share: float) -> Rule:
        if self._is_goss:
            return kernels.one_side_rule(falling, weights, share, self._base_chance)
        return kernels.proportional_rule(falling, weights, share)

    def _share_out(self, strata: Array) -> None:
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
