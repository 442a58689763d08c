"""Struct fields, lists of one length and Spark ML vectors, against the same values as columns."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import ooc_boost as ob
from tests.store_format import read_with_zarr
from tests.support import assert_same, transformed, trees_in

NAN = np.nan
VECTOR = pa.struct(
    {
        "type": pa.int8(),
        "size": pa.int32(),
        "indices": pa.list_(pa.int32()),
        "values": pa.list_(pa.float64()),
    }
)
DENSE = {"type": 1, "values": [1, 0, 3]}
SPARSE = {"type": 0, "size": 3, "indices": [2], "values": [7]}
TABLE = {
    "user": [{"age": 30, "home": {"city": "Oslo"}, "tags": [1]}, None, {"age": None}, {"age": 0}],
    "pair": pa.array([[1, 2], [None, 0], [5, 6], [7, 8]], pa.list_(pa.int8(), 2)),
    "emb": [[0.5, 1.5], None, [], [NAN, -1.0]],
    "vec": pa.array([SPARSE, DENSE, None, SPARSE | {"indices": [], "values": []}], VECTOR),
    "y": [0, 1, 0, 1],
}
FLAT = {
    "user.age": [30, NAN, NAN, 0],
    "user.home.city": ["Oslo", None, None, None],
    "user.tags": [1, NAN, NAN, NAN],  # A list of varying length stands for its length.
    **{"pair.0": [1, NAN, 5, 7], "pair.1": [2, 0, 6, 8]},
    **{"emb.0": [0.5, NAN, NAN, NAN], "emb.1": [1.5, NAN, NAN, -1]},
    **{"vec.0": [0, 1, NAN, 0], "vec.1": [0, 0, NAN, 0], "vec.2": [7, 3, NAN, 0]},
}


@pytest.mark.parametrize("form", ["file", "files", "stream", "frame", "polars"])
def test_parts_become_features(form, store_of, parquet_of):
    table = pa.table(TABLE)
    source = {
        "file": lambda: parquet_of(table),
        "files": lambda: [parquet_of(table[at : at + 1]) for at in range(4)],
        "stream": lambda: pa.Table.from_batches(table.to_batches(2)),
        "frame": lambda: table.to_pandas(types_mapper=pd.ArrowDtype),
        "polars": lambda: pl.from_arrow(table),
    }[form]()
    store = store_of(source)
    assert_same(read_with_zarr(store), FLAT)
    assert_same(transformed(store, source), FLAT)
    # One row, whose lists are empty or null, has no length to go by.
    assert_same(transformed(store, table[2:3]), {name: all_[2:3] for name, all_ in FLAT.items()})


def test_lists_that_start_late_in_a_stream_are_not_taken_for_missing(store_of):
    table = pa.table(TABLE).select(["emb", "vec", "y"])
    store, late = store_of(table), pa.concat_tables([table[2:3], table[:1]])
    expected = {name: [FLAT[name][2], FLAT[name][0]] for name in store.feature_names}
    assert_same(transformed(store, late), expected)
    assert_same(
        transformed(store, pa.table({"emb": [None], "vec": [None]})),
        {name: [NAN] for name in expected},
    )


def test_a_whole_stands_for_its_parts_in_options(store_of, parquet_of, tmp_path):
    source = parquet_of(TABLE)
    store = store_of(source, features=["vec", "user"], exclude=["vec.1"], label="pair.1")
    assert store.feature_names == ["vec.0", "vec.2", "user.age", "user.home.city", "user.tags"]
    store = store_of(source, exclude=["user", "vec", "emb"], categorical=["pair"])
    assert read_with_zarr(store) == {"pair.0": ["1", None, "5", "7"], "pair.1": [*"2068"]}
    model = ob.train({"min_child_weight": 0}, store_of(source), 1)
    model.predict_to_parquet(source, tmp_path / "p", keep=["user", "user.age", "pair"])
    kept = pq.read_table(tmp_path / "p").to_pydict()
    assert kept["user.age"] == [30, None, None, 0]
    assert [kept[name] for name in ("user", "pair")] == [
        pa.array(TABLE[n]).to_pylist() for n in ("user", "pair")
    ]


@pytest.mark.parametrize(
    ("files", "options", "message"),
    [
        ([{"v": [[1.0, 2.0]]}], {"label": "v"}, "it is a list, whose parts are 'v.0', 'v.1'"),
        ([{"v": [{"a": 1}], "v.a": [1]}], {}, "2 columns have that name"),
        ([{"v": [{"a": 1}]}, {"v": [1]}], {}, "a struct in .* but integer in"),
        ([{"v": pa.array([[1] * n], pa.list_(pa.int8(), n))} for n in (2, 3)], {}, "2 in .* 3 in"),
        ([{"v": pa.array([[0] * 8193], pa.list_(pa.int8(), 8193))}], {"features": ["v"]}, "8,192"),
        ([{"v": pa.array([DENSE] * 70 + [SPARSE | {"size": 4}], VECTOR)}], {}, "4 values as well"),
        ([{"v": pa.array([SPARSE | {"indices": [3]}], VECTOR)}], {}, "indices do not match"),
        ([{"v": pa.array([SPARSE | {"indices": [0, 1]}], VECTOR)}], {}, "indices do not match"),
    ],
)
def test_what_is_ambiguous_is_named(files, options, message, store_of, parquet_of):
    paths = [parquet_of(file | {"y": [0] * len(file["v"])}) for file in files]
    with pytest.raises(ob.OocBoostError, match=message):
        store_of(paths, **options)


def test_a_list_that_varies_only_late_is_found_out_from_the_footer(store_of, parquet_of):
    lists = [[1.0, 2.0]] * 5000 + [[1.0]]
    store = store_of(parquet_of({"v": lists, "y": range(5001)}))
    assert read_with_zarr(store) == {"v": [2] * 5000 + [1]}


def test_an_embedding_is_decoded_once_and_gives_its_columns_model(
    store_of, parquet_of, saved, tune, monkeypatch, caplog
):
    def iter_batches(*arguments, read=pq.ParquetFile.iter_batches, **options):
        for batch in read(*arguments, **options):
            decoded.append(len(batch) if "e" in batch.schema.names else 0)
            yield batch

    tune(block_size=1024)
    matrix = np.random.default_rng(0).normal(size=(1100, 70)).astype(np.float32)
    labels = np.where(np.arange(1100) % 9, matrix[:, 3] * matrix[:, 69], NAN)
    lists = pa.FixedSizeListArray.from_arrays(matrix.ravel(), 70)
    source = parquet_of({"a": matrix[:, 0], "e": lists.cast(pa.list_(pa.float32())), "y": labels})
    flat = {"a": matrix[:, 0]} | {f"e.{at}": matrix[:, at] for at in range(70)} | {"y": labels}
    decoded = []
    monkeypatch.setattr(pq.ParquetFile, "iter_batches", iter_batches)
    stores = [store_of(data, drop_missing_labels=True) for data in (source, flat)]
    assert 1100 <= sum(decoded) < 1200  # A look at the first rows gives the lists' length.
    models = [ob.train({}, store, 2) for store in stores]
    assert trees_in(saved(models[0])) == trees_in(saved(models[1]))
    frame = pd.DataFrame({"a": matrix[:99, 0], "e": list(matrix[:99])})
    expected = models[0].predict(pa.table(flat))
    np.testing.assert_array_equal(models[0].predict(source), expected)
    np.testing.assert_array_equal(models[0].predict(frame), expected[:99])
    models[1].predict(pa.table({"a": [0], "e": [[0.0] * 71]}))
    assert "first 70 of the 71 values" in caplog.text


def test_a_partition_without_lists_is_missing_and_a_ragged_one_is_named(store_of, parquet_of):
    model = ob.train({}, store_of({"h": [[1.0, 2.0], [3.0, 4.0]] * 5, "y": [0, 2] * 5}), 2)
    expected = model.predict(pa.table({"h": pa.nulls(2, pa.list_(pa.float64(), 2))}))
    for blank in ([np.nan, np.nan], [[], []]):
        np.testing.assert_array_equal(model.predict(parquet_of({"h": blank})), expected)
    with pytest.raises(ob.OocBoostError, match="'h' is not a list of floats of one length"):
        model.predict(parquet_of({"h": [[1.0, 2.0], [1.0, 2.0, 3.0]]}))
