"""Clusters that close what looks idle. Their workers are threads of this process."""

import numpy as np
import pytest
from distributed import Client, LocalCluster

import ooc_boost as ob
from bench_data.loopback import wait_until
from tests.clusters import BLOCK

ON_LOOPBACK = {
    "host": "127.0.0.1",
    "protocol": "tcp://",
    "dashboard_address": "127.0.0.1:0",
    "processes": False,
    "threads_per_worker": 1,
    "memory_limit": 1.0,  # All of the machine, since they share the tests' process.
}


@pytest.fixture
def store(store_of):
    return store_of({"x": np.arange(2 * BLOCK) % 100, "y": np.arange(2 * BLOCK) % 10})


class AfterEachRound(ob.TrainingCallback):
    def __init__(self, action):
        self._action = action

    def after_iteration(self, model, epoch, evals_log):
        self._action()


def test_the_scheduler_is_never_idle_during_a_call_and_is_after_it(store):
    """The scheduler closes once `check_idle` has given the same time for `idle_timeout`."""

    def idle_since():
        # The first check after any task only takes note of it.
        return client.run_on_scheduler(
            lambda dask_scheduler: dask_scheduler.check_idle() or dask_scheduler.check_idle()
        )

    class Watching(ob.TrainingCallback):
        def after_iteration(self, model, epoch, evals_log):
            seen.append(idle_since())

        def after_training(self, model):
            """Runs on the client alone, after the workers have been let go."""
            wait_until(lambda: len(cluster.scheduler.tasks) <= 1)
            seen.append(idle_since())

    seen = []
    with LocalCluster(n_workers=1, **ON_LOOPBACK) as cluster, Client(cluster) as client:
        ob.train({}, store, 2, callbacks=[Watching()], client=client)
        assert seen == [None] * 3
        wait_until(idle_since)


def test_an_adaptive_cluster_starts_a_worker_and_closes_it_afterwards(store, tune):
    tune(worker_wait_seconds=20)
    with LocalCluster(n_workers=0, **ON_LOOPBACK) as cluster, Client(cluster) as client:
        cluster.adapt(minimum=0, maximum=1, interval="20ms")
        assert ob.train({}, store, 1, client=client).num_boosted_rounds() == 1
        wait_until(lambda: not cluster.workers)


def test_an_adaptive_cluster_closes_no_worker_of_a_run(store, caplog):
    def adapt():
        adaptive = cluster.adapt(minimum=0, wait_count=1, interval="1h")
        cluster.sync(adaptive.adapt)
        counts.append(len(cluster.workers))
        cluster.scale(2)

    counts = []
    with LocalCluster(n_workers=2, **ON_LOOPBACK) as cluster, Client(cluster) as client:
        client.wait_for_workers(2)
        ob.train({}, store, 2, callbacks=[AfterEachRound(adapt)], client=client)
    assert counts == [2, 2]
    assert "Going on with the workers" not in caplog.text
