"""Progress and notices on standard error: bars on a terminal, plain lines elsewhere."""

import logging
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ooc_storage.errors import printable
from ooc_storage.runtime.clock import working_time
from ooc_storage.runtime.progress import Progress, Task

_SECONDS_BETWEEN_LINES = 5.0
_SHORTEST_SECONDS = 1e-6  # The clock may stand still throughout, while another thread compiles.


def say(message: str) -> None:
    """Print a line to standard error, with any control characters escaped."""
    # A live bar replaces `sys.stderr` to print above itself, so it is looked up on each call.
    print(printable(message), file=sys.stderr, flush=True)


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage())


def start_display(quiet: bool) -> Progress:
    """Send the log to standard error, and return the display for progress.

    `quiet` hides progress and the memory plan. Notices about the data are always shown.
    """
    log = logging.getLogger("ooc_boost")
    log.handlers = [_Notices()]
    log.setLevel(logging.WARNING if quiet else logging.INFO)
    if quiet:
        return Progress()
    return _Bars() if sys.stderr.isatty() else _Lines()


def _format_duration(seconds: float) -> str:
    """Format as MM:SS, or from one hour on as H:MM:SS."""
    minutes, whole_seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    text = f"{minutes:02}:{whole_seconds:02}"
    return f"{hours}:{text}" if hours else text


def _format_rate(rate: float) -> str:
    if rate >= 1e6:
        return f"{rate / 1e6:.1f}M/s"
    if rate >= 100:
        return f"{rate:,.0f}/s"
    return f"{rate:,.2f}/s"


class _Meter(Task):
    """Counts a task's progress from any thread, and calls `on_change` after each step."""

    def __init__(self, total: int | None, unit: str, on_change: Callable[["_Meter"], None]) -> None:
        self.total = total
        self.done = 0.0
        self.status = ""
        self._unit = unit
        self._on_change = on_change
        self._began = working_time()
        self._began_with_compiling = time.perf_counter()
        # The time and the count after the first step. The rate is measured from there, because
        # that step may include loading, or on a cluster compiling.
        self._first: tuple[float, float] | None = None
        self._lock = threading.Lock()

    def advance(self, amount: float = 1, status: str = "") -> None:
        with self._lock:
            self.done += amount
            self.status = printable(status)
            if self._first is None:
                self._first = (working_time(), self.done)
            self._on_change(self)

    def backdate(self, seconds: float) -> None:
        self._began -= seconds
        self._began_with_compiling -= seconds

    def describe(self) -> str:
        """Describe the running task: its count, rate, time left and status."""
        count = f"{self.done:,.0f}"
        if self.total:
            count += f"/{self.total:,}"
        parts = [f"{count} {self._unit}"]
        first_time, first_done = self._first or (0.0, 0.0)
        seconds = working_time() - first_time
        if self.done > first_done and seconds > 0:
            rate = (self.done - first_done) / seconds
            parts.append(_format_rate(rate))
            if self.total:
                seconds_left = max(0, self.total - self.done) / rate
                parts.append(f"{_format_duration(seconds_left)} left")
        if self.status:
            parts.append(self.status)
        return ", ".join(parts)

    def summary(self) -> str:
        """Describe the finished task: its count, rate, duration and status."""
        seconds = max(working_time() - self._began, _SHORTEST_SECONDS)
        compiling = time.perf_counter() - self._began_with_compiling - seconds
        parts = [
            f"{self.done:,.0f} {self._unit}",
            _format_rate(self.done / seconds),
            f"{seconds:.1f} s",
        ]
        if compiling >= 0.1:
            parts[-1] += f" and {compiling:.1f} s of compiling"
        if self.status:
            parts.append(self.status)
        return ", ".join(parts)


class _Lines(Progress):
    """Progress for a log file: a line every few seconds, and one at the end of each task."""

    @contextmanager
    def task(self, title: str, total: int | None, unit: str) -> Iterator[Task]:
        last_line = time.perf_counter()

        def report(meter: _Meter) -> None:
            nonlocal last_line
            if time.perf_counter() - last_line >= _SECONDS_BETWEEN_LINES:
                last_line = time.perf_counter()
                say(f"{title}: {meter.describe()}")

        meter = _Meter(total, unit, report)
        yield meter
        say(f"{title}: {meter.summary()}")


class _Bars(Progress):
    """Progress for a terminal: a live bar, which a line replaces at the end of each task."""

    @contextmanager
    def task(self, title: str, total: int | None, unit: str) -> Iterator[Task]:
        from rich import console, progress, table

        detail = table.Column(overflow="fold", ratio=1)
        display = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(bar_width=16),
            progress.TextColumn("{task.fields[detail]}", markup=False, table_column=detail),
            console=console.Console(stderr=True, markup=False, emoji=False, highlight=False),
            transient=True,
            expand=True,
            redirect_stdout=False,
            refresh_per_second=4,
        )
        bar = display.add_task(title, total=total, detail="")

        def update(meter: _Meter) -> None:
            display.update(bar, completed=meter.done, detail=meter.describe())

        meter = _Meter(total, unit, update)
        with display:
            yield meter
        say(f"{title}: {meter.summary()}")
