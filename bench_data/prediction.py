"""Prediction with 500 trees, of a file and of a few rows, beside XGBoost's `inplace_predict`."""

import argparse
import statistics
import tempfile
import time
import timeit
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import xgboost as xgb

import ooc_boost as ob

from .tables import write_table

_THREADS = 2
_PARAMS = {"objective": "binary:logistic", "learning_rate": 0.1}
_TREES = 500
_CALLS = 200


def _ooc_boost(model: Path, table: Path, out: Path) -> None:
    ob.load_model(model).predict_to_parquet(table, out, threads=_THREADS)


def _xgboost(model: Path, table: Path, out: Path) -> None:
    booster = xgb.Booster({"nthread": _THREADS}, model_file=model)
    batches = pq.ParquetFile(table).iter_batches(columns=booster.feature_names)
    matrices = (np.array([column.to_numpy() for column in batch]).T for batch in batches)
    scores = np.concatenate([booster.inplace_predict(matrix) for matrix in matrices])
    pq.write_table(pa.table({"prediction": scores}), out)


def _microseconds(call: Callable[[], object]) -> float:
    call()
    return statistics.median(timeit.repeat(call, number=_CALLS, repeat=3)) * 1e6 / _CALLS


def _few_rows(train: Path, folder: Path) -> Iterator[str]:
    """Time calls on one row and on a hundred, as a service makes them."""
    numbers = pd.read_parquet(train)
    labels = numbers.pop("label").to_numpy()
    binned = {name: pd.qcut(numbers[name], 50, labels=False) for name in numbers.columns[:4]}
    mixed = numbers.assign(**{n: own.astype(str).astype("category") for n, own in binned.items()})
    forms = {"Array": numbers.to_numpy(), "Data frame": numbers, "With 4 categoricals": mixed}
    yield "| Rows as | Rows | ooc-boost, µs | XGBoost, µs | Ratio |"
    yield "|---|--:|--:|--:|--:|"
    for name, data in forms.items():
        is_array = isinstance(data, np.ndarray)
        source, label = (data, labels) if is_array else (data.assign(label=labels), "label")
        store = ob.build_store(source, folder / "few", label=label, overwrite=True)
        model = ob.train(_PARAMS, store, _TREES)
        model.save_model(folder / "few.json")
        booster = xgb.Booster({"nthread": _THREADS}, model_file=folder / "few.json")
        for rows in (data[:1], data[:100]):
            ours = _microseconds(partial(model.predict, rows))
            theirs = _microseconds(partial(booster.inplace_predict, rows))
            yield f"| {name} | {len(rows)} | {ours:,.0f} | {theirs:,.0f} | {theirs / ours:.1f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=2_000_000)
    rows = parser.parse_args().rows
    contestants: dict[str, Callable[[Path, Path, Path], None]] = {
        "ooc-boost": _ooc_boost,
        "pyarrow and XGBoost": _xgboost,
    }
    seconds: dict[str, list[float]] = {name: [] for name in contestants}
    with tempfile.TemporaryDirectory(prefix="ooc-boost-bench-") as temporary:
        folder = Path(temporary)
        train = write_table(folder / "train.parquet", "higgs", 100_000)
        store = ob.build_store(train, folder / "store", label="label")
        print(*_few_rows(train, folder), sep="\n")
        ob.train(_PARAMS, store, _TREES).save_model(folder / "model.json")
        table = write_table(folder / "table.parquet", "higgs", rows, seed=1)
        for _ in range(3):
            for name, predict in contestants.items():
                began = time.perf_counter()
                predict(folder / "model.json", table, folder / name)
                seconds[name].append(time.perf_counter() - began)
        ours, theirs = (pq.read_table(folder / name)["prediction"] for name in contestants)
        difference = np.abs(ours.to_numpy() - theirs.to_numpy()).max()
    for name, times in seconds.items():
        print(f"{name}: {statistics.median(times):.2f} s for {rows:,} rows")
    print(f"The predictions differ by at most {difference:.1e}.")


if __name__ == "__main__":
    main()
