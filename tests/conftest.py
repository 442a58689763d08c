import itertools
import logging
import os
import signal
import sys
import threading
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import ooc_boost as ob
from ooc_boost.cli.main import main

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def shared_data():
    if not SHARED_DATA.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("../shared/data is absent")
    return SHARED_DATA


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
def saved(new_path):
    def save(model):
        path = new_path(".json")
        model.save_model(path)
        return path

    return save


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

    on_terminate = signal.getsignal(signal.SIGTERM)
    yield run
    signal.signal(signal.SIGTERM, on_terminate)
    logging.getLogger("ooc_boost").handlers.clear()
    logging.getLogger("ooc_boost").setLevel(logging.NOTSET)
