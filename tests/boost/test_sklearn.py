import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow.parquet as pq
import pytest
from scipy import sparse
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.estimator_checks import parametrize_with_checks

import ooc_boost as ob
from ooc_boost.sklearn import OOCBoostClassifier, OOCBoostRegressor
from tests.support import awkward_matrix


@parametrize_with_checks(
    [kind(n_estimators=5, max_depth=4) for kind in (OOCBoostClassifier, OOCBoostRegressor)]
)
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


@pytest.fixture
def frame():
    matrix, signal = awkward_matrix(np.random.default_rng(0), 600)
    data = pd.DataFrame(matrix, columns=[*"abcdey"]).assign(kind=[*"xyz"] * 200)
    return data, np.array(["low", "mid", "high"])[np.digitize(signal, [-1, 1])], signal


def test_every_kind_of_input_gives_one_model(frame, parquet_of, store_of):
    data, labels, _ = frame
    weights = np.linspace(1, 2, len(data))
    path = parquet_of(whole := data.assign(grade=labels, w=weights))
    store = store_of(path, label="grade", weight="w")
    expected = ob.train({"subsample": 0.8, "seed": 3}, store, 4).predict(path)
    for X, *rest in (
        (data, labels, weights),
        (pl.from_pandas(data), pd.Series(labels), weights),
        (whole, "grade", "w"),
        (path, "grade", "w"),
        ([str(path)], "grade", "w"),
        (store,),
        (store.path,),
    ):
        fitted = OOCBoostClassifier(n_estimators=4, subsample=0.8, random_state=3).fit(X, *rest)
        fitted = pickle.loads(pickle.dumps(fitted))
        for given in (X, data.iloc[:, ::-1]):
            np.testing.assert_array_equal(fitted.predict_proba(given), expected)
        assert fitted.classes_.tolist() == ["high", "low", "mid"]
        assert fitted.feature_names_in_.tolist() == list(data) == fitted.model_.feature_names
        assert fitted.score(X, labels) > 0.8
        assert fitted.feature_importances_.sum() == pytest.approx(1)


def test_a_grid_search_over_a_pipeline(frame):
    data, _, signal = frame
    pipeline = make_pipeline(StandardScaler(), OOCBoostRegressor(max_depth=2))
    grid = {"oocboostregressor__n_estimators": [1, 20]}
    search = GridSearchCV(pipeline, grid, cv=2).fit(data.drop(columns="kind"), signal)
    assert search.best_params_ == {"oocboostregressor__n_estimators": 20}
    assert search.best_score_ > 0.6


@pytest.mark.parametrize("form", [pd.DataFrame, np.asarray, sparse.csr_array])
def test_early_stopping_on_an_eval_set_with_any_classes(form, frame):
    data, labels = np.nan_to_num(frame[0].iloc[:, :6]), np.where(frame[2] > 0, 7, -3)
    fitted = OOCBoostClassifier(early_stopping_rounds=2).fit(
        form(data[:400]), labels[:400], eval_set=[(form(data[400:]), labels[400:])]
    )
    scores = fitted.evals_result_["validation_0"]["logloss"]
    assert fitted.best_iteration_ == np.argmin(scores) == len(scores) - 3
    assert fitted.score(form(data[400:]), labels[400:]) > 0.7
    assert fitted.apply(form(data)).shape == (600, fitted.best_iteration_ + 1)


def test_positive_weights_are_repeated_rows(frame):
    data, signal = frame[0][:150], frame[2][:150]
    counts, estimator = np.arange(150) % 3 + 1, OOCBoostRegressor(n_estimators=3, max_depth=3)
    repeated = data.loc[data.index.repeat(counts)], signal.repeat(counts)
    expected = estimator.fit(*repeated).predict(data)
    np.testing.assert_allclose(
        estimator.fit(data, signal, counts).predict(data), expected, atol=1e-5
    )


