"""One contestant's run, in a process of its own: `python -m bench_data.contestants SPEC`.

Each reads and prepares the same file once. It then trains on it several times, and notes the time
at the end of every round.
"""

import json
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ooc_storage.arrays import Array
from ooc_storage.runtime.memory import peak_memory
from ooc_storage.runtime.tuning import TUNING_VARIABLE

Scores = Callable[[str], Array]
Tick = Callable[[], None]
# Trains a new model on the prepared table, and calls the tick after each round.
Train = Callable[["Trees", Tick], Scores]

_LEARNING_RATE = 0.1


class Trees(NamedTuple):
    """The size of the trees: a depth, or else a number of leaves, which grow best first."""

    depth: int = 0
    leaves: int = 0

    def __str__(self) -> str:
        return f"depth {self.depth}" if self.depth else f"{self.leaves} leaves"


@dataclass(frozen=True)
class Spec:
    library: str
    train: str
    held_out: str
    scratch: str
    rounds: int
    trees: list[Trees]
    threads: int
    repeats: int
    params: dict[str, Any] = field(default_factory=dict)
    # For ooc-boost: internal settings, to see it without some feature.
    tuning: dict[str, Any] = field(default_factory=dict)
    memory_limit: str | None = None
    is_cold: bool = False  # Whether every chunk is evicted from the page cache once read.

    def xgboost_params(self, trees: Trees) -> dict[str, Any]:
        params = {
            "objective": "binary:logistic",
            "tree_method": "hist",
            "max_depth": trees.depth,
            "learning_rate": _LEARNING_RATE,
            "nthread": self.threads,
        }
        if trees.leaves:
            params |= {"grow_policy": "lossguide", "max_leaves": trees.leaves}
        return params | self.params


def ooc_boost(spec: Spec) -> Train:
    os.environ[TUNING_VARIABLE] = json.dumps(spec.tuning)
    if spec.is_cold:
        _evict_after_reading()
    import ooc_boost as ob

    limits: dict[str, Any] = {"threads": spec.threads, "scratch": spec.scratch}
    limits["memory_limit"] = spec.memory_limit
    source, label = _source(spec.train)
    store = ob.build_store(source, f"{spec.scratch}/store", label=label, **limits)
    del source

    def train(trees: Trees, tick: Tick) -> Scores:
        class Clock(ob.TrainingCallback):
            def after_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
                if spec.is_cold and not epoch:
                    _evict(Path(spec.scratch))
                tick()
                return False

        params = spec.xgboost_params(trees)
        model = ob.train(params, store, spec.rounds, callbacks=[Clock()], **limits)
        return lambda path: model.predict(_source(path)[0])

    return train


def _source(path: str) -> tuple[Any, Any]:
    return _read(path) if path.endswith(".npz") else (path, "label")


def _evict(folder: Path) -> None:
    os.sync()
    for path in folder.rglob("c.0"):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _evict_after_reading() -> None:
    from ooc_storage.format.spans import OpenFile

    def read_and_evict(file: OpenFile, out: Array, position: int) -> int:
        count = read_into(file, out, position)
        os.posix_fadvise(file.handle, position, count, os.POSIX_FADV_DONTNEED)
        return count

    read_into = OpenFile.read_into
    mock.patch.object(OpenFile, "read_into", read_and_evict).start()


def _read(path: str) -> tuple[Any, Array]:
    """Features as the peers take them quickest: a matrix, or a data frame if there is text."""
    if path.endswith(".npz"):
        from scipy import sparse

        return sparse.load_npz(path), np.load(Path(path).with_suffix(".npy"))
    table = pq.read_table(path)
    labels = table["label"].to_numpy()
    table = table.drop_columns("label")
    if not any(pa.types.is_string(kind) for kind in table.schema.types):
        return _matrix(table), labels
    frame = table.to_pandas(strings_to_categorical=True)
    for name, kind in zip(table.column_names, table.schema.types, strict=True):
        if not pa.types.is_string(kind):
            column = table[name].cast(pa.int64()) if pa.types.is_timestamp(kind) else table[name]
            frame[name] = column.cast(pa.float32(), safe=False).to_numpy()
    return frame, labels


def _matrix(table: pa.Table) -> Array:
    matrix = np.empty((table.num_rows, table.num_columns), np.float32)
    start = 0
    for batch in table.to_batches(4096):
        matrix[start : start + len(batch)] = np.array([column.to_numpy() for column in batch]).T
        start += len(batch)
    return matrix


