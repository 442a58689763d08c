"""A Dask scheduler and workers on this machine, as processes that their own commands start."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Self

import psutil
from distributed import Client

_ON_LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


def wait_until(is_so: Callable[[], object], seconds: float = 60) -> None:
    deadline = time.monotonic() + seconds
    while not is_so():
        if time.monotonic() > deadline:
            raise TimeoutError
        time.sleep(0.02)


class LoopbackCluster:
    def __init__(self, folder: Path) -> None:
        """The logs and the workers' own folders go into `folder`."""
        self.folder = folder
        self._processes = list[subprocess.Popen[bytes]]()
        file = folder / "scheduler.json"
        self._start("scheduler", "--port", "0", "--scheduler-file", str(file))
        wait_until(lambda: file.exists() and file.read_text().endswith("}"))
        self.address: str = json.loads(file.read_text())["address"]
        self.client = Client(self.address, set_as_default=False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.client.close()
        for process in self._processes:
            with suppress(psutil.NoSuchProcess):
                children = psutil.Process(process.pid).children() if process.poll() is None else []
                process.kill()
                for child in children:
                    child.kill()
            process.wait()

    @property
    def pids(self) -> list[int]:
        """The workers', in the order of their addresses."""
        return [pid for _, pid in sorted(self.client.run(os.getpid).items())]

    def scale(self, count: int, *options: str) -> Client:
        """New workers have one thread each, and take these options."""
        pids = self.pids
        for pid in pids[count:]:
            psutil.Process(pid).kill()
        for _ in range(count - len(pids)):
            own = "--nthreads", "1", "--local-directory", str(self.folder / "workers")
            self._start("worker", self.address, *own, *options)
        wait_until(lambda: len(self.client.nthreads()) == count)
        return self.client

    def _start(self, *arguments: str) -> None:
        with (self.folder / f"{len(self._processes)}.log").open("wb") as log:
            command = [sys.executable, "-m", "dask", *arguments, *_ON_LOOPBACK]
            self._processes.append(subprocess.Popen(command, stdout=log, stderr=log))
