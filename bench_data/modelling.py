"""Objectives and contributions beside XGBoost's: held-out quality on public tables, and time."""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import xgboost as xgb
from sklearn import metrics

import ooc_boost as ob
from ooc_storage.arrays import Array

from .tables import batches

_THREADS = 2


class Task(NamedTuple):
    table: str
    label: str
    params: dict[str, Any]
    exclude: tuple[str, ...] = ()


TASKS = {
    "Poisson deviance": Task("bemtpl97", "nclaims", {"objective": "count:poisson", "max_depth": 3}),
    "absolute error": Task(
        "flights", "arr_delay", {"objective": "reg:absoluteerror"}, ("tailnum",)
    ),
    "pinball loss": Task(
        "flights",
        "arr_delay",
        {"objective": "reg:quantileerror", "quantile_alpha": 0.9},
        ("tailnum",),
    ),
    "NDCG@10": Task("lambdarank", "relevance", {"objective": "rank:ndcg"}),
}


def held_out_scores(name: str, folder: Path, splits: int, rounds: int, scratch: Path) -> Array:
    """For ooc-boost and XGBoost, the mean score and the share of labels up to the prediction."""
    task = TASKS[name]
    results = []
    table = pq.read_table(folder / f"{task.table}.parquet").drop_columns([*task.exclude])
    table = table.filter(pc.is_valid(table[task.label]))
    if "expo" in table.column_names:
        table = table.append_column("offset", pc.ln(table["expo"])).drop_columns("expo")
    roles = {"label": task.label, "group": "qid", "base_margin": "offset"}
    roles = {role: column for role, column in roles.items() if column in table.column_names}
    units = table["qid"].to_numpy() if "group" in roles else np.arange(len(table))
    params = task.params | {"learning_rate": 0.1, "verbosity": 0}
    for split in range(splits):
        is_test = (np.random.default_rng(split).random(units.max() + 1) < 0.2)[units]
        train = table.filter(~is_test)
        test = table.filter(is_test)
        store = ob.build_store(train, scratch / "store", overwrite=True, **roles)  # type: ignore[call-overload]
        model = ob.train(params, store, rounds)
        booster = xgb.train(params, _matrix(model, train, roles), rounds)
        predictions = model.predict(test), booster.predict(_matrix(model, test, roles))
        labels = test[task.label].to_numpy()
        groups = units[is_test]
        results.append(
            [(_score(name, labels, p, groups), np.mean(labels <= p)) for p in predictions]
        )
    return np.mean(results, axis=0)


def _matrix(model: ob.Model, table: pa.Table, roles: dict[str, str]) -> xgb.DMatrix:
    arrays = {role.replace("group", "qid"): table[c].to_numpy() for role, c in roles.items()}
    return xgb.DMatrix(model.transform(table), enable_categorical=True, **arrays)


def _score(name: str, labels: Array, predictions: Array, groups: Array) -> float:
    if name == "NDCG@10":
        queries = [groups == group for group in np.unique(groups)]
        gains = 2.0**labels - 1
        ranked = (q for q in queries if q.sum() > 1)
        return statistics.fmean(
            metrics.ndcg_score([gains[q]], [predictions[q]], k=10) for q in ranked
        )
    if name == "pinball loss":
        return float(metrics.mean_pinball_loss(labels, predictions, alpha=0.9))
    loss = (
        metrics.mean_poisson_deviance if name.startswith("Poisson") else metrics.mean_absolute_error
    )
    return float(loss(labels, predictions))


def _seconds(work: Callable[[], Any]) -> float:
    def once() -> float:
        began = time.perf_counter()
        work()
        return time.perf_counter() - began

    return statistics.median(once() for _ in range(3))


def time_contributions(depth: int, rows: int, scratch: Path) -> str:
    table = pa.Table.from_batches(batches("higgs", 200_000, 28, seed=0))
    store = ob.build_store(table, scratch / "store", label="label", overwrite=True)
    model = ob.train({"max_depth": depth, "learning_rate": 0.1, "verbosity": 0}, store, 100)
    model.save_model(scratch / "model.json")
    booster = xgb.Booster({"nthread": _THREADS}, model_file=scratch / "model.json")
    data = xgb.DMatrix(model.transform(table := table[:rows]))
    runs: list[Callable[[], Array]] = [
        lambda: model.predict(table, pred_contribs=True, threads=_THREADS),
        lambda: booster.predict(data, pred_contribs=True),
    ]
    gap = (
        np.abs(runs[0]() - runs[1]()).max() / np.abs(model.predict(table, output_margin=True)).max()
    )
    ours, theirs = map(_seconds, runs)
    return f"| {depth} | {rows:,} | {ours:.2f} | {theirs:.2f} | {theirs / ours:.1f} | {gap:.0e} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", type=Path, help="a folder with the public tables")
    folder = parser.parse_args().tables
    with tempfile.TemporaryDirectory(prefix="ooc-boost-bench-") as temporary:
        print("| Depth | Rows | ooc-boost, s | XGBoost, s | Ratio | Largest difference |")
        print("|--:|--:|--:|--:|--:|--:|")
        for depth, rows in (3, 100_000), (6, 20_000), (10, 2000):
            print(time_contributions(depth, rows, Path(temporary)), flush=True)
        for name, task in TASKS.items() if folder else ():
            splits = 3 if task.table == "flights" else 20
            ours, theirs = held_out_scores(name, folder, splits, 100, Path(temporary))
            coverage = f"; coverage {ours[1]:.3f} and {theirs[1]:.3f}" * (name == "pinball loss")
            print(f"{task.table}, {name}: {ours[0]:.4f}, and XGBoost {theirs[0]:.4f}{coverage}")


if __name__ == "__main__":
    main()
