"""Columns of many categories get label rates, which are right, and leak nothing."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
import xgboost as xgb
from sklearn.metrics import log_loss, roc_auc_score

import ooc_boost as ob

QUIET = {"verbose_eval": False}
RATES = {"category_encoding": "rates"}


def log_of_ids(rows=6000, ids=300, seed=0):
    """Each id has an effect, which is the same under every seed."""
    random = np.random.default_rng(seed)
    codes = random.integers(ids, size=rows)
    effects = np.random.default_rng(ids).normal(size=ids)[codes]
    x = random.normal(size=rows)
    signal = effects + 0.5 * x
    years = random.uniform(0.1, 3, rows)
    return pd.DataFrame(
        {
            "x": x,
            "id": pd.Series(codes).map("é{}".format).mask(random.random(rows) < 0.05),
            "y": signal + random.logistic(size=rows) > 0,
            "amount": signal + random.normal(size=rows),
            "tier": np.digitize(signal + random.normal(size=rows), [-1, 1]),
            "claims": random.poisson(years * np.exp(signal)),
            "years": years,
            "w": random.integers(1, 4, rows),
            "row": np.arange(rows),
        }
    )


@pytest.fixture
def build(store_of):
    def of(frame, **options):
        return store_of(frame, **{"features": ["x", "id"], "keep": ["row"]} | options)

    return of


def rates_of(model, frame, part="rate"):
    return model.transform(frame)[f"id:{part}"].to_numpy()


@pytest.mark.parametrize(
    ("roles", "params", "part", "observed", "exposure"),
    [
        ({}, {}, "rate", "y * 1", "1 + 0 * x"),
        ({"label": "amount", "weight": "w"}, {}, "rate", "w * amount", "w"),
        ({"label": "amount", "base_margin": "years"}, {}, "rate", "amount - years", "1 + 0 * x"),
        (
            {"label": "claims", "exposure": "years", "weight": "w"},
            {},
            "rate",
            "w * claims",
            "w * years",
        ),
        ({"label": "tier", "weight": "w"}, {"num_class": 3}, "rate:2", "w * (tier == 2)", "w"),
    ],
)
def test_a_rate_is_a_smoothed_mean(roles, params, part, observed, exposure, build, tune):
    tune(block_size=1024)
    frame = log_of_ids()
    model = ob.train(params | RATES, build(frame, **roles), 1)
    terms = pd.DataFrame({"observed": frame.eval(observed), "exposure": frame.eval(exposure)})
    prior = terms["observed"].sum() / terms["exposure"].sum()
    sums = terms.groupby(frame["id"]).sum()
    ids = pd.DataFrame({"x": 0.0, "id": [*sums.index, "new", None]})
    rates = rates_of(model, ids, part)
    errors = [
        np.abs(rates[:-2] - (sums["observed"] + m * prior) / (sums["exposure"] + m)).max()
        for m in terms["exposure"].mean() * 2.0 ** np.arange(-2, 6)
    ]
    assert min(errors) < 1e-5
    np.testing.assert_allclose(rates[-2:], [prior, np.nan], rtol=1e-5)
    counts = frame["id"].value_counts()[sums.index]
    np.testing.assert_array_equal(rates_of(model, ids, "count"), [*counts, 0, np.nan])


def test_rates_beat_native_splits_on_rare_ids(build):
    frame, held_out = log_of_ids(ids=1500), log_of_ids(ids=1500, seed=1)
    store = build(frame)
    rated, native = (
        log_loss(held_out["y"], ob.train({"category_encoding": way}, store, 8).predict(held_out))
        for way in ("auto", "native")
    )
    without = log_loss(held_out["y"], ob.train({}, store, 5, exclude=["id"]).predict(held_out))
    assert rated < 0.98 * min(native, without)


@pytest.mark.parametrize(
    ("ids", "params", "encoder"),
    [
        (128, {}, None),
        (129, {}, "rates"),
        (300, {"category_encoding": "native"}, None),
        (300, {"max_categories": 200}, None),
        (300, {"max_categories": {"id": 200}}, None),
        (300, {"category_encoding": {"id": "native"}}, None),
        (300, {"objective": "reg:squarederror"}, None),
        (1200, {"objective": "reg:squarederror"}, "rates"),
        (5, {"category_encoding": "rates"}, "rates"),
    ],
)
def test_where_rates_begin(ids, params, encoder, build):
    model = ob.train(params, build(log_of_ids(ids=ids)), 1)
    assert model.info()["features"][1].get("encoder") == encoder


def test_categories_with_many_rows_each_stay_native(build):
    store = build(log_of_ids(rows=280_000, ids=130))
    assert "encoder" not in ob.train({}, store, 0).info()["features"][1]


def test_outliers_do_not_sway_the_rates_of_a_robust_objective(build):
    frame = log_of_ids()
    is_outlier = frame["amount"] > frame["amount"].quantile(0.99)
    wild = frame.assign(amount=frame["amount"].mask(is_outlier, 1e6 * frame["amount"]))
    params = RATES | {"objective": "reg:absoluteerror"}
    tame, swayed = (ob.train(params, build(f, label="amount"), 1) for f in (frame, wild))
    assert tame.info()["features"][1]["categories"] == 300
    np.testing.assert_array_equal(rates_of(swayed, frame), rates_of(tame, frame))


def test_a_label_of_noise_scores_as_a_coin(store_of):
    random = np.random.default_rng(0)
    rows = 160_000
    columns = {"id": random.integers(40_000, size=rows), "y": random.random(rows) < 0.5}
    store = store_of(columns | {"row": np.arange(rows)}, categorical=["id"], keep=["row"])
    params = {"eval_metric": ["auc", "logloss"]}
    scores = {}
    held_out = {"valid_where": "row >= 120000", "valid_fraction": 0.3}
    model = ob.train(params, store.filter("row > 9"), 5, evals_result=scores, **held_out, **QUIET)
    assert model.info()["features"][0]["encoder"] == "rates"
    for own in scores.values():
        assert own["auc"][-1] == pytest.approx(0.5, abs=0.01)
        assert own["logloss"][-1] == pytest.approx(np.log(2), abs=0.001)
    folds = ob.cv(params, store, 5)
    assert folds["test-auc-mean"][-1] == pytest.approx(0.5, abs=0.01)
    assert folds["test-auc-std"][-1] < 0.01


def test_held_out_labels_change_nothing(build, saved):
    frame = log_of_ids()
    flipped = frame.assign(y=frame["y"] ^ (frame["row"] >= 4000))
    models = [ob.train({}, build(f), 3, valid_where="row>=4000", **QUIET) for f in (frame, flipped)]
    assert saved(models[0]).read_bytes() == saved(models[1]).read_bytes()


def test_a_row_never_sees_its_own_label(build):
    """Most ids are noise, on two rows each. With their own labels in, training would fit them."""
    frame = log_of_ids()
    noise = log_of_ids(20_000).assign(id=lambda f: (f["row"] // 2).astype(str), x=0.0)
    noise["y"] = np.random.default_rng(1).random(len(noise)) < 0.5
    seen = []

    def logistic(margins, block):
        seen[:] = margins[len(frame) :]
        chances = 1 / (1 + np.exp(-margins))
        return chances - block.get_label(), chances * (1 - chances)

    store = build(pd.concat([frame, noise], ignore_index=True))
    model = ob.train({"objective": "binary:logistic"}, store, 10, obj=logistic)
    assert model.info()["features"][1]["categories"] > 10_000
    assert roc_auc_score(noise["y"], seen) == pytest.approx(0.5, abs=0.02)


def test_a_group_never_sees_its_own_labels(build):
    """An id that has one query says nothing of any other query, however alike its labels are."""
    frame = log_of_ids().dropna().sort_values("id")
    model = ob.train({}, build(frame.assign(query=frame["id"]), group="query"), 1)
    assert model.info()["features"][1]["categories"] == 0


def test_the_most_frequent_ids_are_kept_within_the_cap(build, tune):
    tune(block_size=512)
    frame = log_of_ids(ids=40)
    rare = log_of_ids(seed=1).assign(id=lambda f: (f["row"] // 2).astype(str))
    both = pd.concat([frame, rare]).sample(frac=1, random_state=0).reset_index(drop=True)
    model = ob.train({"max_rates": 100}, build(both), 1)
    assert model.info()["features"][1]["categories"] <= 100
    known = frame.dropna()
    np.testing.assert_array_equal(
        rates_of(model, known, "count"), known.groupby("id")["x"].transform("size")
    )


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"tree_method": "exact"},
        {"sample_rows": 2000},
        {"tree_method": "approx", "proposal": "local"},
    ],
)
def test_the_model_is_the_same_whatever_the_resources(params, build, saved, tune, new_path):
    tune(block_size=256)
    frame = log_of_ids()
    params = params | {"max_rates": 120, "max_depth": 3}
    scores = {}
    options = {"valid_fraction": 0.2, "evals_result": scores, **QUIET}
    whole = ob.train(params, build(frame), 4, threads=2, **options)
    expected = saved(whole).read_bytes(), dict(scores)
    tune(resident_shares=[0])
    store = build(frame)
    folder = new_path()
    ob.train(params, store, 2, threads=1, checkpoint=folder, **options)
    resumed = ob.train(params, store, 4, threads=1, checkpoint=folder, **options)
    assert (saved(resumed).read_bytes(), scores) == expected


def test_a_filter_gives_the_model_of_its_rows(build, tune):
    tune(block_size=1024)
    frame = log_of_ids()
    params = {"tree_method": "exact"}
    filtered = ob.train(params, build(frame).filter("row >= 1500"), 3)
    alone = ob.train(params, build(frame[1500:]), 3)
    np.testing.assert_allclose(filtered.predict(frame), alone.predict(frame), atol=1e-6)


def test_every_way_to_predict_agrees(build, saved):
    frame, other = log_of_ids(), log_of_ids(ids=400, seed=1)
    scores = {}
    evals = [(build(other, label="tier"), "other")]
    model = ob.train(
        {"num_class": 3}, build(frame, label="tier"), 3, evals=evals, evals_result=scores, **QUIET
    )
    expected = model.predict(other)
    path = saved(model)
    for same in (ob.load_model(path), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(same.predict(other), expected)
    np.testing.assert_array_equal(model.predict(build(other).filter("row > 9")), expected[10:])
    assert scores["other"]["mlogloss"][-1] == pytest.approx(log_loss(other["tier"], expected))

    booster = xgb.Booster(model_file=path)
    rows = model.transform(other)
    np.testing.assert_allclose(booster.inplace_predict(rows), expected, atol=1e-6)
    theirs = booster.predict(xgb.DMatrix(rows), pred_contribs=True)
    by_column = np.add.reduceat(theirs, [0, 1, 5], axis=2)
    np.testing.assert_allclose(model.predict(other, pred_contribs=True), by_column, atol=1e-5)
    splits = booster.get_score()
    assert model.get_score() == {"x": splits.pop("x"), "id": sum(splits.values())}
    assert model.feature_names == ["x", "id"]


def test_xgboost_refuses_the_raw_columns(store_of, saved):
    frame = log_of_ids().dropna()
    matrix = np.column_stack([frame["x"], frame["id"].str[1:].astype(int)])
    model = ob.train({}, store_of(matrix, label=frame["y"].to_numpy(), categorical=["f1"]), 2)
    booster = xgb.Booster(model_file=saved(model))
    for raw in (matrix, pd.DataFrame(matrix, columns=["f0", "f1"])):
        with pytest.raises(ValueError, match="mismatch"):
            booster.inplace_predict(raw)


def test_a_feature_never_takes_the_name_of_a_column(store_of):
    frame = log_of_ids()[["x", "id", "y", "w"]].rename(columns={"x": "id:rate", "w": "id:count"})
    model = ob.train({}, store_of(frame), 3, exclude=["id:count"])
    assert model.transform(frame).column_names == ["id:rate", "id:rate_", "id:count"]
    plain = frame.rename(columns={"id:rate": "x"}).drop(columns="id:count")
    np.testing.assert_array_equal(
        model.predict(frame), ob.train({}, store_of(plain), 3).predict(plain)
    )


def test_interactions_go_by_column(build):
    frame = log_of_ids()
    model = ob.train({"interaction_constraints": [["x"]]}, build(frame), 10)
    grid = pd.DataFrame({"x": [-1.0, 1.0, -1.0, 1.0], "id": ["é1", "é1", "é2", "é2"]})
    a, b, c, d = model.predict(grid, output_margin=True)
    assert abs(a - c) > 0.1
    assert b - a == pytest.approx(d - c, abs=1e-5)


def test_changed_rates_are_noticed(build, saved):
    path = saved(ob.train({}, build(log_of_ids()), 1))
    document = json.loads(path.read_text())
    entry = json.loads(document["learner"]["attributes"]["ooc_boost"])
    rates = entry["encoders"]["id"]["rates"]
    rates["table"] = "AAAA" + rates["table"][4:]
    document["learner"]["attributes"]["ooc_boost"] = json.dumps(entry)
    path.write_text(json.dumps(document))
    with pytest.raises(ob.OocBoostError, match="damaged"):
        ob.load_model(path)


class TestContinuing:
    def test_on_the_same_rows_it_is_one_run(self, build, saved):
        store = build(log_of_ids())
        continued = ob.train({}, store, 3, init_model=saved(ob.train({}, store, 3)))
        assert saved(continued).read_bytes() == saved(ob.train({}, store, 6)).read_bytes()

    @pytest.mark.parametrize("seed", [0, 1])
    def test_on_fewer_rows_the_rates_stay_and_are_not_split_on(self, seed, build, saved):
        frame = log_of_ids()
        first = ob.train({}, build(frame), 3)
        continued = ob.train({}, build(log_of_ids(seed=seed)[:2000]), 2, init_model=first)
        np.testing.assert_array_equal(rates_of(continued, frame), rates_of(first, frame))
        old_rounds = continued.predict(frame, iteration_range=(0, 3))
        np.testing.assert_array_equal(old_rounds, first.predict(frame))
        booster = xgb.Booster(model_file=saved(continued))
        assert "id:rate" in booster[:3].get_score()
        assert "id:rate" not in booster[3:].get_score()

    def test_on_about_as_many_rows_the_rates_are_fitted_again(self, build):
        frame = log_of_ids()
        first = ob.train({}, build(frame[:4000]), 3)
        later = build(frame[3000:])
        continued = ob.train({}, later, 2, init_model=first)
        fresh = ob.train({}, later, 1)
        np.testing.assert_array_equal(rates_of(continued, frame), rates_of(fresh, frame))
        unchanged = ob.train({}, later, 0, init_model=first)
        np.testing.assert_array_equal(unchanged.predict(frame), first.predict(frame))

    def test_a_model_keeps_its_native_splits(self, build):
        first = ob.train({}, build(log_of_ids(ids=20)), 2)
        continued = ob.train({}, build(log_of_ids()), 1, init_model=first)
        assert continued.info()["features"][1] == {
            "name": "id",
            "kind": "category",
            "categories": 300,
        }
