"""Filters, held-out rows and feature subsets act as copies would, without being any."""

import json
import pickle

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import ooc_boost as ob
from tests.support import METHODS, awkward_matrix, sparse_matrix


def events(rows, seed=0):
    """Late days have categories, a class and missing values that early ones lack."""
    random, day = np.random.default_rng(seed), np.arange(rows) * 100 // rows
    (dense, signal), (sparse, more) = awkward_matrix(random, rows), sparse_matrix(random, rows)
    columns = {f"x{at}": column for at, column in enumerate(np.hstack([dense, sparse]).T)}
    columns["x0"] = np.where(day > 90, np.nan, columns["x0"])
    shop = random.integers(0, 12, rows) + day // 20
    grade = np.where(day > 95, "a", np.where(signal + more / 3 + shop % 3 > 1, "b", "c"))
    others = {"day": day, "region": random.choice(["n", "s"], rows), "row": np.arange(rows)}
    return pa.table(columns | others | {"shop": shop.astype(str), "y": grade})


KEPT = {"keep": ["day", "region", "row"]}


@pytest.mark.parametrize(
    ("rows", "params"),
    [(29_000, {"tree_method": "exact"}), *((9000, {"tree_method": m}) for m in METHODS[:2])],
)
def test_a_filter_trains_as_a_store_of_just_those_rows(rows, params, store_of, tune):
    tune(block_size=9000)
    table, params = events(rows), params | {"max_depth": 4, "max_categories": 9}
    store = store_of(table, **KEPT)
    for conditions, mask in (
        (["day>=20", "day<70"], (pc.field("day") >= 20) & (pc.field("day") < 70)),
        (["region==s", "day>40"], (pc.field("region") == "s") & (pc.field("day") > 40)),
    ):
        view, copy = store.filter(conditions), store_of(table.filter(mask), **KEPT)
        view = pickle.loads(pickle.dumps(view))
        ours, expected = (ob.train(params, s, 2) for s in (view, copy))
        np.testing.assert_array_equal(ours.predict(table), expected.predict(table))
        np.testing.assert_array_equal(ours.predict(view), ours.predict(copy))
        assert ours.evaluate(view) == pytest.approx(ours.evaluate(copy))
    store.verify()


def test_a_tenth_of_the_days_reads_a_tenth_of_the_bytes(store_of, cli, tmp_path, tune):
    tune(block_size=4096, prefetches=False)  # How far it reads ahead depends on timing.
    matrix = np.random.default_rng(0).random((4, 40 * 4062), np.float32)
    columns = {f"x{at}": column for at, column in enumerate(matrix)}
    day = np.arange(matrix.shape[1]) // 4062
    store = store_of(columns | {"day": day, "y": matrix[0]}, keep=["day"])

    def bytes_read(*more):
        outputs = "-o", tmp_path / "m.json", "--report", tmp_path / "r.json"
        assert cli("train", store.path, "--rounds", 2, *outputs, *more).status == 0
        return json.loads((tmp_path / "r.json").read_text())["bytes_read"]

    first, again = (bytes_read("--where", "day>=36") / bytes_read() for _ in range(2))
    assert 0.08 < again < 0.12
    assert 0.08 < first < 0.2  # Its few blocks are scanned, where all have summaries.


def test_the_command_line_chooses_rows_alike_from_a_store_and_a_source(
    store_of, parquet_of, cli, tmp_path
):
    path, model = parquet_of(events(6000)), tmp_path / "m.json"
    store, history = store_of(path, **KEPT), {}
    train, valid = store.filter(["day>=10", "day<80"]), store.filter(["day>=80", "day<90"])
    expected = ob.train({}, train, 3, evals=[(valid, "valid")], evals_result=history)
    rows = (
        "--where",
        "day>=10",
        "--where",
        "day<90",
        "--valid-where",
        "day>=80",
        "--valid-where",
        "day<90",
    )
    score = history["valid"]["logloss"][-1]
    for data, columns in (
        (store.path, ()),
        (path, ("--label", "y", "--exclude", "row", "--keep", "region")),
    ):
        done = cli("train", data, "-o", model, "--rounds", 3, *rows, *columns)
        assert f"valid-logloss: {score:.6g}" in done.out
        np.testing.assert_array_equal(ob.load_model(model).predict(path), expected.predict(path))
        scores = cli("evaluate", model, data, "--json", "--where", "day>=80", "--where", "day<90")
        assert json.loads(scores.out) == pytest.approx({"logloss": score})
    assert "'day' is kept for the conditions" in done.err
    assert (
        "valid-mlogloss"
        in cli("train", store.path, "-o", model, "--rounds", 1, "--valid-fraction", 0.2).out
    )
    assert cli("train", store.path, "-o", model, "--valid-fraction", 1).status == 2


def held_out(store, call):
    """The labels of each small set that `call` validates on, in the order that it reaches them."""

    def note(predictions, block):
        seen[block.get_label().tobytes()] = block.get_label()
        return "zero", 0

    seen = {}
    call({"custom_metric": note, "threads": 1})
    return list(seen.values())


