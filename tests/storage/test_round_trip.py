import datetime as dt
import itertools
import tempfile
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from bench_data.tables import batches
from tests.store_format import read_with_zarr
from tests.support import assert_same, transformed

LARGEST = np.finfo(np.float32).max


@pytest.mark.parametrize("seed", range(4))
def test_random_tables_come_back_whatever_their_files(seed, store_of, parquet_of, tune):
    random = np.random.default_rng(seed)
    rows, width = [(1, 3), (700, 70), (65_536, 4), (2200, 5)][seed]
    block_size = 65_536 if seed < 3 else 1024
    tune(block_size=block_size)
    columns = {}
    for at in range(width):
        values = random.normal(size=rows) * 10.0 ** random.integers(-40, 37)
        values[random.random(rows) < random.choice([0, 0.2, 0.9, 1])] = random.choice([0.0, -0.0])
        values[random.random(rows) < random.choice([0, 0.2, 0.9])] = np.nan
        columns[f"x{at}"] = values.astype(np.float32)
    columns["text"] = [[None, "", "a", "é", "b\0c"][code] for code in random.integers(0, 5, rows)]
    table = pa.table(columns | {"y": np.arange(rows)}, schema=None)
    table = table.set_column(width, "text", table["text"].cast(pa.string()))
    cuts = [0, *sorted(random.integers(0, rows, 3)), rows]
    files = [
        parquet_of(table.slice(start, end - start), row_group_size=block_size * 15 // 32)
        for start, end in zip(cuts, cuts[1:], strict=False)  # noqa: RUF007
    ]
    assert_same(read_with_zarr(store_of(files, threads=3)), columns)


def random_column(random, rows):
    """Arrow types that can hold it, its values, and what the store should give back."""
    whole = random.integers(-100, 100, rows) * (random.random(rows) < random.choice([0.1, 1]))
    days, words = whole.astype("datetime64[D]"), np.array(["", "a", "é", "b\0c"])[whole % 4]
    coded = pa.dictionary(pa.int8(), pa.string())
    types, values, expected = [
        ([pa.int8(), pa.int64(), pa.float32(), pa.decimal128(22, 2)], whole, whole),
        ([pa.uint8(), pa.uint64(), pa.bool_(), pa.float16()], whole % 2, whole % 2),
        ([pa.float32(), pa.float64()], whole / 7, np.float32(whole / 7)),
        ([pa.date32(), pa.timestamp("ms"), pa.timestamp("ns", "UTC")], days, whole * 86_400),
        ([pa.duration("s"), pa.duration("us")], whole.astype("timedelta64[s]"), whole),
        ([pa.string(), pa.large_string(), pa.string_view(), pa.binary(), coded], words, words),
    ][random.integers(6)]
    is_null = random.random(rows) < random.choice([0, 0.3, 0.95])
    is_null[random.integers(rows)] = False
    is_text = values is words
    expected = np.where(is_null, None if is_text else np.nan, expected)
    return types, pa.array(values.tolist() if is_text else values, mask=is_null), expected


@pytest.mark.parametrize("seed", range(12))
def test_random_types_come_back_whatever_each_file_makes_of_them(seed, store_of, parquet_of, tune):
    tune(block_size=1024)
    random = np.random.default_rng(seed)
    rows, width = (1100, 6) if seed == 0 else (random.integers(1, 200), random.integers(1, 40))
    columns = {f"x{at}": random_column(random, rows) for at in range(width)}
    files = []
    for start, end in itertools.pairwise([0, *sorted(random.integers(0, rows, 4)), rows]):
        table = {"y": np.arange(start, end)}
        for name in random.permutation(list(columns)):
            types, piece = columns[name][0], columns[name][1][start:end]
            table[name] = piece.cast(types[random.integers(len(types))], safe=False)
            if piece.null_count == len(piece):
                table[name] = pa.nulls(
                    len(piece), [pa.null(), pa.float64(), pa.string()][start % 3]
                )
        int96 = {"use_deprecated_int96_timestamps": random.random() < 0.3}
        files.append(parquet_of(table, row_group_size=random.integers(rows) + 9, **int96))
    store = store_of(files, features=list(columns))
    expected = {name: values for name, (_, _, values) in columns.items()}
    assert_same(read_with_zarr(store), expected)
    assert_same(transformed(store, files), expected)


def test_each_type_becomes_its_number(store_of, parquet_of):
    noon = dt.datetime(2001, 9, 9, 1, 46, 40)  # 1e9 seconds after 1970.
    table = {
        "int": pa.array([0, None, 7]),
        "big": pa.array([2**64 - 1, 0, None], pa.uint64()),
        "bool": [True, None, False],
        "edge": [-np.inf, 1e300, np.nan],
        "half": pa.array(np.array([1.5, 0, -2], np.float16)),
        "decimal": [Decimal("19.99"), None, Decimal("-0.01")],
        "ms": pa.array([noon, None, noon], pa.timestamp("ms")),
        "ns": pa.array([noon, None, noon], pa.timestamp("ns", "Asia/Tokyo")),
        "date": [dt.date(1970, 1, 2), None, dt.date(1969, 12, 31)],
        "wait": [dt.timedelta(minutes=1), None, dt.timedelta(0)],
        "nothing": pa.nulls(3),
    }
    nan = np.nan
    expected = {
        "int": [0, nan, 7],
        "big": [2.0**64, 0, nan],
        "bool": [1, nan, 0],
        "edge": [-LARGEST, LARGEST, nan],
        "half": [1.5, 0, -2],
        "decimal": [19.99, nan, -0.01],
        "ms": [1e9, nan, 1e9],
        "ns": [1e9, nan, 1e9],
        "date": [86400, nan, -86400],
        "wait": [60, nan, 0],
        "nothing": [nan] * 3,
    }
    table["y"] = [0, 1, 2]
    for source in (table, parquet_of(table)):
        found = read_with_zarr(store_of(source))
        assert_same(found, {name: np.float32(values) for name, values in expected.items()})


def test_files_are_matched_by_name_and_widened(store_of, parquet_of, caplog):
    first = {"a": pa.array([1], pa.int32()), "b": pa.nulls(1), "pet": ["cat"], "y": [0]}
    pets = pa.DictionaryArray.from_arrays([0], ["dog", "cat"])
    second = {"y": [1], "c": [9], "pet": pets, "b": [0.5], "a": [2.5]}
    empty = pa.table({"a": pa.array([], pa.string())})
    found = read_with_zarr(store_of([parquet_of(empty), parquet_of(first), parquet_of(second)]))
    assert_same(found, {"a": [1, 2.5], "b": [np.nan, 0.5], "pet": ["cat", "dog"], "c": [np.nan, 9]})
    assert "Some files lack 'c'" in caplog.text


def test_a_file_with_none_of_a_groups_columns_still_counts_its_rows(store_of, parquet_of):
    store = store_of([parquet_of({"y": [0, 1]}), parquet_of({"x": [5], "y": [1]})])
    assert_same(read_with_zarr(store), {"x": [np.nan, np.nan, 5]})


def test_numbers_as_categories_match_across_types(store_of, parquet_of):
    columns = [
        [1, 2**53 + 1],
        [1.0, 2.5],
        [Decimal("1.00"), Decimal("2.50")],
        [np.nan, -0.0],
        [True, False],
    ]
    store = store_of([parquet_of({"k": k, "y": [0, 1]}) for k in columns], categorical=["k"])
    assert read_with_zarr(store)["k"] == [
        "1",
        str(2**53 + 1),
        "1",
        "2.5",
        "1",
        "2.5",
        None,
        "0",
        "1",
        "0",
    ]


@pytest.mark.parametrize(
    "convert",
    [
        lambda table: table.to_reader(max_chunksize=2),
        lambda table: table.to_pandas().set_axis([7, 3, 5]),
        lambda table: table.to_pandas().astype({"t": "category"}),
        lambda table: pl.from_arrow(table),
        lambda table: pl.from_arrow(table).cast({"t": pl.Categorical}),
        lambda table: duckdb.from_arrow(table),
    ],
)
def test_arrow_streams(convert, store_of):
    table = pa.table({"x": [1.5, None, 0], "t": ["b", "a", None], "y": [0, 1, 0]})
    assert_same(
        read_with_zarr(store_of(convert(table))), {"x": [1.5, np.nan, 0], "t": ["b", "a", None]}
    )


def test_declared_categories_of_numbers_stay_categories(store_of, parquet_of):
    frame = pd.DataFrame({"k": pd.Categorical([30, 10]), "y": [0, 1]})
    for source in (frame, pa.table(frame), parquet_of(frame)):
        assert read_with_zarr(store_of(source))["k"] == ["30", "10"]


def test_a_frames_unwanted_columns_are_not_converted(store_of):
    frame = pd.DataFrame({"mixed": [1, "a"], 7: pd.array([None, 2]), "y": [0, 1]})
    assert_same(read_with_zarr(store_of(frame, exclude=["mixed"])), {"7": [np.nan, 2]})
    with pytest.raises(ValueError, match="'mixed'"):
        store_of(frame, features=["mixed"])


def test_matrices_of_any_layout(store_of):
    matrix = np.arange(12).reshape(4, 3)
    expected = {f"f{at}": matrix[:, at] for at in range(3)}
    for variant in (matrix, np.asfortranarray(matrix), matrix.astype(">f8"), matrix.astype("f2")):
        assert_same(read_with_zarr(store_of(variant, label=pd.Series(list("abab")))), expected)
    masked = read_with_zarr(store_of(np.ma.masked_equal(matrix, 3), label=[0, 1, 0, 1]))
    np.testing.assert_array_equal(masked["f0"], [0, np.nan, 6, 9])


def test_a_wide_stream_that_spills_gives_the_same_store(store_of, tune, monkeypatch):
    def temporary_file(*arguments, make=tempfile.TemporaryFile, **options):
        spilled.append(make(*arguments, **options))
        return spilled[-1]

    tune(block_size=4096)
    table, spilled = pa.Table.from_batches(batches("mixed", 4400, 70)), []
    expected = read_with_zarr(store_of(table, label="label"))
    monkeypatch.setattr(tempfile, "TemporaryFile", temporary_file)
    store_of(table.to_reader(600), label="label")
    assert not spilled
    # The threads use the limit up, and leave no room for whole blocks.
    store = store_of(table.to_reader(600), label="label", memory_limit="80MiB", threads=64)
    assert spilled
    assert_same(read_with_zarr(store), expected)


def test_rows_without_a_label_are_dropped_from_every_column(store_of, parquet_of, tune):
    tune(block_size=1024)
    rows = 2200
    labels = np.where((np.arange(rows) < 1024) | (np.arange(rows) % 3 == 0), np.nan, 1)
    table = {"x": np.arange(rows), "t": np.arange(rows).astype(str), "y": labels}
    for source in (table, parquet_of(table)):
        found = read_with_zarr(store_of(source, drop_missing_labels=True))
        assert_same(found, {name: table[name][labels == 1] for name in "xt"})


def test_an_unsupported_column_is_named_and_left_out(store_of, caplog):
    tags = pa.array([[("a", 1)]], pa.map_(pa.string(), pa.int8()))
    assert store_of({"x": [1], "tags": tags, "y": [0]}).feature_names == ["x"]
    assert "'tags' is left out" in caplog.text
