"""Locks that the system releases when a process dies, and the temporary folders they guard."""

import fcntl
import os
import re
import secrets
import shutil
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from ..errors import InputError, os_errors

_TEMPORARY = re.compile(r"\.ooc-boost-[0-9a-f]{12}\.tmp")
# The lock of a temporary folder is on this file, since network file systems lock only files.
_IN_USE = "in-use"


@contextmanager
def locked(path: Path, *, shared: bool = False, wait: bool = True) -> Iterator[None]:
    """Hold a lock on an existing file or folder during the block.

    Without `wait`, this raises `BlockingIOError` if the lock is taken.
    """
    handle = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        operation = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
        if not wait:
            operation |= fcntl.LOCK_NB
        fcntl.flock(handle, operation)
        yield
    finally:
        os.close(handle)


@contextmanager
def sole_writer(folder: Path, rival: str) -> Iterator[None]:
    """Lock `folder` for writing, or raise `InputError` that another `rival` is writing it.

    An absent folder is created, and is removed again if it stays empty.
    """
    shown = repr(str(folder))
    is_new = not folder.exists()
    with ExitStack() as stack:
        with os_errors(f"write to {shown}"):
            folder.mkdir(exist_ok=True)
            try:
                stack.enter_context(locked(folder, wait=False))
            except BlockingIOError:
                raise InputError(f"Another {rival} is writing {shown}. Wait for it.") from None
        try:
            yield
        finally:
            if is_new:
                with suppress(OSError):
                    folder.rmdir()


def temporary_name() -> str:
    """A new hidden name, of the form that `remove_abandoned` recognises."""
    return f".ooc-boost-{secrets.token_hex(6)}.tmp"


@contextmanager
def temporary_folder(parent: Path) -> Iterator[Path]:
    """Yield a new private folder in `parent`, and remove it after the block.

    If the process is killed, a later call of `remove_abandoned` removes it.
    """
    remove_abandoned(parent)
    with ExitStack() as stack:
        folder = None
        # Until it is locked, another process may take it for abandoned.
        while folder is None or not (folder / _IN_USE).exists():
            folder = parent / temporary_name()
            stack.callback(shutil.rmtree, folder, ignore_errors=True)
            folder.mkdir(0o700)
            with suppress(FileNotFoundError):
                (folder / _IN_USE).touch()
            with suppress(OSError):  # Where nothing can be locked, nothing is removed either.
                stack.enter_context(locked(folder / _IN_USE))
        yield folder


def remove_abandoned(parent: Path) -> None:
    """Remove this user's temporary folders in `parent` that no process has locked."""
    with suppress(OSError):
        for name in filter(_TEMPORARY.fullmatch, os.listdir(parent)):
            with suppress(OSError):
                _remove_unless_locked(parent / name)


def _remove_unless_locked(folder: Path) -> None:
    found = folder.lstat()
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.geteuid():
        return
    (folder / _IN_USE).touch()  # Its process may have been killed before it made the file.
    with locked(folder / _IN_USE, wait=False):
        shutil.rmtree(folder)
