"""Writing a file so that readers see the old one or the new one, never a part."""

import fcntl
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from .errors import InputError, os_errors
from .resources import PathLike


def check_output(path: PathLike, inputs: Iterable[PathLike] = ()) -> Path:
    """Refuse, before any work, an output that cannot be written or that is one of the inputs."""
    target = Path(os.path.realpath(os.path.expanduser(path)))
    shown = repr(os.fspath(path))
    if target.exists() and not target.is_file():
        raise InputError(f"The output {shown} is not a regular file. Give the path of a file.")
    if not target.parent.is_dir():
        raise InputError(f"The folder of the output {shown} does not exist. Create it first.")
    if not os.access(target.parent, os.W_OK):
        raise InputError(f"The folder of the output {shown} is not writable.")
    for given in inputs:
        source = Path(os.path.realpath(given))
        if source == target or (source.exists() and target.exists() and source.samefile(target)):
            raise InputError(f"The output {shown} is also an input. Choose another path.")
        if source in target.parents:
            raise InputError(f"The output {shown} is among a store's data. Choose another path.")
    return target


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path that takes the place of `path` if the block succeeds."""
    target = check_output(path)
    temporary = target.with_name(f".ooc-boost-{secrets.token_hex(6)}.tmp")
    try:
        with os_errors(f"write {os.fspath(path)!r}"):
            yield temporary
            with temporary.open("rb") as written:
                os.fsync(written.fileno())
            if target.exists():
                shutil.copymode(target, temporary)
            temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)


@contextmanager
def locked(folder: Path, wait: bool) -> Iterator[None]:
    """Keep other writers out of a folder. The system lets go if the process dies."""
    with os_errors(f"open {str(folder)!r}"):
        handle = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(handle, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        except BlockingIOError:
            raise InputError(f"Another build is writing {str(folder)!r}. Wait for it.") from None
        yield
    finally:
        os.close(handle)
