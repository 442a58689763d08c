"""A thread pool for work that releases the GIL."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Self, TypeVar

from .communicator import SINGLE_PROCESS, Communicator

Item = TypeVar("Item")
Result = TypeVar("Result")

_this_thread = threading.local()


class _StoppedError(Exception):
    """Ends a pool thread's work. The calling thread has an error of its own to raise."""


def stop_when(stopped: threading.Event) -> None:
    """Make `end_if_stopped` raise on this thread once the event is set."""
    _this_thread.stopped = stopped


def end_if_stopped() -> None:
    """Raise if this thread was told to stop. Long work calls it often, to end promptly."""
    stopped = getattr(_this_thread, "stopped", None)
    if stopped is not None and stopped.is_set():
        raise _StoppedError


class ThreadPool:
    """Runs work on several threads, the calling one among them.

    Attributes:
        count: The number of threads.
        communicator: The link to the other workers, over which a pass's results are merged.
        most: The largest `count` of any worker. Work that all must cut up alike is cut by this.
    """

    def __init__(self, count: int, communicator: Communicator = SINGLE_PROCESS) -> None:
        self.count = count
        self.communicator = communicator
        self.most: int = communicator.allreduce(count, max)
        self._pool = ThreadPoolExecutor(max(1, count - 1), thread_name_prefix="ooc-worker")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown(cancel_futures=True)

    def share(
        self, items: Sequence[Item], work: Callable[[Iterator[Item]], Result]
    ) -> list[Result]:
        """Call `work` once on each thread, and return what the calls return.

        Each call gets an iterator over one shared queue, so together they draw every item once.
        """
        queue = deque(items)

        def draw() -> Iterator[Item]:
            while True:
                try:
                    yield queue.popleft()
                except IndexError:
                    return

        threads = min(self.count, len(items))
        return self._on_threads(threads, lambda _: work(draw()), stop=queue.clear)

    def map(self, work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """Call `work` on each item, and return the results in the items' order."""

        def work_on(indices: Iterator[int]) -> dict[int, Result]:
            return {index: work(items[index]) for index in indices}

        results: dict[int, Result] = {}
        for thread_results in self.share(range(len(items)), work_on):
            results.update(thread_results)
        return [results[index] for index in range(len(items))]

    def drain(self, lanes: Sequence[Iterator[Item]], work: Callable[[Item], None]) -> None:
        """Call `work` on every item of `lanes`, which are iterators that are slow to advance.

        Each lane has its own lock, and the threads start on different lanes.
        """
        locks = [threading.Lock() for _ in lanes]
        stopped = threading.Event()

        def run(thread: int) -> None:
            for step in range(len(lanes)):
                lane = (thread + step) % len(lanes)
                while not stopped.is_set():
                    with locks[lane]:
                        item = next(lanes[lane], None)
                    if item is None:
                        break
                    work(item)
                    del item  # Freed before the next one is read.

        self._on_threads(self.count, run, stop=stopped.set)

    def ordered(self, work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """Yield results in the items' order, while the calling thread reads the items ahead."""
        if self.count == 1:
            yield from map(work, items)
            return
        running: deque[Future[Result]] = deque()
        with ThreadPoolExecutor(self.count, thread_name_prefix="ooc-worker") as pool:
            for item in items:
                running.append(pool.submit(work, item))
                if len(running) > self.count:
                    yield running.popleft().result()
            while running:
                yield running.popleft().result()

    def _on_threads(
        self, threads: int, run: Callable[[int], Result], stop: Callable[[], None]
    ) -> list[Result]:
        """Call `run` with each thread's number, where 0 is the calling thread.

        If one fails, `stop` is called, and the error is raised once all threads have ended.
        """
        stopped = threading.Event()

        def guarded(thread: int) -> Result:
            if thread > 0:  # The calling thread keeps the event that it may already have.
                stop_when(stopped)
            try:
                return run(thread)
            except BaseException:
                stop()
                raise

        others = [self._pool.submit(guarded, thread) for thread in range(1, threads)]
        try:
            own = guarded(0)
            return [own, *(other.result() for other in others)]
        except BaseException:
            stop()
            stopped.set()
            wait(others)
            raise
