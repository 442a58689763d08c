import json

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xgboost as xgb

import ooc_boost as ob
from bench_data.tables import batches
from tests.support import METHODS, awkward_matrix, labels_for, xgboost_predictions

OBJECTIVES = ["reg:squarederror", "binary:logistic", "multi:softprob", "multi:softmax"]
ODD_NAMES = [
    "a[0]",
    "a%5B0%5D",
    "x<1",
    "naïve 名前",
    'q"\\',
    "../up",
    "",
    "tab\t\x01",
    "a.b",
    '"trees":[]',
]


def odd_table(seed, rows=3000):
    table = pa.Table.from_batches(batches("mixed", rows, 10, seed)).rename_columns(
        [*ODD_NAMES, "y"]
    )
    random = np.random.default_rng(seed)
    words = random.choice(["", "é", "z", "名", "a b", f"only in {seed}"], rows)
    extremes = random.choice([-np.inf, np.inf, 1e-45, 0, np.nan], rows)
    labels = np.where(words == "é", 1, np.where(extremes > 0, 0, table["y"]))
    table = table.drop_columns("y").append_column("word", [words]).append_column("far", [extremes])
    return table.append_column("void", [pa.nulls(rows, pa.string())]), labels


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("objective", OBJECTIVES)
def test_xgboost_predicts_the_same_from_the_saved_model(method, objective, store_of, saved):
    table, labels = odd_table(0)
    labels = labels + (np.arange(len(labels)) % 3 == 0) * objective.startswith("multi")
    params = {"objective": objective, "tree_method": method, "gamma": 0.5}
    model = ob.train(params, store_of(table.append_column("y", [labels])), 6)
    path, unseen = saved(model), odd_table(1)[0]
    for data in (table, unseen):
        expected = xgboost_predictions(path, model, data)
        np.testing.assert_allclose(model.predict(data), expected, atol=1e-5)
        assert (model.predict(data).shape, model.predict(data).dtype) == (
            expected.shape,
            expected.dtype,
        )
    booster, matrix = (
        xgb.Booster(model_file=path),
        xgb.DMatrix(model.transform(unseen), enable_categorical=True),
    )
    for options in (
        {"output_margin": True},
        {"pred_leaf": True},
        {"iteration_range": (2, 4)},
        {"strict_shape": True},
        {"strict_shape": True, "pred_leaf": True},
    ):
        np.testing.assert_allclose(
            model.predict(unseen, **options), booster.predict(matrix, **options), atol=1e-5
        )
    loaded = ob.load_model(path)
    np.testing.assert_array_equal(loaded.predict(unseen), model.predict(unseen))
    assert saved(loaded).read_bytes() == path.read_bytes()
    assert loaded.feature_names == table.column_names


def test_xgboost_scores_plain_data_without_transform(store_of, saved):
    matrix, signal = awkward_matrix(np.random.default_rng(0), 2000)
    model = ob.train({}, store_of(matrix, label=labels_for("binary", signal)), 5)
    np.testing.assert_allclose(
        xgb.Booster(model_file=saved(model)).inplace_predict(matrix),
        model.predict(matrix),
        atol=1e-6,
    )
    colours = {"c": ["red", "green", "blue"] * 9, "y": [0, 5, 9] * 9}
    model = ob.train({"eta": 1, "lambda": 0}, store_of(colours), 1)
    frame = pa.table({"c": ["red", "blue"]}).to_pandas().astype("category")  # Codes of its own.
    assert xgb.Booster(model_file=saved(model)).inplace_predict(frame) == pytest.approx(
        [0, 9], abs=1e-5
    )


def test_a_model_without_trees_predicts_the_mean(store_of, saved):
    table = pa.table({"x": [1, 2], "y": [3, 5]})
    model = ob.load_model(saved(ob.train({}, store_of(table), 0)))
    assert (
        model.predict(table).tolist()
        == xgboost_predictions(saved(model), model, table).tolist()
        == [4, 4]
    )
    assert model.predict(table.slice(0, 0)).shape == (0,)


def test_every_kind_of_input_predicts_alike(store_of, parquet_of, tune):
    tune(block_size=1024)
    table = pa.Table.from_batches(batches("mixed", 1100, 140))  # A block takes three windows.
    store = store_of(table, label="label")
    model = ob.train({}, store, 5)
    expected = model.predict(table)
    shuffled = table.select(table.column_names[::-1]).append_column("extra", table["label"])
    for data in (store, str(store.path), parquet_of(table), shuffled, table.to_pandas()):
        np.testing.assert_array_equal(model.predict(data, threads=3), expected)
    assert model.predict(table.slice(7, 1)) == expected[7]
    assert model.transform(store).to_pandas().equals(model.transform(table).to_pandas())


def test_data_that_does_not_fit_the_model_is_refused(store_of):
    model = ob.train({}, store_of({"a": [1, 2], "b": [3, 4], "y": [0, 5]}), 1)
    for table, message in [
        ({"a": [1]}, "feature 'b' is not"),
        ({"a": [1], "b": ["3"]}, "'b' is known as a number"),
    ]:
        with pytest.raises(ob.OocBoostError, match=message):
            model.predict(pa.table(table))
    with pytest.raises(ob.OocBoostError, match="3 columns, but the model has 2"):
        ob.train({}, store_of(np.eye(2), label=[0, 5]), 1).predict(np.eye(3))


