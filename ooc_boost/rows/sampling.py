"""Row sampling: which rows a round's trees see, and by how much their gradients are scaled up.

GOSS and gradient-based sampling rank all rows by a score, the size of their gradients, but a pass
has only one block's new gradients at hand. So the last round's scores decide what share of each
block is drawn, and the block's new scores decide which rows. A drawn row is weighted by one over
its own probability, which is unbiased whatever the shares are.
"""

import math

import numpy as np

from ooc_storage.arrays import Array, ceil_div
from ooc_storage.runtime.communicator import Communicator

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
    rate = params.rate_in(0)
    return math.floor(1 / rate) if rate > 1e-9 else math.inf


def drawn_rows(factors: Array) -> Array:
    """Return the offsets of the rows whose factor is not 0, as uint16."""
    rows = np.empty(len(factors), np.uint16)
    return rows[: kernels.list_drawn(factors, rows)].copy()


class BlockShares:
    """Divides a sample among the blocks by their last scores, and gives each block its rule.

    Args:
        block_rows: The number of rows in each block.
        share: The expected fraction of all the rows that is drawn.
        base_chance: For GOSS, the probability of a row outside the top ones. With None,
            probabilities are in proportion to the scores.

    Attributes:
        shares: The expected fraction of each block's rows that is drawn, of shape (blocks,).
        strata: A summary of each block's latest scores, of shape (blocks, _STRATA). It is None
            until `begin_scoring`.
    """

    def __init__(self, block_rows: list[int], share: float, base_chance: float | None) -> None:
        self._block_rows = np.array(block_rows)
        self._share = share
        self._base_chance = base_chance
        self.strata: Array | None = None
        self.shares = np.full(len(block_rows), share)

    @property
    def has_scores(self) -> bool:
        """Whether scoring has begun."""
        return self.strata is not None

    def begin_scoring(self) -> None:
        """Make room for the blocks' scores."""
        self.strata = np.zeros((len(self._block_rows), _STRATA), np.float32)

    def rule_for(self, block: int, scores: Array) -> Rule:
        """Note the `scores` of a block's rows, and return the rule that draws the block's share."""
        assert self.strata is not None
        probe_rows = (_PROBE_POSITIONS * len(scores)).astype(np.intp)
        probe = np.sort(scores[probe_rows])[::-1].copy()
        self.strata[block] = probe.reshape(_STRATA, -1).mean(axis=1, dtype=np.float64)
        return self._rule(probe, _PROBE_WEIGHTS, self.shares.item(block))

    def pool_scores(self, own_blocks: list[int], communicator: Communicator) -> None:
        """Share the scores among workers, since the next sample depends on them all."""
        if self.strata is not None:
            # Other workers' blocks are zeroed, so that the sum has each block's scores once.
            self.strata[: own_blocks[0]] = 0
            self.strata[own_blocks[-1] + 1 :] = 0
            communicator.sum_in_place(self.strata)

    def share_out(self) -> None:
        """Set `shares` to what one rule for the whole table would draw from the noted scores."""
        assert self.strata is not None
        blocks = np.flatnonzero(self._block_rows)
        blocks = blocks[:: ceil_div(len(blocks), _MOST_POOLED_BLOCKS)]
        scores = self.strata[blocks].ravel()
        weights = self._block_rows[blocks].repeat(_STRATA)
        order = np.argsort(-scores, kind="stable")
        rule = self._rule(scores[order], weights[order] / weights.sum(), self._share)
        kernels.mean_chances(self.strata, rule, self.shares)
        base = self._base_chance or 0.0
        np.fmax(self.shares, base + (self._share - base) * _LEAST_OF_SHARE, out=self.shares)

    def _rule(self, falling: Array, weights: Array, share: float) -> Rule:
        """Return the rule that draws `share` of the rows, given their scores in falling order."""
        if self._base_chance is None:
            return kernels.proportional_rule(falling, weights, share)
        return kernels.one_side_rule(falling, weights, share, self._base_chance)


class RowSampler(BlockShares):
    """Draws each round's rows, block by block: uniformly, by GOSS, or by gradient.

    Attributes:
        is_sampling: Whether the current round uses a sample.
    """

    def __init__(self, params: Params, block_rows: list[int]) -> None:
        self._params = params
        self._is_goss = params.sampling_method == "goss"
        self.is_sampling = False
        base_chance = None
        if self._is_goss and params.row_share < 1:
            base_chance = params.other_rate / (1 - params.top_rate)
        super().__init__(block_rows, params.row_share, base_chance)

    def begin_round(self, number: int) -> None:
        """Decide whether round `number` samples, and what share of each block it draws."""
        params = self._params
        self._round = number
        self.is_sampling = params.row_share < 1 and number >= warm_up_rounds(params)
        if not self.is_sampling or params.sampling_method == "uniform":
            return
        if self.has_scores:
            self.share_out()
        else:
            self.begin_scoring()

    def factors(self, block: int, derivatives: Array) -> Array:
        """Draw the block's rows, and return a multiplier for each row's gradients and hessians.

        `derivatives` has shape (2, outputs, rows). The result is float32 of shape (rows,), and is 0
        for a row that is left out. Sampling by score also updates the block's `strata`.
        """
        rows = derivatives.shape[-1]
        draws = row_draws(self._params.seed, self._round, block, rows)
        if not self.has_scores:
            # As in XGBoost, a uniform sample is not scaled up.
            return (draws < int(self._params.subsample * 2**32)).astype(np.float32)
        scores, factors = np.empty((2, rows), np.float32)
        hessian_weight = 0.0 if self._is_goss else _HESSIAN_WEIGHT
        output_weights = np.ones(derivatives.shape[1], np.float32)
        kernels.score_rows(derivatives, hessian_weight, output_weights, scores)
        kernels.draw_factors(scores, self.rule_for(block, scores), draws, factors)
        return factors
