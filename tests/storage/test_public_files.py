"""The Parquet format's own test files, and folders that Spark, pandas, Polars and DuckDB wrote."""

import csv
import datetime as dt
import shutil
import tarfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import ooc_boost as ob
from ooc_storage import open_source
from ooc_storage.runtime.resources import Resources
from tests.store_format import read_with_zarr
from tests.support import assert_same, transformed

NAN = np.nan
NEW_YEAR = dt.datetime(2020, 1, 1, tzinfo=dt.UTC).timestamp()
ODD_KEY = "x/y=z %:+"
INT96_MICROSECONDS = [1704141296123456, 1704070800000000, 253402225200000000, 1735599600000000]
INT96_MICROSECONDS += [NAN, 9089380393200000000]


def values_by_pyarrow(table):
    """What the docs promise for each type, worked out from Python's own values."""
    while any(pa.types.is_struct(field.type) for field in table.schema):
        table = table.flatten()
    expected = {}
    for name, column in zip(table.column_names, table.columns, strict=True):
        if pa.types.is_map(column.type) or pa.types.is_fixed_size_binary(column.type):
            continue
        values = column.to_pylist()
        if pa.types.is_list(column.type):
            expected[name] = [NAN if v is None else len(v) for v in values]
        elif pa.types.is_binary(column.type):
            expected[name] = [
                v if v is None else v.decode(errors="backslashreplace") for v in values
            ]
        elif pa.types.is_string(column.type):
            expected[name] = values
        elif pa.types.is_timestamp(column.type):
            expected[name] = np.float32([v.replace(tzinfo=dt.UTC).timestamp() for v in values])
        else:
            expected[name] = np.float32([NAN if v is None else float(v) for v in values])
    return expected


def test_every_file_of_parquet_testing_gives_pyarrows_values(shared_data, store_of, tmp_path):
    originals = sorted((shared_data / "parquet-testing").glob("*.parquet"))
    (folder := tmp_path / "y=1").mkdir()  # The files have no label, so their folder gives one.
    refused = {}
    for original in originals:
        file = shutil.copy(original, folder)
        if original.stem == "int96_from_spark":
            expected = {"a": np.float32(np.array(INT96_MICROSECONDS) / 1e6)}
        else:
            expected = values_by_pyarrow(pq.ParquetFile(file).read())
        try:
            store = store_of(file)
        except ob.OocBoostError as error:
            refused[original.stem] = str(error)[:12]
            continue
        assert_same(read_with_zarr(store), expected)
        assert_same(transformed(store, file), expected)
        if (listed := original.with_name(f"{original.stem}_expect.csv")).exists():
            rows = list(csv.reader(listed.read_text().splitlines()))[1:]
            for found, texts in zip(expected.values(), zip(*rows, strict=True), strict=True):
                if isinstance(found, list):
                    assert [value or "" for value in found] == list(texts)
                else:
                    np.testing.assert_array_equal(
                        found, np.float32([float(t or NAN) for t in texts])
                    )
    assert len(originals) == 46
    assert refused == {
        "column_chunk_key_value_metadata": "There are no",
        "fixed_length_byte_array": "No column of",
    }


@pytest.fixture(scope="module")
def folders(shared_data, tmp_path_factory):
    labelled = tmp_path_factory.mktemp("folders") / "label=1"
    with tarfile.open(shared_data / "parquet-folders.tar.gz") as archive:
        archive.extractall(labelled, filter="data")
    return labelled / "parquet-folders"


