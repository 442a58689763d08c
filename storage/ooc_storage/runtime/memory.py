"""Measuring the memory of this process and of its machine."""

import ctypes
import resource
from pathlib import Path

import psutil
import pyarrow as pa

from . import cgroups


def available_memory() -> int:
    """Return the bytes that this process could still take, within any limit of its container."""
    available = int(psutil.virtual_memory().available)
    allowed = cgroups.free_memory()
    return available if allowed is None else min(available, allowed)


def resident_memory() -> int:
    """Return the process's resident bytes, with any that its allocators hold for reuse."""
    return int(psutil.Process().memory_info().rss)


def memory_in_use() -> int:
    """Return the process's resident bytes, after the allocators have handed back what they can."""
    release_memory()
    return resident_memory()


def peak_memory() -> int:
    """Return the operating system's figure for the most that this process has had resident."""
    status = Path("/proc/self/status")
    if status.exists():
        # Linux's getrusage would include the peak of the process that started this one.
        return int(status.read_text().partition("VmHWM:")[2].split()[0]) * 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def release_memory() -> None:
    """Have the allocators hand back to the system what has been freed."""
    pa.default_memory_pool().release_unused()
    trim = getattr(ctypes.CDLL(None), "malloc_trim", None)  # Only glibc has it.
    if trim is not None:
        trim(0)
