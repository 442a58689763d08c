"""Progress and notices, which a worker records and the client shows."""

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
    """How far one task has come on one worker."""

    title: str
    total: int | None
    unit: str
    done: float = 0
    is_open: bool = True
    age: float = 0  # In seconds.


class Report(NamedTuple):
    """A job's tasks and notices so far."""

    tasks: Sequence[TaskState] = ()
    notices: Sequence[tuple[int, str]] = ()  # Each with its log level.


class _CountingTask(Task):
    def __init__(self, state: TaskState) -> None:
        self._state = state
        self._lock = threading.Lock()

    def advance(self, amount: float = 1, status: str = "") -> None:
        with self._lock:
            self._state.done += amount


class Recorder(Progress):
    """A worker's `Progress`, which records tasks and notices for the client to fetch."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        """Forget the last job."""
        self._tasks: list[tuple[TaskState, float]] = []  # With the time at which each began.
        self._notices: list[tuple[int, str]] = []

    def report(self) -> Report:
        """A snapshot of the job's tasks and notices."""
        tasks = []
        for state, began in self._tasks:
            age = state.age or time.monotonic() - began  # An open task has no age yet.
            tasks.append(replace(state, age=age))
        return Report(tasks, list(self._notices))

    def announce(self, plan: str) -> None:
        self._notices.append((logging.INFO, plan))

    @contextmanager
    def task(self, title: str, total: int | None, unit: str) -> Iterator[Task]:
        state = TaskState(title, total, unit)
        began = time.monotonic()
        self._tasks.append((state, began))
        yield _CountingTask(state)
        state.is_open = False
        state.age = time.monotonic() - began

    @contextmanager
    def taking_notices(self) -> Iterator[None]:
        """During the block, record what this thread logs, and keep it out of the worker's log."""
        own = threading.get_ident()

        def divert(record: logging.LogRecord) -> bool:
            if record.thread != own:
                return True
            self._notices.append((record.levelno, record.getMessage()))
            return False

        log.addFilter(divert)
        try:
            yield
        finally:
            log.removeFilter(divert)


class Replay(ExitStack):
    """Shows the workers' reports on the client: their tasks summed, and each notice once."""

    def __init__(self, progress: Progress, workers: int, logged_notices: set[str]) -> None:
        super().__init__()
        self._progress = progress
        self._reports = [Report()] * workers
        self._logged_notices = logged_notices
        self._number = 0  # The position of the task that is being shown.
        self._shown = 0.0  # How much of it is shown as done.
        self._task: Task | None = None

    def update(self, rank: int, report: Report) -> None:
        """Show the latest report of the worker with this rank."""
        self._reports[rank] = report
        self._log_notices(rank, report)
        self._show_tasks()

    def _log_notices(self, rank: int, report: Report) -> None:
        for level, text in report.notices:
            # Plans differ only by the odd block, so the first worker's stands for all.
            if level <= logging.INFO and rank > 0:
                continue
            if text not in self._logged_notices:
                self._logged_notices.add(text)
                log.log(level, "%s", text)

    def _current_states(self) -> list[TaskState]:
        """The state of the task that is being shown, on each worker that has begun it."""
        number = self._number
        return [report.tasks[number] for report in self._reports if number < len(report.tasks)]

    def _show_tasks(self) -> None:
        """Advance the task that is being shown, and move on once every worker has ended it."""
        while states := self._current_states():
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
            self._number += 1
            self._shown = 0.0
            self._task = None
