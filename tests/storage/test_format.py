"""What format 2 stores, read back by zarr alone, and how much disk it takes."""

from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import ooc_boost as ob
from bench_data.tables import write_table
from ooc_boost.store import blocks_of
from ooc_storage import ReadMeter
from tests.store_format import exact_labels, read_with_zarr
from tests.support import assert_same, transformed, trees_in

ROWS = 6000  # Enough for a column of distinct values to be stored plain.


def columns_of_every_form(random, rows=ROWS):
    normal = random.normal(size=rows).astype(np.float32)
    return {
        "distinct": normal,
        "leaping": normal * np.float32(10) ** random.integers(-35, 35, rows).astype(np.float32),
        "dense": (1 + random.permutation(rows) * 2.0**-23).astype(np.float32),
        "heavy value": np.where(random.random(rows) < 0.3, 0.5, normal),
        "zeros and gaps": np.where(normal > 1, 0, np.where(normal < -2, np.nan, normal)),
        "few": np.round(normal * 3),
        "rare": np.where(random.random(rows) < 0.01, normal, 0),
        "constant": np.full(rows, -3.0),
        "absent": np.full(rows, np.nan),
    }


@pytest.mark.parametrize("seed", range(2))
def test_every_form_of_column_comes_back(seed, store_of):
    columns = columns_of_every_form(np.random.default_rng(seed))
    store = store_of(columns | {"y": np.zeros(ROWS)})
    assert_same(read_with_zarr(store), columns)
    assert_same(transformed(store, store), columns)


def test_whole_numbers_and_times_are_exact(store_of):
    seconds = [1_700_000_003, None, 1_700_000_001, -9_000_000_001, 1_700_000_002]
    exact = {
        "int64": [2**63 - 1, -(2**63), None, 2**53 + 1, 0],
        "uint64": [2**64 - 1, 2**64 - 2, 2**63 + 5, None, 7],
        "int32": [20240103, 20240101, 20240102, 0, 0],
        "double": [10**9 + 3, 10**9 + 1, None, 5, 10**9 + 2],
        "ns": [None if at is None else at * 10**9 + at % 7 for at in seconds],
        "ms": [None if at is None else at * 10**9 + 10**6 for at in seconds],
    }
    table = {name: pa.array(exact[name], name) for name in ("int64", "uint64", "int32", "double")}
    table["ns"] = pa.array(exact["ns"], pa.timestamp("ns", "Asia/Tokyo"))
    table["ms"] = pa.array(exact["ms"], pa.timestamp("ns")).cast(pa.timestamp("ms"))
    table["date"] = [date(9999, 12, 31), date(2025, 6, 1), None, date(1970, 1, 1), date(1, 1, 1)]
    days = [None if day is None else (day - date(1970, 1, 1)).days for day in table["date"]]
    exact["date"] = [None if day is None else day * 86_400 * 10**9 for day in days]
    labels = [1e9 + 0.25, 0.1, 3, -1e-3, 2**53]
    store = store_of(table | {"y": pa.array(labels, pa.float64())})
    assert read_with_zarr(store, exact=True) == exact
    assert [label + rest for label, rest in exact_labels(store)] == labels


def test_a_summary_ranks_values_as_the_rows_do(store_of):
    columns = columns_of_every_form(np.random.default_rng(0))
    summary = blocks_of(store_of(columns | {"y": np.zeros(ROWS)})).summaries(ReadMeter())((0, 0))
    for at, column in enumerate(columns.values()):
        own = slice(*summary.bounds[at : at + 2])
        values, counts = summary.values[own], summary.counts[own]
        present = np.sort(column[~np.isnan(column)].astype(np.float32))
        assert counts.sum() == len(present)
        ranks = (np.cumsum(counts) - counts).astype(int)
        np.testing.assert_array_equal(present[ranks], values)
        true_counts = present.searchsorted(values, "right") - present.searchsorted(values)
        assert np.all((counts == true_counts) | (counts <= np.ceil(len(present) / 1024)))


@pytest.mark.parametrize("condition", [None, "row>=5000"])
def test_cuts_come_from_the_summaries(condition, store_of, streamed, saved, tune):
    tune(block_size=4096)
    x = np.random.default_rng(0).lognormal(size=(8, 17 * 4096 + 5000)).astype(np.float32)
    table = {f"x{at}": column for at, column in enumerate(x)} | {"row": np.arange(x.shape[1])}
    store = store_of(table | {"y": x[0].argsort().argsort()}, keep=["row"])
    rows = store.filter(condition) if condition else store
    model, _ = streamed({"max_depth": 12, "eta": 1, "lambda": 0, "gamma": 1e6}, rows, 1)
    (tree,) = trees_in(saved(model))
    splits = zip(
        tree["split_indices"], tree["split_conditions"], tree["left_children"], strict=True
    )
    cuts = sorted({cut for feature, cut, left in splits if feature == 0 and left != -1})
    shares = np.sort(x[0, -rows.rows :]).searchsorted(cuts) / rows.rows
    np.testing.assert_allclose(shares, np.arange(1, 256) / 256, atol=0.5 / 256)
    # With more bins than the summaries serve, the tiles are read once more.
    reads = [streamed({"max_bin": bins}, rows, 0)[1].bytes_read for bins in (255, 257)]
    assert reads[0] < 0.8 * reads[1]


def test_a_fingerprint_goes_by_the_content_alone(store_of, tune):
    columns = columns_of_every_form(np.random.default_rng(0)) | {"y": np.zeros(ROWS)}
    first = blocks_of(store_of(columns)).fingerprint
    tune(compresses=False, pack_bytes=1)
    assert blocks_of(store_of(columns)).fingerprint == first
    columns["few"][[0, 1]] += [1, -1]
    assert blocks_of(store_of(columns)).fingerprint != first


@pytest.mark.parametrize("shape", ["higgs", "clicks"])
def test_a_store_is_a_few_files_of_about_its_parquets_size(shape, store_of, tmp_path):
    source = write_table(tmp_path / "table.parquet", shape, 200_000)
    store = store_of(source, label="label")
    files = [file for file in store.path.rglob("*") if file.is_file()]
    assert len(files) <= 12
    assert sum(file.stat().st_size for file in files) < 1.1 * source.stat().st_size


def test_the_flights_take_about_their_parquets_size(shared_data, store_of, tmp_path):
    flights = pq.read_table(shared_data / "real" / "flights-3m.parquet")[: 1 << 20]
    pq.write_table(flights, tmp_path / "snappy.parquet")
    store = store_of(tmp_path / "snappy.parquet", label="delay")
    assert store.info()["bytes"] < 1.1 * (tmp_path / "snappy.parquet").stat().st_size
    assert ob.open_store(store.path).rows == 1 << 20
