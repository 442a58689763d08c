"""Fitting a timestamp's encoder: which cycles are features, and what becomes of the future."""

import logging
import threading
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ooc_storage import Rows
from ooc_storage.arrays import FLOAT32_MAX, Array
from ooc_storage.runtime.communicator import Communicator

from ...encoders.times import DAY_SECONDS, Calendar, exact_seconds, on_the_clock
from .fitter import BlockLabels, Fitted, Fitter
from .residuals import Residuals
from .trends import PERIODS, has_effect, has_trend

log = logging.getLogger("ooc_boost")

# A week is cut into slots of three hours.
_DAY_SLOTS = 8
_WEEK_SLOTS = 7 * _DAY_SLOTS
# A cycle is a feature if training spans nearly all of it. Otherwise it would only stand in for the
# time, and mislead about the rest of the cycle.
_LEAST_CYCLES = 6 / 7


class TimeColumn(NamedTuple):
    """What is known of a column of timestamps before its pass."""

    name: str
    zone: str | None
    sample: Array  # Some of its times, in seconds.
    keeps_order: bool  # Whether the future gets the latest level, whatever the label does.
    earlier: Calendar | None  # An initial model's encoder.


class CalendarFitter(Fitter):
    """Sums the labels by period and by slot of the week."""

    def __init__(self, column: TimeColumn, residuals: Residuals) -> None:
        self._column = column
        self._residuals = residuals
        times = np.sort(column.sample[~np.isnan(column.sample)])
        times = times if len(times) else np.zeros(1)
        self._period_starts = times[len(times) * np.arange(1, PERIODS) // PERIODS]
        self._middle = float(times[len(times) // 2] // 1)
        # From the middle half of the times, so that a stand-in such as 9999-12-31 is ignored.
        self._usual_days = 2 * float(np.ptp(np.quantile(times, [0.25, 0.75]))) / DAY_SECONDS
        self._sums = np.zeros((1 + len(residuals.priors), PERIODS * _WEEK_SLOTS))
        # The least time and hour, and the negatives of the greatest, so that one minimum does all.
        self._extremes = np.full(4, np.inf)
        self._has_nulls = False
        self._lock = threading.Lock()

    def add(self, rows: Rows, labels: BlockLabels) -> None:
        seconds = exact_seconds(rows, self._column.name)
        is_present = ~np.isnan(seconds)
        seconds = seconds[is_present]
        hours, weekdays = on_the_clock(seconds, self._column.zone)
        slots = (weekdays * _DAY_SLOTS + hours * (_DAY_SLOTS / 24)).astype(np.intp)
        periods = self._period_starts.searchsorted(seconds, "right")
        cells = periods * _WEEK_SLOTS + slots.clip(0, _WEEK_SLOTS - 1)
        sums = [np.bincount(cells, own[is_present], self._sums.shape[1]) for own in labels.terms]
        extremes = [values.min(initial=np.inf) for values in (seconds, hours, -seconds, -hours)]
        with self._lock:
            self._sums += sums
            self._extremes = np.minimum(self._extremes, extremes)
            self._has_nulls |= len(seconds) < rows.count

    def finish(self, communicator: Communicator) -> Fitted:
        column = self._column
        sums = communicator.sum_in_place(self._sums).reshape(-1, PERIODS, _WEEK_SLOTS)
        extremes = communicator.allreduce(self._extremes, np.minimum) * [1, 1, -1, -1]
        first, earliest_hour, last, latest_hour = extremes.tolist()
        has_nulls = communicator.allreduce(self._has_nulls, max)
        exposures, residuals = self._residuals.in_label_units(sums)
        is_trending = has_trend(exposures, residuals, self._usual_days)
        keeps_order = column.keeps_order or is_trending or first > last
        if is_trending:
            log.info(
                "The label has a trend in %r, so later times get its latest level.", column.name
            )
        if column.earlier is not None:
            return Fitted(column.name, _continued(column.earlier, first, last, keeps_order))

        def is_feature(cycles: float, step_of_slot: Array) -> bool:
            if cycles < _LEAST_CYCLES:
                return False
            # Under a trend, predictions rest on the latest rows, which a needless cycle would cut
            # into noisy pieces.
            noise = self._residuals.noise
            return not is_trending or has_effect(exposures, residuals, noise, step_of_slot)

        days = (last - first) / DAY_SECONDS
        weekday_of_slot, hours_of_slot = np.divmod(np.arange(_WEEK_SLOTS), _DAY_SLOTS)
        encoder = Calendar(
            origin=self._middle,
            zone=column.zone,
            has_time_of_day=latest_hour > earliest_hour and is_feature(days, hours_of_slot),
            has_weekday=is_feature(days / 7, weekday_of_slot),
            span=None if keeps_order else (first - self._middle, last - self._middle),
            null_time=-FLOAT32_MAX / 2 if has_nulls and not keeps_order else None,
        )
        return Fitted(column.name, encoder)


def _continued(earlier: Calendar, first: float, last: float, keeps_order: bool) -> Calendar:
    """Return an initial model's encoder for new rows from the time `first` to `last`."""
    if earlier.span is None or first > last:
        return earlier
    if keeps_order:
        return replace(earlier, span=None)
    start, end = earlier.span
    first -= earlier.origin
    last -= earlier.origin
    if first >= end:
        # The old trees would take all these rows for their last hour. The new trees would correct
        # that without a split on the time, and so also for the future, where it does not happen.
        return earlier
    return replace(earlier, span=(min(start, first), max(end, last)))
