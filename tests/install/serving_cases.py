"""Trains a small model of every kind, and writes what `serve.py` needs to check each one.

Each case is a folder with the saved model, its input as `Model.transform` gives it, and what
ooc-boost predicts. No intercept is near 0.5, which XGBoost uses when it cannot read ours.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.feather as feather

import ooc_boost as ob
from ooc_boost.objectives.registry import OBJECTIVES

_ROWS = 1000
_ROUNDS = 5
_SETTINGS = {
    "multi:softmax": {"num_class": 3},
    "multi:softprob": {"num_class": 3},
    "reg:pseudohubererror": {"huber_slope": 5},
    "reg:quantileerror": {"quantile_alpha": 0.8},
    "quantiles": {"quantile_alpha": [0.1, 0.9]},
}
_CITIES = np.array(["Quito", "Lima", "Oslo", "Accra", "Hanoi", "Perth", "Bern"])

# The name of each case, its objective, and the column that it has besides the numbers.
CASES = {objective.replace(":", "-"): (objective, None) for objective in OBJECTIVES} | {
    "base-margin-binary": ("binary:logistic", "margin"),
    "categories-regression": ("reg:squarederror", "city"),
    "two-targets": ("reg:squarederror", "second"),
    "two-flags": ("binary:logistic", "second"),
    "quantiles": ("reg:quantileerror", None),
    "categories-classes": ("multi:softprob", "city"),
}


def _labels(objective, signal):
    """Uneven classes, a base rate of a tenth, or numbers around 100."""
    if objective.startswith(("multi:", "rank:")) and objective != "rank:map":
        return np.digitize(signal, np.quantile(signal, [0.7, 0.92]))
    if objective.endswith((":logistic", ":map")):
        return signal > np.quantile(signal, 0.9)
    return np.round(100 + 5 * signal)


def _table(objective, extra_column):
    random = np.random.default_rng(0)
    price = random.normal(size=_ROWS)
    age = random.normal(size=_ROWS)
    signal = price + age + random.normal(size=_ROWS)
    columns = {"price": price, "age": pa.array(age, mask=random.random(_ROWS) < 0.2)}
    if extra_column == "city":
        codes = random.integers(0, len(_CITIES), _ROWS)
        columns["city"] = pa.array(_CITIES[codes], mask=random.random(_ROWS) < 0.1)
        signal += 2 * np.sin(codes)
    if extra_column == "margin":
        columns["margin"] = random.normal(size=_ROWS).astype(np.float32)
    if objective.startswith("rank:"):
        columns["query"] = np.arange(_ROWS) // 20
    columns["label"] = _labels(objective, signal)
    if extra_column == "second":
        columns["second"] = _labels(objective, -signal / 2) * (age > 0)
    if objective == "survival:aft":
        columns["second"] = np.where(age > 0, np.inf, columns["label"])
    return pa.table(columns)


def _train(name, objective, table):
    params = {"objective": objective, "max_depth": 3, "verbosity": 0}
    params |= _SETTINGS.get(name) or _SETTINGS.get(objective, {})
    with tempfile.TemporaryDirectory() as scratch:
        store = ob.build_store(
            table,
            Path(scratch, "store"),
            label=["label", "second"] if "second" in table.column_names else "label",
            group="query" if "query" in table.column_names else None,
            base_margin="margin" if "margin" in table.column_names else None,
        )
        return ob.train(params, store, _ROUNDS)


def write_case(name, folder):
    objective, extra_column = CASES[name]
    table = _table(objective, extra_column)
    model = _train(name, objective, table)
    folder.mkdir(parents=True, exist_ok=True)
    model.save_model(folder / "model.json")
    feather.write_feather(model.transform(table), folder / "rows.arrow")
    np.save(folder / "expected.npy", model.predict(table))
    if extra_column == "margin":
        np.save(folder / "base_margin.npy", table["margin"].to_numpy())


if __name__ == "__main__":
    for name in CASES:
        write_case(name, Path(sys.argv[1], name))
