"""Checking for free disk before the work that needs it."""

import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path

from .errors import StorageError
from .sizes import format_size

Need = tuple[Path, int]


def spread(size: int, folders: Sequence[Path]) -> list[Need]:
    return [(folder, size // len(folders)) for folder in folders]


def shortage(needs: Iterable[Need]) -> tuple[Path, int, int] | None:
    """A folder whose disk is too full, with the bytes needed and free. Needs on one disk add up."""
    needed: dict[int, int] = {}
    for folder, size in needs:
        existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
        device, free = existing.stat().st_dev, shutil.disk_usage(existing).free
        needed[device] = needed.get(device, 0) + size
        if needed[device] > free:
            return folder, needed[device], free
    return None


def require_disk(needs: Iterable[Need], purpose: str, advice: str) -> None:
    if short := shortage(needs):
        folder, needed, free = short
        raise StorageError(
            f"{purpose} needs about {format_size(needed)} on the disk of {str(folder)!r}, "
            f"which has {format_size(free)} free. Free some space, or {advice}."
        )
