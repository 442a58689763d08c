"""One contestant's run, in a process of its own: `python -m bench_data.contestants SPEC`.

Each reads the same file and notes the time at the end of every round.
"""

import json
import os
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ooc_storage.arrays import Array
from ooc_storage.runtime.memory import peak_memory
from ooc_storage.runtime.tuning import TUNING_VARIABLE

Scores = Callable[[str], Array]
Tick = Callable[[], None]

_LEARNING_RATE = 0.1


@dataclass(frozen=True)
class Spec:
    library: str
    train: str
    held_out: str
    scratch: str
    rounds: int
    depth: int
    threads: int
    params: dict[str, Any] = field(default_factory=dict)
    # For ooc-boost: internal settings, to see it without some feature.
    tuning: dict[str, Any] = field(default_factory=dict)
    memory_limit: str | None = None
    is_cold: bool = False  # Whether every chunk is evicted from the page cache once read.

    def xgboost_params(self) -> dict[str, Any]:
        return {
            "objective": "binary:logistic",
            "tree_method": "hist",
            "max_depth": self.depth,
            "learning_rate": _LEARNING_RATE,
            "nthread": self.threads,
        } | self.params


def ooc_boost(spec: Spec, tick: Tick) -> Scores:
    os.environ[TUNING_VARIABLE] = json.dumps(spec.tuning)
    if spec.is_cold:
        _evict_after_reading()
    import ooc_boost as ob

    class Clock(ob.TrainingCallback):
        def after_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
            if spec.is_cold and not epoch:
                _evict(Path(spec.scratch))
            tick()
            return False

    limits: dict[str, Any] = {"threads": spec.threads, "scratch": spec.scratch}
    limits["memory_limit"] = spec.memory_limit
    source, label = _source(spec.train)
    store = ob.build_store(source, f"{spec.scratch}/store", label=label, **limits)
    del source
    model = ob.train(spec.xgboost_params(), store, spec.rounds, callbacks=[Clock()], **limits)
    return lambda path: model.predict(_source(path)[0])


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


def xgboost(spec: Spec, tick: Tick) -> Scores:
    import xgboost as xgb

    class Clock(xgb.callback.TrainingCallback):
        def after_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
            tick()
            return False

    params = spec.xgboost_params()
    kind = xgb.QuantileDMatrix if params["tree_method"] == "hist" else xgb.DMatrix
    data = kind(*_read(spec.train), nthread=spec.threads, enable_categorical=True)
    booster = xgb.train(params, data, spec.rounds, callbacks=[Clock()])
    return lambda path: np.asarray(booster.inplace_predict(_read(path)[0]))


def lightgbm(spec: Spec, tick: Tick) -> Scores:
    import lightgbm as lgb

    params = {
        "objective": "binary",
        "max_depth": spec.depth,
        "num_leaves": 2**spec.depth,
        "learning_rate": _LEARNING_RATE,
        "lambda_l2": 1,
        "min_sum_hessian_in_leaf": 1,
        "min_data_in_leaf": 1,
        "num_threads": spec.threads,
        "verbosity": -1,
    }
    data = lgb.Dataset(*_read(spec.train))
    booster = lgb.train(params | spec.params, data, spec.rounds, callbacks=[lambda _: tick()])
    return lambda path: np.asarray(booster.predict(_read(path)[0]))


def catboost(spec: Spec, tick: Tick) -> Scores:
    """Its default symmetric trees, on every row and with one Newton step."""
    from catboost import CatBoostClassifier

    class Clock:
        def after_iteration(self, info: Any) -> bool:
            tick()
            return True

    model = CatBoostClassifier(
        iterations=spec.rounds,
        depth=spec.depth,
        learning_rate=_LEARNING_RATE,
        l2_leaf_reg=1,
        border_count=254,
        boosting_type="Plain",
        bootstrap_type="No",
        random_strength=0,
        leaf_estimation_iterations=1,
        metric_period=spec.rounds,
        thread_count=spec.threads,
        allow_writing_files=False,
        silent=True,
    )
    model.fit(*_read(spec.train), callbacks=[Clock()])
    return lambda path: np.asarray(model.predict_proba(_read(path)[0])[:, 1])


_LIBRARIES = {
    "ooc-boost": ooc_boost,
    "XGBoost": xgboost,
    "LightGBM": lightgbm,
    "CatBoost": catboost,
}


def run(spec: Spec) -> dict[str, float]:
    """Whatever the first round takes beyond the others' mean counts as preparation."""
    ends: list[float] = []
    began = time.perf_counter()
    scores = _LIBRARIES[spec.library](spec, lambda: ends.append(time.perf_counter()))
    per_tree = (ends[-1] - ends[0]) / (len(ends) - 1)
    peak = peak_memory()

    from sklearn.metrics import roc_auc_score

    labels = _read(spec.held_out)[1]
    auc = float(roc_auc_score(labels, scores(spec.held_out)))
    times = {"seconds": ends[-1] - began, "prepare": ends[0] - began - per_tree}
    return times | {"per_tree": per_tree, "peak": peak, "auc": auc}


if __name__ == "__main__":
    given = json.loads(sys.argv[1])
    with tempfile.TemporaryDirectory(dir=given["scratch"]) as own_scratch:
        print(json.dumps(run(Spec(**given | {"scratch": own_scratch}))))
