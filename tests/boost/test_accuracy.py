import json
import os

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
import xgboost as xgb
from sklearn.metrics import log_loss, root_mean_squared_error

import ooc_boost as ob
from bench_data.modelling import TASKS, held_out_scores
from tests.support import METHODS, as_xgboost_table

REAL = {
    "flights": ("arr_delay", "reg:squarederror", 12),
    "adult": ("income", "binary:logistic", 30),
    "higgs": ("signal", "binary:logistic", 20),
    "letter": ("letter", "multi:softprob", 6),
}
# A mean of a few splits evens out the noise of the small tables. The others need no such help: each
# split of flights beats XGBoost by several percent, and each split of letter equals it.
SPLITS = {"flights": 1, "letter": 1, "adult": 2, "higgs": 5}


@pytest.fixture(autouse=True)
def on_one_thread(monkeypatch, tune):
    """The models are the same, and with tests on every core, more threads only cost time."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0}, raising=False)
    tune(prefetches=False)


@pytest.mark.parametrize("name", REAL)
def test_held_out_loss_on_real_tables_is_within_two_percent_of_xgboosts(
    name, shared_data, cli, tmp_path, pytestconfig
):
    splits = 10 if pytestconfig.getoption("all_seeds") else SPLITS[name]
    label, objective, rounds = REAL[name]
    table = pq.read_table(shared_data / "real" / f"{name}.parquet")
    table = table.filter(pc.is_valid(table[label]))
    features, labels = as_xgboost_table(table.drop_columns(label)), table[label].to_numpy()
    params, loss = {"objective": objective}, root_mean_squared_error
    if objective != "reg:squarederror":
        classes, labels = np.unique(labels, return_inverse=True)
        params, loss = params | {"num_class": len(classes) * (len(classes) > 2)}, log_loss
    train, test, model, scores = (tmp_path / file for file in ("a.pq", "b.pq", "m.json", "s.pq"))
    losses, store = {method: [] for method in ["xgboost", *METHODS]}, tmp_path / "store"
    for split in range(splits):
        held_out = np.random.default_rng(split).random(len(labels)) < 0.2
        data = xgb.DMatrix(features.filter(~held_out), labels[~held_out], enable_categorical=True)
        theirs = xgb.train(params, data, rounds).inplace_predict(features.filter(held_out))
        losses["xgboost"].append(loss(labels[held_out], theirs))
        pq.write_table(table.filter(~held_out), train)
        pq.write_table(table.filter(held_out), test)
        assert cli("build", train, "-o", store, "--label", label, "--overwrite").status == 0
        for method in METHODS:
            options = ["--rounds", rounds, "--tree-method", method]
            assert cli("train", store, "-o", model, *options).status == 0
            assert cli("predict", model, test, "-o", scores).status == 0
            ours = pq.read_table(scores).to_pandas().filter(regex="prediction|probability")
            losses[method].append(loss(labels[held_out], ours.to_numpy().squeeze()))
    ratios = {method: np.mean(losses[method]) / np.mean(losses["xgboost"]) for method in METHODS}
    print(json.dumps({name: ratios}))
    assert max(ratios.values()) <= 1.02


@pytest.mark.parametrize("name", TASKS)
def test_the_other_objectives_do_as_well_as_xgboosts_on_real_tables(name, shared_data, tmp_path):
    splits = 1 if TASKS[name].table == "flights" else 6
    ours, theirs = held_out_scores(name, shared_data / "real", splits, 40, tmp_path)
    assert ours[0] >= theirs[0] - 0.01 if name == "NDCG@10" else ours[0] <= 1.02 * theirs[0]
    assert name != "pinball loss" or 0.88 < ours[1] < 0.92


def hard_case(name, random, rows=150_000):
    """Labels and weights that strain fixed-point sums, on features with coinciding bins."""
    matrix = random.integers(0, 40, (rows, 8)).astype(np.float32)
    signal = (
        np.sin(matrix[:, 0] / 6) + (matrix[:, 1] > 25) * (matrix[:, 2] / 20 - 1) + matrix[:, 3] / 40
    )
    noise, weights = random.normal(size=rows), None
    if name == "log-normal":
        labels = np.exp(3 * (signal + noise) / np.std(signal + noise))
    elif name == "near 1e9":
        labels = 1e9 + 1000 * (signal + 0.3 * noise)
    elif name == "one in 10,000":
        labels = signal + 0.5 * noise > np.quantile(signal + 0.5 * noise, 1 - 1e-4)
    else:
        labels, weights = signal + noise > 0.5, 10 ** random.uniform(-3, 3, rows)
    return matrix, labels.astype(np.float32), weights


@pytest.mark.parametrize(
    "name", ["log-normal", "near 1e9", "one in 10,000", "weights spanning 1e6"]
)
def test_training_loss_is_within_one_percent_of_xgboosts(name, store_of, pytestconfig):
    losses = {method: [] for method in ["xgboost", *METHODS]}
    for seed in range(5 if pytestconfig.getoption("all_seeds") else 1):
        matrix, labels, weights = hard_case(name, np.random.default_rng(seed))
        is_binary = labels.max() == 1
        params = {"objective": "binary:logistic" if is_binary else "reg:squarederror"}
        store = store_of(matrix, label=labels, weight=weights)
        theirs = xgb.train(params, xgb.DMatrix(matrix, labels, weight=weights), 30)
        predictions = {
            m: ob.train(params | {"tree_method": m}, store, 30).predict(matrix) for m in METHODS
        }
        loss = log_loss if is_binary else root_mean_squared_error
        for method, scores in (predictions | {"xgboost": theirs.inplace_predict(matrix)}).items():
            losses[method].append(loss(labels, scores.astype(float), sample_weight=weights))
    # The bins coincide, so there is no noise to even out, and the worst seed must pass.
    ratios = {method: np.divide(losses[method], losses["xgboost"]).max() for method in METHODS}
    print(json.dumps({name: ratios}))
    assert max(ratios.values()) <= 1.01


@pytest.mark.parametrize("small", ["weights", "labels"])
def test_a_small_segment_of_small_rows_is_fitted_as_by_exact(small, store_of):
    random = np.random.default_rng(0)
    values, is_small = random.integers(0, 3, 140_000), random.random(140_000) < 0.01
    scale = np.where(is_small, 1, 1e6)
    labels = values + ~is_small * random.normal(size=140_000) * (scale if small == "labels" else 1)
    table = {"x": values, "small": is_small, "y": labels + 3 * scale * (small == "labels")}
    store = store_of(table | {"w": scale if small == "weights" else scale**0}, weight="w")
    hist, exact = (
        ob.train({"tree_method": m}, store, 80).predict(store) for m in ("hist", "exact")
    )
    np.testing.assert_allclose(hist[is_small], exact[is_small], atol=1e-4)


@pytest.mark.parametrize("method", METHODS)
def test_one_huge_label_does_not_swamp_its_block(method, store_of):
    values = np.arange(70_000) % 7
    labels = values * 1e-2
    values[5], labels[5] = 99, 1e9
    params = {"tree_method": method, "eta": 1, "lambda": 0, "base_score": 0}
    model = ob.train(params, store_of({"x": values, "y": labels}), 1)
    np.testing.assert_allclose(model.predict(pa.table({"x": values})), labels, rtol=1e-5, atol=1e-7)
