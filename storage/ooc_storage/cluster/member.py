"""A worker's side of a crew: the operations that it answers, and the thread that runs its jobs."""

import asyncio
import gc
import pickle
import threading
import traceback
import weakref
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cached_property
from importlib.metadata import version
from typing import Any, NamedTuple

import cloudpickle
from distributed import get_worker

from ..errors import ClusterError, MemoryLimitError, OocBoostError
from ..resources import Allotment, Resources, available_memory, release_memory
from ..sizes import format_size
from ..workers import stop_when
from .links import DELIVERY, WorkerTeam
from .reports import Recorder, Report

_REPORT_SECONDS = 0.25
# By default, Dask pauses a worker at 0.8 of its own limit, and kills it at 0.95.
_SHARE_OF_DASK_LIMIT = 0.75


class Terms(NamedTuple):
    name: str
    addresses: list[str]
    allotment: Allotment
    version: str


class Reply(NamedTuple):
    report: Report
    outcome: bytes | None  # Once the job has ended: its result and its error, pickled.


def own_version() -> str:
    return version("ooc-boost")


class Seat:
    """What a job is given. `state`, and what is on `stack`, last until the crew disbands."""

    def __init__(self, worker: Any, terms: Terms, rank: int) -> None:
        self.address = terms.addresses[rank]
        self.team = WorkerTeam(worker, terms.name, terms.addresses, rank)
        self.stack, self.recorder = ExitStack(), Recorder()
        self.state: Any = None
        self._worker, self._terms = worker, terms
        self._advice = ""
        self._stopped = threading.Event()
        self._thread = ThreadPoolExecutor(1, "ooc-member", stop_when, (self._stopped,))
        self._left: Future[None] | None = None
        self._operations = {
            f"{terms.name}_work": self._work,
            f"{terms.name}_leave": self._see_off,
            f"{terms.name}_{DELIVERY}": self.team.accept,
        }
        worker.handlers.update(self._operations)

    @cached_property
    def resources(self) -> Resources:
        limit, threads, scratch, whole_process = self._terms.allotment
        worker, host = self._worker, self.address.rpartition(":")[0]
        neighbours = sum(other.rpartition(":")[0] == host for other in self._terms.addresses)
        resources = Resources.resolve(
            limit or available_memory() // 2 // neighbours,
            threads or worker.state.nthreads,
            scratch or worker.local_directory,
            whole_process=whole_process,
            progress=self.recorder,
        )
        dask_limit = worker.memory_manager.memory_limit
        excess = resources.ceiling - int(_SHARE_OF_DASK_LIMIT * dask_limit) if dask_limit else 0
        if excess <= 0:
            return resources
        self._advice = (
            f" The worker {self.address} takes at most three quarters of the "
            f"{format_size(dask_limit)} that Dask allows it, so raise that too."
        )
        limit = max(0, resources.memory_limit - excess)
        return replace(resources, memory_limit=limit, ceiling=resources.ceiling - excess)

    def leave(self) -> Future[None]:
        if self._left is None:
            self._stopped.set()
            self._left = self._thread.submit(self._clear)
            self._thread.shutdown(wait=False)
        return self._left

    async def _work(self, call: bytes) -> bytes:
        """Start a job, if one is given, and wait a moment for it to end."""
        if call:
            self.recorder.clear()
            self._job = asyncio.wrap_future(self._thread.submit(self._run, call))
        done, _ = await asyncio.wait([self._job], timeout=_REPORT_SECONDS)
        return pickle.dumps(Reply(self.recorder.report(), self._job.result() if done else None))

    async def _see_off(self) -> None:
        await asyncio.wrap_future(self.leave())

    def _run(self, call: bytes) -> bytes:
        try:
            if own_version() != self._terms.version:
                raise ClusterError(
                    f"The worker {self.address} has ooc-boost {own_version()}, and the client "
                    f"{self._terms.version}. Install the same on all."
                )
            job, arguments = pickle.loads(call)
            with self.recorder.taking_notices():
                return pickle.dumps((job(self, *arguments), None))
        except MemoryLimitError as error:
            return self._failure(MemoryLimitError(f"{error}{self._advice}"))
        except BaseException as error:
            return self._failure(error)

    def _failure(self, error: BaseException) -> bytes:
        note = f"On the worker {self.address}:\n{traceback.format_exc()}"
        if not isinstance(error, OocBoostError):
            error.add_note(note)
        with suppress(Exception):  # A user's function may raise what cannot be pickled.
            pickle.loads(packed := cloudpickle.dumps((None, error)))
            return packed
        return pickle.dumps((None, ClusterError(note)))

    def _clear(self) -> None:
        try:
            self.stack.close()
        finally:
            for name in self._operations:
                del self._worker.handlers[name]
            self.state = None
            gc.collect()
            release_memory()


class Member:
    """An actor only for its life's sake: Dask drops it once its client has gone, for any cause."""

    def __init__(self, terms: Terms, rank: int) -> None:
        weakref.finalize(self, Seat(get_worker(), terms, rank).leave)
