"""Progress and notices on standard error: bars on a terminal, plain lines elsewhere."""

import logging
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ooc_storage.errors import printable
from ooc_storage.runtime.progress import Progress, Task

_SECONDS_BETWEEN_LINES = 5.0


def say(message: str) -> None:
    # Looked up on each call, as a live bar swaps the stream in order to print above itself.
    print(printable(message), file=sys.stderr, flush=True)


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage())


def start_display(quiet: bool) -> Progress:
    """`quiet` hides progress and the plan. Notices about the data are always shown."""
    log = logging.getLogger("ooc_boost")
    log.handlers = [_Notices()]
    log.setLevel(logging.WARNING if quiet else logging.INFO)
    if quiet:
        return Progress()
    return _Bars() if sys.stderr.isatty() else _Lines()


def _clock(seconds: float) -> str:
    minutes, whole_seconds = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{whole_seconds:02}".removeprefix("0:")


def _speed(rate: float) -> str:
    return f"{rate / 1e6:.1f}M/s" if rate >= 1e6 else f"{rate:,.{0 if rate >= 100 else 2}f}/s"


class _Meter(Task):
    def __init__(self, total: int | None, unit: str, on_change: Callable[["_Meter"], None]) -> None:
        self.total = total
        self.done = 0.0
        self.status = ""
        self._unit = unit
        self._on_change = on_change
        self._began = time.perf_counter()
        # When the first step ended, and its size. It may have compiled, so it foretells nothing.
        self._first: tuple[float, float] | None = None
        self._lock = threading.Lock()

    def advance(self, amount: float = 1, status: str = "") -> None:
        with self._lock:
            self.done = self.done + amount
            self.status = printable(status)
            self._first = self._first or (time.perf_counter(), self.done)
            self._on_change(self)

    def backdate(self, seconds: float) -> None:
        self._began -= seconds

    def describe(self) -> str:
        count = f"{self.done:,.0f}" + (f"/{self.total:,}" if self.total else "")
        parts = [f"{count} {self._unit}"]
        since, before = self._first or (0.0, 0.0)
        if self.done > before:
            rate = (self.done - before) / (time.perf_counter() - since)
            parts.append(_speed(rate))
            if self.total:
                parts.append(f"{_clock(max(0, self.total - self.done) / rate)} left")
        return ", ".join(filter(None, [*parts, self.status]))

    def summary(self) -> str:
        seconds = time.perf_counter() - self._began
        parts = [f"{self.done:,.0f} {self._unit}", _speed(self.done / seconds), f"{seconds:.1f} s"]
        return ", ".join(filter(None, [*parts, self.status]))


class _Lines(Progress):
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
        meter = _Meter(
            total, unit, lambda m: display.update(bar, completed=m.done, detail=m.describe())
        )
        with display:
            yield meter
        say(f"{title}: {meter.summary()}")
