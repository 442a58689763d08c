"""A Polars LazyFrame gives the rows of its query, by way of scratch."""

import gc
import os
from datetime import date

import numpy as np
import polars as pl
import pytest

import ooc_boost as ob
from ooc_storage import open_source
from ooc_storage.errors import InputError, MemoryLimitError
from ooc_storage.runtime import budget
from ooc_storage.runtime.resources import Resources
from ooc_storage.sources.in_memory import lazy_frames
from tests.store_format import read_with_zarr
from tests.support import assert_same

ROWS = 30_000  # Several of Polars' batches.


@pytest.fixture
def query():
    number = pl.col("x")
    return (
        pl.LazyFrame({"x": np.arange(ROWS)})
        .filter(number % 3 > 0)
        .with_columns(
            text=(number % 5).cast(pl.String),
            category=(number // 9000).cast(pl.String).cast(pl.Categorical),
            pair=pl.struct(half=number / 2, day=date(2024, 1, 2)),
            nothing=None,
            y=number % 2,
        )
    )


def test_a_lazy_frame_gives_the_store_and_predictions_of_its_result(query, store_of, monkeypatch):
    monkeypatch.setattr(lazy_frames, "_ROW_GROUP_BYTES", 1 << 19)
    result = query.collect()
    store = store_of(query)
    assert_same(read_with_zarr(store), read_with_zarr(store_of(result)))
    model = ob.train({}, store, 2)
    np.testing.assert_array_equal(model.predict(query), model.predict(result))
    assert len(model.predict(query.head(0))) == 0


def test_scratch_and_settings_are_as_before_after_use_and_after_an_error(query, tmp_path):
    scratch = tmp_path / "key=value"
    scratch.mkdir()
    resources = Resources.resolve(scratch=scratch)
    settings = pl.Config.state(), set(os.environ)
    source, _ = open_source(query, resources)
    assert "key" not in source.columns
    assert os.listdir(scratch)
    del source
    gc.collect()
    with pytest.raises(InputError, match=r"Reading the LazyFrame failed: .*conversion"):
        open_source(query.with_columns(pl.col("x").cast(pl.Int8)), resources)
    assert not os.listdir(scratch)
    assert (pl.Config.state(), set(os.environ)) == settings


def test_a_query_that_passes_the_limit_is_stopped(query, monkeypatch):
    resources = Resources.resolve(memory_limit="1GiB")
    batches = []

    def grow(batch):
        batches.append(batch)
        return batch

    def memory():
        return resources.memory.ceiling + 1 if batches else 0

    monkeypatch.setattr(lazy_frames, "resident_memory", memory)
    monkeypatch.setattr(budget, "memory_in_use", memory)
    with pytest.raises(MemoryLimitError, match=r"The query of the LazyFrame needs.*sink_parquet"):
        open_source(query.map_batches(grow), resources)
