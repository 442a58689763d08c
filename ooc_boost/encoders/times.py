"""Timestamps and dates: the time itself, the time of day and the weekday."""

from dataclasses import asdict, dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ooc_storage import FeatureKind, Rows
from ooc_storage.arrays import Array, unwrap_numbers, wrap_numbers
from ooc_storage.errors import InputError

from .base import Encoder
from .entries import Entry

DAY_SECONDS = 86_400
FIRST_WEEKDAY = 3  # 1970 began on a Thursday, and Monday is 0.
_UTC_NAMES = ("", "UTC", "Etc/UTC", "+00:00", "Z")
# The years 1 and 9999. A time beyond them is taken to have their distance from UTC.
_ZONED_SECONDS = (-62_135_510_400, 253_402_128_000)


@dataclass(frozen=True)
class Calendar(Encoder):
    """Gives the seconds since `origin`, and the hour and the weekday on the clocks of `zone`.

    Attributes:
        origin: In seconds since 1970. Times near it are exact in float32.
        zone: The training column's time zone: "" if it had none, and None if that is unknown.
        has_time_of_day: Whether the hour is a feature.
        has_weekday: Whether the weekday is a feature.
        span: The first and last time of training, from `origin`. A time outside them is missing,
            and so is not taken for the last moment of training. None if the label has a trend.
        null_time: What stands for a null, if training had some and missing means something else.
    """

    origin: float
    zone: str | None
    has_time_of_day: bool
    has_weekday: bool
    span: tuple[float, float] | None
    null_time: float | None

    name = "calendar"
    kind = FeatureKind.TIMESTAMP

    @property
    def parts(self) -> list[str]:
        is_used = {"time": True, "time_of_day": self.has_time_of_day, "weekday": self.has_weekday}
        parts = [part for part, used in is_used.items() if used]
        return parts if len(parts) > 1 else [*parts, "is_null"]

    @property
    def rising_parts(self) -> int:
        return 1

    def encode(self, rows: Rows, column: str) -> Array:
        seconds = exact_seconds(rows, column)
        times = (seconds - self.origin).astype(np.float32)
        if self.span is not None:
            first, last = np.array(self.span, np.float32)
            times[(times < first) | (times > last)] = np.nan
        if self.null_time is not None:
            times[np.isnan(seconds)] = self.null_time
        hours, weekdays = on_the_clock(seconds, self.zone)
        by_part = {"time": times, "time_of_day": hours, "weekday": weekdays}
        by_part["is_null"] = np.isnan(seconds)
        return np.array([by_part[part] for part in self.parts], np.float32)

    def check_zone(self, zone: str | None, column: str, where: str) -> None:
        """Refuse times that have no zone where training's had one, or the reverse.

        They might be UTC or local, and the hour would be wrong in one case.
        """
        if zone is None or self.zone is None or bool(zone) == bool(self.zone):
            return
        if (zone or self.zone) in _UTC_NAMES:
            return
        trained, found = (f"the time zone {own}" if own else "no zone" for own in (self.zone, zone))
        raise InputError(
            f"The feature {column!r} has {trained} in training, but {found} in {where}, so its "
            "time of day is in doubt. Convert the column."
        )

    def to_json(self) -> Entry:
        return asdict(self)

    @classmethod
    def from_json(cls, entry: Entry) -> Self:
        fields: Entry = entry | {"span": entry["span"] and tuple(entry["span"])}
        return cls(**fields)


def exact_seconds(rows: Rows, column: str) -> Array:
    """Return a column's seconds since 1970 as float64, with NaN for null."""
    numbers = rows.numbers(column)
    nanoseconds = rows.whole_rests(column, numbers)
    seconds = numbers.astype(np.float64)
    return seconds if nanoseconds is None else seconds + nanoseconds / 1e9


def on_the_clock(seconds: Array, zone: str | None) -> tuple[Array, Array]:
    """Return the hour of the day, with its fraction, and the weekday of each time in a zone."""
    if not is_utc(zone):
        seconds = seconds + ahead_of_utc(seconds, str(zone))
    days = np.floor(seconds / DAY_SECONDS)
    weekdays = days + FIRST_WEEKDAY
    # Subtracting is several times as quick as a float's remainder.
    return (seconds - days * DAY_SECONDS) / 3600, weekdays - 7 * np.floor(weekdays / 7)


def is_utc(zone: str | None) -> bool:
    """Whether the zone's clocks show UTC. Those of times without a zone are taken to."""
    return zone is None or zone in _UTC_NAMES


def ahead_of_utc(seconds: Array, zone: str) -> Array:
    """Return how many seconds the zone's clocks are ahead at each time."""
    whole = np.floor(np.nan_to_num(seconds).clip(*_ZONED_SECONDS)).astype(np.int64)
    try:
        local = pc.local_timestamp(wrap_numbers(whole).view(pa.timestamp("s", zone)))
    except pa.ArrowInvalid as error:
        raise InputError(f"The time zone {zone!r} is not known on this machine: {error}") from error
    return unwrap_numbers(local.view(pa.int64())) - whole
