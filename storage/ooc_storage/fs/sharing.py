"""Checking that a worker sees the same files as the client."""

from collections.abc import Iterable
from pathlib import Path

from ..errors import ClusterError
from .paths import AnyPath


def require_shared(paths: Iterable[AnyPath | Path], address: str) -> None:
    """Raise `ClusterError` if a local path is absent on this machine, the worker at `address`."""
    for path in map(AnyPath.of, paths):
        if path.is_local and not path.exists:
            raise ClusterError(
                f"The worker {address} does not see {str(path)!r}. A cluster needs its files at "
                "an s3:// URL, or at the same path on a file system that every machine shares. "
                "For a temporary store, that means --scratch."
            )
