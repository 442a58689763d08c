"""What building, training and predicting ask of a cluster. `distributed` provides it on Dask."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol, TypeVar

from .progress import Progress, Task

Item = TypeVar("Item")
Result = TypeVar("Result")
Job = Callable[..., Result]  # Runs on a worker, and takes its `WorkerContext` first.


class WorkerGroup(Protocol):
    """Some workers that run jobs together. Each has a rank, from 0 to `size - 1`."""

    size: int

    def run_on_all(self, job: Job[Result], *arguments: Any) -> list[Result]:
        """Run the job on every worker at once, and return the results in the order of rank."""

    def map_unordered(
        self, job: Job[Result], items: Sequence[Item], task: Task
    ) -> Iterator[tuple[Item, Result]]:
        """Give each item to the next free worker, and yield it with its result when it is done.

        `task` advances by the rows that the jobs report.
        """


class Executor(Protocol):
    """A cluster, whose workers may come and go."""

    def workers(self) -> list[str]:
        """Return the addresses of the workers that take work. Wait for one if there is none."""

    def worker_group(self, most: int, progress: Progress) -> AbstractContextManager[WorkerGroup]:
        """Form a group of up to `most` workers. On exit, they drop all that it left on them."""

    def retry_on_worker_loss(
        self, attempt: Callable[[], Result], reached: Callable[[], int]
    ) -> Result:
        """Call `attempt` again after each `WorkerLostError`, while that gets the work further.

        `reached` returns a number that changes whenever the work has advanced.
        """
