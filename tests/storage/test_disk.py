import ctypes
import errno
import fcntl
import os
import sys
from contextlib import suppress
from os import fsync  # The real one: the tests replace `os.fsync`.

import numpy as np
import pytest

from ooc_storage.errors import StorageError
from ooc_storage.format.spans import is_in_page_cache
from ooc_storage.fs.files import replacing


@pytest.mark.skipif(not hasattr(os, "RWF_NOWAIT"), reason="it is what the probe is checked against")
def test_the_page_cache_is_probed_on_a_python_that_lacks_the_flag(tmp_path, monkeypatch):
    files = [tmp_path / str(number) for number in range(40)]
    for path in files:
        path.write_bytes(bytes(2**16))
    with files[0].open("rb") as file:
        try:
            os.preadv(file.fileno(), [bytearray(1)], 0, os.RWF_NOWAIT)
        except OSError:
            pytest.skip("this file system cannot tell")
    monkeypatch.delattr(os, "RWF_NOWAIT")
    assert all(is_in_page_cache(str(path), 2**15) for path in files)
    assert not is_in_page_cache(str(files[0]), 2**16)
    assert not is_in_page_cache(str(tmp_path / "absent"), 0)

    for path in files:
        with path.open("rb") as file:
            fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    # A probe starts a read, which a quick disk may finish before it answers.
    assert not all(is_in_page_cache(str(path), 2**15) for path in files)


def test_only_a_lasting_store_is_flushed_while_it_is_built(parquet_of, new_path, cli, monkeypatch):
    def sync_file_range(handle, *arguments):
        begun.append(os.fstat(handle).st_ino)
        if sys.platform == "linux":
            assert ctypes.CDLL(None)["sync_file_range"](handle, *arguments) == 0

    begun = []
    # A property, since a loaded library keeps the functions that were looked up in it.
    in_any_library = property(lambda _: sync_file_range)
    monkeypatch.setattr(ctypes.CDLL, "sync_file_range", in_any_library, raising=False)
    table = parquet_of(dict(zip("xy", np.random.default_rng(0).random((2, 70_000)), strict=True)))
    outcome = cli("train", table, "--label", "y", "--rounds", 1, "-o", new_path(".json"))
    assert (outcome.status, begun) == (0, [])

    store = new_path()
    assert cli("build", table, "--label", "y", "-o", store).status == 0
    large = [path for path in store.rglob("c.0") if path.stat().st_size >= 2**17]
    assert large
    assert set(begun) == {path.stat().st_ino for path in large}


@pytest.fixture
def full_syncs(monkeypatch):
    """Gives the system macOS's `F_FULLFSYNC`, and lists the inodes that it is asked for."""
    inodes = []
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", lambda handle, _: inodes.append(os.fstat(handle).st_ino))
    return inodes


def test_macos_is_asked_to_empty_the_drives_cache(full_syncs, store_of):
    store = store_of({"x": [1], "y": [1]}).path
    data_then_manifest_then_its_name = [store, store / "zarr.json", store]
    assert full_syncs == [path.stat().st_ino for path in data_then_manifest_then_its_name]


@pytest.mark.parametrize(("number", "content"), [(errno.ENOTSUP, "new"), (errno.EIO, "old")])
def test_only_a_full_sync_that_is_unsupported_may_fail(
    number, content, full_syncs, tmp_path, monkeypatch
):
    def fail(*_):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(fcntl, "fcntl", fail)
    (tmp_path / "model").write_text("old")
    with suppress(StorageError), replacing(tmp_path / "model") as draft:
        draft.write_text("new")
    assert (tmp_path / "model").read_text() == content
