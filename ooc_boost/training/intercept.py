"""The constant model: the intercept with the lowest training loss."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ooc_storage import PrefetchingReader, Targets
from ooc_storage.arrays import FLOAT32_MAX, Array
from ooc_storage.errors import InputError

from ..features.training_set import TrainingSet
from ..objectives.base import GradientSums, Objective, total_weight
from ..objectives.quantiles import SetRows, weighted_quantiles
from ..params import Params
from ..rows.block_sums import total_over_blocks
from ..rows.gradients import Gradients

# The search ends once the gradients' sum is this share of the sum of their absolute values.
_TOLERANCE = 1e-6
_MOST_PASSES = 50
# A step stays this share of the interval around the root away from both its ends. On a strongly
# curved sum, interpolation alone would crawl.
_LEAST_SHARE = 1 / 16


class Start(NamedTuple):
    """A run's intercept, and the parameters whose defaults depend on it.

    The margins have one value for each output, and are added to any base margins.
    """

    base_score: Array
    first_margins: Array  # The first round's gradients are computed at these.
    constant_margins: Array  # The constant model's, for the baseline scores.
    params: Params  # With the defaults that follow the data's units.
    sums: list[GradientSums]  # Each output's, at the fitted intercept.


@dataclass(frozen=True)
class InterceptFitter:
    """Fits the constant model by passes over the training labels.

    Several labels or quantiles are fitted one at a time. `output` is the one being fitted.
    """

    data: TrainingSet
    targets: PrefetchingReader[Targets]
    gradients: Gradients
    objective: Objective
    output: int = 0

    def base_score(self) -> Array:
        """Return the best constant prediction, for rows without base margins."""
        if self.objective.is_joint:
            return self._mean()
        outputs = range(self.objective.outputs)
        return np.concatenate([replace(self, output=at)._own_base_score() for at in outputs])

    def over_base_margins(self) -> Array:
        """Return the best constant to add to every row's base margin."""
        objective = self.objective
        if objective.quantile is not None:
            return self._quantile(objective.quantile)
        if objective.by_group:
            return np.zeros(1, np.float32)  # It would change no ranking.
        total, rows = self._summed(_base_margin_sums)
        guess = objective.start_margins(self._mean()) - np.float32(total / rows)
        return self._search_from(guess)

    def for_custom_objective(self, start: Array) -> Array:
        """Return the best constant margins that a search from `start` finds.

        The search uses only the custom objective's gradients. With several outputs there is no
        search, and the built-in objective's intercept is returned.
        """
        if self.objective.outputs > 1:
            return self.objective.start_margins(self.base_score())
        with suppress(InputError):  # The function need not be finite so far from its start.
            return self._search_from(start)
        return start

    def _own_base_score(self) -> Array:
        objective = self.objective.of_output(self.output)
        if objective.quantile is not None:
            return self._quantile(objective.quantile)
        mean = self._mean()
        if objective.is_minimised_by_mean:
            return mean
        return objective.as_base_score(self._search_from(objective.start_margins(mean)))

    def _own_targets(self, block: int) -> Targets:
        targets = self.targets.get((block, 0))
        return targets.of_label(self.output) if self.objective.outputs > 1 else targets

    def _mean(self) -> Array:
        return self.objective.intercept(self._summed(self.objective.intercept_sums))

    def _summed(self, sums_of: Callable[[Targets], Array]) -> Array:
        """Add up `sums_of` each block's targets exactly, over all blocks and workers."""
        blocks = self.data.store.blocks
        self.targets.schedule((block, 0) for block in blocks)
        return total_over_blocks(
            lambda block: sums_of(self._own_targets(block)), blocks, self.data.pool
        )

    def _quantile(self, alpha: float) -> Array:
        """Return the weighted `alpha` quantile of the labels, less any base margins."""

        def residuals_of(block: int) -> SetRows:
            labels, weights, base_margins, _ = self._own_targets(block)
            residuals = labels if base_margins is None else labels - base_margins
            return SetRows(residuals[None], np.zeros((1, len(labels)), np.uint32), weights)

        weight = self._summed(lambda targets: np.array([total_weight(targets)])).item()
        blocks = self.data.store.blocks
        alphas = np.array([alpha])
        return weighted_quantiles(alphas, weight, lambda: residuals_of, blocks, self.data.pool)

    def _search_from(self, guess: Array) -> Array:
        def sums_at(margin: float) -> GradientSums:
            margins = np.full(self.objective.outputs, margin, np.float32)
            return self.gradients.sums_at(margins, self.data.pool)[self.output]

        return np.array([_root(sums_at, guess.item())], np.float32)


def _base_margin_sums(targets: Targets) -> Array:
    """Return the sum of a block's base margins, and its number of rows."""
    assert targets.base_margins is not None
    return np.array([targets.base_margins.sum(dtype=np.float64), len(targets.labels)])


def _root(sums_at: Callable[[float], GradientSums], margin: float) -> float:
    """Search from `margin` for the margin at which the gradients add up to zero.

    Newton's first step is doubled until the sum changes its sign. Interpolating between the nearest
    margins on either side then closes in. Each try is a pass over the labels.
    """
    # The latest margin and its gradient sum on each side, keyed by whether it is above the root.
    ends: dict[bool, tuple[float, float]] = {}
    step = 0.0
    for _ in range(_MOST_PASSES):
        sums = sums_at(margin)
        is_far = abs(sums.g) > _TOLERANCE * sums.abs_g  # False for NaN, which ends the search.
        if not is_far or not sums.h:
            break
        is_above = sums.g > 0
        ends[is_above] = margin, sums.g
        if len(ends) == 1:
            step = 2 * step if step else -sums.g / sums.h
        else:
            far_margin, far_sum = ends[not is_above]
            share = sums.g / (sums.g - far_sum)
            step = (far_margin - margin) * min(max(share, _LEAST_SHARE), 1 - _LEAST_SHARE)
        following = float(np.float32(np.clip(margin + step, -FLOAT32_MAX, FLOAT32_MAX)))
        if following == margin:
            break
        margin = following
    return margin
