"""Workers that die. This file sorts last, so that they have served the other tests first."""

import itertools
import os
import signal
import sys

import numpy as np
import pyarrow.parquet as pq
import pytest
from distributed.core import ConnectionPool

import ooc_boost as ob
from bench_data.loopback import wait_until
from ooc_boost.store import blocks_of
from ooc_storage.errors import WorkerLostError
from tests.clusters import ROWS, running


def kill_at_file(client, rank, event, pattern):
    """That worker dies just before this audit event for a path that matches."""

    def arm():
        from fnmatch import fnmatch

        def audit(name, arguments):
            if name == event and fnmatch(str(arguments[0]), pattern):
                os.kill(os.getpid(), signal.SIGKILL)

        sys.addaudithook(audit)

    client.run(arm, workers=[running(client)[rank]])


def kill_at_message(client, rank, number):
    """That worker dies as it is about to send the `number`th message from now to another worker."""
    addresses = running(client)

    def arm():
        count = itertools.count(1)

        def connect(pool, address=None, *rest, call=ConnectionPool.__call__, **options):
            if address in addresses and next(count) == number:
                os.kill(os.getpid(), signal.SIGKILL)
            return call(pool, address, *rest, **options)

        ConnectionPool.__call__ = connect

    client.run(arm, workers=[addresses[rank]])


def kill_in_parquet_file(client, rank):
    """That worker dies once it has written rows to a Parquet file, and before the footer."""

    def arm():
        def write_table(*arguments, write=pq.ParquetWriter.write_table, **options):
            write(*arguments, **options)
            os.kill(os.getpid(), signal.SIGKILL)

        pq.ParquetWriter.write_table = write_table

    client.run(arm, workers=[running(client)[rank]])


def test_workers_killed_in_a_build_and_in_a_tree(workers, source, store, saved, tmp_path, caplog):
    client = workers(4)
    kill_at_file(client, 1, "os.mkdir", "*/tiles/pack-*")
    built = ob.build_store(source, tmp_path / "store", label="label", client=client)
    assert blocks_of(built).fingerprint == blocks_of(store).fingerprint

    class Killing(ob.TrainingCallback):
        def before_iteration(self, model, epoch, evals_log):
            epochs.append(epoch)
            # Of three levels: in the second tree's second, and then in a later tree's third.
            if epoch == 1:
                kill_at_message(client, 0, 7)
            if epoch == 3:
                kill_at_message(client, 1, 5)

    params, scores, epochs = {"max_depth": 3, "subsample": 0.8, "eval_metric": "auc"}, [{}, {}], []
    options = {"num_boost_round": 5, "valid_fraction": 0.1}
    alone = ob.train(params, store, evals_result=scores[0], **options)
    model = ob.train(
        params, built, evals_result=scores[1], callbacks=[Killing()], client=client, **options
    )
    assert saved(model).read_bytes() == saved(alone).read_bytes()
    assert scores[0] == scores[1]
    assert epochs == [0, 1, 2, 3, 4]
    assert caplog.text.count("Going on with the workers") == 3
    assert len(running(client)) == 1


def test_workers_killed_in_a_part_of_a_store_and_of_predictions(workers, source, store, tmp_path):
    client = workers(3)
    kill_at_file(client, 0, "open", "*/targets/pack-*/zarr.json")
    built = ob.build_store(source, tmp_path / "store", label="label", client=client)
    built.verify()
    assert blocks_of(built).fingerprint == blocks_of(store).fingerprint
    model = ob.train({}, store, 2)
    (tmp_path / "scores").mkdir(0o750)
    kill_in_parquet_file(client, 1)
    assert model.predict_to_parquet(source, tmp_path / "scores", client=client) == ROWS
    np.testing.assert_array_equal(
        pq.read_table(tmp_path / "scores")["prediction"], model.predict(source)
    )
    assert (tmp_path / "scores").stat().st_mode & 0o777 == 0o750
    assert not list(tmp_path.glob("scores/.*"))
    assert len(running(client)) == 1


def test_a_job_that_kills_every_worker_ends(workers, store, tune, tmp_path):
    def objective(*_):
        """Only the last loss is a death, which spares the test the start of three workers."""
        losses = len(list(tmp_path.iterdir()))
        if losses == 3:
            os._exit(1)
        (tmp_path / str(losses)).touch()
        raise WorkerLostError("A worker does not answer.")

    tune(worker_wait_seconds=0)
    client = workers(1)
    with pytest.raises(ob.OocBoostError, match=r"is lost. That is 4 losses with no progress"):
        ob.train({}, store, obj=objective, client=client)
    wait_until(lambda: not running(client))
    with pytest.raises(ob.OocBoostError, match="no worker running"):
        ob.train({}, store, client=client)
