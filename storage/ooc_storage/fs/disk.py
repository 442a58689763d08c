"""Free disk, flushing what was written, and what the page cache holds."""

import ctypes
import errno
import fcntl
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from ..errors import StorageError, os_errors
from ..sizes import format_size

Need = tuple[Path, int]

_LIBC = ctypes.CDLL(None, use_errno=True)
# Linux's flags.
_SYNC_FILE_RANGE_WRITE = 2
_RWF_NOWAIT = 8
# The ways in which a file system says that it lacks an operation.
_UNSUPPORTED = (errno.EBADF, errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.ENOTTY)


def spread(size: int, folders: Sequence[Path]) -> list[Need]:
    return [(folder, size // len(folders)) for folder in folders]


def shortage(needs: Iterable[Need]) -> tuple[Path, int, int] | None:
    """A folder whose disk is too full, with the bytes needed and free. Needs on one disk add up."""
    needed: dict[int, int] = {}
    for folder, size in needs:
        existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
        device = existing.stat().st_dev
        free = shutil.disk_usage(existing).free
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


def sync_file(path: Path) -> None:
    """Wait until a file's content would survive a power cut."""
    with _opened(path) as handle:
        _sync(handle)


def sync_folder(folder: Path) -> None:
    """Wait until the names in a folder would survive a power cut, where that can be asked for."""
    # A folder may be writable and not readable, and not every file system syncs folders.
    with suppress(PermissionError), _opened(folder) as handle:
        try:
            _sync(handle)
        except OSError as error:
            if error.errno not in _UNSUPPORTED:
                raise


def flush_disks(folders: Iterable[Path]) -> None:
    """A whole file system at a time, since syncing a million files would take hours."""
    for folder in folders:
        with os_errors(f"write to {str(folder)!r}"), _opened(folder) as handle:
            if not hasattr(_LIBC, "syncfs"):
                os.sync()
            elif _LIBC.syncfs(handle) != 0:
                raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
            sync_folder(folder)  # On macOS, only this empties the drive's own cache.


def _sync(handle: int) -> None:
    # On macOS, `fsync` leaves the data in the drive's cache.
    if hasattr(fcntl, "F_FULLFSYNC"):
        try:
            fcntl.fcntl(handle, fcntl.F_FULLFSYNC)
            return
        except OSError as error:
            if error.errno not in _UNSUPPORTED:
                raise
    os.fsync(handle)


@contextmanager
def _opened(path: Path) -> Iterator[int]:
    handle = os.open(path, os.O_RDONLY)
    try:
        yield handle
    finally:
        os.close(handle)


def require_disk(needs: Iterable[Need], purpose: str, advice: str) -> None:
    if short := shortage(needs):
        folder, needed, free = short
        raise StorageError(
            f"{purpose} needs about {format_size(needed)} on the disk of {str(folder)!r}, "
            f"which has {format_size(free)} free. Free some space, or {advice}."
        )