def test_a_held_out_fraction_follows_the_seed_and_survives_an_append(store_of):
    def rows(seed):
        return np.concatenate(
            held_out(store, lambda o: ob.train({"seed": seed}, store, 1, valid_fraction=0.2, **o))
        )

    table = pa.table({"x": np.arange(90_000) % 7, "y": np.arange(90_000)})
    store = store_of(table[:70_000])
    first = rows(1)
    assert len(first) == pytest.approx(14_000, rel=0.03)
    assert len(np.intersect1d(first, rows(2))) == pytest.approx(2800, rel=0.1)
    store = ob.build_store(table[70_000:], store.path, label="y", append=True)
    later = rows(1)
    np.testing.assert_array_equal(later[: len(first)], first)
    expected = np.delete(np.arange(90_000), later.astype(int)).mean()
    model = ob.train({"seed": 1}, store, 0, valid_fraction=0.2)
    assert model.predict(table[:1]) == pytest.approx(expected)


def test_cross_validation_is_training_on_copies_of_the_folds(store_of, tune):
    tune(prefetches=False)  # It would take a third of the time of these many small rounds.
    matrix, signal = awkward_matrix(np.random.default_rng(0), 600)
    labels, params = np.float32(signal), {"max_depth": 4, "subsample": 0.9, "eta": 0.4}
    store, scores = store_of(matrix, label=labels), []
    folds = held_out(store, lambda options: ob.cv(params, store, 1, 3, **options))[1::2]
    np.testing.assert_array_equal(np.sort(np.concatenate(folds)), np.sort(labels))
    for is_test in (np.isin(labels, fold) for fold in folds):
        train, test = (store_of(matrix[rows], label=labels[rows]) for rows in (~is_test, is_test))
        ob.train(params, train, 60, evals=[(test, "test")], evals_result=(history := {}))
        scores.append(history["test"]["rmse"])
    result = ob.cv(params, store, 60, 3, early_stopping_rounds=2)
    rounds, means = len(result["train-rmse-mean"]), np.mean(scores, axis=0)
    assert 4 < rounds < 58
    assert means[: rounds + 2].argmin() == rounds - 1
    np.testing.assert_allclose(result["test-rmse-mean"], means[:rounds], rtol=1e-6)
    np.testing.assert_allclose(result["test-rmse-std"], np.std(scores, axis=0)[:rounds], rtol=1e-4)


@pytest.mark.parametrize("method", METHODS)
def test_a_subset_of_features_trains_as_a_store_of_just_those(method, store_of, saved):
    table, names = events(5000), ["x1", "x3", "x5", "x20", "x30", "shop"]
    params = {"tree_method": method, "colsample_bytree": 0.9, "monotone_constraints": (0, 1)}
    store, copy = store_of(table), store_of(table, features=names)
    others = [name for name in store.feature_names if name not in names]
    expected = saved(ob.train(params, copy, 3)).read_bytes()
    for choice in ({"features": names}, {"exclude": others}):
        model = ob.train(params, store, 3, evals=[(copy, "v")], **choice)
        assert saved(model).read_bytes() == expected
    assert ob.train({}, store, 1, features=names[::-1]).feature_names == names[::-1]
    with pytest.raises(ob.OocBoostError, match="Did you mean 'shop'"):
        ob.train({}, store, 1, exclude=["shops"])


def test_only_the_latest_views_keep_their_caches(store_of):
    store = store_of({"k": range(10), "x": range(10), "y": range(10)}, keep=["k"])
    for limit in range(10, 17):
        ob.train({}, store.filter(f"k<{limit}"), 1)
    assert len([*store.path.glob("*/cache/view-*-bins-*")]) == 4


def test_valid_where_is_two_filters_and_a_leak_is_refused(store_of, saved):
    store, by_keyword, by_filters = store_of(events(3000), **KEPT), {}, {}
    early, late, stops = store.filter("day<80"), store.filter("day>=80"), {"verbose_eval": False}
    stops["early_stopping_rounds"] = 2
    recent, params = store.filter("day<95"), {"tree_method": "exact", "max_depth": 3}
    held_out = ob.train(params, recent, 9, valid_where="day>=80", evals_result=by_keyword, **stops)
    evals = [(late.filter("day<95"), "valid")]
    filtered = ob.train(params, early, 9, evals=evals, evals_result=by_filters, **stops)
    assert saved(held_out).read_bytes() == saved(filtered).read_bytes()
    assert by_keyword == by_filters
    ob.train({}, store, 1, valid_where="day>=80", valid_fraction=0.2, evals_result=by_keyword)
    assert list(by_keyword) == ["valid", "valid2"]
    for trained in (ob.open_store(store.path), store.filter("day<=80")):
        with pytest.raises(ob.OocBoostError, match="rows that are trained on"):
            ob.train({}, trained, 1, evals=evals, **stops)


def test_a_column_can_be_kept_and_be_a_feature(store_of, parquet_of, cli, tmp_path):
    table = pa.table({"a": [1, 2, 3], "day": [4, 5, 6], "b": [7, 8, 9], "y": [0.5, 1, 2]})
    store = store_of(table, keep_features=["day"])
    assert (store.feature_names, store.filter("day>4").rows) == (["a", "day", "b"], 2)
    assert store_of(table, features=["b"], keep_features=["day"]).feature_names == ["b", "day"]
    appended = ob.build_store(
        table.set_column(0, "a", [[0, 0, 0]]), store.path, label="y", append=True
    )
    assert (appended.feature_names, appended.filter("day>4").rows) == (["a", "day", "b"], 4)
    options = ["--label", "y", "--keep-feature", "day", "--where", "day>4", "--rounds", 1]
    assert cli("train", parquet_of(table), "-o", tmp_path / "m.json", *options).status == 0
    assert ob.load_model(tmp_path / "m.json").feature_names == ["a", "day", "b"]
    with pytest.raises(ob.OocBoostError, match="label or weight"):
        store_of(table, keep_features=["y"])
