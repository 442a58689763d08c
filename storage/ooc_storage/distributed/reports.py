"""A worker's progress and notices: kept there, and shown by the client."""

import logging
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import NamedTuple

from ..runtime.progress import Progress, Task

log = logging.getLogger("ooc_boost")


@dataclass
class TaskState:
    title: str
    total: int | None
    unit: str
    done: float = 0
    is_open: bool = True
    age: float = 0  # In seconds.


class Report(NamedTuple):
    """All that a job has done and said so far."""

    tasks: Sequence[TaskState] = ()
    notices: Sequence[tuple[int, str]] = ()


class _Counting(Task):
    def __init__(self, state: TaskState) -> None:
        self._state = state
        self._lock = threading.Lock()

    def advance(self, amount: float = 1, status: str = "") -> None:
        with self._lock:
            self._state.done += amount


class Recorder(Progress):
    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self._tasks: list[tuple[TaskState, float]] = []  # With the time at which each began.
        self._notices: list[tuple[int, str]] = []

    def report(self) -> Report:
        tasks = [replace(t, age=t.age or time.monotonic() - began) for t, began in self._tasks]
        return Report(tasks, [*self._notices])

    def announce(self, plan: str) -> None:
        self._notices.append((logging.INFO, plan))

    @contextmanager
    def task(self, title: str, total: int | None, unit: str) -> Iterator[Task]:
        state = TaskState(title, total, unit)
        began = time.monotonic()
        self._tasks.append((state, began))
        yield _Counting(state)
        state.is_open = False
        state.age = time.monotonic() - began

    @contextmanager
    def taking_notices(self) -> Iterator[None]:
        """Those of this thread, which would otherwise end up in the worker's log."""
        own = threading.get_ident()

        def divert(record: logging.LogRecord) -> bool:
            if record.thread == own:
                self._notices.append((record.levelno, record.getMessage()))
            return record.thread != own

        log.addFilter(divert)
        try:
            yield
        finally:
            log.removeFilter(divert)


class Replay(ExitStack):
    """Shows the tasks that the workers go through together as one, and each notice once."""

    def __init__(self, progress: Progress, workers: int, said: set[str]) -> None:
        super().__init__()
        self._progress = progress
        self._reports = [Report()] * workers
        self._said = said
        self._number = 0
        self._shown = 0.0
        self._task: Task | None = None

    def update(self, rank: int, report: Report) -> None:
        self._reports[rank] = report
        for level, text in report.notices:
            # Plans differ only by the odd block, so the first worker's stands for all.
            if text not in self._said and (level > logging.INFO or not rank):
                self._said.add(text)
                log.log(level, "%s", text)
        while states := [r.tasks[self._number] for r in self._reports if r.tasks[self._number :]]:
            first = states[0]
            done = sum(state.done for state in states)
            if self._task is None:
                self._task = self.enter_context(
                    self._progress.task(first.title, first.total, first.unit)
                )
                self._task.backdate(max(state.age for state in states))
            self._task.advance(done - self._shown)
            self._shown = done
            if len(states) < len(self._reports) or any(state.is_open for state in states):
                return
            self.close()
            self._number = self._number + 1
            self._shown = 0.0
            self._task = None
