"""Checking that a worker sees the same files as the client."""

from collections.abc import Iterable
from pathlib import Path

from ..errors import ClusterError
from .paths import Place


def require_shared(places: Iterable[Place], address: str) -> None:
    for place in places:
        if isinstance(place, Path) and not place.exists():
            raise ClusterError(
                f"The worker {address} does not see {str(place)!r}. A cluster needs its files at "
                "an s3:// URL, or at the same path on a file system that every machine shares. "
                "For a temporary store, that means --scratch."
            )
