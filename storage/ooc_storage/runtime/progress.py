"""Progress reports. The command line supplies a display, and by default nothing is shown."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager


class Task:
    """One step of a job, whose progress is counted. The base class ignores the counts."""

    def advance(self, amount: float = 1, status: str = "") -> None:
        """Count `amount` more units as done, and show `status`. Any thread may call this."""

    def backdate(self, seconds: float) -> None:
        """Move the task's start `seconds` earlier, for work that began before it was reported."""


class Progress:
    """Receives a job's plan and tasks. The base class only logs the plan."""

    def announce(self, plan: str) -> None:
        """Report how the job is going to run."""
        logging.getLogger("ooc_boost").info("%s", plan)

    @contextmanager
    def task(self, title: str, total: int | None, unit: str) -> Iterator[Task]:
        """Yield a task of `total` units, such as rows. `total` is None if it is not known."""
        yield Task()
