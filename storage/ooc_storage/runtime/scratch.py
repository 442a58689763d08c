"""Choosing the scratch folder. Files on a RAM disk take memory that no memory plan sees."""

import functools
import logging
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from ..fs.mounts import mounts

log = logging.getLogger("ooc_boost")

# Systems that keep /tmp in memory keep this on a disk, for large temporary files.
LARGE_TEMPORARY_FOLDER = Path("/var/tmp")

_RAM_FILE_SYSTEMS = ("tmpfs", "ramfs", "devtmpfs")
_RAM_DEVICES = ("/dev/ram", "/dev/zram")


def default_scratch(preferred: Path | None = None) -> Path:
    """Choose a writable folder on a real disk, trying `preferred` first.

    If there is none, the first candidate is returned, since a small job runs well on a RAM disk.
    """
    for folder in _candidates(preferred):
        is_writable = os.path.isdir(folder) and os.access(folder, os.W_OK | os.X_OK)
        if is_writable and not is_ram_disk(folder):
            return folder
    return next(_candidates(preferred))


def is_ram_disk(folder: Path) -> bool:
    """Whether the files in `folder` are held in memory."""
    device = folder.stat().st_dev
    return any(
        mount.type in _RAM_FILE_SYSTEMS or mount.source.startswith(_RAM_DEVICES)
        for mount in mounts()
        if mount.device == device
    )


@functools.cache  # Once for each folder, since a program may predict thousands of times.
def warn_if_ram_disk(folder: Path) -> None:
    """Warn if the scratch folder is on a RAM disk."""
    if is_ram_disk(folder):
        log.warning(
            "The scratch folder %r is a RAM disk, so what is written there takes memory beyond "
            "the limit. Name a folder on a disk with --scratch (scratch= in Python).",
            str(folder),
        )


def _candidates(preferred: Path | None) -> Iterator[Path]:
    if preferred is not None:
        yield preferred
    yield Path(tempfile.gettempdir())
    yield LARGE_TEMPORARY_FOLDER
    yield Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
