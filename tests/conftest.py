import gc
import itertools
import json
import logging
import os
import signal
import subprocess
import sys
import tempfile
import threading
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import ooc_boost as ob
from ooc_boost.cli.main import main
from ooc_boost.params import parse_params
from ooc_boost.store import blocks_of
from ooc_boost.training.config import TrainingConfig
from ooc_boost.training.loop import RunRecord
from ooc_boost.training.trainer import train_model
from ooc_storage.runtime.resources import Resources
from ooc_storage.runtime.tuning import TUNING_VARIABLE

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
# For the processes that tests start, too.
os.environ.update(AWS_EC2_METADATA_DISABLED="true", NO_PROXY="127.0.0.1")
# The test cluster is mostly idle, and would spend its CPU time on watching itself.
os.environ.update(
    DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED="False",
    DASK_DISTRIBUTED__ADMIN__TICK__INTERVAL="500ms",
)
os.environ.update(MLFLOW_DISABLE_TELEMETRY="true", MLFLOW_ALLOW_FILE_STORE="true")
_USUAL_PROCESS_MIB = 210
_SLOW_FILES = {"test_accuracy.py", "test_limits.py", "test_hard_tables.py"}


def pytest_addoption(parser):
    parser.addoption(
        "--all-seeds",
        action="store_true",
        help="run the accuracy tests on every split and seed behind the figures in the docs",
    )


def pytest_collection_modifyitems(items):
    """Starts with the slow tests, so that no core is left waiting for one of them at the end.

    The cluster's tests go last, since their cluster takes CPU time until the session ends.
    """
    items.sort(key=lambda item: item.path.name not in _SLOW_FILES)
    items.sort(key=lambda item: item.path.parent.name == "cluster")
    # A second process starts in the middle. There it compiles into a cache of its own, while the
    # first fills the shared one, and so they do not both compile the same kernels for that.
    for item in [item for item in items if item.get_closest_marker("own_kernel_cache")]:
        items.remove(item)
        items.insert((len(items) + 1) // 2, item)


def pytest_collection_finish():
    """Keeps the garbage collector off the libraries' objects, which saves a tenth of compiling."""
    gc.freeze()
    gc.set_threshold(10_000)


@pytest.fixture(scope="session")
def shared_data():
    if not SHARED_DATA.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("../shared/data is absent")
    return SHARED_DATA


@pytest.fixture
def gateway():
    """An S3 server whose faults the test chooses."""
    from tests.buckets import Gateway

    with Gateway() as gateway:
        yield gateway


@pytest.fixture
def mlflow_folder(tmp_path, monkeypatch):
    """Has MLflow keep its runs in the test's own folder."""
    monkeypatch.setenv("MLFLOW_TRACKING_URI", (tmp_path / "mlruns").as_uri())


@pytest.fixture(autouse=True)
def no_waiting_for_the_disk(monkeypatch):
    """Only a power cut would show the difference. The commands' own processes still sync."""
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)


@pytest.fixture(autouse=True)
def no_thread_outlives_its_test():
    yield
    names = [thread.name for thread in threading.enumerate()]
    assert not [name for name in names if name.startswith(("ooc-reader", "ooc-worker"))]


@pytest.fixture
def new_path(tmp_path):
    numbers = itertools.count()
    return lambda suffix="": tmp_path / f"{next(numbers)}{suffix}"


@pytest.fixture
def store_of(new_path):
    """Builds a store from a source, or from a dict of columns. The label defaults to `y`."""

    def build(data, **options):
        source = pa.table(data) if isinstance(data, dict) else data
        return ob.build_store(source, new_path(".store"), **{"label": "y"} | options)

    return build


@pytest.fixture
def parquet_of(new_path):
    def write(data, **options):
        path = new_path(".parquet")
        pq.write_table(pa.table(data), path, **options)
        return path

    return write


@pytest.fixture
def folder_of(new_path):
    """Writes a dict of files, each a dict of columns, into a new folder or a given one."""

    def write(files, folder=None):
        folder = folder or new_path()
        for name, columns in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            pq.write_table(pa.table(columns), folder / name)
        return folder

    return write


@pytest.fixture
def saved(new_path):
    def save(model):
        path = new_path(".json")
        model.save_model(path)
        return path

    return save


@pytest.fixture
def tune(monkeypatch):
    """Changes internal settings, for this process and those that it starts. See `Tuning`."""

    def change(**settings):
        earlier = json.loads(os.environ.get(TUNING_VARIABLE, "{}"))
        monkeypatch.setenv(TUNING_VARIABLE, json.dumps(earlier | settings))

    return change


@pytest.fixture
def streamed(tune):
    """Trains with nothing resident, and returns the model and the run's record."""
    tune(resident_shares=[0])

    def train(params, store, rounds):
        config, record = TrainingConfig(parse_params(params), rounds), RunRecord()
        return train_model(config, blocks_of(store), {}, Resources.resolve(), record), record

    return train


@pytest.fixture
def squeeze(tune):
    """Limits the histograms' room, and keeps a changing share of the data resident."""

    def set_plan(share, histogram_bytes):
        tune(resident_shares=[0.7 * share, share, 0.3 * share], working_bytes=histogram_bytes)

    return set_plan


@pytest.fixture
def extra_mib():
    """How far a new process is above its usual size just now. Tests add this to a tight limit.

    On some machines the same libraries at times count some 50 MiB more, and a job that would fit
    is then rightly refused.
    """
    script = (
        "import ooc_boost.cli.training, ooc_storage.runtime.jit as jit; jit.start_compiler(); "
        "from ooc_storage.runtime.memory import memory_in_use; print(memory_in_use() >> 20)"
    )
    return max(0, int(subprocess.check_output([sys.executable, "-c", script])) - _USUAL_PROCESS_MIB)


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def cli(monkeypatch, capsys):
    """Runs the command line in this process."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["ooc-boost", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        return Outcome(exit_info.value.code, *capsys.readouterr())

    monkeypatch.setattr(sys, "unraisablehook", sys.unraisablehook)
    on_terminate = signal.getsignal(signal.SIGTERM)
    yield run
    signal.signal(signal.SIGTERM, on_terminate)
    logging.getLogger("ooc_boost").handlers.clear()
    logging.getLogger("ooc_boost").setLevel(logging.NOTSET)


@pytest.fixture
def ram_disk():
    """A new folder on a tmpfs."""
    if not os.access("/dev/shm", os.W_OK):
        pytest.skip("there is no /dev/shm")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        yield Path(folder)
