"""How long work reports on itself. The command line supplies a display; the default is silent."""

from collections.abc import Iterator
from contextlib import contextmanager


class Task:
    def advance(self, amount: float = 1, status: str = "") -> None:
        """Count finished work. Any thread may call this."""


class Progress:
    @contextmanager
    def task(self, title: str, total: int | None, unit: str) -> Iterator[Task]:
        yield Task()
