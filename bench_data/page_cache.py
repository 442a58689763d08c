"""Keeping a contestant's files out of the page cache, as if the table were far larger than RAM."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from ooc_storage.sizes import MIB

_SECONDS_BETWEEN = 0.5


@contextmanager
def evicting(folder: Path) -> Iterator[None]:
    """Meanwhile, drop the large files in `folder` from the page cache twice a second.

    A store's sorted tiles are left out, since the rounds do not read them.
    """
    named = [path for path in folder.rglob("*") if path.is_file() and "tiles" not in path.parts]
    large = [path for path in named if path.stat().st_size > MIB]
    has_ended = threading.Event()

    def evict() -> None:
        for path in [*large, *_spill_files(folder)]:
            with suppress(OSError), path.open("rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def keep_evicting() -> None:
        while not has_ended.wait(_SECONDS_BETWEEN):
            evict()

    os.sync()  # Only pages that are on disk can be dropped.
    evict()
    thread = threading.Thread(target=keep_evicting)
    thread.start()
    try:
        yield
    finally:
        has_ended.set()
        thread.join()


def _spill_files(folder: Path) -> Iterator[Path]:
    """They have no names, so they are reached through the descriptors of our own processes."""
    own = psutil.Process()
    for process in [own, *own.children(recursive=True)]:
        with suppress(OSError):  # The process may have ended, or closed the file.
            for handle in Path(f"/proc/{process.pid}/fd").iterdir():
                if handle.exists() and os.readlink(handle).startswith(f"{folder}/#"):
                    yield handle
