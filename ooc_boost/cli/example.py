"""The tutorial's table: made-up food deliveries, in a folder for each day."""

from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ooc_storage.arrays import Array
from ooc_storage.errors import os_errors
from ooc_storage.fs.files import replacing

_FIRST_DAY = date(2025, 6, 1)
_ROADWORKS_FROM = date(2025, 7, 1)  # They slow the harbour, which a model of June cannot know.
_DAY_ROWS = 3000
_RESTAURANTS = 1500
_DISTRICTS = np.array(["airport", "centre", "harbour", "hills", "old town", "university"])
_DISTRICT_MINUTES = np.array([1.0, 3.0, 0.0, 4.0, 5.0, 0.0])
_VEHICLES = np.array(["bicycle", "car", "scooter"])
_MINUTES_FOR_A_KM = np.array([4.2, 2.6, 2.9])


def write_deliveries(folder: Path, days: int) -> int:
    """Write the first `days` days, except those that have a file. Return how many were written."""
    written = 0
    for number in range(days):
        path = folder / f"day={_FIRST_DAY + timedelta(number)}" / "orders.parquet"
        if path.exists():
            continue
        with os_errors(f"write {str(path)!r}"):
            path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as temporary:
            pq.write_table(_orders(number), temporary)
        written += 1
    return written


def _orders(number: int) -> pa.Table:
    """Return one day's orders."""
    # Unlike NumPy's newer generators, this one gives the same numbers in every version.
    random = np.random.RandomState(number)
    day = _FIRST_DAY + timedelta(number)
    hours = np.sort(random.normal(random.choice([12.5, 19, 19], _DAY_ROWS), 1.5).clip(8, 23.9))
    restaurants = (_RESTAURANTS * random.random_sample(_DAY_ROWS) ** 2).astype(np.int64)
    districts = random.randint(len(_DISTRICTS), size=_DAY_ROWS)
    vehicles = random.randint(len(_VEHICLES), size=_DAY_ROWS)
    distances = random.lognormal(0.9, 0.5, _DAY_ROWS).round(1)
    items = 1 + random.poisson(2, _DAY_ROWS)
    rain = (random.normal(-0.5, 2, 24)[hours.astype(int)]).clip(0).round(1)
    ratings = random.uniform(3, 5, _DAY_ROWS).round(1)
    is_new_courier = random.random_sample(_DAY_ROWS) < 0.1

    rush = np.exp(-((hours - 18) ** 2) / 3) * (1.5 if day.weekday() == 4 else 1)
    pace = _MINUTES_FOR_A_KM[vehicles] + 2 * rush * (_VEHICLES[vehicles] == "car") + 0.3 * rain
    minutes = _kitchen_minutes()[restaurants] + 1.2 * items + 4 * rush + distances * pace
    minutes += _DISTRICT_MINUTES[districts] + np.where(is_new_courier, 5, 5 - ratings)
    if day >= _ROADWORKS_FROM:
        minutes += 10 * (_DISTRICTS[districts] == "harbour")
    minutes *= random.lognormal(0, 0.15, _DAY_ROWS)
    return pa.table(
        {
            "order_id": number * _DAY_ROWS + np.arange(_DAY_ROWS),
            "ordered_at": np.datetime64(day, "s") + (3600 * hours).astype(np.int64),
            "restaurant": 10_000 + restaurants,
            "district": _DISTRICTS[districts],
            "vehicle": _VEHICLES[vehicles],
            "distance_km": distances,
            "items": items,
            "rain_mm": rain,
            "courier_rating": pa.array(ratings, mask=is_new_courier),
            "minutes": minutes.round(),
        }
    )


def _kitchen_minutes() -> Array:
    """Return how long each restaurant takes to cook, which is the same on every day."""
    return np.random.RandomState(_RESTAURANTS).gamma(6, 2, _RESTAURANTS)
