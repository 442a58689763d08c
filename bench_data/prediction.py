"""Parquet to Parquet with 500 trees, beside pyarrow and XGBoost's `inplace_predict`."""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import xgboost as xgb

import ooc_boost as ob

from .tables import write_table

_THREADS = 2


def _ooc_boost(model: Path, table: Path, out: Path) -> None:
    ob.load_model(model).predict_to_parquet(table, out, threads=_THREADS)


def _xgboost(model: Path, table: Path, out: Path) -> None:
    booster = xgb.Booster({"nthread": _THREADS}, model_file=model)
    batches = pq.ParquetFile(table).iter_batches(columns=booster.feature_names)
    matrices = (np.array([column.to_numpy() for column in batch]).T for batch in batches)
    scores = np.concatenate([booster.inplace_predict(matrix) for matrix in matrices])
    pq.write_table(pa.table({"prediction": scores}), out)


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
        params = {"objective": "binary:logistic", "learning_rate": 0.1}
        ob.train(params, store, 500).save_model(folder / "model.json")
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
