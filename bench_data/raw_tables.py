"""Held-out loss on tables as they are, at the defaults, beside the other boosters at theirs."""

import argparse
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from sklearn import metrics

from ooc_storage.arrays import Array

from .commands import LIMIT_MIB, run_command
from .tables import batches

_THREADS = 2
_HELD_OUT_SHARE = 0.2


class Task(NamedTuple):
    """A table, and what is learned from it. Without `held_out_from`, a random fifth is held out."""

    table: str
    label: str
    loss: str
    held_out_from: str = ""  # A time, from which on the rows are held out.
    above: int | None = None  # The label is whether the column is above this.
    exposure: str = ""
    group: str = ""
    categorical: str = ""


TASKS = {
    "click-log": Task("clicks", "label", "log loss", held_out_from="2025-06-12"),
    "flights-3m-june": Task("flights-3m", "delay", "log loss", "2001-06-01", above=15),
    "flights-3m": Task("flights-3m", "delay", "log loss", above=15),
    "trend": Task("trend", "label", "RMSE", held_out_from="2025-06-01"),
    "flights": Task("flights", "arr_delay", "RMSE"),
    "bemtpl97": Task("bemtpl97", "nclaims", "deviance", exposure="expo", categorical="postcode"),
    "adult": Task("adult", "income", "log loss"),
    "higgs": Task("higgs", "signal", "log loss"),
    "letter": Task("letter", "letter", "log loss"),
    "mushroom": Task("mushroom", "poisonous", "log loss"),
    "lambdarank": Task("lambdarank", "relevance", "1 - NDCG@10", group="qid"),
}


class Split(NamedTuple):
    """A task's rows, as they are in the table."""

    task: Task
    train: pd.DataFrame
    test: pd.DataFrame

    def labels(self, rows: pd.DataFrame) -> Array:
        """The labels as numbers. Classes count from 0, in sorted order."""
        values = rows[self.task.label]
        if self.task.above is not None:
            return np.asarray(values > self.task.above, int)
        if self.task.loss == "log loss":
            return np.asarray(np.unique(self.train[self.task.label]).searchsorted(values))
        return np.asarray(values, float)

    def offsets(self, rows: pd.DataFrame) -> Array | None:
        """The logarithm of the exposure, if there is one."""
        return np.log(np.asarray(rows[self.task.exposure])) if self.task.exposure else None

    def prepared(self, rows: pd.DataFrame) -> pd.DataFrame:
        """The features for a peer: text as training's categories, and times as hour and weekday."""
        task = self.task
        features = {}
        for name in rows.columns.difference([task.label, task.exposure, task.group], sort=False):
            values = rows[name]
            if values.dtype.kind == "M":
                features["hour"] = values.dt.hour + values.dt.minute / 60
                features["weekday"] = values.dt.day_of_week
            elif values.dtype.kind == "O" or name == task.categorical:
                known = pd.Index(self.train[name].dropna().unique())
                features[name] = pd.Categorical.from_codes(known.get_indexer(values), known)
            else:
                features[name] = values.astype(float)
        frame = pd.DataFrame(features, index=rows.index)
        return frame.set_axis([f"f{at}" for at in range(frame.shape[1])], axis=1)

    def loss(self, predictions: Array) -> float:
        """The task's loss on the held-out rows."""
        labels = self.labels(self.test)
        if self.task.loss == "RMSE":
            return float(metrics.root_mean_squared_error(labels, predictions))
        if self.task.loss == "deviance":
            return float(metrics.mean_poisson_deviance(labels, predictions))
        if self.task.loss == "log loss":
            if predictions.ndim == 2:
                predictions = predictions / predictions.sum(axis=1, keepdims=True)
            return float(metrics.log_loss(labels, predictions))
        queries = self.test.groupby(self.task.group).indices.values()
        gains = 2**labels - 1
        scores = [metrics.ndcg_score([gains[q]], [predictions[q]], k=10) for q in queries]
        return 1 - float(np.mean(scores))


def _trend_table() -> pa.Table:
    """Half a year of a label that rises steadily, with a weekly cycle and another feature."""
    random = np.random.default_rng(0)
    days = np.sort(random.uniform(0, 181, 200_000))
    x = random.normal(size=len(days))
    label = days / 30 + 0.5 * (days % 7 > 5) + x + random.normal(size=len(days))
    times = np.datetime64("2025-01-01", "s") + (days * 86_400).astype(int)
    return pa.table({"time": times, "x": x, "label": label})


def _split(task: Task, tables: Path, seed: int) -> Split:
    if task.table == "clicks":
        table = pa.Table.from_batches(batches("dated-clicks", 1_000_000))
    elif task.table == "trend":
        table = _trend_table()
    else:
        table = pq.read_table(tables / f"{task.table}.parquet")
    rows = table.to_pandas().dropna(subset=task.label)
    if task.held_out_from:
        is_test = rows.select_dtypes("datetime").iloc[:, 0] >= task.held_out_from
    else:
        units = np.asarray(rows[task.group]) if task.group else np.arange(len(rows))
        is_test = (np.random.default_rng(seed).random(units.max() + 1) < _HELD_OUT_SHARE)[units]
    return Split(task, rows[~is_test], rows[is_test])


