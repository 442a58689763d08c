"""What one call may use of the machine: memory, threads and scratch space."""

import numbers
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from ..errors import InputError, ParameterError, os_errors
from ..fs.local import PathLike, user_path
from ..fs.locks import remove_abandoned, temporary_folder
from ..sizes import format_size, parse_size
from . import cgroups
from .budget import MemoryBudget, MemoryLimit
from .executor import Executor
from .memory import available_memory, memory_in_use
from .progress import Progress
from .scratch import default_scratch, warn_if_ram_disk


@dataclass(frozen=True)
class Resources:
    """The user's settings for one call, with their defaults filled in."""

    memory: MemoryLimit
    threads: int  # The most. A job uses fewer if they do not fit the memory limit.
    scratch: Path
    progress: Progress
    cluster: Executor | None = None

    @classmethod
    def resolve(
        cls,
        memory_limit: int | str | None = None,
        threads: int | None = None,
        scratch: PathLike | None = None,
        *,
        whole_process: bool = False,
        progress: Progress | None = None,
    ) -> "Resources":
        """Check the user's settings, and fill in the defaults.

        The memory limit is for the `whole_process`, or else for what is added to it from now on.
        """
        limit = available_memory() // 2 if memory_limit is None else parse_size(memory_limit)
        check_threads(threads)
        folder = default_scratch() if scratch is None else user_path(scratch)
        if not folder.is_dir():
            raise InputError(f"The scratch folder {str(folder)!r} does not exist. Create it first.")
        warn_if_ram_disk(folder)
        remove_abandoned(folder)
        ceiling = limit if whole_process else limit + memory_in_use()
        return cls(
            memory=MemoryLimit(limit, ceiling),
            threads=int(threads) if threads and threads > 0 else usable_cores(),
            scratch=folder,
            progress=progress or Progress(),
        )

    def budget(self, job: str) -> MemoryBudget:
        """Measure the process, and open the memory budget of a job, such as "Training"."""
        return MemoryBudget(self.memory, job)

    @contextmanager
    def scratch_folder(self) -> Iterator[Path]:
        """Yield a new folder in scratch, which is removed afterwards."""
        with ExitStack() as stack:
            with os_errors(f"write to the scratch folder {str(self.scratch)!r}"):
                folder = stack.enter_context(temporary_folder(self.scratch))
            yield folder


def check_threads(threads: int | None) -> None:
    """Raise `ParameterError` unless it is a number of threads, or stands for all of them."""
    if threads is not None and (not isinstance(threads, numbers.Integral) or threads < -1):
        raise ParameterError(f"threads must be a positive whole number, not {threads!r}.")


def count_threads(threads: int) -> str:
    """Return "1 thread" or "2 threads", for a message."""
    return f"{threads} threads" if threads > 1 else "1 thread"


def on_workers(count: int) -> str:
    """Return the words that follow an activity's name when a cluster does it."""
    return f" on each of {count} workers" if count > 1 else " on 1 worker"


def streaming_plan(activity: str, threads: int, memory_bytes: int) -> str:
    """Return the announcement of a job that keeps no data resident."""
    memory = f"about {format_size(memory_bytes)} of memory"
    return f"Plan for {activity.lower()}: {count_threads(threads)} and {memory}; the rows stream."


def usable_cores() -> int:
    """Return the cores that this process may run on, within any CPU quota of its container."""
    if hasattr(os, "sched_getaffinity"):
        cores = len(os.sched_getaffinity(0))
    else:
        cores = os.cpu_count() or 1
    return min(cores, cgroups.cpu_limit() or cores)
