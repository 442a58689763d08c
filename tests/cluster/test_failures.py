"""Errors on workers, their memory, and what a cluster refuses."""

import json
import signal
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest
from distributed import Client

import ooc_boost as ob
from bench_data.loopback import wait_until
from bench_data.tables import write_table
from ooc_storage.distributed.connecting import resources_with
from tests.clusters import BLOCK, REAL_BLOCK, ROWS, running
from tests.store_format import chunks_in, spoil


def test_each_worker_holds_the_limit_and_sends_no_more_for_more_rows(
    workers, loopback, tune, tmp_path, extra_mib
):
    limit = (560 + extra_mib) << 20  # A worker holds Dask too, and has done a build.
    tune(block_size=REAL_BLOCK)
    loopback.scale(0)  # A peak is that of a process's whole life.
    workers(2)
    reports = []
    for rows in 200_000, 3_000_000:
        table, report = write_table(tmp_path / "t.parquet", "higgs", rows, 20), tmp_path / "r.json"
        options = "--label", "label", "--rounds", 2, "--max-depth", 3, "--memory-limit", limit
        command = "train", table, "-o", tmp_path / "m.json", "--report", report, *options
        arguments = [*map(str, command), "--scheduler", loopback.address]
        subprocess.run([sys.executable, "-m", "ooc_boost", *arguments], check=True)
        reports += json.loads(report.read_text())["workers"]
    assert max(report["peak_memory_bytes"] for report in reports) < limit
    sent = [report["bytes_sent"] for report in reports]
    assert len(sent) == 4
    assert 0 < max(sent) < 1.01 * min(sent)


def test_errors_read_as_on_one_machine(workers, source, store, store_of, parquet_of, tmp_path):
    damaged, labels = store_of(source, label="label"), np.zeros(ROWS)
    spoil(chunks_in(damaged.path)[7, 0, "layout"])
    labels[[5, -5]] = np.nan
    rows = {"x": np.arange(ROWS), "y": labels, "q": np.arange(ROWS) // 9 % 625}
    bad, model = parquet_of(rows, row_group_size=BLOCK), ob.train({}, store, 1)
    for attempt in (
        lambda **more: ob.train({}, damaged, **more),
        lambda **more: ob.train({}, store, obj=lambda *_: None, **more),
        lambda **more: ob.train({}, store, obj=lambda *_: 1 / 0, **more),
        lambda **more: ob.train({"eta": 1e30, "objective": "reg:squarederror"}, store, **more),
        lambda **more: store_of(bad, **more),
        lambda **more: store_of(bad, label="x", group="q", **more),
        lambda **more: model.predict_to_parquet(bad, tmp_path / "scores", **more),
        lambda **more: model.predict_to_parquet(damaged, tmp_path / "scores", **more),
    ):
        with pytest.raises((ob.OocBoostError, ZeroDivisionError)) as alone:
            attempt()
        with pytest.raises(alone.type) as raised:
            attempt(client=workers(2))
        assert str(raised.value) == str(alone.value)
    assert sorted(tmp_path.iterdir()) == sorted([bad, damaged.path])


def test_what_a_cluster_refuses(workers, store, source, store_of, cli, loopback, tmp_path):
    client, model = workers(2), ob.train({}, store, 1)
    (tmp_path / "notes.txt").touch()
    for message, attempt in {
        "exact cannot run on a cluster": lambda: ob.train(
            {"tree_method": "exact"}, store, client=client
        ),
        "must be a dask.distributed.Client": lambda: ob.train({}, store, client=loopback.address),
        "Training needs a memory limit of": lambda: ob.train(
            {}, store, memory_limit="9MiB", client=client
        ),
        "Write it to Parquet": lambda: store_of(pa.table({"x": [1], "y": [1]}), client=client),
        "holds 'notes.txt'": lambda: model.predict_to_parquet(source, tmp_path, client=client),
        "is a file": lambda: model.predict_to_parquet(store, source, client=client),
    }.items():
        with pytest.raises(ob.OocBoostError, match=message):
            attempt()
    moved = store_of(source, label="label")
    moved.path.rename(tmp_path / "elsewhere")
    with pytest.raises(ob.OocBoostError, match=r"does not see .* every machine shares"):
        ob.train({}, moved, client=client)
    done = cli("train", store.path, "-o", tmp_path / "m.json", "--scheduler", "nothing://127.0.0.1")
    assert (done.status, done.err[:34]) == (1, "Error: Cannot reach the scheduler ")


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_a_client_that_is_stopped_leaves_nothing(how, workers, loopback, store, tmp_path):
    """The fixture checks that."""
    workers(2)
    options = ["-o", tmp_path / "m.json", "--rounds", "9999", "--checkpoint", tmp_path / "run"]
    command = [sys.executable, "-m", "ooc_boost", "train", store.path, *options]
    with subprocess.Popen([*command, "--scheduler", loopback.address]) as process:
        try:
            wait_until((tmp_path / "run" / "checkpoint.json").exists)
        finally:
            process.send_signal(how)
    assert process.returncode == (130 if how == signal.SIGINT else -how)


def test_a_paused_worker_is_passed_over_and_dasks_own_limit_is_named(workers, store):
    def allow(dask_worker, size, pauses_at):
        manager = dask_worker.memory_manager
        manager.memory_limit, manager.memory_pause_fraction = size, pauses_at

    client = workers(2)
    first, second = running(client)
    try:
        client.run(allow, size=1 << 30, pauses_at=0.01, workers=[first])
        wait_until(lambda: running(client) == [second])
        assert ob.train({}, store, 1, client=client).num_boosted_rounds() == 1
        client.run(allow, size=100 << 20, pauses_at=99, workers=[second])
        with pytest.raises(ob.OocBoostError, match="three quarters of the 100 MiB") as raised:
            ob.train({}, store, 1, client=client)
        enough = int(str(raised.value).split()[-2].replace(",", "")) << 20
        client.run(allow, size=enough, pauses_at=0.8, workers=[second])
        assert ob.train({}, store, 1, client=client).num_boosted_rounds() == 1
    finally:
        client.run(allow, size=8 << 30, pauses_at=0.8, workers=[first, second])
        wait_until(lambda: len(running(client)) == 2)


def test_a_client_that_closes_in_the_middle_of_a_run(workers, loopback, store):
    class Closing(ob.TrainingCallback):
        def after_iteration(self, model, epoch, evals_log):
            client.close()

    workers(2)
    client = Client(loopback.address, set_as_default=False)
    with pytest.raises(ob.OocBoostError, match="no longer answers: the client is closed"):
        ob.train({}, store, callbacks=[Closing()], client=client)


def test_a_worker_whose_own_folder_is_a_ram_disk_spills_to_a_real_one(workers, ram_disk):
    def move(dask_worker, folder):
        before = dask_worker.local_directory
        dask_worker.local_directory = folder
        return before

    client = workers(1)
    resources = resources_with(client, None, None)
    (own,) = client.run(move, folder=str(ram_disk), workers=running(client)).values()
    try:
        with resources.cluster.worker_group(1, resources.progress) as group:
            scratch = group.run_on_all(lambda worker: worker.resources.scratch)
    finally:
        client.run(move, folder=own, workers=running(client))
    assert scratch == [resources.scratch]