PARTITIONED = {"x": [2, 4, 5, 1, 0, 3], "k": ["", "007", "NULL", None, "a", ODD_KEY + "é"]}
RIGHT_VALUES = {
    "duckdb_partitioned": PARTITIONED,
    "duckdb_types": {
        **{"lit": [1.5], "n": [NAN], "f": [NAN], "total": [3], "e": ["b"]},
        **{"u": ["00000000-0000-0000-0000-000000000001"], "j": ["{}"]},
        **{"t": [2**63 / 1e6], "dd": [2**31 * 86_400]},
    },
    "fastparquet_hive": {"x": [1, NAN], "k": ["a", "b"]},
    "pandas_all_nan_string": {"s": [None, None, "a", "b"]},
    "pandas_all_null": {"s": [None, None, "a", "b"]},
    "pandas_categories": {"c": ["b", "c", "c", "a", *(f"v{at}" for at in range(200))]},
    "pandas_float_width": {"x": [0.1, 0.1]},
    "pandas_index": {"y": [0, 0, 0, 0, 1, 1]},
    "pandas_int_category": {"c": ["10", "20", "10"]},
    "pandas_int_double": {"x": [1, 2, 1.5, NAN]},
    "pandas_named_index": {"y": [0, 1, 0]},
    "pandas_partitioned": PARTITIONED,
    "pandas_partitioned_int_null": {"x": [0, 2, 1], "k": [1, 2, NAN]},
    "pandas_string_kinds": {"s": list("abcd")},
    "pandas_time_units": {"t": [NEW_YEAR] * 3},
    "pandas_written_twice": {"x": [1, 1], "k": ["a", "a"]},
    "pandas_zero_rows": {"x": [1], "s": ["a"]},
    "polars_partitioned": PARTITIONED,
    "polars_types": {
        **{"s": ["a", None], "c": ["a", "b"], "e": ["b", "b"]},
        **{"n": [NAN, NAN], "f": [NAN, NAN], "u": [1, 2**63]},
    },
    "spark_partitioned": {"x": [4, 5, 1, 2, 0, 3], "k": ["007", "NULL", None, None, "a", ODD_KEY]},
    "spark_summary": {"id": [0, 1, 2]},
    "spark_typed_keys": {
        **{"x": [0, 1], "d": [1, 2.5]},
        **{"_t": [NEW_YEAR + 10.5 * 3600, NEW_YEAR + 86_400], "b": [1, 0]},
    },
    "spark_types": {
        **{"t": [NEW_YEAR], "far": [253_402_214_400], "ntz": [NEW_YEAR], "lit": [1.5]},
        **{"big": [1.5], "b": [1], "s": ["a"], "f": [NAN]},
    },
    "spark_vector_types": {f"features.{at}": [at + 1, at == 4] for at in range(5)},
    "spark_zero_row_part": {"id": [4, 5]},
}
DELTA_TABLE = "delta_overwritten"
REFUSALS = {
    "duckdb_zero_rows": "There are no rows",
    "pandas_columns_drift": "spelled 'a' in .*0.parquet' but 'A' in .*2.parquet'",
    "pandas_failed_write": "0.parquet' as Parquet",
    "polars_int128": "0.parquet'.*Cast that column",
    "polars_zero_rows": "There are no rows",
    "spark_empty_partitioned": "no Parquet file",
}


def test_every_folder_has_a_case(folders):
    assert {folder.name for folder in folders.iterdir()} == {*RIGHT_VALUES, *REFUSALS, DELTA_TABLE}


@pytest.mark.parametrize("name", RIGHT_VALUES)
def test_a_folder_gives_its_values_to_build_predict_and_evaluate(name, folders, store_of):
    expected = {
        column: values if any(isinstance(v, str) for v in values) else np.float32(values)
        for column, values in RIGHT_VALUES[name].items()
    }
    store = store_of(folders / name, label="label")
    assert_same(dict(sorted(read_with_zarr(store).items())), dict(sorted(expected.items())))
    assert_same(transformed(store, folders / name), read_with_zarr(store))
    model = ob.train({"objective": "reg:squarederror", "base_score": 4}, store, 0)
    assert model.evaluate(folders / name) == {"rmse": 3}


@pytest.mark.parametrize("name", REFUSALS)
def test_a_folder_that_cannot_be_read_is_refused(name, folders, store_of):
    with pytest.raises(ob.OocBoostError, match=REFUSALS[name]):
        store_of(folders / name, label="label")


def test_a_delta_table_with_a_checkpoint_has_only_its_present_rows(folders):
    source, _ = open_source(folders / DELTA_TABLE, Resources.resolve())
    assert [batch.to_pydict() for batch in source.batches(["x"], 10)] == [{"x": [4, 5]}]


def test_columns_drift_by_name(folders, store_of, caplog):
    store = store_of(str(folders / "pandas_columns_drift" / "[01].parquet"), label="label")
    assert_same(read_with_zarr(store), {"a": [1, 10], "b": [2, 20], "c": [NAN, 30]})
    assert "Some files lack 'c'" in caplog.text
