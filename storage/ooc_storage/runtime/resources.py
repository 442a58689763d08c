"""What one call may use of the machine: memory, threads and scratch space."""

import ctypes
import numbers
import os
import resource
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import psutil
import pyarrow as pa

from ..errors import InputError, MemoryLimitError, ParameterError, os_errors
from ..fs.local import PathLike, user_path
from ..fs.locks import remove_abandoned, temporary_folder
from ..sizes import MIB, format_size, parse_size
from . import cgroups
from .executor import Executor
from .progress import Progress
from .scratch import default_scratch, warn_if_ram_disk


@dataclass(frozen=True)
class Resources:
    memory_limit: int
    ceiling: int  # The resident size that the process must stay under.
    threads: int
    scratch: Path
    progress: Progress
    cluster: Executor | None = None
    # Added to the limit that a refusal names, as a process's size differs a little from run to run.
    leeway: int = 24 * MIB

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
        """Fill in defaults. The limit covers the whole process, or what is added from now on."""
        limit = available_memory() // 2 if memory_limit is None else parse_size(memory_limit)
        if threads is not None and (not isinstance(threads, numbers.Integral) or threads < -1):
            raise ParameterError(f"threads must be a positive whole number, not {threads!r}.")
        folder = default_scratch() if scratch is None else user_path(scratch)
        if not folder.is_dir():
            raise InputError(f"The scratch folder {str(folder)!r} does not exist. Create it first.")
        warn_if_ram_disk(folder)
        remove_abandoned(folder)
        return cls(
            memory_limit=limit,
            ceiling=limit if whole_process else limit + _resident_after_release(),
            threads=int(threads) if threads and threads > 0 else usable_cores(),
            scratch=folder,
            progress=progress or Progress(),
        )

    def free_memory(self) -> int:
        return self.ceiling - _resident_after_release()

    def make_room(self, needed: int) -> None:
        """Have the allocators hand back what they hoard, if `needed` would not fit otherwise."""
        if _resident() + needed > self.ceiling:
            release_memory()

    def require(self, needed: int, purpose: str, advice: str = "") -> int:
        """Refuse unless `needed` bytes fit, and return what is left beside them."""
        spare = self.free_memory() - needed
        if spare < 0:
            enough = (self.memory_limit - spare + self.leeway) // (16 * MIB) * (16 * MIB)
            raise MemoryLimitError(
                f"{purpose} needs a memory limit of {format_size(enough)}, "
                f"but the limit is {format_size(self.memory_limit)}. Raise it{advice}.",
                enough,
            )
        return spare

    @contextmanager
    def scratch_folder(self) -> Iterator[Path]:
        with ExitStack() as stack:
            with os_errors(f"write to the scratch folder {str(self.scratch)!r}"):
                folder = stack.enter_context(temporary_folder(self.scratch))
            yield folder


def count_threads(threads: int) -> str:
    return f"{threads} threads" if threads > 1 else "1 thread"


def on_workers(count: int) -> str:
    return f" on each of {count} workers" if count > 1 else " on 1 worker"


def streaming_plan(activity: str, threads: int, memory_bytes: int) -> str:
    memory = f"about {format_size(memory_bytes)} of memory"
    return f"Plan for {activity.lower()}: {count_threads(threads)} and {memory}; the rows stream."


def available_memory() -> int:
    available = int(psutil.virtual_memory().available)
    allowed = cgroups.free_memory()
    return available if allowed is None else min(available, allowed)


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        cores = len(os.sched_getaffinity(0))
    else:
        cores = os.cpu_count() or 1
    return min(cores, cgroups.cpu_limit() or cores)


def peak_memory() -> int:
    """The operating system's figure for the most that this process has had resident."""
    status = Path("/proc/self/status")
    if status.exists():
        # Linux's getrusage would include the peak of the process that started this one.
        return int(status.read_text().partition("VmHWM:")[2].split()[0]) * 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def release_memory() -> None:
    """Have the allocators hand back what earlier phases freed."""
    pa.default_memory_pool().release_unused()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def _resident_after_release() -> int:
    release_memory()
    return _resident()


def _resident() -> int:
    return int(psutil.Process().memory_info().rss)
