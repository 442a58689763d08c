"""Writes the tables that the docs' examples read, into the current folder."""

from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

_ROWS = 200


def clicks(seed):
    random = np.random.default_rng(seed)
    price, age = random.random(_ROWS), random.integers(18, 80, _ROWS)
    city = random.choice([*"abcde"], _ROWS)
    clicked = random.random(_ROWS) < 0.7 - price / 2 + (city == "a") * 0.3 - (age > 50) * 0.2
    ids = _ROWS * seed + np.arange(_ROWS)
    return {"id": ids, "price": price, "age": age, "city": city, "clicked": clicked}


def write_clicks():
    days = [date(2025, 6, 1) + timedelta(number) for number in range(30)]
    files = {f"events/day={day}/0.parquet": clicks(day.day) for day in days}
    last_day = {"day": [days[-1]] * _ROWS}
    files |= {"holdout/0.parquet": clicks(31) | last_day, "today.parquet": clicks(32) | last_day}
    for name, columns in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table(columns), name)
    pyarrow.csv.write_csv(pa.table(clicks(32)), "today.csv")
    Path("exports").mkdir()
    with pa.output_stream("exports/june.csv.gz") as file:
        pyarrow.csv.write_csv(pa.table(clicks(1)), file)


if __name__ == "__main__":
    write_clicks()
