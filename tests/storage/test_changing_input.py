"""A file that changes while it is read is an error, and never a mix of its two versions."""

import io
import os

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import ooc_boost as ob
from tests.buckets import Bucket

X = np.arange(1000.0)


def parquet_bytes(values):
    """Any order of the same values gives a file of the same size, with the same footer."""
    file = io.BytesIO()
    pq.write_table(pa.table({"x": values, "y": values}), file, compression="none")
    return file.getvalue()


def rename_over(path):
    times = path.stat()
    (other := path.with_name(".new")).write_bytes(parquet_bytes(X[::-1]))
    os.utime(other, ns=(times.st_atime_ns, times.st_mtime_ns))
    other.replace(path)


def overwrite(path):
    path.write_bytes(parquet_bytes(X[::-1]))


def shorten(path):
    path.write_bytes(parquet_bytes(X[:9]))


@pytest.fixture
def when_reading(monkeypatch):
    """Calls a function once, just as the column `x` is first read."""
    read = pq.ParquetFile.iter_batches

    def arrange(change):
        waiting = [change]

        def iter_batches(self, rows, groups, columns, **options):
            if "x" in columns and waiting:
                waiting.pop()()
            return read(self, rows, groups, columns, **options)

        monkeypatch.setattr(pq.ParquetFile, "iter_batches", iter_batches)

    return arrange


@pytest.mark.parametrize("change", [rename_over, overwrite, shorten])
@pytest.mark.parametrize("command", ["build", "train", "predict", "evaluate"])
def test_a_local_file(command, change, when_reading, cli, store_of, saved, tmp_path):
    (folder := tmp_path / "table").mkdir()
    for name in ("first", "last"):
        (folder / f"{name}.parquet").write_bytes(parquet_bytes(X))
    model = saved(ob.train({}, store_of(folder), 1))
    output = tmp_path / "output"
    arguments = {
        "build": [folder, "--label", "y", "-o", output],
        "train": [folder, "--label", "y", "--rounds", 1, "-o", output],
        "predict": [model, folder, "-o", output],
        "evaluate": [model, folder],
    }
    when_reading(lambda: change(folder / "last.parquet"))
    outcome = cli(command, *arguments[command])
    assert outcome.status == 1
    assert "last.parquet' changed while it was being read" in outcome.err
    assert not output.exists()
    assert cli(command, *arguments[command]).status == 0


def test_an_object_at_a_url(gateway, when_reading, store_of):
    def put(name, values):
        bucket.client.put_object(Bucket=bucket.name, Key=f"t/{name}", Body=parquet_bytes(values))

    bucket = Bucket(gateway.port, "changing")
    put("first.parquet", X)
    put("last.parquet", X)
    when_reading(lambda: put("last.parquet", X[::-1]))
    with pytest.raises(ob.OocBoostError, match=r"last\.parquet' changed while"):
        store_of(bucket.url("t"))
