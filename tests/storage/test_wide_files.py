"""Making a reader of a Parquet file takes time for each column, so a build must make few."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import ooc_boost as ob


def test_a_wide_file_is_not_opened_for_each_column_group(parquet_of, store_of, saved, monkeypatch):
    values = np.random.default_rng(0).normal(size=(1000, 50)).astype(np.float32)
    table = pa.table({f"x{at}": column for at, column in enumerate(values)} | {"y": values[-1]})
    file = parquet_of(table)
    readers = []

    class CountedFile(pq.ParquetFile):
        def __init__(self, *arguments, **keywords):
            super().__init__(*arguments, **keywords)
            readers.append(self)

    monkeypatch.setattr(pq, "ParquetFile", CountedFile)
    from_file = store_of(file, label="y", threads=2)
    assert 1 <= len(readers) <= 4  # It has 32 column groups.
    from_memory = store_of(table, label="y")
    first, second = (saved(ob.train({}, store, 1)) for store in (from_file, from_memory))
    assert first.read_bytes() == second.read_bytes()
