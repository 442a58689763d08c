"""Small inputs that have broken other boosters and Parquet readers."""

import json
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import ooc_boost as ob
from ooc_storage.runtime.resources import Resources
from ooc_storage.sources.opening import open_source
from tests.store_format import read_with_zarr
from tests.support import METHODS, trees_in

FIT = {"lambda": 0, "eta": 1, "min_child_weight": 0, "objective": "reg:squarederror"}


def test_files_that_each_hold_one_class(store_of, parquet_of, saved):
    files = [parquet_of({"x": range(500 * y, 500 * y + 500), "y": [y] * 500}) for y in range(3)]
    store = store_of(files[:2])
    assert set(ob.train({}, store, 0).predict(store)) == {0.5}
    root = trees_in(saved(ob.train({"tree_method": "exact"}, store, 1)))[0]
    assert 499 < root["split_conditions"][0] < 500
    assert ob.train({"objective": "multi:softprob"}, store_of(files), 1).classes == [0, 1, 2]


def test_a_category_scores_alike_alone_and_an_unseen_one_as_missing(store_of, parquet_of, caplog):
    model = ob.train(FIT, store_of({"c": ["red", "green", "blue"], "y": [0, 5, 9]}), 2)
    batch = model.predict(parquet_of({"c": ["red", "blue", "violet", None]}))
    assert model.predict(parquet_of({"c": ["blue"]})) == batch[1] == pytest.approx(9)
    assert batch[2] == batch[3]
    assert "unseen category in 1 of the 4 rows" in caplog.text


@pytest.mark.parametrize("method", METHODS)
def test_infinities_are_extremes_and_nan_is_null(method, store_of, parquet_of, saved):
    labels = np.repeat([1, 2, 3, 4, 9, 9], 50)
    source = parquet_of({"x": np.repeat([-np.inf, 0, 1, np.inf, np.nan, None], 50), "y": labels})
    model = ob.train(FIT | {"tree_method": method}, store_of(source), 2)
    np.testing.assert_allclose(model.predict(source), labels, atol=1e-5)
    json.loads(saved(model).read_text(), parse_constant=pytest.fail)


def test_dictionaries_that_disagree_give_the_model_of_plain_text(store_of, parquet_of, saved):
    pets = [["cat", "dog"], ["dog", "cat"]]
    coded = [pa.DictionaryArray.from_arrays([0, 1], some) for some in pets]
    models = [
        ob.train(
            FIT, store_of([parquet_of({"p": a, "y": [0, 1]}), parquet_of({"p": b, "y": [1, 0]})]), 1
        )
        for a, b in (coded, pets)
    ]
    assert saved(models[0]).read_bytes() == saved(models[1]).read_bytes()
    assert len(trees_in(saved(models[0]))[0]["left_children"]) == 3


def test_decimals_of_any_scale_agree(store_of, parquet_of):
    prices = [Decimal(cents) / 100 for cents in range(2000)]
    scales = [pa.decimal128(9, 2), pa.decimal128(12, 3), pa.decimal128(38, 18)]
    files = [parquet_of({"x": pa.array(prices, scale), "y": range(2000)}) for scale in scales]
    assert read_with_zarr(store_of(files))["x"] == [np.float32(price) for price in prices] * 3


def test_training_again_reads_no_parquet(store_of, parquet_of, saved, monkeypatch):
    source = parquet_of({"x": range(99), "y": np.arange(99) % 7})
    used, fresh = store_of(source), store_of(source)
    ob.train({"max_depth": 2}, used, 2)
    monkeypatch.delattr(pq, "ParquetFile")
    assert len({saved(ob.train({"max_depth": 4}, s, 2)).read_bytes() for s in (used, fresh)}) == 1


def test_row_numbers_do_not_wrap(parquet_of):
    file = parquet_of({"x": np.arange(1 << 22, dtype=np.int32)}, use_dictionary=False)
    links = [file.with_name(f"link-{number}.parquet") for number in range(1025)]
    for link in links:
        link.symlink_to(file)
    source = open_source(links, Resources.resolve())[0]
    (rows,) = source.cut(["x"], 10, range(2**32 + 5, 2**32 + 7))
    assert (source.rows, rows.column("x")[0].to_pylist()) == (2**32 + 2**22, [5, 6])
