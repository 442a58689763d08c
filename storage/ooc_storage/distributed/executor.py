"""The client's side: some workers that run jobs together, and what happens when one is lost."""

import asyncio
import logging
import math
import pickle
import secrets
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any, TypeVar

import cloudpickle
import distributed

from ..errors import ClusterError, InputError, WorkerLostError
from ..runtime.executor import Job
from ..runtime.progress import Progress, Task
from ..runtime.retrying import retry
from ..runtime.tuning import tuning
from .keepalive import keep_alive
from .reports import Replay
from .worker import Allotment, Reply, Terms, WorkerActor, own_version

log = logging.getLogger("ooc_boost")

Item = TypeVar("Item")
Result = TypeVar("Result")

_QUIET_WAIT_SECONDS = 5  # A longer wait for a busy worker is reported.
_CHECK_SECONDS = 1.0
_POLL_SECONDS = 0.1
_MOST_FRUITLESS_LOSSES = 4  # Losses of a worker in a row, with no progress between them.
_INTERRUPTED_WAIT_SECONDS = 3


class DaskExecutor:
    """An `Executor` on the workers of a Dask client."""

    def __init__(self, client: Any, allotment: Allotment) -> None:
        self.client = client
        self.allotment = allotment
        self.logged_notices: set[str] = set()

    def states(self) -> dict[str, str]:
        """Each worker's status, such as `running` or `paused`, by its address.

        Raises `ClusterError` if the scheduler does not answer.
        """
        reason: object = f"the client is {self.client.status}"
        try:
            if self.client.status == "running":
                workers = self.client.sync(self.client.scheduler.identity, n_workers=-1)["workers"]
                return {address: worker["status"] for address, worker in workers.items()}
        # A client that closes meanwhile raises `AttributeError`.
        except (OSError, RuntimeError, AttributeError) as error:
            reason = str(error).rstrip(".")
        raise ClusterError(f"The scheduler no longer answers: {reason}.")

    def workers(self) -> list[str]:
        states = self.states()
        if "running" not in states.values():
            self.warn_once("Waiting for the cluster to have a running worker.")
            with keep_alive(self.client):  # An adaptive cluster starts a worker only for a task.
                states = self._states_once_one_runs()
        return sorted(address for address, state in states.items() if state == "running")

    def _states_once_one_runs(self) -> dict[str, str]:
        wait_seconds = tuning().worker_wait_seconds
        deadline = time.monotonic() + wait_seconds
        while True:
            states = self.states()
            if "running" in states.values():
                return states
            if time.monotonic() > deadline:
                advice = "Dask has paused them, for lack of memory" if states else "Start some"
                raise ClusterError(
                    f"The cluster has had no worker running for {wait_seconds} s. {advice}."
                )
            time.sleep(_POLL_SECONDS)

    def warn_once(self, notice: str) -> None:
        """Log a warning, unless it has been logged already."""
        if notice not in self.logged_notices:
            self.logged_notices.add(notice)
            log.warning("%s", notice)

    @contextmanager
    def worker_group(self, most: int, progress: Progress) -> Iterator["DaskWorkerGroup"]:
        addresses = self.workers()[:most]
        group = DaskWorkerGroup(self, addresses, progress)
        closing_seconds = math.inf
        with ExitStack() as stack:
            for address in addresses:
                stack.enter_context(keep_alive(self.client, address))
            try:
                group.start()
                yield group
            except KeyboardInterrupt:
                closing_seconds = _INTERRUPTED_WAIT_SECONDS
                raise
            finally:
                group.close(time.monotonic() + closing_seconds)

    def retry_on_worker_loss(
        self, attempt: Callable[[], Result], reached: Callable[[], int]
    ) -> Result:
        losses = 0
        last = reached()

        def go_on(error: WorkerLostError) -> None:
            nonlocal losses, last
            self.states()  # Raises if it is the scheduler that is lost.
            if reached() != last:
                losses = 0
                last = reached()
            losses += 1
            if losses >= _MOST_FRUITLESS_LOSSES:
                raise ClusterError(
                    f"{error} That is {losses} losses with no progress between them. Look in "
                    "the workers' logs, and check that they can reach each other."
                )
            log.warning("%s Going on with the workers that the cluster has now.", str(error))

        return retry(attempt, on=WorkerLostError, recover=go_on)


