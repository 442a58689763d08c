"""A classifier's classes are its label's values, and rows of weight 0 have no say in anything."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import ooc_boost as ob
from ooc_boost.sklearn import OOCBoostClassifier
from tests.support import METHODS, awkward_matrix, labels_for, xgboost_predictions

X = np.arange(90.0)


def table_of(classes):
    return {"x": X, "y": np.repeat(classes, 90 // len(classes))}


@pytest.mark.parametrize(
    ("objective", "classes"),
    [
        ("multi:softprob", [3, 4, 5]),
        ("multi:softprob", [0, 1, 7]),
        ("multi:softprob", [-2.0, 0.5, 2000.0]),
        ("multi:softmax", [3, 4, 5]),
        ("binary:logistic", [1, 2]),
        ("binary:logistic", [-1, 1]),
    ],
)
def test_the_classes_are_the_labels_values(objective, classes, parquet_of, store_of, saved, cli):
    path = parquet_of(table := table_of(classes))
    store = store_of(path)
    model = ob.load_model(saved(ob.train({"objective": objective}, store, 5)))
    assert model.classes == classes
    model.predict_to_parquet(path, output := path.with_name("out.parquet"))
    np.testing.assert_array_equal(pq.read_table(output)["predicted_class"], table["y"])
    if objective == "multi:softmax":
        np.testing.assert_array_equal(model.predict(path), table["y"])

    counted = store_of(table_of(range(len(classes))))
    twin = ob.train({"objective": objective}, counted, 5)
    assert model.evaluate(path) == model.evaluate(store) == twin.evaluate(counted)
    continued = ob.train(
        {}, store_of({name: c[-9:] for name, c in table.items()}), init_model=model
    )
    assert continued.classes == classes
    arguments = "--label", "y", "--objective", objective, "--rounds", 5, "--valid", path
    assert cli("train", path, "-o", direct := path.with_name("m.json"), *arguments).status == 0
    assert direct.read_bytes() == saved(model).read_bytes()


@pytest.mark.parametrize("classes", [[10, 20, 30], [1, 2], [0, 1, 2], [0.25, 0.75]])
def test_a_categorical_of_integers_is_classified(classes, store_of, new_path):
    frame = pd.DataFrame(table_of(classes)).astype({"y": "category"})
    frame.to_parquet(path := new_path(".parquet"))
    stores = store_of(frame), store_of(path), store_of(X[:, None], label=frame["y"])
    for store in stores:
        assert ob.train({}, store, 1).classes == classes
    regression = ob.train({"objective": "reg:squarederror"}, stores[0], 30)
    np.testing.assert_allclose(regression.predict(frame), frame["y"].astype(float), atol=0.01)
    longer = ob.build_store(pa.table(table_of([99])), stores[0].path, label="y", append=True)
    assert ob.train({}, longer, 1).classes == [*classes, 99]


def test_num_class_keeps_room_for_classes_that_are_absent(store_of):
    store = store_of(table_of([1, 3]))
    assert ob.train({"num_class": 5}, store, 1).classes == [0, 1, 2, 3, 4]
    assert ob.train({"num_class": 2}, store, 1).classes == [1, 3]
    with pytest.raises(ob.OocBoostError, match="num_class=3, but the label 'y' has 2"):
        ob.train({"num_class": 3}, store, 1)


def test_a_filter_has_its_own_classes_and_both_sides_of_a_split_have_the_same(store_of):
    store = store_of(table_of([3, 4, 5]), keep_features=["x"])
    params = {"objective": "multi:softprob"}
    assert ob.train(params, store.filter("x<60"), 1).classes == [3, 4]
    assert ob.train(params, store, 1, valid_where="x>=60").classes == [3, 4, 5]


def test_labels_that_are_no_classes_of_the_model_are_refused(store_of):
    params, store = {"objective": "multi:softprob"}, store_of(table_of([3, 4, 5]))
    model, others = ob.train(params, store, 1), pa.table(table_of([1, 4]))
    for call in (
        lambda: model.evaluate(others),
        lambda: model.evaluate(store_of(others)),
        lambda: ob.train(params, store, 1, evals=[(store_of(others), "v")]),
        lambda: ob.train({}, store_of(others), 1, init_model=model),
    ):
        with pytest.raises(ob.OocBoostError, match="classes that training did not see: '1'"):
            call()
    with pytest.raises(ob.OocBoostError, match="needs two classes"):
        ob.train({"objective": "binary:logistic"}, store)
    with pytest.raises(ob.OocBoostError, match="more than 32 values"):
        ob.train(params, store_of({"x": X, "y": X / 7}))
    with pytest.raises(ob.OocBoostError, match="Convert it to text"):
        ob.train(params, store_of(table_of([10**9, 10**9 + 1, 5])))


def test_an_estimator_takes_classes_that_float32_would_merge(saved):
    frame = pd.DataFrame(table_of([10**9, 10**9 + 1, 10**9 + 2]))
    fitted = OOCBoostClassifier(n_estimators=3).fit(frame[["x"]], frame["y"])
    model = ob.load_model(saved(fitted.model_))
    assert model.classes == fitted.classes_.tolist() == frame["y"].unique().tolist()
    continued = OOCBoostClassifier(n_estimators=1).fit(frame[["x"]], frame["y"], init_model=model)
    assert continued.score(frame[["x"]], frame["y"]) == 1
    with pytest.raises(ob.OocBoostError, match="cannot tell the classes"):
        model.evaluate(frame)


def test_scale_pos_weight_is_for_two_classes_only(store_of):
    counts = store_of(table_of(range(5)))
    for objective in ("reg:squarederror", "reg:squaredlogerror"):
        with pytest.raises(ob.OocBoostError, match="scale_pos_weight weighs"):
            ob.train({"objective": objective, "scale_pos_weight": 9}, counts)
    with pytest.raises(ob.OocBoostError, match="scale_pos_weight weighs"):
        ob.train({"objective": "reg:logistic", "scale_pos_weight": 9}, store_of(table_of([0.5, 1])))
    table = table_of([-1, -1, 1])
    scaled = ob.train({"objective": "binary:logistic", "scale_pos_weight": 9}, store_of(table), 2)
    weighted = store_of(table | {"w": np.where(table["y"] > 0, 9, 1)}, weight="w")
    expected = ob.train({"objective": "binary:logistic"}, weighted, 2).predict(weighted)
    np.testing.assert_array_equal(scaled.predict(weighted), expected)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("objective", ["reg:squarederror", "reg:gamma", "multi:softprob"])
def test_rows_of_weight_0_change_nothing(objective, method, store_of, saved):
    random = np.random.default_rng(0)
    matrix, signal = awkward_matrix(random, 1300)
    weights = np.where(np.arange(1300) < 1000, random.uniform(0.5, 2, 1300), 0)
    # They bring missing values, categories and labels that the others do not have.
    matrix[1000::2, 0] = np.nan
    columns = {f"x{at}": column for at, column in enumerate(matrix.T)}
    columns["kind"] = np.where(weights, np.sign(signal).astype(str), "other")
    labels = np.where(weights, labels_for(objective, signal), -999)
    table = pa.table(columns | {"y": labels, "w": weights})
    params = {"objective": objective, "tree_method": method}
    results = []
    for rows in (
        table[:1000],
        table,
        table.take(np.argsort(np.arange(1300) % 1000, kind="stable")),
    ):
        store, history = store_of(rows, weight="w"), {}
        model = ob.train(params, store, 3, evals=[(store, "t")], evals_result=history)
        results.append((saved(model).read_bytes(), history, model.evaluate(rows)))
    assert results[0] == results[1] == results[2]


@pytest.mark.parametrize("classes", [[5, 6, 7], [*"abc"], [10**9, 10**9 + 1, 10**9 + 2]])
def test_an_estimator_gives_no_chance_to_a_class_without_weight(classes):
    labels, rows = table_of(classes)["y"], [[0], [89]]
    fitted = OOCBoostClassifier(n_estimators=3).fit(X[:, None], labels, labels != classes[1])
    assert fitted.classes_.tolist() == classes
    assert fitted.predict(rows).tolist() == fitted.model_.classes == classes[::2]
    assert fitted.predict_proba(rows)[:, 1].tolist() == [0, 0]
    assert fitted.decision_function(rows).argmax(axis=1).tolist() == [0, 2]


def test_saving_names_what_xgboost_would_misread(store_of, saved, caplog):
    def notice(table, rounds, **params):
        model = ob.train({"objective": "multi:softprob"} | params, store_of(table), rounds)
        caplog.clear()
        path = saved(model)
        if params.get("objective") != "multi:softmax":
            served = xgboost_predictions(path, model, pa.table(table))
            np.testing.assert_allclose(served, model.predict(pa.table(table)), atol=1e-6)
        return caplog.text

    uneven = table_of([3, 3, 4])
    assert not notice(uneven, 1)
    assert "before 3.1 misreads" in notice(uneven, 0)
    assert "names of the categories in 'x'" in notice(uneven | {"x": [*"abc"] * 30}, 1)
    assert "position among '3', '4'" in notice(uneven, 1, objective="multi:softmax")