@pytest.mark.parametrize("classes", [[*"abc"], [30, 10, 20]])
def test_a_continued_classifier_keeps_its_classes(classes):
    data, labels = np.arange(90.0)[:, None], np.repeat(classes, 30)
    first = OOCBoostClassifier(n_estimators=9).fit(data, labels)
    second = OOCBoostClassifier(n_estimators=1).fit(data[30:], labels[30:], init_model=first)
    np.testing.assert_array_equal(second.predict(data), labels)
    with pytest.raises(ValueError, match="not among the model's"):
        OOCBoostClassifier().fit(data, np.repeat([c * 2 for c in classes], 30), init_model=first)


def test_a_classifier_continues_its_own_model(frame):
    data, labels, _ = frame
    whole = OOCBoostClassifier(n_estimators=4).fit(data, labels)
    fitted = OOCBoostClassifier(n_estimators=2).fit(data, labels)
    fitted.fit(data, labels, init_model=fitted)
    assert fitted.classes_.tolist() == whole.classes_.tolist()
    np.testing.assert_array_equal(fitted.predict_proba(data), whole.predict_proba(data))


def test_a_list_column_has_the_importance_of_its_parts(frame):
    data = pd.DataFrame({"zero": 0.0, "both": [[value, 1.0] for value in frame[2]]})
    fitted = OOCBoostRegressor(n_estimators=2).fit(data, frame[2])
    assert fitted.feature_importances_.tolist() == [0, 1]


def test_rows_of_a_file_without_a_label_can_be_dropped(parquet_of):
    path = parquet_of({"x": [1, 2, 3], "y": [1.0, None, 3.0]})
    with pytest.raises(ob.OocBoostError, match="drop_missing_labels"):
        OOCBoostRegressor(n_estimators=0).fit(path, "y")
    fitted = OOCBoostRegressor(n_estimators=0, drop_missing_labels=True).fit(path, "y")
    assert fitted.predict(path).tolist() == [2, 2, 2]


@pytest.mark.parametrize("classes", [[2, 10, 9], [1, -1, 1], [4.0, 1.0, 2.0]])
def test_a_saved_classifier_has_numbers_that_do_not_count_from_0(classes, store_of, tmp_path):
    data, labels = pd.DataFrame({"x": np.arange(90.0)}), np.repeat(classes, 30)
    OOCBoostClassifier(n_estimators=9).fit(data, labels).save_model(path := tmp_path / "m.json")
    model = ob.load_model(path)
    assert model.classes == sorted(set(classes))
    model.predict_to_parquet(data, tmp_path / "p.parquet")
    predicted = pq.read_table(tmp_path / "p.parquet")["predicted_class"].to_numpy()
    np.testing.assert_array_equal(predicted, labels, strict=True)
    continued = OOCBoostClassifier(n_estimators=1).fit(data, labels, init_model=path)
    assert (continued.score(data, labels), continued.model_.classes) == (1, model.classes)
    (loss,) = model.evaluate(store_of(data.assign(y=labels))).values()
    assert loss == pytest.approx(log_loss(labels, model.predict(data)), rel=1e-5)


def test_what_a_fit_cannot_use_is_refused(store_of):
    data, labels = np.arange(4.0)[:, None], [0, 1, 0, 1]
    with pytest.raises(ob.OocBoostError, match="eval_set must be a list"):
        OOCBoostClassifier().fit(data, labels, eval_set=(data, labels))
    estimator, table = OOCBoostClassifier(categorical=["x"]), {"x": [1, 2, 3, 4], "y": labels}
    with pytest.raises(ob.OocBoostError, match="'x' is not categorical in the store"):
        estimator.fit(store_of(table))
    assert estimator.fit(store_of(table, categorical=["x"])).n_features_in_ == 1


