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

Need = tuple[Path, int]  # A folder, and the bytes that are to be written there.

_LIBC = ctypes.CDLL(None, use_errno=True)
# Linux's flags.
_SYNC_FILE_RANGE_WRITE = 2
_RWF_NOWAIT = 8
# The ways in which a file system says that it lacks an operation.
_UNSUPPORTED = (errno.EBADF, errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.ENOTTY)


def spread(size: int, folders: Sequence[Path]) -> list[Need]:
    """Divide `size` bytes evenly among `folders`."""
    return [(folder, size // len(folders)) for folder in folders]


def shortage(needs: Iterable[Need]) -> tuple[Path, int, int] | None:
    """Find a folder whose disk is too full. Needs on the same disk add up.

    Returns the folder, the bytes needed and the bytes free, or None if everything fits.
    """
    needed: dict[int, int] = {}
    for folder, size in needs:
        # The folder may be yet to be created.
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
    preadv2 = getattr(_LIBC, "preadv2", None)
    if preadv2 is None:
        return False
    byte = ctypes.c_byte()
    iovec = (ctypes.c_size_t * 2)(ctypes.addressof(byte), 1)
    return preadv2(handle, iovec, 1, ctypes.c_long(position), _RWF_NOWAIT) == 1


def begin_flush(handle: int) -> None:
    """Start writing an open file to disk. Only `flush_disks` waits, and reports failures."""
    sync_file_range = getattr(_LIBC, "sync_file_range", None)
    if sync_file_range is None:
        return
    offset = ctypes.c_int64(0)
    length = ctypes.c_int64(0)  # Zero means up to the end of the file.
    sync_file_range(handle, offset, length, _SYNC_FILE_RANGE_WRITE)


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
    """Wait until all that was written under `folders` would survive a power cut.

    Each folder's whole file system is flushed, which is quicker than thousands of files.
    """
    for folder in folders:
        with os_errors(f"write to {str(folder)!r}"), _opened(folder) as handle:
            if not hasattr(_LIBC, "syncfs"):
                os.sync()
            elif _LIBC.syncfs(handle) != 0:
                number = ctypes.get_errno()
                raise OSError(number, os.strerror(number))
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
    """Raise `StorageError` if a disk has no room for `needs`.

    The message starts with `purpose`, and offers `advice` as the alternative to freeing space.
    """
    if short := shortage(needs):
        folder, needed, free = short
        raise StorageError(
            f"{purpose} needs about {format_size(needed)} on the disk of {str(folder)!r}, "
            f"which has {format_size(free)} free. Free some space, or {advice}."
        )
