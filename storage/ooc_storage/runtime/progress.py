"""How long work reports on itself. The command line supplies a display; the default is silent."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager


class Task:
    def advance(self, amount: float = 1, status: str = "") -> None:
        """Count finished work. Any thread may call this."""

    def backdate(self, seconds: float) -> None:
        """The work began so long before it was heard of."""


class Progress:
    def announce(self, plan: str) -> None:
        logging.getLogger("ooc_boost").info("%s", plan)

    @contextmanager
    def task(self, title: str, total: int | None, unit: str) -> Iterator[Task]:
        yield Task()
