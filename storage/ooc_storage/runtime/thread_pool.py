"""A thread pool for work that releases the GIL."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Self, TypeVar

from .communicator import SINGLE_PROCESS, Communicator

Item = TypeVar("Item")
Result = TypeVar("Result")


_helper = threading.local()


class _StoppedError(Exception):
    """Ends a helper's work. The calling thread has an error of its own to raise."""


def stop_when(stopped: threading.Event) -> None:
    """Have this thread's work end once the event is set."""
    _helper.stopped = stopped


def end_if_stopped() -> None:
    """For long work to call now and then, so that an interrupt need not wait for it."""
    if (stopped := getattr(_helper, "stopped", None)) and stopped.is_set():
        raise _StoppedError


class ThreadPool:
    """Runs items on `count` threads, the calling one among them.

    The items are this process's share. What is summed over them goes through `communicator` next.
    """

    def __init__(self, count: int, communicator: Communicator = SINGLE_PROCESS) -> None:
        self.count = count
        self.communicator = communicator
        # Work is cut up by this, so that all the workers cut it alike.
        self.most: int = communicator.allreduce(count, max)
        self._pool = ThreadPoolExecutor(max(1, count - 1), thread_name_prefix="ooc-worker")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown(cancel_futures=True)

    def share(
        self, items: Sequence[Item], work: Callable[[Iterator[Item]], Result]
    ) -> list[Result]:
        """Call `work` once on each thread. Together the calls draw every item, in order."""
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
        done = self.share(range(len(items)), lambda drawn: {i: work(items[i]) for i in drawn})
        results = {index: result for part in done for index, result in part.items()}
        return [results[index] for index in range(len(items))]

    def drain(self, lanes: Sequence[Iterator[Item]], work: Callable[[Item], None]) -> None:
        """Work through iterators that are slow to advance, each under a lock of its own."""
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
        stopped = threading.Event()

        def guarded(thread: int) -> Result:
            if thread:
                stop_when(stopped)
            try:
                return run(thread)
            except BaseException:
                stop()
                raise

        others = [self._pool.submit(guarded, thread) for thread in range(1, threads)]
        try:
            return [guarded(0), *(other.result() for other in others)]
        except BaseException:
            stop()
            stopped.set()
            wait(others)
            raise
