"""Kills, interrupts, full disks and rival processes."""

import _thread
import io
import itertools
import logging
import os
import random
import re
import resource
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

import numpy as np
import pyarrow as pa
import pytest

import ooc_boost as ob
from bench_data.kills import STEPS, Trials
from bench_data.tables import batches, write_table
from ooc_boost.store import blocks_of
from ooc_storage.runtime.interrupts import careful_interrupts
from ooc_storage.runtime.thread_pool import ThreadPool, end_if_stopped
from tests.support import snapshot

COMMAND = [sys.executable, "-m", "ooc_boost"]
TABLE = {"x": [1, 2], "y": [3, 4]}


def test_a_command_that_is_killed_and_run_again_gives_the_same_model(tmp_path, tune):
    tune(block_size=4096, pack_bytes=1 << 18)
    trials = Trials(tmp_path, day_rows=4700)
    for step in STEPS:
        landed = filter(None, (trials.kill(step, seed) for seed in range(9)))
        assert len(list(itertools.islice(landed, 3))) == 3


@pytest.fixture
def sorted_tiles(monkeypatch, tune):
    """Counts the tiles that reach the disk, and interrupts a build when the count is in `stops`."""

    def counting(path, *arguments, **options):
        if re.search(r"/tiles/pack-\w+$", str(path)):
            counting.count += 1
            if counting.count in counting.stops:
                raise KeyboardInterrupt
        mkdir(path, *arguments, **options)

    tune(block_size=4096, pack_bytes=1)
    mkdir, counting.count, counting.stops = os.mkdir, 0, []
    monkeypatch.setattr(os, "mkdir", counting)
    return counting


@pytest.mark.parametrize("sharded", [False, True])
def test_a_build_redoes_only_unfinished_parts(sharded, sorted_tiles, store_of, tmp_path):
    source, path = write_table(tmp_path / "t", "mixed", 12_500, 34), tmp_path / "store"
    options = {"label": "label", "threads": 1, "shard_dirs": [tmp_path / "shard"] * sharded}
    sorted_tiles.stops = [6]
    with pytest.raises(KeyboardInterrupt):
        ob.build_store(source, path, **options)
    with pytest.raises(ob.OocBoostError, match="unfinished"):
        ob.open_store(path)
    # As after a power cut, which the part's own record outlived.
    next(tmp_path.glob("s*/data-*/tiles/pack-*/c.0")).write_bytes(b"")
    sorted_tiles.count, sorted_tiles.stops = 0, []
    store = ob.build_store(source, path, **options)
    assert sorted_tiles.count == 8 - 5 + 1 + 1  # The last is the index.
    whole = store_of(source, label="label")
    assert blocks_of(store).fingerprint == blocks_of(whole).fingerprint
    assert blocks_of(store).manifest.features == blocks_of(whole).manifest.features


@pytest.mark.parametrize("change", ["file", "option"])
def test_a_build_of_something_else_starts_over(change, sorted_tiles, tmp_path):
    source, path = write_table(tmp_path / "t", "higgs", 4400, 3), tmp_path / "store"
    sorted_tiles.stops = [2]
    with pytest.raises(KeyboardInterrupt):
        ob.build_store(source, path, label="label", threads=1)
    if change == "file":
        write_table(source, "higgs", 4400, 3, seed=1)
    ob.build_store(source, path, label="label", categorical=["x2"] * (change == "option"))
    assert sorted_tiles.count == 2 + 2 + 1
    assert len(list(path.glob("data-*"))) == 1


