import threading

import pytest

from bench_data.loopback import LoopbackCluster, wait_until


@pytest.fixture(scope="session")
def loopback(tmp_path_factory):
    with LoopbackCluster(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


@pytest.fixture
def workers(loopback):
    """Gives a client of so many worker processes, and checks that a test leaves them nothing."""

    def leftovers(dask_worker):
        import pathlib

        names = [*dask_worker.handlers, *(thread.name for thread in threading.enumerate())]
        names += [path.name for path in pathlib.Path(dask_worker.local_directory).iterdir()]
        return [*dask_worker.state.tasks, *(name for name in names if "ooc" in name)]

    yield lambda count: loopback.scale(count, "--no-nanny")
    wait_until(lambda: not any(loopback.client.run(leftovers).values()), 20)
