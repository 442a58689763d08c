"""Going on from a model: ours or XGBoost's, on the same rows or on new ones."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xgboost as xgb
from scipy import sparse

import ooc_boost as ob
from tests.support import XGBOOST_VERSION, awkward_matrix, labels_for, xgboost_predictions


@pytest.mark.parametrize(
    "params",
    [
        {"objective": "binary:logistic", "subsample": 0.7, "colsample_bynode": 0.7},
        {"objective": "multi:softprob", "tree_method": "approx"},
        {"objective": "count:poisson", "tree_method": "exact"},
        {"objective": "reg:quantileerror", "quantile_alpha": 0.3, "sampling_method": "goss"},
        {"objective": "rank:pairwise", "sampling_method": "gradient_based", "subsample": 0.4},
    ],
)
def test_ten_rounds_and_ten_more_are_twenty(params, store_of, saved, tune):
    tune(block_size=20_000)
    rows = 22_000  # Without its held-out tenth, the first block is still long enough to be rounded.
    random, params = np.random.default_rng(0), params | {"max_depth": 3}
    matrix, signal = awkward_matrix(random, rows)
    columns = {f"x{at}": column for at, column in enumerate(matrix.T)}
    columns |= {"q": np.arange(rows) // 5, "kind": np.clip(signal, -3, 3).astype(int).astype(str)}
    labels = labels_for(params["objective"], signal + random.normal(size=rows))
    store, histories = store_of(columns | {"y": labels}, group="q"), [{}, {}]
    options = {"valid_fraction": 0.1, "verbose_eval": False}
    whole = ob.train(params, store, 20, evals_result=histories[0], **options)
    first = saved(ob.train(params, store, 10, **options))
    rest = {name: v for name, v in params.items() if name not in ("objective", "quantile_alpha")}
    both = ob.train(rest, store, 10, init_model=first, evals_result=histories[1], **options)
    np.testing.assert_array_equal(both.predict(store), whole.predict(store))
    assert histories[1]["valid"] == {m: s[10:] for m, s in histories[0]["valid"].items()}


def frame(shops, seed, rows=3000):
    random = np.random.default_rng(seed)
    shop, size = random.choice(shops, rows), random.normal(size=rows)
    floor = random.choice([2, 10, 33], rows)
    signal = np.array([ord(name) % 5 for name in shop]) + size + (floor == 10)
    size[random.random(rows) < 0.1], shop = np.nan, np.where(random.random(rows) < 0.2, None, shop)
    data = pd.DataFrame({"size": size, "shop": shop, "floor": floor})
    return data.astype({"shop": "category", "floor": "category"}), signal


def test_new_categories_are_learned_and_old_trees_predict_as_before(store_of, saved):
    (old, labels), (new, new_labels) = frame([*"bdfhjl"], 0), frame([*"abcdez"], 1)
    first = ob.train({}, store_of(old.assign(y=labels)), 10)
    store = store_of(new.assign(y=new_labels, extra=1.0).iloc[:, ::-1])
    plain = ob.train({}, store, 1)  # Its caches are for other categories.
    model = ob.train({}, store, 20, init_model=first)
    assert model.feature_names == first.feature_names != plain.feature_names
    assert first.num_boosted_rounds() == 10
    for data in (old, new):
        np.testing.assert_array_equal(
            model.predict(data, iteration_range=(0, 10)), first.predict(data)
        )
        theirs = xgboost_predictions(saved(model), model, data)
        np.testing.assert_allclose(theirs, model.predict(data), atol=1e-5)
    known = (new["shop"].notna() & new["size"].notna()).to_numpy()
    errors = [np.abs(m.predict(new) - new_labels)[known].mean() for m in (first, model)]
    assert errors[1] < 0.15 < 0.5 < errors[0]
    named = ob.train({}, store, 1, init_model=first, features=store.feature_names)
    assert named.feature_names == [*first.feature_names, "extra"]


@pytest.mark.parametrize("objective", ["reg:squarederror", "multi:softprob", "reg:tweedie"])
def test_xgboosts_model_goes_on_as_it_would_there(objective, store_of, new_path):
    matrix, signal = awkward_matrix(np.random.default_rng(0), 3000)
    labels, path = labels_for(objective, signal), new_path(".json")
    params = {"objective": objective, "tree_method": "exact", "max_depth": 4, "gamma": 5}
    params |= {"num_class": 3} if objective.startswith("multi") else {}
    data = xgb.DMatrix(matrix, labels)
    xgb.train(params, data, 4).save_model(path)
    table = pa.table({f"x{at}": column for at, column in enumerate(matrix.T)} | {"y": labels})
    ours = ob.train(params, store_of(table), 4, init_model=path).predict(table)
    theirs = xgb.train(params, data, 4, xgb_model=path).predict(data)
    assert np.isclose(ours, theirs, atol=1e-3).mean() > 0.98


def test_categories_pass_between_the_two_libraries(store_of, saved):
    (old, labels), (new, new_labels) = frame([*"bdfhjl"], 0), frame([*"abcdez"], 1)
    old["shop"] = old["shop"].cat.reorder_categories([*"ljhfdb"])
    booster = xgb.train({}, data := xgb.DMatrix(old, labels, enable_categorical=True), 5)
    model = ob.train(
        {}, store_of(new.assign(y=new_labels), categorical=["floor"]), 3, init_model=booster
    )
    np.testing.assert_allclose(
        model.predict(old, iteration_range=(0, 5)), booster.predict(data), atol=1e-5
    )
    data = xgb.DMatrix(model.transform(old), labels, enable_categorical=True)
    booster = xgb.train({}, data, 2, xgb_model=(path := saved(model)))
    booster.save_model(path)
    np.testing.assert_allclose(ob.load_model(path).predict(old), booster.predict(data), atol=1e-5)


@pytest.mark.filterwarnings("ignore:.*deprecated")
@pytest.mark.parametrize(
    ("params", "suffix", "message"),
    [
        ({"booster": "dart", "rate_drop": 0.5}, ".json", "booster='dart'"),
        ({"booster": "gblinear"}, ".json", "booster='gblinear'"),
        ({"num_parallel_tree": 2}, ".json", "num_parallel_tree=2"),
        ({"objective": "binary:hinge"}, ".json", "the objective 'binary:hinge'"),
        (
            {"objective": "multi:softprob", "num_class": 2, "multi_strategy": "multi_output_tree"},
            ".json",
            "multi_output_tree",
        ),
        ({}, ".ubj", "UBJSON"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(params, suffix, message, store_of, new_path):
    matrix, labels = np.arange(20.0)[:, None], np.arange(20) // 10
    xgb.train(params, xgb.DMatrix(matrix, labels), 2).save_model(path := new_path(suffix))
    with pytest.raises(ob.OocBoostError, match=f"does not support: .*{message}"):
        ob.train({}, store_of(matrix, label=labels), init_model=path)


def test_classes_stay_the_models_and_other_changes_are_refused(store_of):
    columns = {"x": [1, 2, 3] * 9, "z": [0] * 27, "y": [*"abc"] * 9}
    first = ob.train({}, store := store_of(columns), 1)
    model = ob.train(
        {}, store_of({"x": [3] * 9, "z": [0] * 9, "y": ["c"] * 9}), 3, init_model=first
    )
    assert model.predict(store)[2, 2] > first.predict(store)[2, 2]
    for params, changes, message in (
        ({}, {"y": [*"abd"] * 9}, "classes that training did not see: 'd'"),
        ({}, {"x": [*"123"] * 9}, "'x' is a number in training, but a category"),
        ({"objective": "multi:softmax"}, {}, "has objective='multi:softprob'"),
        ({"base_score": 3}, {}, "another base_score"),
    ):
        with pytest.raises(ob.OocBoostError, match=message):
            ob.train(params, store_of(columns | changes), init_model=first)
    with pytest.raises(ob.OocBoostError, match="has the features 'z'"):
        ob.train({}, store, init_model=first, exclude=["z"])


def test_a_continued_run_checkpoints_and_stops_early(store_of, tmp_path, saved):
    (old, labels), (new, new_labels) = frame([*"bdfhjl"], 0), frame([*"abcdez"], 1, rows=300)
    first, store = (
        ob.train({}, store_of(old.assign(y=labels)), 4),
        store_of(new.assign(y=new_labels)),
    )
    options = {"valid_fraction": 0.3, "early_stopping_rounds": 2, "init_model": first}
    whole = ob.train({}, store, 99, **options)
    assert 6 < whole.best_iteration + 1 == whole.num_boosted_rounds() < 99
    for rounds in (2, 99):
        model = ob.train({}, store, rounds, checkpoint=tmp_path / "c", **options)
    assert saved(model).read_bytes() == saved(whole).read_bytes()
    with pytest.raises(ob.OocBoostError, match="differs in its initial model"):
        ob.train({}, store, 99, checkpoint=tmp_path / "c", **options | {"init_model": whole})


def test_what_xgboost_read_otherwise_is_refused(store_of):
    ones = sparse.random(400, 9, 0.3, "csr", rng=0, data_rvs=np.ones)
    labels = ones @ np.arange(9)
    with pytest.raises(ob.OocBoostError, match="absent entry"):
        ob.train(
            {},
            store_of(ones, label=labels),
            init_model=xgb.XGBRegressor(n_estimators=9).fit(ones, labels),
        )
    estimator = xgb.XGBRegressor(n_estimators=1, missing=0).fit(ones.toarray(), labels)
    with pytest.raises(ob.OocBoostError, match="missing=0"):
        ob.train({}, store_of(ones.toarray(), label=labels), init_model=estimator)
    data, labels = frame([*"aéübc"], 0)
    booster = xgb.train({}, matrix := xgb.DMatrix(data, labels, enable_categorical=True), 2)
    store = store_of(data.assign(y=labels), categorical=["floor"])
    if XGBOOST_VERSION < (3, 4):
        with pytest.raises(ob.OocBoostError, match="beyond ASCII"):
            ob.train({}, store, init_model=booster)
    else:
        ours = ob.train({}, store, 0, init_model=booster).predict(data)
        np.testing.assert_allclose(ours, booster.predict(matrix), atol=1e-5)


def test_a_source_gets_the_models_columns_and_no_new_base_margin(parquet_of, cli, tmp_path):
    path, first, second = (
        parquet_of({"x": [1, 2], "k": [1, 1], "y": [3, 4]}),
        tmp_path / "a",
        tmp_path / "b",
    )
    cli(
        "train",
        path,
        "-o",
        first,
        "--label",
        "y",
        "--categorical",
        "x",
        "--exclude",
        "k",
        "--rounds",
        1,
    )
    assert "3 rounds" in cli("train", path, "-o", second, "--init-model", first, "--rounds", 2).out
    refusal = cli("train", path, "-o", second, "--init-model", first, "--base-margin", "k")
    assert "starts from its base_score" in refusal.err
