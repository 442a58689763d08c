"""Replacing a folder of predictions, when a server, a disk or a worker fails."""

import errno
import itertools
import os
import secrets
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import ooc_boost as ob
from ooc_storage.fs import part_folders
from ooc_storage.fs.paths import AnyPath
from tests.buckets import Bucket
from tests.clusters import BLOCK

ROWS = 2 * BLOCK
OLD = [-1.0, -2.0, -3.0]
OLD_FILES = {f"part-0000{n}.ooc-boost.parquet": {"prediction": [OLD[n]]} for n in range(3)}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    path = tmp_path_factory.mktemp("source") / "t.parquet"
    table = pa.table({"x": np.arange(ROWS) % 100, "y": np.arange(ROWS) % 100 // 10})
    pq.write_table(table, path, row_group_size=BLOCK)
    return path


@pytest.fixture(scope="module")
def model(source):
    return ob.train({}, ob.build_store(source, source.with_name("store"), label="y"), 1)


@pytest.fixture
def bucket(gateway):
    """It holds three parts of older predictions in `scores`."""
    bucket = Bucket(gateway.port, secrets.token_hex(8))
    for name, columns in OLD_FILES.items():
        bucket.put(f"scores/{name}", columns)
    bucket.put("scores/_SUCCESS")
    return bucket


@pytest.fixture
def folder(folder_of):
    """The same on a disk."""
    folder = folder_of(OLD_FILES)
    (folder / "_SUCCESS").touch()
    return folder


def finished(folder):
    assert (folder / "_SUCCESS").exists()
    return pq.read_table(folder)["prediction"].to_pylist()


def test_the_old_predictions_stay_if_a_part_cannot_be_copied(
    workers, gateway, bucket, model, source, new_path
):
    def refuse_second_part(request):
        if request.method == "PUT" and request.key.startswith("scores/part-00001"):
            return 403

    before = bucket.files()
    gateway.refusal = refuse_second_part
    with pytest.raises(ob.OocBoostError, match="ACCESS_DENIED"):
        model.predict_to_parquet(source, bucket.url("scores"), client=workers(1))
    assert bucket.files() == before
    assert finished(bucket.download(new_path()) / "scores") == OLD


def test_a_part_that_is_too_large_for_a_copy_request_still_arrives(
    workers, gateway, bucket, model, source, new_path
):
    gateway.refusal = lambda request: 400 if request.is_copy else None
    model.predict_to_parquet(source, bucket.url("scores"), client=workers(1))
    assert finished(bucket.download(new_path()) / "scores") == model.predict(source).tolist()
    assert len(bucket.files()) == 3


def test_workers_outlast_a_run_of_503s(workers, gateway, bucket, model, source, new_path):
    statuses = iter([503] * 5)
    gateway.refusal = lambda request: next(statuses, None) if request.method == "PUT" else None
    model.predict_to_parquet(source, bucket.url("scores"), client=workers(1))
    assert not list(statuses)
    assert finished(bucket.download(new_path()) / "scores") == model.predict(source).tolist()


def write_part(draft, number, values):
    with part_folders.new_part(draft.folder) as (file_name, sink):
        pq.write_table(pa.table({"prediction": values}), sink)
    draft.accept(number, file_name)


def publish(output, values):
    with part_folders.replacing_folder(output) as draft:
        for number, value in enumerate(values):
            write_part(draft, number, [value])


def test_an_outage_at_any_step_leaves_a_whole_output_and_no_marked_mix(gateway, bucket, new_path):
    """An outage that lasts is also what the bucket sees of a killed client."""
    output = AnyPath.of(bucket.url("scores"))
    mixes = 0
    for allowed in itertools.count():
        publish(output, OLD[:2])
        statuses = itertools.chain([None] * allowed, itertools.repeat(403))

        def fail_from_then_on(request, statuses=statuses):
            is_published = request.key.startswith(("scores/part", "scores/_SUCCESS"))
            return next(statuses) if is_published and request.method in ("PUT", "DELETE") else None

        gateway.refusal = fail_from_then_on
        try:
            publish(output, [1.0, 2.0])
            break
        except ob.OocBoostError:
            gateway.refusal = lambda request: None
        scores = bucket.download(new_path()) / "scores"
        values = set(pq.read_table(scores)["prediction"].to_pylist())
        assert values >= {-1, -2} or values >= {1, 2}
        if len(values) > 2:
            mixes += 1
            assert not (scores / "_SUCCESS").exists()
            with pytest.raises(ob.OocBoostError, match="more than one run"):
                ob.build_store(bucket.url("scores"), new_path(), label="prediction")
    assert mixes == 3
    assert finished(bucket.download(new_path()) / "scores") == [1, 2]


@pytest.mark.parametrize("is_remote", [False, True])
def test_a_lost_worker_cannot_cut_a_finished_part_short(is_remote, bucket, folder, new_path):
    output = AnyPath.of(bucket.url("scores") if is_remote else folder)
    with part_folders.replacing_folder(output) as draft:
        with part_folders.new_part(draft.folder) as (_, late):
            write_part(draft, 0, [1.0, 2.0])
            pq.write_table(pa.table({"prediction": [1.0]}), late)
        assert len(list(draft.folder.iterdir())) == 2
    assert finished(bucket.download(new_path()) / "scores" if is_remote else folder) == [1, 2]


def test_the_old_folder_stays_if_the_new_one_cannot_be_renamed(
    workers, folder, model, source, monkeypatch
):
    rename = os.rename

    def fail_once(origin, target):
        if Path(target) == folder:
            monkeypatch.undo()
            raise OSError(errno.EIO, "Input/output error")
        rename(origin, target)

    client = workers(1)
    monkeypatch.setattr(os, "rename", fail_once)
    with pytest.raises(ob.OocBoostError, match="Input/output error"):
        model.predict_to_parquet(source, folder, client=client)
    assert finished(folder) == OLD
    assert list(folder.parent.iterdir()) == [folder]


KILLED_AT_A_RENAME = """
import os, sys
from ooc_storage.fs.part_folders import replacing_folder
from ooc_storage.fs.paths import AnyPath

def rename(origin, target, rename=os.rename):
    rename(origin, target)
    if sys.argv[1] == str({"origin": origin, "target": target}[sys.argv[2]]):
        os._exit(9)

os.rename = rename
with replacing_folder(AnyPath.of(sys.argv[1])):
    pass
"""


@pytest.mark.parametrize(("role", "is_old"), [("origin", True), ("target", False)])
def test_the_next_run_tidies_up_after_a_kill_between_the_renames(role, is_old, folder):
    assert subprocess.run([sys.executable, "-c", KILLED_AT_A_RENAME, folder, role]).returncode == 9
    with pytest.raises(KeyboardInterrupt), part_folders.replacing_folder(AnyPath.of(folder)):
        raise KeyboardInterrupt
    assert {path.name for path in folder.iterdir()} == {"_SUCCESS", *(OLD_FILES if is_old else ())}
    assert list(folder.parent.iterdir()) == [folder]


def test_the_new_folder_is_synced_before_the_old_one_is_deleted(
    workers, folder, model, source, monkeypatch
):
    synced = []

    def note(handle):
        if any(folder.parent.rglob("part-00002*")):
            synced.append(os.fstat(handle).st_ino)

    client = workers(1)
    monkeypatch.delattr("fcntl.F_FULLFSYNC", raising=False)
    monkeypatch.setattr(os, "fsync", note)
    model.predict_to_parquet(source, folder, client=client)
    assert synced == [folder.stat().st_ino, folder.parent.stat().st_ino]
    assert finished(folder) == model.predict(source).tolist()
