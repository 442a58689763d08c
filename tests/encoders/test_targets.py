"""Conditions, exposures and kept columns as targets give the model of a rewritten table."""

import json

import numpy as np
import pandas as pd
import pytest

import ooc_boost as ob


@pytest.fixture
def frame(tune):
    tune(block_size=256)
    random = np.random.default_rng(0)
    x = random.normal(size=1000)
    years = random.uniform(0.1, 2, 1000)
    return pd.DataFrame(
        {
            "x": x,
            "delay": np.round(20 * (x + random.normal(size=1000))),
            "status": np.array(["late", "lost", "ok"])[
                np.digitize(x + random.random(1000), [0, 1])
            ],
            "claims": random.poisson(years * np.exp(x)),
            "years": years,
            "w": random.integers(0, 3, 1000),
            "v": random.permutation(np.arange(1000) % 3),
            "revenue": np.where(x > 0, x, np.nan),
        }
    )


def predictions(store, frame, params=(), **options):
    return ob.train(dict(params), store, 3, **options).predict(frame)


@pytest.mark.parametrize(
    ("label", "column", "met"),
    [("delay>15", "delay", "delay > 15"), ("status != ok", "status", "status != 'ok'")],
)
def test_a_condition_is_a_label(label, column, met, frame, store_of):
    raw = frame[["x", column]]
    rewritten = frame[["x"]].assign(y=frame.eval(met))
    model = ob.train({}, store_of(raw, label=label), 3)
    expected = ob.train({}, store_of(rewritten), 3)
    assert (model.feature_names, model.classes) == (["x"], [False, True])
    np.testing.assert_array_equal(model.predict(raw), expected.predict(raw))
    for data in (raw, store_of(raw, label=column)):
        assert model.evaluate(data) == pytest.approx(expected.evaluate(rewritten))


def test_a_column_of_that_name_wins(frame, store_of):
    table = frame[["x", "delay"]].assign(**{"delay>15": frame["claims"]})
    store = store_of(table, label="delay>15")
    assert store.feature_names == ["x", "delay"]
    assert ob.train({}, store, 1).info()["objective"] == "reg:squarederror"


def test_a_condition_on_a_null_is_no_label(frame, store_of):
    with pytest.raises(ob.OocBoostError, match="'revenue>1' is null"):
        store_of(frame, label="revenue>1")
    store = store_of(frame, label="revenue>1", drop_missing_labels=True)
    assert store.rows == frame["revenue"].count()
    with pytest.raises(ob.OocBoostError, match="cannot be a feature"):
        store_of(frame, label="delay>15", features=["x", "delay"])
    with pytest.raises(ob.OocBoostError, match=r"'dely' is not a column.*'delay'"):
        store_of(frame, label="dely>15")


@pytest.mark.parametrize("drop", [False, True])
def test_a_sync_computes_them_again(drop, frame, folder_of, store_of):
    roles = {"label": "delay>15", "exposure": "years", "drop_missing_labels": drop}
    rows = frame[["x", "delay", "years"]]
    folder = folder_of({"a.parquet": rows[:300], "b.parquet": rows[300:700]})
    path = store_of(folder, **roles).path
    (folder / "a.parquet").unlink()
    folder_of({"c.parquet": rows[700:]}, folder)
    synced = ob.build_store(folder, path, sync=True, **roles)
    exact = {"tree_method": "exact"}
    expected = predictions(store_of(rows[300:], **roles), rows, exact)
    np.testing.assert_array_equal(predictions(synced, rows, exact), expected)


def test_an_exposure_is_a_logarithm(frame, store_of, parquet_of, cli, tmp_path):
    raw = frame[["x", "claims", "years"]]
    rewritten = raw.assign(years=np.log(raw["years"]))
    store = store_of(rewritten, label="claims", base_margin="years")
    expected = predictions(store, rewritten, {"objective": "count:poisson"})

    model_path = tmp_path / "model.json"
    options = ["--label", "claims", "--exposure", "years", "--rounds", 3]
    assert cli("train", parquet_of(raw), "-o", model_path, *options).status == 0
    model = ob.load_model(model_path)
    assert model.feature_names == ["x"]
    kept = store_of(raw, label="claims", keep=["years"])
    for data in (raw, kept):
        np.testing.assert_allclose(model.predict(data), expected, rtol=1e-6)
    np.testing.assert_allclose(predictions(kept, raw, exposure="years"), expected, rtol=1e-6)
    with pytest.raises(ob.OocBoostError, match="exposure must be above 0"):
        store_of(frame, label="claims", exposure="w")