def test_a_build_that_stops_just_before_its_manifest_resumes(store_of, parquet_of, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    store, source = store_of({"x": [0], "y": [0]}), parquet_of(TABLE)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(os, "fsync", interrupt)
        ob.build_store(source, store.path, label="y", append=True)
    assert ob.open_store(store.path).rows == 1
    assert ob.build_store(source, store.path, label="y", append=True).rows == 3


def test_two_builds_cannot_write_one_store(tmp_path):
    def rows():
        with pytest.raises(ob.OocBoostError, match="Another build is writing"):
            ob.build_store(pa.table(TABLE), tmp_path / "s", label="y", overwrite=True)
        yield pa.record_batch(TABLE)

    stream = pa.RecordBatchReader.from_batches(pa.table(TABLE).schema, rows())
    assert ob.build_store(stream, tmp_path / "s", label="y").rows == 2


def test_processes_share_a_store_while_they_build_its_caches(store_of, saved, tmp_path):
    store = store_of(pa.Table.from_batches(batches("mixed", 200_000, 10)), label="label")
    outputs = [tmp_path / f"model{at}" for at in range(3)]
    runs = [
        subprocess.Popen([*COMMAND, "train", store.path, "--rounds=2", "-o", o]) for o in outputs
    ]
    assert [run.wait() for run in runs] == [0] * 3
    assert len({path.read_bytes() for path in (*outputs, saved(ob.train({}, store, 2)))}) == 1


def test_the_next_run_removes_a_killed_ones_scratch_but_not_a_live_ones(parquet_of, cli, tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    (scratch / "ooc-boost-notes").mkdir()
    command = [
        "train",
        parquet_of(TABLE),
        "--label=y",
        f"--scratch={scratch}",
        "-o",
        tmp_path / "m",
    ]
    with subprocess.Popen([*COMMAND, *command, "--rounds=9999999"]) as process:
        try:
            while not (stores := list(scratch.glob("*/store/zarr.json"))):
                assert process.poll() is None
                time.sleep(0.05)
            assert cli(*command, "--rounds=1").status == 0
        finally:
            process.kill()
    assert stores[0].exists()
    assert cli(*command, "--rounds=1").status == 0
    assert os.listdir(scratch) == ["ooc-boost-notes"]


def test_sigterm_saves_the_finished_rounds_and_says_where(store_of, tmp_path):
    file = tmp_path / "c" / "checkpoint.json"
    command = ["train", store_of(TABLE).path, "-o", tmp_path / "m", "--checkpoint", file.parent]
    with subprocess.Popen([*COMMAND, *command, "--rounds=9999999"], stderr=subprocess.PIPE) as run:
        try:
            while not file.exists():
                assert run.poll() is None
                time.sleep(0.05)
            run.terminate()
            said = run.communicate(timeout=60)[1].decode()
        finally:
            run.kill()
    assert run.returncode == 130
    assert f"Saved {ob.load_model(file).num_boosted_rounds():,} rounds in '{file}'" in said
    assert not (tmp_path / "m").exists()


@pytest.fixture
def ctrl_c():
    """Python's own handler, which a process that was started in the background lacks."""
    earlier, hook = signal.signal(signal.SIGINT, signal.default_int_handler), sys.unraisablehook
    yield
    assert signal.signal(signal.SIGINT, earlier) is signal.default_int_handler
    assert sys.unraisablehook is hook


def test_an_interrupt_at_any_moment_ends_the_run_and_its_threads(store_of, ctrl_c):
    def interrupt(delay, thread):
        time.sleep(delay)
        signal.pthread_kill(thread, signal.SIGINT)

    class Fuse(ob.TrainingCallback):
        def before_training(self, model):
            _thread.start_new_thread(interrupt, (draws.random() / 100, threading.get_ident()))

    draws, matrix = random.Random(0), np.random.default_rng(0).random((300, 40))
    store = store_of(matrix, label=matrix[:, 0])
    ob.train({}, store, 2)
    for _ in range(100):
        with pytest.raises(KeyboardInterrupt):
            ob.train({"verbosity": 0}, store, 2000, callbacks=[Fuse()])


def test_an_interrupt_inside_a_finalizer_ends_the_run(store_of, ctrl_c):
    class Garbage:
        def __del__(self):
            signal.raise_signal(signal.SIGINT)

    class Litter(ob.TrainingCallback):
        def before_training(self, model):
            Garbage()

    with pytest.raises(KeyboardInterrupt):
        ob.train({}, store_of(TABLE), 2000, callbacks=[Litter()])


def test_an_interrupt_ends_a_log_write_that_blocks(ctrl_c):
    def interrupt(thread):
        time.sleep(0.05)
        signal.pthread_kill(thread, signal.SIGINT)

    unread, pipe = os.pipe()
    with io.TextIOWrapper(io.FileIO(pipe, "w"), write_through=True) as stream:
        handler = logging.StreamHandler(stream)

        def write_for_ever():
            _thread.start_new_thread(interrupt, (threading.get_ident(),))
            while True:
                handler.handle(logging.makeLogRecord({"msg": "x" * 10_000}))

        with pytest.raises(KeyboardInterrupt), careful_interrupts():
            write_for_ever()
    os.close(unread)


def test_helpers_leave_long_work_when_the_caller_stops():
    def work(items):
        if threading.current_thread().name.startswith("ooc-worker"):
            has_begun.set()
            for _ in range(60_000):
                end_if_stopped()
                time.sleep(0.001)
            finished.append(True)
        has_begun.wait()
        raise KeyboardInterrupt

    has_begun, finished = threading.Event(), []
    with ThreadPool(2) as pool, pytest.raises(KeyboardInterrupt):
        pool.share([0, 1], work)
    assert not finished


@contextmanager
def no_room_for(size):
    """The system refuses to grow any file past `size`, as a full disk would."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        with pytest.raises(ob.OocBoostError, match=r"Cannot (write|use).*too large"):
            yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_a_full_disk_harms_nothing_that_existed(store_of, saved, streamed, tmp_path):
    source, more = (write_table(tmp_path / str(seed), "higgs", 70_000, 4, seed) for seed in (1, 2))
    store = store_of(source, label="label")
    model = ob.train({}, store, 2, checkpoint=tmp_path / "c")
    model.predict_to_parquet(source, tmp_path / "scores")
    file, before = saved(model), snapshot(tmp_path)
    attempts = [
        (300_000, lambda: ob.build_store(more, store.path, label="label", overwrite=True)),
        (
            300_000,
            lambda: ob.build_store(
                pa.table(next(batches("higgs", 70_000, 4))), store.path, label="label", append=True
            ),
        ),
        (10_000, lambda: ob.train({"max_bin": 9}, store, 1)),
        (10_000, lambda: ob.train({}, store, 1)),
        (1000, lambda: model.save_model(file)),
        (1000, lambda: model.predict_to_parquet(source, tmp_path / "scores")),
    ]
    for size, attempt in attempts:
        with no_room_for(size):
            attempt()
        after = snapshot(tmp_path)
        assert before.items() <= after.items()
        assert not list(tmp_path.rglob(".ooc-boost-*"))
    assert ob.build_store(more, store.path, label="label", append=True).rows == 140_000