def _ooc_boost(split: Split, options: str = "") -> Array:
    task = split.task
    options += f" --label {task.label}" + ("" if task.above is None else f">{task.above}")
    options += f" --exposure {task.exposure}" if task.exposure else ""
    options += f" --group {task.group} --objective rank:ndcg" if task.group else ""
    options += f" --categorical {task.categorical}" if task.categorical else ""
    options += " --objective multi:softprob" if task.table == "letter" else ""
    common = f"--memory-limit {LIMIT_MIB}MiB --threads {_THREADS} --quiet"
    with tempfile.TemporaryDirectory(prefix="ooc-boost-bench-") as home:
        folder = Path(home)
        split.train.to_parquet(folder / "train.parquet", index=False)
        split.test.to_parquet(folder / "test.parquet", index=False)
        for command in (
            f"train train.parquet -o model.json {options}",
            "predict model.json test.parquet -o scores.parquet",
        ):
            assert run_command(f"{command} {common}", folder).peak_mib <= LIMIT_MIB
        scores = pd.read_parquet(folder / "scores.parquet")
    return np.asarray(scores.drop(columns="predicted_class", errors="ignore"), float).squeeze()


def _xgboost(split: Split) -> Array:
    import xgboost

    task = split.task
    kind: Any = xgboost.XGBClassifier if task.loss == "log loss" else xgboost.XGBRegressor
    fit = {"qid": split.train[task.group]} if task.group else {}
    settings = {"objective": "count:poisson"} if task.exposure else {}
    model = (xgboost.XGBRanker if task.group else kind)(enable_categorical=True, **settings)
    features = split.prepared(split.train)
    model.fit(features, split.labels(split.train), base_margin=split.offsets(split.train), **fit)
    predict = getattr(model, "predict_proba", model.predict)
    return np.asarray(predict(split.prepared(split.test), base_margin=split.offsets(split.test)))


def _lightgbm(split: Split) -> Array:
    import lightgbm

    task = split.task
    kind: Any = lightgbm.LGBMClassifier if task.loss == "log loss" else lightgbm.LGBMRegressor
    fit = {"group": split.train.groupby(task.group).size()} if task.group else {}
    settings = {"objective": "poisson"} if task.exposure else {}
    model = (lightgbm.LGBMRanker if task.group else kind)(verbose=-1, **settings)
    features = split.prepared(split.train)
    model.fit(features, split.labels(split.train), init_score=split.offsets(split.train), **fit)
    return _with_exposure(
        split, getattr(model, "predict_proba", model.predict)(split.prepared(split.test))
    )


def _catboost(split: Split) -> Array:
    import catboost

    task = split.task

    def pool(rows: pd.DataFrame, **targets: Any) -> Any:
        features = split.prepared(rows)
        texts = list(features.select_dtypes("category"))
        codes = {name: features[name].cat.codes for name in texts}
        return catboost.Pool(features.assign(**codes), cat_features=texts, **targets)

    kind: Any = (
        catboost.CatBoostClassifier if task.loss == "log loss" else catboost.CatBoostRegressor
    )
    settings = {"loss_function": "Poisson"} if task.exposure else {}
    kind = catboost.CatBoostRanker if task.group else kind
    model = kind(verbose=0, allow_writing_files=False, **settings)
    groups = split.train[task.group] if task.group else None
    labels = split.labels(split.train)
    model.fit(pool(split.train, label=labels, group_id=groups, baseline=split.offsets(split.train)))
    return _with_exposure(split, getattr(model, "predict_proba", model.predict)(pool(split.test)))


def _with_exposure(split: Split, predictions: Array) -> Array:
    offsets = split.offsets(split.test)
    return predictions if offsets is None else predictions * np.exp(offsets)


CONTESTANTS: dict[str, Callable[[Split], Array]] = {
    "ooc-boost": _ooc_boost,
    "native": lambda split: _ooc_boost(split, "-p category_encoding=native"),
    "rates": lambda split: _ooc_boost(split, "-p category_encoding=rates"),
    "XGBoost": _xgboost,
    "LightGBM": _lightgbm,
    "CatBoost": _catboost,
}
_USUAL = ["ooc-boost", "XGBoost", "LightGBM", "CatBoost"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=list(TASKS), help=f"of {', '.join(TASKS)}")
    parser.add_argument("--tables", type=Path, required=True, help="has the public tables")
    parser.add_argument("--only", nargs="+", default=_USUAL, choices=CONTESTANTS)
    parser.add_argument("--seed", type=int, default=0, help="of the random holdouts")
    arguments = parser.parse_args()
    print(f"| Table | Loss | {' | '.join(arguments.only)} |")
    print(f"|---|---|{'--:|' * len(arguments.only)}")
    for name in arguments.tasks:
        split = _split(TASKS[name], arguments.tables, arguments.seed)
        losses = [f"{split.loss(CONTESTANTS[each](split)):#.4g}" for each in arguments.only]
        print(f"| {name} | {split.task.loss} | {' | '.join(losses)} |", flush=True)


if __name__ == "__main__":
    main()
