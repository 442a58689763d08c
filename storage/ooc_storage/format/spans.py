"""Reading some of the bytes of a store's file, on this machine or at a URL."""

import os
from contextlib import suppress
from typing import Self

import numpy as np

from ..arrays import Array
from ..errors import StorageError
from ..fs.disk import reads_at_once
from ..fs.paths import AnyPath

# A local path is a string, because joining path objects is a large share of a small chunk's cost.
FilePath = str | AnyPath


def path_of(folder: AnyPath) -> FilePath:
    """Convert a local path to a string. A remote path is returned as it is."""
    return folder.path if folder.is_local else folder


def within(folder: FilePath, name: str) -> FilePath:
    """The path of `name` inside `folder`."""
    return f"{folder}/{name}" if isinstance(folder, str) else folder / name


def read_span(file: FilePath, start: int, size: int) -> Array:
    """Read `size` bytes from `start` as uint8, or fewer if the file ends before."""
    span = np.empty(size, np.uint8)
    if isinstance(file, str):
        with OpenFile(file) as opened:
            return span[: opened.read_into(span, start)]
    # An absent file must not pass for an outage, which `errors` would make of it.
    with (
        file.errors("read"),
        suppress(FileNotFoundError),
        file.system.open_input_file(file.path) as source,
    ):
        source.seek(min(start, source.size()))
        return span[: source.readinto(span)]
    raise _unreadable(file, "No such file or directory")


def is_in_page_cache(file: FilePath, position: int) -> bool:
    """Whether the byte at `position` can be read without waiting. False for a remote file."""
    if isinstance(file, str):
        with suppress(StorageError), OpenFile(file) as opened:
            return reads_at_once(opened.handle, position)
    return False


class OpenFile:
    """An open local file. As a context manager, it turns `OSError` into `StorageError`."""

    def __init__(self, path: str) -> None:
        self._path = path
        try:
            self.handle = os.open(path, os.O_RDONLY)
        except OSError as error:
            raise _unreadable(path, error.strerror) from error

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        os.close(self.handle)
        if isinstance(error, OSError):
            raise _unreadable(self._path, error.strerror) from error

    def read_into(self, out: Array, position: int) -> int:
        """Read from `position` until `out` is full or the file ends. Returns the bytes read."""
        view = out.data
        done = 0
        while done < len(out):
            count = os.preadv(self.handle, [view[done:]], position + done)
            if not count:
                break
            done += count
        return done


def _unreadable(file: FilePath, reason: str | None) -> StorageError:
    return StorageError(f"Cannot read the file {str(file)!r}: {reason}.")
