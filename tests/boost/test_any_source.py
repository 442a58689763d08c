"""`train` and `cv` on sources, against the same on stores and against the command."""

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy import sparse

import ooc_boost as ob
from tests.install.clicks import clicks

PARAMS = {"objective": "binary:logistic", "max_depth": 3}
COLUMNS = {"label": "clicked", "exclude": ["id"], "categorical": ["age"], "weight": "w"}


def rows(*days):
    tables = (pa.table(clicks(day) | {"w": np.arange(200) % 3, "day": [day] * 200}) for day in days)
    return pa.concat_tables(tables)


@pytest.fixture(scope="module")
def table():
    return rows(*range(6))


def scored(data, valid, **options):
    history = {}
    model = ob.train(PARAMS, data, 3, evals=valid, evals_result=history, **options)
    return model, history


@pytest.mark.parametrize("form", ["pandas", "arrow", "stream", "file", "files"])
def test_a_source_trains_as_its_store_does(form, table, store_of, parquet_of, saved, tmp_path):
    convert = {
        "pandas": pa.Table.to_pandas,
        "arrow": lambda own: own,
        "stream": pa.Table.to_reader,
        "file": parquet_of,
        "files": lambda own: (parquet_of(own[:50]), parquet_of(own[50:])),
    }[form]
    store = store_of(table, **COLUMNS)
    valid = store_of(rows(7), **COLUMNS)
    expected, expected_history = scored(store, [(store, "train"), (valid, "later")])

    data = convert(table)
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    evals = [(data, "train"), (convert(rows(7)), "later")]
    model, history = scored(data, evals, scratch=scratch, **COLUMNS)
    assert saved(model).read_bytes() == saved(expected).read_bytes()
    assert history == expected_history
    assert ob.cv(PARAMS, convert(table), 2, **COLUMNS) == ob.cv(PARAMS, store, 2)
    assert not list(scratch.iterdir())


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_matrix])
def test_a_matrix_comes_with_its_arrays(convert, store_of):
    random = np.random.default_rng(0)
    X = convert(random.normal(size=(600, 3)).clip(0))
    y, w = random.integers(0, 2, 600), random.random(600)
    valid = store_of(X[400:], label=y[400:], weight=w[400:])
    _, expected = scored(store_of(X[:400], label=y[:400]), [(valid, "v")])
    assert scored(X[:400], [((X[400:], y[400:], w[400:]), "v")], label=y[:400])[1] == expected
    with pytest.raises(ob.OocBoostError, match="needs its labels"):
        scored(X, [(X[400:], "v")], label=y)
    with pytest.raises(ob.OocBoostError, match="has 2 columns"):
        scored(X[:, :1], [((X[:, :2], y), "v")], label=y)


@pytest.mark.parametrize("is_built", [False, True])
def test_conditions_mean_the_same_as_in_the_command(
    is_built, table, store_of, parquet_of, cli, saved, new_path
):
    data = store_of(table, label="clicked", keep=["day"]).path if is_built else parquet_of(table)
    history = {}
    options = {"where": "day<3", "valid_where": "day>=5", "evals_result": history}
    model = ob.train(PARAMS, data, 3, label="clicked", **options)
    flags = ["--label", "clicked", "--where", "day<3", "--valid-where", "day>=5"]
    path = new_path(".json")
    done = cli("train", data, "-o", path, "--rounds", 3, "--max-depth", 3, *flags)
    assert path.read_bytes() == saved(model).read_bytes()
    score = history["valid"]["logloss"][-1]
    assert score == pytest.approx(model.evaluate(rows(5))["logloss"])
    assert f"{score:.6g}" in done.out
    assert "day" not in model.feature_names


@pytest.mark.parametrize("is_built", [False, True])
@pytest.mark.parametrize("where", [["day>=4", "city==a"], ["day==0"]])
def test_predict_writes_only_the_chosen_rows(
    is_built, where, table, store_of, parquet_of, cli, saved, new_path, tune
):
    tune(block_size=128)
    store = store_of(table, label="clicked", keep_features=["day", "city"])
    model = ob.train(PARAMS, store, 3)
    frame = table.to_pandas()
    is_chosen = (frame.day >= 4) & (frame.city == "a") if len(where) == 2 else frame.day == 0
    data = store.path if is_built else parquet_of(table)
    flags = [word for condition in where for word in ("--where", condition)]
    flags += ["--contributions"] if is_built else ["--keep", "id"]
    output = new_path(".parquet")
    assert cli("predict", saved(model), data, "-o", output, *flags).status == 0
    written = pq.read_table(output)
    expected = model.predict(frame[is_chosen])
    np.testing.assert_array_equal(written["prediction"], expected)
    assert is_built or written["id"].to_pylist() == frame.id[is_chosen].tolist()
    np.testing.assert_array_equal(model.predict(data, where=where), expected)
    assert model.evaluate(data, where=where) == pytest.approx(model.evaluate(frame[is_chosen]))


def test_conditions_that_choose_nothing_of_a_source_give_no_predictions(table, new_path):
    model = ob.train(PARAMS, table, 1, label="clicked")
    views = table.set_column(3, "city", table["city"].cast(pa.string_view()))
    output = new_path(".parquet")
    options = {"where": "day>9", "contributions": True, "keep": ["id"]}
    assert model.predict_to_parquet(views, output, **options) == 0
    assert not len(pq.read_table(output))
    assert model.predict(views, where="day>9", pred_leaf=True).shape == (0,)


def test_conditions_choose_rows_of_sparse_matrices_and_of_nested_text(new_path):
    X = np.random.default_rng(0).normal(size=(300, 3)).clip(0)
    model = ob.train({}, X, 2, label=X.sum(axis=1))
    found = model.predict(sparse.csr_matrix(X), where="f0>0")
    np.testing.assert_array_equal(found, model.predict(X[X[:, 0] > 0]))

    y = np.arange(300) % 3
    users = [{"name": f"user {own}"} for own in y]
    frame = pl.DataFrame({"tags": [["a", "b"][:own] for own in y], "user": users, "y": y})
    model = ob.train({}, frame, 2, label="y")
    output = new_path(".parquet")
    model.predict_to_parquet(frame, output, where="y>0", keep=["user"])
    chosen = frame.filter(pl.col("y") > 0)
    assert pq.read_table(output)["user"].to_pylist() == chosen["user"].to_list()
    np.testing.assert_array_equal(pq.read_table(output)["prediction"], model.predict(chosen))


def test_a_source_needs_its_label_and_a_store_has_its_columns(table, store_of):
    with pytest.raises(ob.OocBoostError, match="label= in Python"):
        ob.train(PARAMS, table)
    with pytest.raises(ob.OocBoostError, match="another build"):
        ob.cv(PARAMS, store_of(table, label="clicked"), categorical=["age"])
