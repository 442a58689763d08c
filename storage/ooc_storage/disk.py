"""Checking for free disk before the work that needs it, and flushing what that wrote."""

import ctypes
import os
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path

from .errors import StorageError, os_errors
from .sizes import format_size

Need = tuple[Path, int]


def spread(size: int, folders: Sequence[Path]) -> list[Need]:
    return [(folder, size // len(folders)) for folder in folders]


def shortage(needs: Iterable[Need]) -> tuple[Path, int, int] | None:
    """A folder whose disk is too full, with the bytes needed and free. Needs on one disk add up."""
    needed: dict[int, int] = {}
    for folder, size in needs:
        existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
        device, free = existing.stat().st_dev, shutil.disk_usage(existing).free
        needed[device] = needed.get(device, 0) + size
        if needed[device] > free:
            return folder, needed[device], free
    return None


def flush_disks(folders: Iterable[Path]) -> None:
    """A whole file system at a time, since syncing a million files would take hours."""
    if not (syncfs := getattr(ctypes.CDLL(None, use_errno=True), "syncfs", None)):
        os.sync()
        return
    for folder in folders:
        with os_errors(f"write to {str(folder)!r}"):
            handle = os.open(folder, os.O_RDONLY)
            failure = syncfs(handle) and ctypes.get_errno()
            os.close(handle)
            if failure:
                raise OSError(failure, os.strerror(failure))


def require_disk(needs: Iterable[Need], purpose: str, advice: str) -> None:
    if short := shortage(needs):
        folder, needed, free = short
        raise StorageError(
            f"{purpose} needs about {format_size(needed)} on the disk of {str(folder)!r}, "
            f"which has {format_size(free)} free. Free some space, or {advice}."
        )
