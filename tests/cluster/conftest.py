import gc
import threading

import pytest

from bench_data.loopback import LoopbackCluster, wait_until
from bench_data.tables import write_table
from ooc_storage.runtime.tuning import TUNING_VARIABLE
from tests.clusters import BLOCK, ROWS, running, store_in_small_blocks


@pytest.fixture(scope="session")
def loopback(tmp_path_factory):
    with LoopbackCluster(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    path = tmp_path_factory.mktemp("source") / "t.parquet"
    return write_table(path, "mixed", ROWS, 5, group_rows=BLOCK)


@pytest.fixture(scope="module")
def store(source):
    return store_in_small_blocks(source, source.with_name("store"), label="label")


@pytest.fixture(autouse=True)
def small_blocks(tune):
    tune(block_size=BLOCK)


@pytest.fixture
def workers(loopback):
    """Gives a client of so many running worker processes, and checks that a test leaves nothing.

    A worker takes seconds to start and load its kernels, so those that are not wanted only pause.
    """

    def set_running(dask_worker, addresses):
        from distributed import Status

        is_wanted = dask_worker.address in addresses
        dask_worker.memory_manager.memory_pause_fraction = 0.8 if is_wanted else False
        dask_worker.status = Status.running if is_wanted else Status.paused
        gc.freeze()  # Each job ends with a collection, which would go through all of numba.

    def client_of(count):
        client = loopback.client
        if len(client.nthreads()) < count:
            with pytest.MonkeyPatch.context() as patch:
                patch.delenv(TUNING_VARIABLE)  # They must learn the block size from their jobs.
                loopback.scale(count, "--no-nanny")
        wanted = sorted(client.nthreads())[:count]
        client.run(set_running, addresses=wanted)
        wait_until(lambda: running(client) == wanted)
        return client

    def leftovers(dask_worker):
        import pathlib

        names = [*dask_worker.handlers, *(thread.name for thread in threading.enumerate())]
        names += [path.name for path in pathlib.Path(dask_worker.local_directory).iterdir()]
        return [*dask_worker.state.tasks, *(name for name in names if "ooc" in name)]

    yield client_of
    wait_until(lambda: not any(loopback.client.run(leftovers).values()), 20)
