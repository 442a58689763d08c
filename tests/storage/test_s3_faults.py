"""An S3 server that fails, or that gives times with more digits in a listing."""

import itertools
import pickle
import secrets
import time

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import fs

import ooc_boost as ob
from ooc_storage.fs.paths import AnyPath
from tests.buckets import Bucket


@pytest.fixture
def bucket(gateway):
    return Bucket(gateway.port, secrets.token_hex(8))


@pytest.mark.parametrize("method", ["HEAD", "GET"])
def test_a_pickled_path_keeps_its_retries(method, gateway, bucket):
    bucket.put("0.parquet", {"x": [1]})
    file = pickle.loads(pickle.dumps(AnyPath.find(bucket.url("0.parquet"))))
    statuses = iter([503] * 4)
    gateway.refusal = lambda request: next(statuses, None) if request.method == method else None
    assert file.read(0, 4) == b"PAR1"
    assert not list(statuses)


def test_reads_that_are_shorter_than_the_servers_error_are_retried(gateway, bucket):
    """A constant column takes a few bytes, in a Parquet file and in a store."""
    bucket.put("0.parquet", {"x": [1] * 9, "y": [2] * 9})
    statuses = itertools.cycle([503, None])
    gateway.refusal = lambda r: next(statuses) if r.method == "GET" and r.key else None
    store = ob.build_store(bucket.url("0.parquet"), bucket.url("store"), label="y", threads=1)
    store.verify(threads=1)
    assert store.rows == 9


def test_an_open_object_tells_its_version(bucket):
    bucket.put("0.parquet", {"x": [1]})
    file = AnyPath.find(bucket.url("0.parquet"))
    with file.system.open_input_file(file.path) as opened:
        etag = opened.metadata()["ETag"].decode()
    assert etag == bucket.client.head_object(Bucket=bucket.name, Key="0.parquet")["ETag"]


def test_an_option_that_only_a_url_can_set_is_kept(bucket):
    url = bucket.url("a") + "&tls_verify_certificates=false"
    assert AnyPath.named(url).system == fs.FileSystem.from_uri(url)[0]


def test_a_file_is_the_same_in_a_listing_and_on_its_own(gateway, bucket, tmp_path):
    gateway.lists_milliseconds = True
    x = np.random.default_rng(0).random(50_000)  # Too large to be compared by content alone.
    bucket.put("t/0.parquet", {"x": x, "y": x})
    next_second = int(time.time()) + 1
    paths = [bucket.url("t"), bucket.url("t/0.parquet")]
    for name, (first, second) in {"a": paths, "b": paths[::-1]}.items():
        ob.build_store(first, tmp_path / name, label="y")
        assert ob.build_store(second, tmp_path / name, label="y", append=True).rows == len(x)
    # The new file has the same size and end, so only its second can tell them apart.
    time.sleep(max(0, next_second + 0.01 - time.time()))
    bucket.put("t/0.parquet", {"x": x[::-1], "y": x})
    with pytest.raises(ob.OocBoostError, match="have changed"):
        ob.build_store(paths[1], tmp_path / "a", label="y", append=True)


def test_a_manifest_whose_upload_fails_leaves_the_store_as_it_was(gateway, bucket):
    """A manifest of over 10 MiB is uploaded in pieces, and the first request for that fails."""
    url = bucket.url("store")
    ob.build_store(pa.table({"x": [1], "y": [1]}), url, label="y")
    before = bucket.files()
    long_name = "n" * (11 << 20)
    gateway.refusal = lambda request: 403 if request.query.startswith("uploads") else None
    with pytest.raises(ob.OocBoostError, match="ACCESS_DENIED"):
        ob.build_store(pa.table({long_name: [1, 2], "y": [1, 2]}), url, label="y", overwrite=True)
    assert ob.open_store(url).rows == 1
    assert bucket.files() == before


def test_an_object_of_several_pieces_is_copied_without_a_copy_request(gateway, bucket):
    content = np.random.default_rng(0).bytes(11 << 20)
    folder = AnyPath.of(bucket.url("t"))
    with (folder / "a").writing() as stream:
        stream.write(content)
    gateway.refusal = lambda request: 400 if request.is_copy else None
    (folder / "a").copy_to(folder / "b")
    assert (folder / "b").read_bytes() == content