def xgboost(spec: Spec) -> Train:
    import xgboost as xgb

    is_hist = spec.params.get("tree_method", "hist") == "hist"
    kind = xgb.QuantileDMatrix if is_hist else xgb.DMatrix
    data = kind(*_read(spec.train), nthread=spec.threads, enable_categorical=True)

    def train(trees: Trees, tick: Tick) -> Scores:
        class Clock(xgb.callback.TrainingCallback):
            def after_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
                tick()
                return False

        booster = xgb.train(spec.xgboost_params(trees), data, spec.rounds, callbacks=[Clock()])
        return lambda path: np.asarray(booster.inplace_predict(_read(path)[0]))

    return train


def lightgbm(spec: Spec) -> Train:
    import lightgbm as lgb

    data = lgb.Dataset(*_read(spec.train))

    def train(trees: Trees, tick: Tick) -> Scores:
        params = {
            "objective": "binary",
            "max_depth": trees.depth or -1,
            "num_leaves": trees.leaves or 2**trees.depth,
            "learning_rate": _LEARNING_RATE,
            "lambda_l2": 1,
            "min_sum_hessian_in_leaf": 1,
            "min_data_in_leaf": 1,
            "num_threads": spec.threads,
            "verbosity": -1,
        }
        booster = lgb.train(params | spec.params, data, spec.rounds, callbacks=[lambda _: tick()])
        return lambda path: np.asarray(booster.predict(_read(path)[0]))

    return train


def catboost(spec: Spec) -> Train:
    """Its default symmetric trees, on every row, with one Newton step and no combined categories.

    For a number of leaves, it grows the depth that has about as many.
    """
    from catboost import CatBoostClassifier, Pool

    def pool(path: str) -> Any:
        features, labels = _read(path)
        is_frame = hasattr(features, "select_dtypes")
        categories = list(features.select_dtypes("category")) if is_frame else None
        return Pool(features, labels, cat_features=categories, thread_count=spec.threads)

    data = pool(spec.train)
    data.quantize(border_count=254)

    def train(trees: Trees, tick: Tick) -> Scores:
        class Clock:
            def after_iteration(self, info: Any) -> bool:
                tick()
                return True

        model = CatBoostClassifier(
            iterations=spec.rounds,
            depth=trees.depth or trees.leaves.bit_length(),
            learning_rate=_LEARNING_RATE,
            l2_leaf_reg=1,
            boosting_type="Plain",
            boost_from_average=True,
            bootstrap_type="No",
            random_strength=0,
            leaf_estimation_iterations=1,
            max_ctr_complexity=1,
            metric_period=spec.rounds,
            thread_count=spec.threads,
            allow_writing_files=False,
            silent=True,
        )
        model.fit(data, callbacks=[Clock()])
        return lambda path: np.asarray(model.predict_proba(pool(path))[:, 1])

    return train


_LIBRARIES = {
    "ooc-boost": ooc_boost,
    "XGBoost": xgboost,
    "LightGBM": lightgbm,
    "CatBoost": catboost,
}


class _Training(NamedTuple):
    scores: Scores
    first_end: float  # When its first round ended.
    per_tree: float  # The mean time of the later rounds.
    peak: int  # The process's, so far.


def _timed(train: Train, trees: Trees) -> _Training:
    ends: list[float] = []
    scores = train(trees, lambda: ends.append(time.perf_counter()))
    return _Training(scores, ends[0], (ends[-1] - ends[0]) / (len(ends) - 1), peak_memory())


def run(spec: Spec) -> list[dict[str, float]]:
    """Return the figures for each size of tree.

    Whatever the very first round takes beyond the others' mean counts as preparation. The peak is
    that of the first training, since a library may hold on to memory from one to the next.
    """
    began = time.perf_counter()
    train = _LIBRARIES[spec.library](spec)
    runs = [[_timed(train, trees) for trees in spec.trees] for _ in range(spec.repeats)]
    first = runs[0][0]
    shared = {
        "seconds": time.perf_counter() - began,
        "prepare": first.first_end - began - first.per_tree,
        "peak": first.peak,
    }

    from sklearn.metrics import log_loss, roc_auc_score

    labels = _read(spec.held_out)[1]
    figures = []
    for repeats in zip(*runs, strict=True):
        scores = repeats[0].scores(spec.held_out)
        own = {
            "per_tree": statistics.median(each.per_tree for each in repeats),
            "loss": float(log_loss(labels, scores)),
            "auc": float(roc_auc_score(labels, scores)),
        }
        figures.append(shared | own)
    return figures


if __name__ == "__main__":
    given = json.loads(sys.argv[1])
    given["trees"] = [Trees(*trees) for trees in given["trees"]]
    with tempfile.TemporaryDirectory(dir=given["scratch"]) as own_scratch:
        print(json.dumps(run(Spec(**given | {"scratch": own_scratch}))))
