"""Locks that the system lets go of when a process dies, and the temporary folders they guard."""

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
# A file, since network file systems share locks only on those.
_IN_USE = "in-use"


@contextmanager
def locked(path: Path, *, shared: bool = False, wait: bool = True) -> Iterator[None]:
    """Without `wait`, raise `BlockingIOError` if another holds the lock."""
    handle = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        kind = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
        fcntl.flock(handle, kind if wait else kind | fcntl.LOCK_NB)
        yield
    finally:
        os.close(handle)


@contextmanager
def sole_writer(folder: Path, rival: str) -> Iterator[None]:
    """Create the folder if need be, and remove it again if it stays empty."""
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
            with suppress(OSError):
                if is_new:
                    folder.rmdir()


def temporary_name() -> str:
    return f".ooc-boost-{secrets.token_hex(6)}.tmp"


@contextmanager
def temporary_folder(parent: Path) -> Iterator[Path]:
    """It is removed at the end or, if the process is killed, by `remove_abandoned`."""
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
    with suppress(OSError):
        for name in filter(_TEMPORARY.fullmatch, os.listdir(parent)):
            with suppress(OSError):
                found = (parent / name).lstat()
                if stat.S_ISDIR(found.st_mode) and found.st_uid == os.geteuid():
                    (parent / name / _IN_USE).touch()  # The kill may have come before that.
                    with locked(parent / name / _IN_USE, wait=False):
                        shutil.rmtree(parent / name)
