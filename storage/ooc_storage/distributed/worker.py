"""A Dask worker's side of a group: the calls that it answers, and the thread for its jobs."""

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
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle
from distributed import get_worker

from ..errors import ClusterError, InputError, MemoryLimitError, OocBoostError, WorkerLostError
from ..runtime.budget import MemoryLimit
from ..runtime.memory import available_memory, release_memory
from ..runtime.resources import Resources, usable_cores
from ..runtime.scratch import default_scratch
from ..runtime.thread_pool import stop_when
from ..sizes import MIB, format_size
from .communicator import DELIVERY, DaskCommunicator
from .reports import Recorder, Report

_REPORT_SECONDS = 0.25
# By default, Dask pauses a worker at 0.8 of its own limit, and kills it at 0.95.
_SHARE_OF_DASK_LIMIT = 0.75
# Workers differ in size, and each keeps the code that a refused run has loaded.
_LEEWAY = 64 * MIB


class Allotment(NamedTuple):
    """What the user asked for. Each worker fills in its own defaults."""

    memory_limit: int | None
    threads: int | None
    scratch: Path | None
    whole_process: bool


class Terms(NamedTuple):
    """What the client tells each worker of a new group."""

    name: str  # Unique to the group. It starts the names of the group's operations.
    addresses: list[str]  # In the order of rank.
    allotment: Allotment
    version: str  # The client's version of ooc-boost.


class Reply(NamedTuple):
    """A worker's answer to a call of its `work` operation."""

    report: Report
    outcome: bytes | None  # Once the job has ended: its result and its error, pickled.


def own_version() -> str:
    """The version of ooc-boost in this process."""
    return version("ooc-boost")


class _StopEvent(threading.Event):
    """An event that also counts as set once the worker closes, so that its job ends too."""

    def __init__(self, worker: Any) -> None:
        super().__init__()
        self._worker = worker

    def is_set(self) -> bool:
        return super().is_set() or self._worker.status.name in ("closing", "closed")


class DaskWorkerContext:
    """The `WorkerContext` of a Dask worker, with the thread that runs its jobs."""

    def __init__(self, worker: Any, terms: Terms, rank: int) -> None:
        self.address = terms.addresses[rank]
        self.communicator = DaskCommunicator(worker, terms.name, terms.addresses, rank)
        self.stack = ExitStack()
        self.recorder = Recorder()
        self.state: Any = None
        self._worker = worker
        self._terms = terms
        self._is_capped = False
        self._stopped = _StopEvent(worker)
        self._thread = ThreadPoolExecutor(
            max_workers=1,
            thread_name_prefix="ooc-job",
            initializer=stop_when,
            initargs=(self._stopped,),
        )
        self._left: Future[None] | None = None
        self._operations = {
            f"{terms.name}_work": self._work,
            f"{terms.name}_leave": self._wait_to_leave,
            f"{terms.name}_{DELIVERY}": self.communicator.accept,
        }
        worker.handlers.update(self._operations)

    @cached_property
    def resources(self) -> Resources:
        limit, threads, scratch, whole_process = self._terms.allotment
        worker = self._worker
        hosts = [address.rpartition(":")[0] for address in self._terms.addresses]
        neighbours = hosts.count(hosts[self.communicator.rank])
        if scratch is not None and not scratch.is_dir():
            raise InputError(f"The worker {self.address} has no scratch folder {str(scratch)!r}.")
        resources = Resources.resolve(
            limit or available_memory() // 2 // neighbours,
            threads or min(worker.state.nthreads, usable_cores()),
            scratch or default_scratch(Path(worker.local_directory)),
            whole_process=whole_process,
            progress=self.recorder,
        )
        dask_limit = worker.memory_manager.memory_limit
        limit, ceiling, _ = resources.memory
        excess = max(0, ceiling - int(_SHARE_OF_DASK_LIMIT * dask_limit)) if dask_limit else 0
        self._is_capped = excess > 0
        return replace(resources, memory=MemoryLimit(limit - excess, ceiling - excess, _LEEWAY))

    def leave(self) -> Future[None]:
        """Stop the job, and drop what the group holds here. Returns a future of that."""
        if self._left is None:
            self._stopped.set()
            self._left = self._thread.submit(self._clear)
            self._thread.shutdown(wait=False)
        return self._left

    async def _work(self, call: bytes) -> bytes:
        """Start a job unless `call` is empty, wait a moment, and return a pickled `Reply`."""
        if call:
            self.recorder.clear()
            self._job = asyncio.wrap_future(self._thread.submit(self._run, call))
        done, _ = await asyncio.wait([self._job], timeout=_REPORT_SECONDS)
        outcome = self._job.result() if done else None
        return pickle.dumps(Reply(self.recorder.report(), outcome))

    async def _wait_to_leave(self) -> None:
        await asyncio.wrap_future(self.leave())

    def _run(self, call: bytes) -> bytes:
        """Run a pickled job, and return its result and its error as a pickled pair."""
        try:
            if own_version() != self._terms.version:
                raise ClusterError(
                    f"The worker {self.address} has ooc-boost {own_version()}, and the client "
                    f"{self._terms.version}. Install the same on all."
                )
            job, arguments = self._unpack_call(call)
            with self.recorder.taking_notices():
                result = job(self, *arguments)
                return pickle.dumps((result, None))
        except MemoryLimitError as error:
            return self._failure(self._under_dasks_limit(error) if self._is_capped else error)
        except BaseException as error:
            if self._stopped.is_set():
                return self._failure(WorkerLostError(f"The worker {self.address} has closed."))
            return self._failure(error)

    def _unpack_call(self, call: bytes) -> Any:
        try:
            return pickle.loads(call)
        except ImportError as error:
            raise ClusterError(
                f"The worker {self.address} cannot load a custom function: {error}. "
                "Install its module there, or define it in the script itself."
            ) from error

    def _under_dasks_limit(self, error: MemoryLimitError) -> MemoryLimitError:
        allowed = self._worker.memory_manager.memory_limit
        peak = self.resources.memory.ceiling - self.resources.memory.size + error.enough
        return MemoryLimitError(
            f"The worker {self.address} needs {format_size(peak)}, and takes at most three "
            f"quarters of the {format_size(allowed)} that Dask allows it. "
            f"Start the workers with a memory limit of {format_size(peak / _SHARE_OF_DASK_LIMIT)}."
        )

    def _failure(self, error: BaseException) -> bytes:
        """Pickle the outcome of a failed job. An unexpected error gets this worker's traceback."""
        note = f"On the worker {self.address}:\n{traceback.format_exc()}"
        if not isinstance(error, OocBoostError):
            error.add_note(note)
        with suppress(Exception):  # A user's function may raise what cannot be pickled.
            packed = cloudpickle.dumps((None, error))
            pickle.loads(packed)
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


class WorkerActor:
    """Ties a worker's context to the client's life.

    It has no methods. Dask drops an actor once its client has gone, and the context then leaves.
    """

    def __init__(self, terms: Terms, rank: int) -> None:
        context = DaskWorkerContext(get_worker(), terms, rank)
        finalizer = weakref.finalize(self, context.leave)
        finalizer.atexit = False
