"""Prints the SHA-256 of a set of model files, to show that a change to the code alters no model.

Run it before and after the change, on one machine, and compare the two outputs. It uses only the
public API, so it runs on any commit.
"""

import hashlib
import logging
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

import ooc_boost as ob

ROWS = 150_000  # More than two blocks.
ROUNDS = 4


class Case(NamedTuple):
    """A model to train: the label's column, the parameters, and a condition on the rows."""

    label: str
    params: dict[str, Any]
    condition: str | None = None


CASES = {
    "hist": Case("amount", {}),
    "hist, deep": Case("clicked", {"max_depth": 11, "max_bin": 1024}),
    "lossguide": Case("clicked", {"grow_policy": "lossguide", "max_leaves": 40, "max_depth": 0}),
    "approx": Case("clicked", {"tree_method": "approx"}),
    "approx, local": Case("clicked", {"tree_method": "approx", "proposal": "local"}),
    "exact": Case("amount", {"tree_method": "exact"}),
    "exact, sampled": Case("clicked", {"tree_method": "exact", "subsample": 0.6}),
    "uniform sample": Case("clicked", {"subsample": 0.5, "colsample_bynode": 0.7}),
    "gradient sample": Case("amount", {"subsample": 0.2, "sampling_method": "gradient_based"}),
    "lasting samples": Case("clicked", {"sample_rows": 20_000, "resample_every": 2}),
    "classes": Case("tier", {}),
    "quantile": Case("amount", {"objective": "reg:quantileerror", "quantile_alpha": 0.9}),
    "monotone": Case("amount", {"monotone_constraints": {"x0": 1}}),
    "ranking": Case("relevance", {"objective": "rank:ndcg"}),
    "filter": Case("clicked", {}, condition="day < 20"),
}


def make_table() -> pa.Table:
    """Numbers, missing values, a sparse column and categories, with a label of each kind."""
    random = np.random.default_rng(0)
    numbers = random.normal(size=(6, ROWS))
    city = random.integers(0, 50, ROWS)
    signal = numbers[0] + numbers[1] * numbers[2] + np.sin(city) + random.normal(size=ROWS)
    numbers[1, random.random(ROWS) < 0.1] = np.nan
    numbers[2, random.random(ROWS) < 0.95] = 0
    columns = {f"x{index}": column for index, column in enumerate(numbers)}
    return pa.table(
        {
            **columns,
            "city": np.char.add("city ", city.astype(str)),
            "day": random.integers(0, 30, ROWS),
            "query": np.arange(ROWS) // 30,
            "amount": signal,
            "clicked": signal > 0.5,
            "tier": np.array(["low", "middle", "high"])[np.digitize(signal, [-1, 1])],
            "relevance": np.digitize(signal, [0, 1, 2]),
        }
    )


def model_hash(table: pa.Table, case: Case, folder: Path) -> str:
    """Train the case's model in `folder`, and return the hash of its file."""
    features = [name for name in table.column_names if name.startswith("x")] + ["city"]
    group = "query" if case.label == "relevance" else None
    store = ob.build_store(
        table, folder / "store", label=case.label, features=features, group=group, keep=["day"]
    )
    if case.condition is not None:
        store = store.filter(case.condition)
    model = ob.train(case.params, store, ROUNDS)
    model.save_model(folder / "model.json")
    return hashlib.sha256((folder / "model.json").read_bytes()).hexdigest()


def main() -> None:
    logging.getLogger("ooc_boost").setLevel(logging.ERROR)
    table = make_table()
    for name, case in CASES.items():
        with tempfile.TemporaryDirectory() as folder:
            print(model_hash(table, case, Path(folder)), name)


if __name__ == "__main__":
    main()
