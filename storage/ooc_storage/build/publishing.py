"""Replacing a store's manifest, unless another build has done so first.

A lock keeps builds on one machine apart. Builds at a URL, or on machines that share a folder, are
kept apart only here: each leaves a marker, and goes on once it sees no other. Since each looks
after it has left its own, two cannot both miss the other's.
"""

import hashlib
import random
import re
import secrets
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from ..errors import StorageError, os_errors
from ..format.manifest import Manifest
from ..format.metadata import METADATA_FILE
from ..fs.paths import AnyPath

_MARKER = re.compile(r"\.publishing-([0-9a-f]{12})-[0-9a-f]{12}")
# A marker of this age was left by a build that was killed.
_ABANDONED_NS = 30 * 10**9
_LONGEST_PAUSE_SECONDS = 0.5


def this_machine() -> str:
    """A short name for this machine, which does not give its own name away."""
    return hashlib.sha256(socket.gethostname().encode()).hexdigest()[:12]


def version_at(root: AnyPath) -> str:
    """A digest of the manifest at `root`, damaged or not. It is empty if there is none."""
    with os_errors(f"read the store {str(root)!r}"), suppress(FileNotFoundError):
        return hashlib.sha256((root / METADATA_FILE).read_bytes()).hexdigest()[:24]
    return ""


def overtaken(root: AnyPath) -> StorageError:
    """The error for a build that another has come before."""
    return StorageError(
        f"Another build has written {str(root)!r} meanwhile. The store is as that build left it."
    )


def publish(manifest: Manifest, root: AnyPath, base: str, check: Callable[[], None]) -> None:
    """Write the manifest, or raise `StorageError` if the store is no longer the version `base`.

    `check` is called at the last moment, and may raise too.
    """
    with _turn_at(root):
        if version_at(root) != base:
            raise overtaken(root)
        check()
        manifest.write(root)


@contextmanager
def _turn_at(root: AnyPath) -> Iterator[None]:
    marker = root / f".publishing-{this_machine()}-{secrets.token_hex(6)}"
    with os_errors(f"write to the store {str(root)!r}"):
        try:
            marker.write_text("")
            while _has_rival(root, marker):
                marker.unlink()
                time.sleep(random.uniform(0, _LONGEST_PAUSE_SECONDS))
                marker.write_text("")
            yield
        finally:
            with suppress(OSError, StorageError):
                marker.unlink()


def _has_rival(root: AnyPath, marker: AnyPath) -> bool:
    """Whether another build is publishing. Abandoned markers are removed."""
    now = marker.looked_up().modified_ns  # By the clock that dates the other markers too.
    has_rival = False
    for entry in root.children():
        found = _MARKER.fullmatch(entry.base_name)
        if not found or entry.base_name == marker.base_name:
            continue
        is_locked_out = root.is_local and found[1] == this_machine()
        if is_locked_out or now - entry.modified_ns > _ABANDONED_NS:
            with suppress(OSError, StorageError):
                entry.unlink()
        else:
            has_rival = True
    return has_rival
