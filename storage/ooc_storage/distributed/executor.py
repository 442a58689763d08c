"""The client's side: some workers that run jobs together, and what happens when one is lost."""

import asyncio
import gc
import itertools
import logging
import math
import pickle
import secrets
import time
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
from .keepalive import keep_alive
from .reports import Replay
from .worker import Allotment, Reply, Terms, WorkerActor, own_version

log = logging.getLogger("ooc_boost")

Item = TypeVar("Item")
Result = TypeVar("Result")

_WORKER_WAIT_SECONDS = 600  # An adaptive cluster may take minutes to start a machine.
_QUIET_WAIT_SECONDS = 5
_CHECK_SECONDS = 1.0
_MOST_FRUITLESS_LOSSES = 4
_INTERRUPTED_WAIT_SECONDS = 3


class DaskExecutor:
    """An `Executor` on the workers of a Dask client."""

    def __init__(self, client: Any, allotment: Allotment) -> None:
        self.client = client
        self.allotment = allotment
        self.said: set[str] = set()

    def states(self) -> dict[str, str]:
        """Each worker's, such as `running` or `paused`, by its address."""
        reason: object = f"the client is {self.client.status}"
        try:
            if self.client.status == "running":
                workers = self.client.sync(self.client.scheduler.identity, n_workers=-1)["workers"]
                return {address: worker["status"] for address, worker in workers.items()}
        except (OSError, RuntimeError, AttributeError) as error:  # The last if it closes meanwhile.
            reason = str(error).rstrip(".")
        raise ClusterError(f"The scheduler no longer answers: {reason}.")

    def workers(self) -> list[str]:
        states = self.states()
        if "running" not in states.values():
            self.say("Waiting for the cluster to have a running worker.")
            with keep_alive(self.client):  # An adaptive cluster starts a worker only for a task.
                states = self._states_once_one_runs()
        return sorted(address for address, state in states.items() if state == "running")

    def _states_once_one_runs(self) -> dict[str, str]:
        deadline = time.monotonic() + _WORKER_WAIT_SECONDS
        while "running" not in (states := self.states()).values():
            if time.monotonic() > deadline:
                advice = "Dask has paused them, for lack of memory" if states else "Start some"
                raise ClusterError(
                    f"The cluster has had no worker running for {_WORKER_WAIT_SECONDS} s. {advice}."
                )
            time.sleep(0.1)
        return states

    def say(self, notice: str) -> None:
        if notice not in self.said:
            self.said.add(notice)
            log.warning("%s", notice)

    @contextmanager
    def worker_group(self, most: int, progress: Progress) -> Iterator["DaskWorkerGroup"]:
        addresses = self.workers()[:most]
        group = DaskWorkerGroup(self, addresses, progress)
        patience = math.inf
        with ExitStack() as stack:
            for address in addresses:
                stack.enter_context(keep_alive(self.client, address))
            try:
                group.start()
                yield group
            except KeyboardInterrupt:
                patience = _INTERRUPTED_WAIT_SECONDS
                raise
            finally:
                group.close(time.monotonic() + patience)

    def retry_on_worker_loss(
        self, attempt: Callable[[], Result], reached: Callable[[], int]
    ) -> Result:
        losses = 0
        last = reached()
        while True:
            try:
                return attempt()
            except WorkerLostError as error:
                self.states()  # It may be the scheduler that is lost.
                if reached() != last:
                    losses = 0
                    last = reached()
                losses += 1
                if losses >= _MOST_FRUITLESS_LOSSES:
                    raise ClusterError(
                        f"{error} That is {losses} losses with no progress between them. Look in "
                        "the workers' logs, and check that they can reach each other."
                    ) from None
                log.warning("%s Going on with the workers that the cluster has now.", str(error))
            gc.collect()