class DaskWorkerGroup:
    """A `WorkerGroup` whose calls go by way of the scheduler."""

    def __init__(self, executor: DaskExecutor, addresses: list[str], progress: Progress) -> None:
        self.size = len(addresses)
        self._executor = executor
        self._addresses = addresses
        self._progress = progress
        self._name = f"ooc_boost_{secrets.token_hex(8)}"
        self._actors: list[Any] = []  # Futures. Dask keeps each actor while its future is held.
        self._began = time.monotonic()
        self._last_check = self._began

    def start(self) -> None:
        """Start an actor on each worker, and wait until all are there."""
        terms = Terms(
            name=self._name,
            addresses=self._addresses,
            allotment=self._executor.allotment,
            version=own_version(),
        )
        arrivals: dict[Future[Any], int] = {}
        for rank, address in enumerate(self._addresses):
            actor = self._executor.client.submit(
                WorkerActor, terms, rank, actor=True, key=f"{self._name}-{rank}", workers=[address]
            )
            self._actors.append(actor)
            arrival = self._on_client_loop(partial(distributed.wait, actor))
            arrivals[arrival] = rank
        for rank, _ in self._as_completed(arrivals):
            actor = self._actors[rank]
            if actor.status == "error":
                self._check_workers([rank])
                raise ClusterError(
                    f"The worker {self._addresses[rank]} cannot start: {actor.exception()}. The "
                    "scheduler and every worker need the same Python and ooc-boost as the client."
                )

    def close(self, deadline: float) -> None:
        """End the workers' jobs, and release their actors.

        This waits up to `deadline`, so that no worker still writes once the caller goes on.
        """
        ranks = [rank for rank, actor in enumerate(self._actors) if actor.status == "finished"]
        calls = {}
        with suppress(ClusterError):
            calls = {self._ask(rank, "leave"): rank for rank in ranks}
        try:
            for call, rank in calls.items():
                with suppress(ClusterError, TimeoutError):
                    list(self._as_completed({call: rank}, deadline))
        finally:
            for actor in self._actors:
                actor.release()

    def run_on_all(self, job: Job[Result], *arguments: Any) -> list[Result]:
        calls = dict.fromkeys(range(self.size), _pack_call(job, arguments))
        results = {}
        with Replay(self._progress, self.size, self._executor.logged_notices) as replay:
            for rank, reply in self._replies(calls):
                replay.update(rank, reply.report)
                if reply.outcome is not None:
                    results[rank] = _unpack_outcome(reply.outcome)
        return [results[rank] for rank in range(self.size)]

    def map_unordered(
        self, job: Job[Result], items: Sequence[Item], task: Task
    ) -> Iterator[tuple[Item, Result]]:
        waiting = deque(items)
        assigned: dict[int, Item] = {}
        counted_rows: dict[int, float] = {}
        calls: dict[int, bytes] = {}

        def assign_next(rank: int) -> None:
            if waiting:
                assigned[rank] = waiting.popleft()
                counted_rows[rank] = 0.0
                calls[rank] = _pack_call(job, [assigned[rank]])

        for rank in range(self.size):
            assign_next(rank)
        for rank, reply in self._replies(calls):
            rows = sum(state.done for state in reply.report.tasks if state.unit == "rows")
            task.advance(rows - counted_rows[rank])
            counted_rows[rank] = rows
            if reply.outcome is not None:
                yield assigned[rank], _unpack_outcome(reply.outcome)
                assign_next(rank)

    def _replies(self, new: dict[int, bytes]) -> Iterator[tuple[int, Reply]]:
        """Send the packed calls in `new`, by rank, and yield replies until every job has ended.

        Between replies, the caller may add calls for idle workers to `new`.
        """
        calls: dict[Future[bytes], int] = {}

        def start_new() -> None:
            for rank in list(new):
                call = self._ask(rank, "work", call=new.pop(rank))
                calls[call] = rank

        start_new()
        for rank, call in self._as_completed(calls):
            if call.cancelled() or call.exception():
                raise self._lost_error(rank)
            reply: Reply = pickle.loads(call.result())
            if reply.outcome is None:
                new[rank] = b""  # An empty call asks after the job that is still running.
            yield rank, reply
            start_new()

    def _as_completed(
        self, calls: dict[Future[Any], int], deadline: float = math.inf
    ) -> Iterator[tuple[int, Future[Any]]]:
        """Remove each call from `calls` as it ends, and yield its worker's rank with it.

        A call to a dead worker may never end, so the scheduler is asked about the workers too.
        """
        try:
            while calls:
                for call in wait(calls, _CHECK_SECONDS, FIRST_COMPLETED).done:
                    yield calls.pop(call), call
                if calls and time.monotonic() > deadline:
                    raise TimeoutError
                if calls and time.monotonic() > self._last_check + _CHECK_SECONDS:
                    self._check_workers(list(calls.values()))
        finally:
            for call in calls:
                call.cancel()

    def _check_workers(self, ranks: list[int]) -> None:
        """Raise `WorkerLostError` if one of these workers is gone, or cannot start its actor."""
        states = self._executor.states()
        self._last_check = time.monotonic()
        for rank in ranks:
            address = self._addresses[rank]
            if address not in states:
                raise self._lost_error(rank)
            if self._actors[rank].status != "pending":
                continue
            if states[address] != "running":
                raise WorkerLostError(f"The worker {address} is {states[address]}.")
            if time.monotonic() > self._began + _QUIET_WAIT_SECONDS:
                self._executor.warn_once(
                    f"Waiting for the worker {address} to finish its other tasks."
                )

    def _lost_error(self, rank: int) -> WorkerLostError:
        return WorkerLostError(f"The worker {self._addresses[rank]} is lost.")

    def _ask(self, rank: int, operation: str, **arguments: bytes) -> Future[Any]:
        """Call an operation on a worker, through the scheduler: the client may reach only that."""
        message = {"op": f"{self._name}_{operation}", **arguments}
        client = self._executor.client
        address = self._addresses[rank]
        return self._on_client_loop(lambda: client.scheduler.proxy(worker=address, msg=message))

    def _on_client_loop(self, ask: Callable[[], Awaitable[Result]]) -> Future[Result]:
        """Start `ask` on the client's event loop, and return a future of its result."""

        async def await_it() -> Result:
            with self._executor.client.as_current():
                return await ask()

        if self._executor.client.status != "running":
            self._executor.states()  # Raises the error that says so.
        loop = self._executor.client.loop.asyncio_loop
        return asyncio.run_coroutine_threadsafe(await_it(), loop)


def _pack_call(job: Job[Any], arguments: Sequence[Any]) -> bytes:
    try:
        return cloudpickle.dumps((job, arguments))
    except (pickle.PicklingError, TypeError) as error:
        raise InputError(f"A custom function cannot be sent to the workers: {error}.") from error


def _unpack_outcome(outcome: bytes) -> Any:
    """Return a job's result, or raise the error that it ended with."""
    result, error = pickle.loads(outcome)
    if error is not None:
        raise error
    return result
