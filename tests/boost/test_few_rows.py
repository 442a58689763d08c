"""A few rows in memory are scored without a plan, and get the results that a table gets."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xgboost as xgb

import ooc_boost as ob

PLANNED = {"memory_limit": "2GiB"}
OUTPUTS = [
    {},
    {"output_margin": True},
    {"pred_leaf": True},
    {"pred_contribs": True},
    {"iteration_range": (1, 3), "strict_shape": True},
]


@pytest.fixture
def frame():
    random = np.random.default_rng(0)
    rows = 1000
    x = random.normal(size=rows)
    ids = random.integers(200, size=rows)
    hours = random.integers(24 * 30, size=rows)
    return pd.DataFrame(
        {
            "x": np.where(random.random(rows) < 0.1, np.nan, x),
            "count": random.integers(9, size=rows),
            "flag": x > 1,
            "serial": 10**9 + ids % 7,
            "city": pd.Series(ids % 5).map("é{}".format).mask(x < -1.5),
            "id": ids.astype(str),
            "time": pd.Timestamp("2025-01-01", tz="Asia/Tokyo") + pd.to_timedelta(hours, "h"),
            "tags": [["a", "b"][: own % 3] for own in ids],
            "vector": [[own, 1.0] for own in x],
            "years": random.uniform(0.5, 2, rows),
            "y": (x > 0) + (ids % 7 > 3) * 1 + (hours % 24 > 12) + (ids % 5 == 1) + (ids % 3 == 1),
        }
    )


@pytest.mark.parametrize(
    ("params", "roles"),
    [({}, {}), ({"objective": "multi:softprob"}, {}), ({}, {"exposure": "years"})],
)
def test_every_form_of_rows_gives_a_tables_results(params, roles, frame, store_of, parquet_of):
    model = ob.train(params, store_of(frame, **roles), 4)
    rows = frame[:40]
    table = pa.Table.from_pandas(rows)
    forms = [rows, rows[rows.columns[::-1]], table, table.to_pylist(), rows.to_dict("records")]
    path = parquet_of(table)
    for options in OUTPUTS:
        expected = model.predict(path, **options)
        for data in forms:
            np.testing.assert_array_equal(model.predict(data, **options), expected, strict=True)
    one_by_one = [model.predict(row)[0] for row in table.to_pylist()]
    np.testing.assert_array_equal(one_by_one, model.predict(path))
    np.testing.assert_array_equal(model.predict(forms[3], **PLANNED), model.predict(path))


@pytest.mark.parametrize("depth", [1, 2, 5])
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", ">f8", "i8", "u1", "?", "O"])
def test_a_matrix_gives_xgboosts_results(dtype, depth, store_of, saved):
    random = np.random.default_rng(0)
    matrix = random.integers(5, size=(300, 4)).astype(float)
    y = (matrix[:, 0] > 3) * matrix[:, 1] * matrix[:, 2]  # So that some leaves are near the root.
    matrix[::7, 1] = np.nan
    model = ob.train({"max_depth": depth}, store_of(matrix, label=y), 5)
    rows = (matrix if np.dtype(dtype).kind in "fO" else np.nan_to_num(matrix)).astype(dtype)
    expected = xgb.Booster(model_file=saved(model)).inplace_predict(rows.astype(np.float32))
    np.testing.assert_allclose(model.predict(rows), expected, atol=1e-6)
    for base_margin in (None, 0.5, y):
        planned = model.predict(rows, base_margin=base_margin, **PLANNED)
        np.testing.assert_array_equal(model.predict(rows, base_margin=base_margin), planned)


def test_numbers_beyond_float32_are_not_missing(store_of):
    frame = pd.DataFrame({"x": [1.0, 2.0, np.nan] * 9, "y": [0.0, 1.0, 5.0] * 9})
    model = ob.train({}, store_of(frame), 9)
    rows = [{"x": value} for value in (-np.inf, -1e300, 1e300, np.inf, 10**30, None)]
    expected = model.predict(frame)[[0, 0, 1, 1, 1, 2]]
    for data in (rows, pd.DataFrame(rows, dtype=float)):
        for options in ({}, PLANNED):
            np.testing.assert_array_equal(model.predict(data, **options), expected)


@pytest.mark.parametrize("dtype", ["category", "string", "object"])
def test_known_and_unknown_categories_give_a_tables_results(dtype, frame, store_of, caplog):
    model = ob.train({}, store_of(frame, features=["city", "x", "count"], categorical=["count"]), 4)
    for city, count in (("é1", 3), ("new", "3"), (None, None)):
        rows = frame[:9].assign(city=[city, *frame["city"][1:9]], count=count)
        rows["city"] = rows["city"].astype(dtype)
        expected = model.predict(rows, **PLANNED)
        caplog.clear()
        for data in (rows, rows.to_dict("records")):
            np.testing.assert_array_equal(model.predict(data), expected)
        assert caplog.text.count("unseen category") == (city == "new")


def test_a_key_may_be_absent_from_some_dicts_and_unused_ones_may_hold_anything(frame, store_of):
    model = ob.train({}, store_of(frame, features=["x", "city"]), 4)
    rows = [{"city": "é1", "extra": object()}, {"x": 1, "extra": 1}]
    expected = model.predict(pd.DataFrame({"x": [np.nan, 1], "city": ["é1", None]}))
    np.testing.assert_array_equal(model.predict(rows), expected)


@pytest.mark.parametrize("form", [list, partial(pd.DataFrame, dtype=object)])
def test_a_rows_time_does_not_depend_on_the_rows_before_it(form, store_of):
    times = pd.date_range("2025-03-01", periods=2000, freq="h")
    model = ob.train({}, store_of(pd.DataFrame({"t": times, "y": times.hour})), 4)
    day, evening = date(2025, 3, 2), datetime(2025, 3, 2, 20)
    expected = model.predict(pd.DataFrame({"t": [datetime(2025, 3, 2), evening, None]}))
    assert expected[0] < expected[1]
    rows = [{"t": day}, {"t": evening}, {"t": pd.NaT}]
    np.testing.assert_array_equal(model.predict(form(rows)), expected)
    np.testing.assert_array_equal(model.predict(form(rows[::-1])), expected[::-1])
    with pytest.raises(ob.OocBoostError, match="some of its times have a time zone"):
        model.predict(form([{"t": evening}, {"t": evening.replace(tzinfo=UTC)}]))


@pytest.mark.parametrize("options", [{}, PLANNED])
@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ({"x": 1, "cont": 2}, "'count' is not a column.*'cont'"),
        ({"x": "1", "count": 2}, "'x' is known as a number, but is text"),
        ({"x": [1, 2], "count": [2, 3]}, "the dict, which is one row"),
        ([{"x": 1, "count": 2}, {"x": "a", "count": 2}], "'x' cannot be used.*of type int and str"),
        ([{"x": 1, "count": 2}, [1, 2]], "row 1 is a list"),
        (pd.DataFrame([[1, 2, 3]], columns=["x", "count", "x"]), "2 columns have that name"),
        (pd.DataFrame({"x": [1], "cont": [2]}), "'count' is not a column.*'cont'"),
        (np.ones((1, 2)), "'x' is not a column"),
    ],
)
def test_bad_rows_are_refused(rows, message, options, frame, store_of):
    model = ob.train({}, store_of(frame, features=["x", "count"]), 1)
    with pytest.raises(ob.OocBoostError, match=message):
        model.predict(rows, **options)


def test_dicts_are_a_source_for_a_store(frame, store_of, saved):
    table = pa.Table.from_pandas(frame)
    models = [ob.train({}, store_of(data), 3) for data in (table, table.to_pylist())]
    assert saved(models[0]).read_bytes() == saved(models[1]).read_bytes()


def test_many_threads_predict_at_once(frame, store_of):
    model = ob.train({}, store_of(frame), 4)
    expected = {end: model.predict(frame, iteration_range=(0, end)) for end in (2, 3, 4)}
    shared = pickle.loads(pickle.dumps(model))  # Nothing of it is laid out yet.
    records = pa.Table.from_pandas(frame).to_pylist()

    def is_right(row):
        end = 2 + row % 3
        data = records[row] if row % 2 else frame[row : row + 1]
        options = {} if row % 10 else PLANNED
        return shared.predict(data, iteration_range=(0, end), **options)[0] == expected[end][row]

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(is_right, range(120)))
