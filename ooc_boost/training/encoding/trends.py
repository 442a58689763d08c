"""What the labels show over time: a level that lasts, and cycles.

The functions take sums over the training rows. `exposures` has the shape (periods, slots of the
week), and `residuals` that for each rate. The periods have about as many rows each.
"""

import math

import numpy as np

from ooc_storage.arrays import Array

PERIODS = 256
_LONG_PERIODS = 32
# The test for a trend predicts this share of the periods ahead. With short periods, it goes only as
# far as a model is sure to be used.
_SHARE_AHEAD = 1 / 4
_DAYS_AHEAD = 14
_FITTING_STEPS = 4
_LEAST_CHI_SQUARED = 25  # By chance, 7 or 8 means reach it about once in 1,000 times.


def has_trend(exposures: Array, residuals: Array, days: float) -> bool:
    """Whether the latest level predicts what follows better than the mean so far does.

    A season or a recent shift shows in short periods. A slow drift shows only in long ones. `days`
    is about how long all the periods take.
    """
    cycle = _slot_means(exposures, residuals)
    levels = _period_means(exposures, residuals - cycle * exposures)
    if _latest_beats_mean(levels, min(_SHARE_AHEAD, _DAYS_AHEAD / max(days, 1))):
        return True
    exposures = exposures.reshape(_LONG_PERIODS, -1, exposures.shape[1]).sum(axis=1)
    residuals = residuals.reshape(len(residuals), _LONG_PERIODS, -1, exposures.shape[1]).sum(axis=2)
    is_used = exposures.any(axis=1)
    exposures = exposures[is_used]
    residuals = residuals[:, is_used]
    # Each is fitted to what the other leaves. The periods go first, and so get what both could.
    cycle[:] = 0
    for _ in range(_FITTING_STEPS):
        levels = _period_means(exposures, residuals - cycle * exposures)
        cycle = _slot_means(exposures, residuals - levels[:, :, None] * exposures)
    return _latest_beats_mean(levels, _SHARE_AHEAD)


def has_effect(exposures: Array, residuals: Array, noise: Array, step_of_slot: Array) -> bool:
    """Whether the steps of a cycle differ in what a straight line over the periods leaves over."""
    weights = exposures.sum(axis=1)
    periods = np.arange(PERIODS) - np.average(np.arange(PERIODS), weights=weights)
    step_exposures = np.bincount(step_of_slot, exposures.sum(axis=0))
    is_used = step_exposures > 0
    for own, own_noise in zip(residuals, noise, strict=True):
        by_period = own.sum(axis=1)
        slope = by_period @ periods / (weights @ periods**2 or 1)
        line = by_period.sum() / weights.sum() + slope * periods
        left = np.bincount(step_of_slot, (own - line[:, None] * exposures).sum(axis=0))
        if (left[is_used] ** 2 / step_exposures[is_used]).sum() > _LEAST_CHI_SQUARED * own_noise:
            return True
    return False


def _latest_beats_mean(levels: Array, share_ahead: float) -> bool:
    """Predict later `levels`, of shape (rates, periods), in both ways from each period."""
    periods = levels.shape[1]
    ahead = math.ceil(share_ahead * periods)
    means = levels.cumsum(axis=1) / np.arange(1, periods + 1)
    by_latest = 0.0
    by_mean = 0.0
    for period in range(periods // 4, periods - 1):
        later = levels[:, period + 1 : period + 1 + ahead]
        by_latest += np.square(later - levels[:, period, None]).sum()
        by_mean += np.square(later - means[:, period, None]).sum()
    return bool(by_latest < by_mean)


def _period_means(exposures: Array, residuals: Array) -> Array:
    """Return the mean residuals of the periods that have rows, in the shape (rates, periods)."""
    totals = exposures.sum(axis=1)
    return np.asarray(residuals.sum(axis=2)[:, totals > 0] / totals[totals > 0])


def _slot_means(exposures: Array, residuals: Array) -> Array:
    """Return the mean residuals of the slots of the week, in the shape (rates, 1, slots)."""
    totals = exposures.sum(axis=0)
    return np.asarray(residuals.sum(axis=1, keepdims=True) / np.where(totals > 0, totals, 1))