class DaskWorkerGroup:
    """A `WorkerGroup` whose calls go by way of the scheduler."""

    def __init__(self, cluster: DaskExecutor, addresses: list[str], progress: Progress) -> None:
        self.size = len(addresses)
        self._cluster = cluster
        self._addresses = addresses
        self._progress = progress
        self._name = f"ooc_boost_{secrets.token_hex(8)}"
        self._holders: list[Any] = []  # Dask keeps each worker for as long as its future is held.
        self._began = self._last_check = time.monotonic()

    def start(self) -> None:
        terms = Terms(self._name, self._addresses, self._cluster.allotment, own_version())
        arrivals: dict[Future[Any], int] = {}
        for rank, address in enumerate(self._addresses):
            holder = self._cluster.client.submit(
                WorkerActor, terms, rank, actor=True, key=f"{self._name}-{rank}", workers=[address]
            )
            self._holders.append(holder)
            arrivals[self._started(partial(distributed.wait, holder))] = rank
        for rank, _ in self._as_they_end(arrivals):
            if (holder := self._holders[rank]).status == "error":
                self._check_workers([rank])
                raise ClusterError(
                    f"The worker {self._addresses[rank]} cannot start: {holder.exception()}. The "
                    "scheduler and every worker need the same Python and ooc-boost as the client."
                )

    def close(self, deadline: float) -> None:
        """Waits, so that no worker still writes once the caller goes on."""
        ranks = [rank for rank, holder in enumerate(self._holders) if holder.status == "finished"]
        calls = {}
        with suppress(ClusterError):
            calls = {self._ask(rank, "leave"): rank for rank in ranks}
        try:
            for call, rank in calls.items():
                with suppress(ClusterError, TimeoutError):
                    list(self._as_they_end({call: rank}, deadline))
        finally:
            for holder in self._holders:
                holder.release()

    def run_on_all(self, job: Job[Result], *arguments: Any) -> list[Result]:
        call = _packed(job, arguments)
        results = {}
        with Replay(self._progress, self.size, self._cluster.said) as replay:
            for rank, reply in self._replies(dict.fromkeys(range(self.size), call)):
                replay.update(rank, reply.report)
                if reply.outcome is not None:
                    results[rank] = _unpacked(reply.outcome)
        return [results[rank] for rank in range(self.size)]

    def map_unordered(
        self, job: Job[Result], items: Sequence[Item], task: Task
    ) -> Iterator[tuple[Item, Result]]:
        waiting = iter(items)
        held = dict(zip(range(self.size), waiting, strict=False))
        calls = {rank: _packed(job, [item]) for rank, item in held.items()}
        counted = dict.fromkeys(held, 0.0)
        for rank, reply in self._replies(calls):
            rows = sum(state.done for state in reply.report.tasks if state.unit == "rows")
            task.advance(rows - counted[rank])
            counted[rank] = rows if reply.outcome is None else 0
            if reply.outcome is not None:
                yield held[rank], _unpacked(reply.outcome)
                for held[rank] in itertools.islice(waiting, 1):
                    calls[rank] = _packed(job, [held[rank]])

    def _replies(self, new: dict[int, bytes]) -> Iterator[tuple[int, Reply]]:
        """Until every job has ended. Meanwhile, the caller may add jobs for idle workers."""
        calls: dict[Future[bytes], int] = {}

        def start_new() -> None:
            for rank in [*new]:
                calls[self._ask(rank, "work", call=new.pop(rank))] = rank

        start_new()
        for rank, call in self._as_they_end(calls):
            if call.cancelled() or call.exception():
                raise self._loss(rank)
            reply: Reply = pickle.loads(call.result())
            if reply.outcome is None:
                new[rank] = b""
            yield rank, reply
            start_new()

    def _as_they_end(
        self, calls: dict[Future[Any], int], deadline: float = math.inf
    ) -> Iterator[tuple[int, Future[Any]]]:
        """A call to a worker that has died may never end, so the scheduler is asked too."""
        try:
            while calls:
                for call in wait(calls, _CHECK_SECONDS, FIRST_COMPLETED).done:
                    yield calls.pop(call), call
                if calls and time.monotonic() > deadline:
                    raise TimeoutError
                if calls and time.monotonic() > self._last_check + _CHECK_SECONDS:
                    self._check_workers([*calls.values()])
        finally:
            for call in calls:
                call.cancel()

    def _check_workers(self, ranks: list[int]) -> None:
        states = self._cluster.states()
        self._last_check = time.monotonic()
        for rank in ranks:
            if (address := self._addresses[rank]) not in states:
                raise self._loss(rank)
            if self._holders[rank].status != "pending":
                continue
            if states[address] != "running":
                raise WorkerLostError(f"The worker {address} is {states[address]}.")
            if time.monotonic() > self._began + _QUIET_WAIT_SECONDS:
                self._cluster.say(f"Waiting for the worker {address} to finish its other tasks.")

    def _loss(self, rank: int) -> WorkerLostError:
        return WorkerLostError(f"The worker {self._addresses[rank]} is lost.")

    def _ask(self, rank: int, operation: str, **arguments: bytes) -> Future[Any]:
        """By way of the scheduler, which may be all that the client can reach."""
        message = {"op": f"{self._name}_{operation}", **arguments}
        client = self._cluster.client
        address = self._addresses[rank]
        return self._started(lambda: client.scheduler.proxy(worker=address, msg=message))

    def _started(self, ask: Callable[[], Awaitable[Result]]) -> Future[Result]:
        async def await_it() -> Result:
            with self._cluster.client.as_current():
                return await ask()

        if self._cluster.client.status != "running":
            self._cluster.states()
        return asyncio.run_coroutine_threadsafe(await_it(), self._cluster.client.loop.asyncio_loop)


def _packed(job: Job[Any], arguments: Sequence[Any]) -> bytes:
    try:
        return cloudpickle.dumps((job, arguments))
    except (pickle.PicklingError, TypeError) as error:
        raise InputError(f"A custom function cannot be sent to the workers: {error}.") from error


def _unpacked(outcome: bytes) -> Any:
    result, error = pickle.loads(outcome)
    if error is not None:
        raise error
    return result