@pytest.mark.parametrize(
    ("labels", "columns"),
    [
        ([1.5, 7.0], ["prediction"]),
        ([True, False], ["prediction", "predicted_class"]),
        ([1, 0], ["prediction", "predicted_class"]),
        (["yes", "no"], ["prediction", "predicted_class"]),
        (["c", "a", "b"], ["probability_a", "probability_b", "probability_c", "predicted_class"]),
    ],
)
def test_the_prediction_file(labels, columns, store_of, parquet_of, new_path):
    rows = 70_002
    table = pa.table(
        {
            "x": np.arange(rows) % len(labels),
            "id": np.arange(rows),
            "y": labels * (rows // len(labels)),
        }
    )
    model, path = ob.train({}, store_of(table, exclude=["id"]), 3), new_path(".parquet")
    narrow = table.slice(0, 5).set_column(1, "id", table["id"][:5].cast(pa.int8()))
    assert (
        model.predict_to_parquet(
            [parquet_of(narrow), parquet_of(table.slice(5))], path, keep=["id"]
        )
        == rows
    )
    written = pq.read_table(path)
    assert written.column_names == ["id", *columns]
    assert written["id"].equals(table["id"])
    scores = written.to_pandas().filter(regex="prediction|probability").to_numpy().squeeze()
    np.testing.assert_array_equal(scores, model.predict(table))
    if len(columns) > 1:
        assert written["predicted_class"].equals(table["y"])


def test_outputs_cannot_harm_data(store_of, parquet_of, saved):
    source = parquet_of({"x": [1, 2], "y": [0, 5]})
    store = store_of(source)
    model = ob.train({}, store, 1)
    for target, message in [
        (source, "is a Parquet or CSV file"),
        (source.with_suffix(".ubj"), "as JSON"),
    ]:
        with pytest.raises(ob.OocBoostError, match=message):
            model.save_model(target)
    with pytest.raises(ob.OocBoostError, match="among a store's data"):
        model.predict_to_parquet(store, next(store.path.rglob("c.0")))
    private = saved(model)
    private.chmod(0o600)
    model.save_model(private)
    assert private.stat().st_mode & 0o777 == 0o600


def test_a_polars_category_can_be_kept(store_of, new_path):
    frame = pl.DataFrame({"c": ["b", "a"], "y": [0, 5]}).cast({"c": pl.Categorical})
    ob.train({}, store_of(frame), 1).predict_to_parquet(frame, path := new_path(), keep=["c"])
    assert pq.read_table(path)["c"].to_pylist() == ["b", "a"]


def test_a_failed_prediction_keeps_the_old_file(store_of, parquet_of, tmp_path):
    model = ob.train({"lambda": 0}, store_of({"t": ["a", "b"], "y": [0, 5]}), 1)
    source, old = (
        parquet_of({"t": pa.array([b"\xff"]).view(pa.string()), "prediction": [0]}),
        parquet_of({"old": [1]}),
    )
    before = {path: path.read_bytes() for path in tmp_path.iterdir() if path.is_file()}
    for target, keep, message in [
        (old, [], "UTF-8"),
        (source, [], "also an input"),
        (old, ["prediction"], "take that name"),
    ]:
        with pytest.raises(ob.OocBoostError, match=message):
            model.predict_to_parquet(source, target, keep=keep)
    assert {path: path.read_bytes() for path in tmp_path.iterdir() if path.is_file()} == before


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("left_children", [99, -1, -1]),
        ("left_children", [0, -1, -1]),
        ("split_indices", [7, 0, 0]),
        ("split_conditions", [1.0]),
        ("categories", [-1]),
        ("categories_nodes", [2]),
    ],
)
def test_a_damaged_tree_is_refused(key, value, store_of, saved):
    path = saved(ob.train({}, store_of({"t": ["a", "b"] * 5, "y": [0, 5] * 5}), 1))
    content = json.loads(path.read_text())
    content["learner"]["gradient_booster"]["model"]["trees"][0][key] = value
    path.write_text(json.dumps(content))
    with pytest.raises(ob.OocBoostError, match="damaged"):
        ob.load_model(path)


def test_other_files_are_not_taken_for_models(store_of, parquet_of, saved, new_path):
    ours, foreign, cut = (
        saved(ob.train({}, store_of({"x": [1], "y": [3]}), 1)),
        new_path(".json"),
        new_path(),
    )
    xgb.train({}, xgb.DMatrix(np.eye(2), [0, 1]), 1).save_model(foreign)
    cut.write_text(ours.read_text()[:-30])
    ours.write_text(ours.read_text().replace('format_version\\": 2', 'format_version\\": 99'))
    cases = {
        ours: "version 99",
        foreign: "not written by",
        cut: "damaged",
        parquet_of({"x": [1]}): "not JSON",
        new_path(): "no model file",
    }
    for path, message in cases.items():
        with pytest.raises(ob.OocBoostError, match=message):
            ob.load_model(path)
