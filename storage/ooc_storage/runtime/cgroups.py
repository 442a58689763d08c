"""The memory and CPUs that Linux's control groups allow this process.

Containers, Slurm and systemd all set their limits this way. A process is in one group for each
controller, and the limits of that group and of all its ancestors apply. Version 1 mounts a
hierarchy for each controller, and version 2 mounts one for all.
"""

import math
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from ..fs.mounts import Mount, mounts, process_file

# Above `memory.high` the kernel does not kill a process, but slows it to a crawl.
_MEMORY_LIMIT_FILES = ("memory.max", "memory.high", "memory.limit_in_bytes")


def free_memory() -> int | None:
    """The bytes left under the tightest memory limit, or None if there is no limit."""
    free = []
    for group in _groups("memory"):
        limits = [limit for name in _MEMORY_LIMIT_FILES for limit in _numbers(group / name)]
        if not limits:
            continue
        stat = _memory_stat(group)
        # Version 1 also reports the limit of the ancestors that a container cannot see.
        if "hierarchical_memory_limit" in stat:
            limits.append(stat["hierarchical_memory_limit"])
        free.append(max(0, min(limits) - _used_memory(stat)))
    return min(free, default=None)


def cpu_limit() -> int | None:
    """The tightest CPU quota, rounded up to whole CPUs, or None if there is no quota."""
    limits = []
    for group in _groups("cpu"):
        version_1 = _numbers(group / "cpu.cfs_quota_us") + _numbers(group / "cpu.cfs_period_us")
        version_2 = _numbers(group / "cpu.max")
        match version_2 or version_1:
            case [quota, period] if quota and period:
                limits.append(math.ceil(quota / period))
    return min(limits, default=None)


def _groups(controller: str) -> Iterator[Path]:
    """The folders of this process's group and of its visible ancestors."""
    mounted = mounts()
    for line in process_file("cgroup"):
        _, controllers, path = line.split(":", 2)
        if not controllers:
            hierarchy = [mount for mount in mounted if mount.type == "cgroup2"]
        elif controller in controllers.split(","):
            hierarchy = [
                mount for mount in mounted if mount.type == "cgroup" and controller in mount.options
            ]
        else:
            continue
        for mount in hierarchy:
            yield from _group_and_ancestors(mount, PurePosixPath(path))


def _group_and_ancestors(mount: Mount, group: PurePosixPath) -> list[Path]:
    # A container may be told the host's name for its group, and have only that group mounted.
    if ".." in group.parts or not group.is_relative_to(mount.root):
        return [mount.point]
    below = group.relative_to(mount.root)
    return [mount.point / folder for folder in (below, *below.parents)]


def _used_memory(stat: dict[str, int]) -> int:
    """The bytes that a group uses, with its files in a tmpfs.

    The page cache does not count, since the kernel gives it up on demand.
    """
    if "anon" in stat:
        return stat["anon"] + stat.get("shmem", 0)
    # In version 1, only the totals include the groups below.
    return stat.get("total_rss", 0) + stat.get("total_shmem", 0)


def _memory_stat(group: Path) -> dict[str, int]:
    words = _words(group / "memory.stat")
    pairs = zip(words[::2], words[1::2], strict=False)
    return {name: int(value) for name, value in pairs if value.isdecimal()}


def _numbers(file: Path) -> list[int]:
    """The numbers in a file, without `max` and `-1`, which both mean that there is no limit."""
    return [int(word) for word in _words(file) if word.isdecimal()]


def _words(file: Path) -> list[str]:
    try:
        return file.read_text().split()
    except OSError:
        return []