@pytest.mark.parametrize("classes", [[0, 1, 2], [5, 6, 7], [-1.0, 0.0, 1.0], [*"abcd"]])
@pytest.mark.parametrize("weightless", [0, 1, 2])
def test_a_class_without_weight_stays_however_y_is_given(classes, weightless, parquet_of, store_of):
    labels = np.repeat(classes, 30)
    weights = np.where(labels == classes[weightless], 0.0, 1.0)
    data = pd.DataFrame({"x": np.arange(len(labels), dtype=float)})
    whole = data.assign(y=labels, w=weights)
    tree = DecisionTreeClassifier().fit(data, labels, weights)
    by_array = OOCBoostClassifier(n_estimators=3).fit(data, labels, weights)
    for given in ((whole, "y", "w"), (parquet_of(whole), "y", "w"), (store_of(whole, weight="w"),)):
        fitted = OOCBoostClassifier(n_estimators=3).fit(*given)
        np.testing.assert_array_equal(fitted.classes_, tree.classes_)
        assert fitted.classes_.dtype == by_array.classes_.dtype
        assert fitted.model_.classes == by_array.model_.classes
        np.testing.assert_array_equal(fitted.predict_proba(data), by_array.predict_proba(data))
        assert fitted.score(data, labels, weights) == 1


@pytest.mark.parametrize("classes", [[0, 5, 7], [1, 5, 7], [1, 5], [5, 6, 7]])
def test_weight_on_only_one_class_is_refused(classes):
    labels = np.repeat(classes, 30)
    data = np.arange(len(labels))[:, None]
    with pytest.raises(ob.OocBoostError, match=r"needs two"):
        OOCBoostClassifier(n_estimators=1).fit(data, labels, labels == classes[0])


@pytest.mark.parametrize("labels", [[0, 0.25, 1, 0.5], [0, 1, 1, 10**9]])
def test_probabilities_and_fillers_do_not_become_classes(labels):
    data = pd.DataFrame({"x": [1, 2, 3, 4], "y": labels, "w": [1, 1, 1, 0]})
    assert OOCBoostClassifier(n_estimators=1).fit(data, "y", "w").classes_.tolist() == [0, 1]


@pytest.mark.parametrize("form", [pd.DataFrame, pl.from_pandas])
def test_excluded_columns_are_input_columns_however_y_is_given(form, frame):
    data = frame[0][[*"abc"]].fillna(0)
    labels = frame[1]
    whole = form(data.assign(grade=labels, w=1.0)[["a", "grade", "b", "w", "c"]])
    tree = DecisionTreeClassifier(max_depth=1).fit(data, labels)
    by_array = OOCBoostClassifier(n_estimators=2, exclude=["b"]).fit(data, labels)
    for y in ("grade", labels):
        table = whole if isinstance(y, str) else form(data.assign(w=1.0))
        fitted = OOCBoostClassifier(n_estimators=2, exclude=["b"]).fit(table, y, "w")
        assert fitted.feature_names_in_.tolist() == tree.feature_names_in_.tolist()
        assert fitted.n_features_in_ == tree.n_features_in_
        assert fitted.model_.feature_names == ["a", "c"]
        np.testing.assert_array_equal(fitted.feature_importances_, by_array.feature_importances_)
        with pytest.warns(UserWarning, match="does not have valid feature names"):
            np.testing.assert_array_equal(fitted.predict(data.to_numpy()), by_array.predict(data))


def test_a_base_margin_that_is_a_feature_is_an_input_column(frame):
    data = frame[0][[*"abc"]].fillna(0).assign(y=frame[2])
    estimator = OOCBoostRegressor(n_estimators=1)
    assert estimator.fit(data, "y", base_margin="b").feature_names_in_.tolist() == ["a", "c"]
    estimator.set_params(features=["a", "b"])
    assert estimator.fit(data, "y", base_margin="b").feature_names_in_.tolist() == [*"abc"]


@pytest.mark.parametrize("kind", [OOCBoostClassifier, OOCBoostRegressor])
def test_a_pickle_names_the_public_module(kind):
    assert pickle.dumps(kind, protocol=0).startswith(b"cooc_boost.sklearn\n")
