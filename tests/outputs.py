"""A table with labels for the objectives of several outputs or bounds, and their tasks."""

import numpy as np
import pyarrow as pa

FEATURES = ["a", "b", "c", "d"]
_SURVIVAL = {"objective": "survival:aft", "eval_metric": "aft-nloglik"}
# The parameters, and the options that name the targets.
TASKS = {
    "targets": ({"objective": "reg:squarederror", "eval_metric": "rmse"}, {"label": ["y", "z"]}),
    "flags": ({"objective": "binary:logistic", "eval_metric": "logloss"}, {"label": ["yes", "no"]}),
    "quantiles": (
        {
            "objective": "reg:quantileerror",
            "quantile_alpha": [0.1, 0.5, 0.9],
            "eval_metric": "quantile",
        },
        {"label": "y"},
    ),
    **{
        f"survival {noise}": (
            _SURVIVAL | {"aft_loss_distribution": noise, "aft_loss_distribution_scale": 0.7},
            {"label": ["lower", "upper"]},
        )
        for noise in ("normal", "logistic", "extreme")
    },
    "map": ({"objective": "rank:map", "eval_metric": "map"}, {"label": "yes", "group": "query"}),
}


def labelled_rows(rows, seed):
    random = np.random.default_rng(seed)
    a, b, c, d = random.normal(size=(4, rows))
    signal = a + np.sin(2 * b) + (c > 0.5) * d
    time = np.exp(2 + signal / 2 + 0.7 * random.normal(size=rows))
    # Observed, yet to happen, within an interval, and some time before.
    kind = random.choice(4, rows, p=[0.5, 0.3, 0.1, 0.1])
    y = signal + (1 + (b > 0)) * random.normal(size=rows)
    return pa.table(
        {
            "a": a,
            "b": b,
            "c": np.where(random.random(rows) < 0.1, np.nan, c),
            "d": d,
            "y": y,
            "z": 20 + 3 * a + (a > 0) * d + random.normal(size=rows),
            "tiny": 1e-6 * (b + random.normal(size=rows)),
            "yes": (signal + random.logistic(size=rows) > 1).astype(int),
            "no": (d + random.logistic(size=rows) > -1).astype(int),
            "lower": np.choose(kind, [time, time * random.random(rows), time / 2, 0]),
            "upper": np.choose(kind, [time, np.inf, time * 2, time * 1.5]),
            "query": np.arange(rows) // 16,
        }
    )


def as_matrix(table, names):
    return np.column_stack([table[name].to_numpy() for name in names])
