"""The file systems that this process sees, as Linux lists them."""

import functools
import os
import re
from pathlib import Path, PurePosixPath
from typing import NamedTuple

PROC_SELF = Path("/proc/self")


class Mount(NamedTuple):
    """A mounted file system: one line of `/proc/self/mountinfo`."""

    device: int  # The `st_dev` of its files.
    root: PurePosixPath  # The folder of the file system that appears at `point`.
    point: Path
    type: str
    source: str
    options: list[str]


def process_file(name: str) -> list[str]:
    """The lines of a file in `/proc/self`, or none on a system that lacks it."""
    try:
        return os.fsdecode((PROC_SELF / name).read_bytes()).split("\n")[:-1]
    except OSError:
        return []


def mounts() -> list[Mount]:
    """List the mounted file systems. The list is empty on a system other than Linux."""
    return [_parse(line) for line in process_file("mountinfo")]


@functools.lru_cache(maxsize=4096)  # Every call of `predict` asks for the mounts.
def _parse(line: str) -> Mount:
    """Parse a line as in proc_pid_mountinfo(5). The number of fields before the dash varies."""
    before, _, after = line.partition(" - ")
    _, _, device, root, point, *_ = before.split(" ")
    major, minor = device.split(":")
    file_system, source, options, *_ = after.split(" ")
    return Mount(
        device=os.makedev(int(major), int(minor)),
        root=PurePosixPath(_unescape(root)),
        point=Path(_unescape(point)),
        type=file_system,
        source=source,
        options=options.split(","),
    )


def _unescape(path: str) -> str:
    r"""Decode octal escapes, such as `\040` for a space."""
    return re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), path)
