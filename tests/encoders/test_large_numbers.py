"""Values that float32 would merge are told apart, and labels that it would merge are refused."""

import numpy as np
import pyarrow as pa
import pytest
import xgboost as xgb

import ooc_boost as ob

STEPS = np.arange(2000) % 40
COLUMNS = {
    "days": 20240101 + STEPS,
    "int64": 10**9 + STEPS,
    "float64": 1e9 + STEPS,
    "beyond float64": 2**62 + STEPS,
    "negative": -(10**12) - STEPS,
    "beside small ones": np.where(STEPS < 15, STEPS, 10**9 + STEPS),
    "seconds": (1_750_000_000 + STEPS).astype("datetime64[s]"),
    "milliseconds": (1_750_000_000_000 + STEPS).astype("datetime64[ms]"),
}


@pytest.mark.parametrize("name", COLUMNS)
def test_neighbours_are_told_apart(name, store_of, saved, tune):
    tune(block_size=64)
    order = np.argsort(STEPS, kind="stable")  # So that some blocks hold a single value.
    table = pa.table({"x": COLUMNS[name][order], "y": STEPS[order]})
    store = store_of(table)
    path = saved(ob.train({"lambda": 0, "eta": 1, "max_depth": 8}, store, 2))
    model = ob.load_model(path)
    served = xgb.Booster(model_file=path).inplace_predict(model.transform(table))
    for predictions in (model.predict(table), model.predict(store), served):
        np.testing.assert_allclose(predictions, table["y"], atol=1e-3)


def test_a_store_and_its_source_round_fractions_alike(store_of):
    table = pa.table({"x": 1e9 + STEPS + np.random.default_rng(0).random(2000), "y": STEPS})
    store = store_of(table)
    model = ob.train({}, store, 20)
    np.testing.assert_array_equal(model.predict(store), model.predict(table))
    assert np.abs(model.predict(table) - STEPS).max() < 1


def test_large_numbers_that_are_far_apart_need_no_encoder(store_of):
    x = np.random.default_rng(0).integers(10**12, size=2000)
    assert "encoder" not in ob.train({}, store_of({"x": x, "y": STEPS}), 1).info()["features"][0]


def test_xgboost_refuses_the_raw_matrix(store_of, saved):
    matrix = COLUMNS["float64"][:, None]
    booster = xgb.Booster(model_file=saved(ob.train({}, store_of(matrix, label=STEPS), 1)))
    with pytest.raises(ValueError, match="mismatch"):
        booster.inplace_predict(matrix)


@pytest.mark.parametrize("labels", [1e9 + STEPS, 10**9 + STEPS // 4, 1e6 + STEPS / 100])
def test_labels_that_float32_merges_are_refused(labels, store_of):
    with pytest.raises(
        ob.OocBoostError, match=r"float32, which moves in steps of .* Subtract 1000"
    ):
        ob.train({}, store_of({"x": STEPS, "y": labels}), 1)
