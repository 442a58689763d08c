"""Free disk, flushing what was written, and what the page cache holds."""

import ctypes
import os
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path

from .errors import StorageError, os_errors
from .sizes import format_size

Need = tuple[Path, int]

_LIBC = ctypes.CDLL(None, use_errno=True)
_SYNC_FILE_RANGE_WRITE, _RWF_NOWAIT = 2, 8  # Linux's flags.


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


def reads_at_once(handle: int, position: int) -> bool:
    """Whether the page cache has that byte of an open file. False where the system cannot tell."""
    # Not by `os.preadv`: portable builds of Python, such as conda's, refuse its flags.
    if not (preadv2 := getattr(_LIBC, "preadv2", None)):
        return False
    byte = ctypes.c_byte()
    buffer = (ctypes.c_size_t * 2)(ctypes.addressof(byte), 1)
    return preadv2(handle, buffer, 1, ctypes.c_long(position), _RWF_NOWAIT) == 1


def begin_flush(path: Path) -> None:
    """Set the disk to work beside the processors. `flush_disks` waits, and reports any failure."""
    if sync_file_range := getattr(_LIBC, "sync_file_range", None):
        whole_file = ctypes.c_int64(0), ctypes.c_int64(0)
        with path.open("rb", buffering=0) as file:
            sync_file_range(file.fileno(), *whole_file, _SYNC_FILE_RANGE_WRITE)


def flush_disks(folders: Iterable[Path]) -> None:
    """A whole file system at a time, since syncing a million files would take hours."""
    if not (syncfs := getattr(_LIBC, "syncfs", None)):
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