def test_one_store_serves_several_models(frame, store_of):
    kept = ["status", "claims", "w", "v", "revenue"]
    store = store_of(frame, label="delay", features=["x"], keep=kept)
    exact = {"tree_method": "exact"}
    for roles in (
        {"label": "status"},
        {"label": "claims", "weight": "w"},
        {"label": "claims", "weight": "v"},
        {"weight": "w"},
        {"label": "delay>15"},
        {"label": "claims==0"},
        {"label": "revenue", "drop_missing_labels": True},
        {},
    ):
        own = store_of(frame, features=["x"], **{"label": "delay"} | roles)
        model = ob.train(exact, store, 3, **roles)
        expected = ob.train(exact, own, 3)
        np.testing.assert_array_equal(model.predict(frame), expected.predict(frame), str(roles))
        assert model.info() == expected.info()
        scores = model.evaluate(store, drop_missing_labels=True)
        assert scores == pytest.approx(expected.evaluate(own))
    store.verify()


def test_each_label_has_its_own_rates_and_checkpoint(store_of, tmp_path):
    ids = np.arange(3000) % 300
    frame = pd.DataFrame({"id": ids.astype(str), "y": ids % 2, "z": ids % 3 == 0})
    store = store_of(frame, keep=["z"])
    for label in ("y", "z"):
        np.testing.assert_array_equal(predictions(store, frame, label=label) > 0.5, frame[label])
    ob.train({}, store, 1, checkpoint=tmp_path)
    with pytest.raises(ob.OocBoostError, match="differs in its training set"):
        ob.train({}, store, 2, label="z", checkpoint=tmp_path)


def test_a_kept_label_is_no_feature_and_goes_to_validation(frame, store_of, cli, tmp_path):
    store = store_of(frame, label="delay", features=["x"], keep_features=["claims"])
    paths = ["-o", tmp_path / "model.json", "--report", tmp_path / "run.json"]
    outcome = cli("train", store.path, "--label", "claims>0", "--valid", store.path, *paths)
    assert outcome.status == 0, outcome.err
    model = ob.load_model(tmp_path / "model.json")
    assert model.feature_names == ["x"]
    scores = json.loads((tmp_path / "run.json").read_text())["final_scores"]
    assert scores["valid"] == pytest.approx(model.evaluate(frame))
    assert ob.train({}, store, 1, init_model=model).info()["label"] == "claims>0"
    own = store_of(frame, label="claims>0", features=["x"])
    assert ob.cv({}, store, 2, label="claims>0") == ob.cv({}, own, 2)


@pytest.mark.parametrize(
    ("roles", "message"),
    [
        ({"label": "years"}, "does not keep 'years'"),
        ({"label": "revenue"}, "null, or not finite"),
        ({"weight": "status"}, "must hold numbers"),
        ({"label": "w", "weight": "delay"}, "is negative"),
        ({"label": "w", "weight": "w"}, "two roles"),
    ],
)
def test_bad_targets_are_refused(roles, message, frame, store_of):
    store = store_of(frame, label="delay", features=["x"], keep=["status", "w", "revenue"])
    with pytest.raises(ob.OocBoostError, match=message):
        ob.train({}, store, 1, **roles)


def test_a_kept_label_has_the_classes_that_it_would_have_as_the_stores_own(frame, store_of):
    table = frame[["x", "delay"]].assign(late=frame["x"] > 0, tier=pd.Categorical(frame["v"] + 1))
    store = store_of(table, label="delay", features=["x"], keep=["late", "tier"])
    for label in ("late", "tier"):
        own = store_of(table, label=label, features=["x"])
        assert ob.train({}, store, 1, label=label).info() == ob.train({}, own, 1).info()


def test_another_label_does_not_start_from_the_stores_base_margin(frame, store_of):
    store = store_of(frame, label="claims", exposure="years", features=["x"], keep=["delay"])
    plain = store_of(frame, label="delay", features=["x"])
    np.testing.assert_array_equal(
        predictions(store, frame, label="delay"), predictions(plain, frame)
    )
