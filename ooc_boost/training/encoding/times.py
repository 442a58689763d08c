"""Fitting a timestamp's encoder: which cycles are features, and whether the label has a trend."""

import threading

import numpy as np

from ooc_storage import Rows
from ooc_storage.arrays import FLOAT32_MAX, Array
from ooc_storage.runtime.communicator import Communicator

from ...encoders.times import DAY_SECONDS, Calendar, exact_seconds, on_the_clock
from .fitter import BlockLabels, Fitter
from .residuals import Residuals

# The training rows are cut into this many periods, and a week into slots of three hours.
_PERIODS = 32
_DAY_SLOTS = 8
_WEEK_SLOTS = 7 * _DAY_SLOTS
_PERIODS_AHEAD = 8  # How far the test for a trend predicts.
_FITTING_STEPS = 4
# A cycle is a feature if training spans nearly all of it. Otherwise it would only stand in for the
# time, and mislead about the rest of the cycle.
_LEAST_CYCLES = 6 / 7
# Under a trend, predictions rest on the latest rows, which a needless cycle would cut into noisy
# pieces. So a cycle must then show an effect of its own.
_LEAST_CHI_SQUARED = 25  # By chance, 7 or 8 means reach it about once in 1,000 times.


class CalendarFitter(Fitter):
    """Sums the labels by period and by slot of the week. `sample` has some of the column's times.

    A column that `is_monotone` keeps its order beyond the training rows, whatever the label does.
    """

    reads_labels = True

    def __init__(
        self, column: str, zone: str | None, sample: Array, residuals: Residuals, is_monotone: bool
    ) -> None:
        self.column = column
        self._zone = zone
        self._residuals = residuals
        self._is_monotone = is_monotone
        times = np.sort(sample[~np.isnan(sample)])
        cuts = len(times) * np.arange(1, _PERIODS) // _PERIODS
        self._period_starts = np.unique(times[cuts]) if len(times) else times
        self._origin = float(times[len(times) // 2] // 1) if len(times) else 0.0
        self._sums = np.zeros((1 + len(residuals.priors), _PERIODS * _WEEK_SLOTS))
        # The least time and hour, and the negatives of the greatest, so that one minimum does all.
        self._extremes = np.full(4, np.inf)
        self._has_nulls = False
        self._lock = threading.Lock()

    def add(self, rows: Rows, labels: BlockLabels) -> None:
        seconds = exact_seconds(rows, self.column)
        is_present = ~np.isnan(seconds)
        seconds = seconds[is_present]
        hours, weekdays = on_the_clock(seconds, self._zone)
        slots = (weekdays * _DAY_SLOTS + hours * (_DAY_SLOTS / 24)).astype(np.intp)
        periods = self._period_starts.searchsorted(seconds, "right")
        cells = periods * _WEEK_SLOTS + slots.clip(0, _WEEK_SLOTS - 1)
        sums = [np.bincount(cells, own[is_present], self._sums.shape[1]) for own in labels.terms]
        extremes = [values.min(initial=np.inf) for values in (seconds, hours, -seconds, -hours)]
        with self._lock:
            self._sums += sums
            self._extremes = np.minimum(self._extremes, extremes)
            self._has_nulls |= len(seconds) < rows.count

    def finish(self, communicator: Communicator) -> None:
        sums = communicator.sum_in_place(self._sums).reshape(-1, _PERIODS, _WEEK_SLOTS)
        extremes = communicator.allreduce(self._extremes, np.minimum) * [1, 1, -1, -1]
        first, earliest_hour, last, latest_hour = extremes.tolist()
        has_nulls = communicator.allreduce(self._has_nulls, max)
        exposures, residuals = self._residuals.in_label_units(sums)
        has_trend = _has_trend(exposures, residuals)
        keeps_order = self._is_monotone or has_trend

        def is_feature(cycles: float, step_of_slot: Array) -> bool:
            if cycles < _LEAST_CYCLES:
                return False
            noise = self._residuals.noise
            return not has_trend or _has_effect(exposures, residuals, noise, step_of_slot)

        days = (last - first) / DAY_SECONDS
        weekday_of_slot, hours_of_slot = np.divmod(np.arange(_WEEK_SLOTS), _DAY_SLOTS)
        self.encoder = Calendar(
            origin=self._origin,
            zone=self._zone,
            has_time_of_day=latest_hour > earliest_hour and is_feature(days, hours_of_slot),
            has_weekday=is_feature(days / 7, weekday_of_slot),
            span=None if keeps_order else (first - self._origin, last - self._origin),
            null_time=-FLOAT32_MAX / 2 if has_nulls and not keeps_order else None,
        )


def _has_trend(exposures: Array, residuals: Array) -> bool:
    """Whether a period's level predicts later ones at least as well as the mean so far does.

    `exposures` has the shape (periods, slots of the week), and `residuals` that for each rate.
    """
    is_used = exposures.any(axis=1)
    levels = _period_levels(exposures[is_used], residuals[:, is_used])
    periods = levels.shape[1]
    means = levels.cumsum(axis=1) / np.arange(1, periods + 1)
    by_latest = 0.0
    by_mean = 0.0
    for period in range(periods // 4, periods - 1):
        later = levels[:, period + 1 : period + 1 + _PERIODS_AHEAD]
        by_latest += np.square(later - levels[:, period, None]).sum()
        by_mean += np.square(later - means[:, period, None]).sum()
    return bool(by_latest <= by_mean)


def _has_effect(exposures: Array, residuals: Array, noise: Array, step_of_slot: Array) -> bool:
    """Whether the steps of a cycle differ in what a straight line over the periods leaves over."""
    weights = exposures.sum(axis=1)
    periods = np.arange(_PERIODS) - np.average(np.arange(_PERIODS), weights=weights)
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


def _period_levels(exposures: Array, residuals: Array) -> Array:
    """Return each period's mean residual, less the weekly cycle, in the shape (rates, periods)."""
    slot_exposures = np.where(exposures.any(axis=0), exposures.sum(axis=0), 1)
    cycle = np.zeros((len(residuals), 1, _WEEK_SLOTS))
    # Each is fitted to what the other leaves. The periods go first, and so get what both could.
    for _ in range(_FITTING_STEPS):
        levels = (residuals - cycle * exposures).sum(axis=2) / exposures.sum(axis=1)
        left = residuals - levels[:, :, None] * exposures
        cycle = left.sum(axis=1, keepdims=True) / slot_exposures
    return np.asarray(levels)
