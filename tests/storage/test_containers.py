"""Whatever XGBoost or scikit-learn takes as `X` is learned from."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest

import ooc_boost as ob
from ooc_boost.sklearn import OOCBoostRegressor

LEVELS = np.arange(80) % 4
MATRIX = np.column_stack([LEVELS, np.ones(80)])
FIT = {"learning_rate": 1, "reg_lambda": 0}


def objects(*values):
    return pd.Series([values[level] for level in LEVELS], dtype=object)


COLUMNS = {
    "cut": pd.cut(LEVELS, [0, 1, 2, 3]),
    "cut dates": pd.cut(pd.to_datetime(LEVELS, unit="D"), 4),
    "mixed categories": objects(1, "a", 2.5, "b").astype("category"),
    "tuple categories": objects((1, 2), (1, 3), (2, 2), (4, 4)).astype("category"),
    "sparse zeros": pd.arrays.SparseArray(LEVELS, fill_value=0),
    "sparse NaN": pd.arrays.SparseArray(np.where(LEVELS, LEVELS, np.nan)),
    "long double": LEVELS.astype(np.longdouble),
    "big-endian": LEVELS.astype(">f8"),
    "Python numbers": objects(0, 1.5, True, None),
    "NumPy numbers": objects(np.int8(1), np.float32(2), np.uint64(3), pd.NA),
    "decimals": objects(Decimal(1), 2, 3.5, None),
    "huge integers": objects(10**30, 1, 2, 3),
}


class ArrayLike:
    def __array__(self, dtype=None, copy=None):
        return MATRIX


MATRICES = {
    "lists with None": [[level or None, 1] for level in LEVELS.tolist()],
    "tuples": tuple(map(tuple, MATRIX)),
    "objects": MATRIX.astype(object),
    "digits": MATRIX.astype(str),
    "dates": MATRIX.astype(int).astype("M8[D]"),
    "np.matrix": MATRIX.view(np.matrix),
    "masked": np.ma.array(np.maximum(MATRIX, 1), mask=MATRIX == 0),
    "array-like": ArrayLike(),
}
TABLES = {name: pd.DataFrame({"x": column, "one": 1}) for name, column in COLUMNS.items()} | {
    "two levels of names": pd.DataFrame({"y": LEVELS}).groupby(np.arange(80)).agg(["min", "max"]),
    "pandas series": pd.Series(LEVELS),
    "Polars series": pl.Series(LEVELS),
    "lazy frame": pl.LazyFrame({"x": LEVELS}),
}


@pytest.mark.parametrize("name", [*TABLES, *MATRICES])
def test_an_estimator_fits(name):
    data = (TABLES | MATRICES)[name]
    fitted = OOCBoostRegressor(n_estimators=2, **FIT).fit(data, LEVELS)
    np.testing.assert_allclose(fitted.predict(data), LEVELS, atol=1e-5)


@pytest.mark.parametrize("name", MATRICES)
def test_a_store_is_built_from_any_matrix(name, store_of):
    model = ob.train(FIT, store_of(MATRICES[name], label=LEVELS), 2)
    np.testing.assert_allclose(model.predict(MATRICES[name]), LEVELS, atol=1e-5)


def test_intervals_are_categories_that_are_matched_by_value(store_of):
    frame = pd.DataFrame({"band": COLUMNS["cut"], "y": LEVELS})
    model = ob.train(FIT, store_of(frame), 2)
    some = frame[LEVELS == 3]
    some = some.assign(band=some["band"].cat.remove_unused_categories())
    np.testing.assert_allclose(model.predict(some), 3, atol=1e-5)
    as_floats = pd.DataFrame({"band": pd.cut(LEVELS, np.arange(4.0))})
    np.testing.assert_array_equal(model.predict(as_floats), model.predict(frame))
    assert set(model.transform(frame)["band"].to_pylist()) == {None, "(0, 1]", "(1, 2]", "(2, 3]"}


def test_columns_go_by_the_keys_that_pandas_has_for_them(store_of, new_path):
    frame = TABLES["two levels of names"].copy()
    frame["target", ""] = LEVELS
    frame.to_parquet(path := new_path(".parquet"))
    for label in ("target", ("target", "")):
        model = ob.train(FIT, store_of(frame, label=label, exclude=[("y", "min")]), 2)
        assert model.feature_names == ["('y', 'max')"]
        np.testing.assert_allclose(model.predict(path), LEVELS, atol=1e-5)
    assert store_of(pd.DataFrame(MATRIX), label=0).feature_names == ["1"]


@pytest.mark.parametrize(
    "labels",
    [
        LEVELS[:, None],
        pd.DataFrame({"y": LEVELS}),
        LEVELS.astype(">f8"),
        LEVELS.astype(np.longdouble),
        pd.Series(COLUMNS["sparse zeros"]),
    ],
)
def test_labels_beside_a_matrix(labels, store_of):
    model = ob.train(FIT, store_of(MATRIX, label=labels), 2)
    np.testing.assert_allclose(model.predict(MATRIX), LEVELS, atol=1e-5)


def test_what_is_no_number_is_refused(store_of):
    with pytest.raises(ob.OocBoostError, match="y has masked values"):
        OOCBoostRegressor().fit(MATRIX, np.ma.masked_equal(LEVELS, 0))
    with pytest.raises(ob.OocBoostError, match="must hold numbers"):
        store_of(np.array([["a"], ["b"]]), label=[0, 1])
    with pytest.raises(ob.OocBoostError, match="as a matrix"):
        store_of([[1], [2, 3]], label=[0, 1])
