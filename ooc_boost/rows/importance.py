"""Drawing the samples of `sample_rows`: rows with large gradients are the likeliest.

This is minimal-variance sampling (Ibragimov and Gusev, 2019), with each sample kept for many rounds
as in Sparrow (Alafate and Freund, 2019). A drawn row counts one over its probability, so sums over
the sample estimate those over the table without bias.
"""

import math
from collections.abc import Sequence

import numpy as np

from ooc_storage import group_bounds
from ooc_storage.arrays import Array

from ..kernels import sampling as kernels
from ..objectives.base import GradientSums
from ..params import Params
from .draws import Purpose, raw_draws, row_draws
from .sampling import BlockShares

# The weight of the hessian in a row's score, for a typical Newton step of 1. A row whose gradient
# is small now may have a large one a few trees later, and its hessian says how soon.
_HESSIAN_WEIGHT = 0.1
# Each class's scores are scaled up to the commonest one's, as if it had at least this share.
_LEAST_CLASS_SHARE = 1e-6
# More frequent draws seldom pay for their passes. docs/figures/scale.md has the trials.
_DEFAULT_INTERVAL = 25
# How many blocks' worth of rows a run of blocks draws. That nearly always fits three.
_JOINED_BLOCKS = 2.7


def draws_samples(params: Params, rows: int) -> bool:
    """Return whether a table of that many `rows` is trained on through samples."""
    return 0 < params.sample_rows < rows


def rounds_per_sample(params: Params) -> int:
    """Return how many rounds each sample serves."""
    return params.resample_every or _DEFAULT_INTERVAL


def run_blocks(params: Params, rows: int) -> int:
    """Return how many consecutive blocks are drawn from together. They fill a few blocks."""
    return math.ceil(_JOINED_BLOCKS * rows / params.sample_rows)


class ImportanceSampler(BlockShares):
    """Draws about `sample_rows` rows, or whole query groups with about that many rows.

    `sums` has each output's gradient sums at the intercept. They make gradients and hessians
    comparable whatever the units of the label, and give a rare class its part of the sample.

    Attributes:
        interval: The number of rounds that each sample serves.
    """

    def __init__(self, params: Params, block_rows: list[int], sums: Sequence[GradientSums]) -> None:
        super().__init__(block_rows, params.sample_rows / sum(block_rows), base_chance=None)
        self.interval = rounds_per_sample(params)
        self._seed = params.seed
        gradient_sizes = np.array([output.abs_g for output in sums])
        hessian = sum(output.h for output in sums)
        typical_step = float(gradient_sizes.sum()) / hessian if hessian else 0.0
        largest = gradient_sizes.max() or 1.0
        least = _LEAST_CLASS_SHARE * largest
        self._output_weights = (largest / np.maximum(gradient_sizes, least)).astype(np.float32)
        self._hessian_weight = _HESSIAN_WEIGHT * typical_step**2
        self._round = 0

    def begin_draw(self, number: int) -> None:
        """Prepare to draw the sample of round `number`. The blocks must have been scored."""
        self._round = number
        self.share_out()

    def score(self, block: int, derivatives: Array, groups: Array | None) -> None:
        """Note the block's scores without drawing. The arguments are as for `draw`."""
        self.rule_for(block, self._scores(derivatives, groups))

    def draw(self, block: int, derivatives: Array, groups: Array | None) -> Array:
        """Return one over the probability of each drawn row, and 0 for the others, as float32.

        `derivatives` has shape (2, outputs, rows). With `groups`, each row's group id, the rows of
        a group are drawn together.
        """
        scores = self._scores(derivatives, groups)
        rule = self.rule_for(block, scores)
        draws = row_draws(self._seed, self._round, block, len(scores), Purpose.SAMPLE_ROWS)
        factors = np.empty(len(scores), np.float32)
        if groups is None:
            kernels.draw_factors(scores, rule, draws, factors)
            return factors

        bounds = group_bounds(groups)
        draws = draws[bounds[:-1]].repeat(np.diff(bounds))
        kernels.draw_factors(scores, rule, draws, factors)
        # These two may go on in other blocks, which have other rules and must decide alike.
        factors[: bounds[1]] = self._factor_by_id(groups.item(0))
        factors[bounds[-2] :] = self._factor_by_id(groups.item(-1))
        return factors

    def _scores(self, derivatives: Array, groups: Array | None) -> Array:
        """Return each row's score, or with `groups` the mean score of its group."""
        scores = np.empty(derivatives.shape[-1], np.float32)
        kernels.score_rows(derivatives, self._hessian_weight, self._output_weights, scores)
        if groups is None:
            return scores
        bounds = group_bounds(groups)
        sizes = np.diff(bounds)
        means = np.add.reduceat(scores, bounds[:-1], dtype=np.float64) / sizes
        return means.astype(np.float32).repeat(sizes)

    def _factor_by_id(self, group: int) -> float:
        """Draw a group uniformly, by its id alone."""
        draw = raw_draws(self._seed, Purpose.SAMPLE_GROUP, self._round, group % 2**64, count=1)
        return 1 / self._share if draw.item() < self._share * 2**64 else 0.0
