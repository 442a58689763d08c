"""Parts computed from a store, kept in it for later runs, or in scratch if it is read-only."""

import hashlib
import json
import os
import secrets
import shutil
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from .disk import Need, spread
from .errors import os_errors
from .files import locked
from .format.chunks import create_group, read_attributes
from .format.parts import Fields, PartReader, PartWriter, ReadMeter
from .resources import Resources
from .store import BlockStore


class DerivedCaches:
    def __init__(self, store: BlockStore, resources: Resources, meter: ReadMeter) -> None:
        self._store, self._resources, self._meter = store, resources, meter
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def disk_needs(self, kind: str, settings: object, size: int) -> list[Need]:
        """Where a cache of `size` bytes would go; nowhere if it exists."""
        own, *shards = self._store.cache_folders
        if _is_finished(own / _name(kind, settings)):
            return []
        if not all(os.access(folder.parent, os.W_OK) for folder in (own, *shards)):
            return [(self._resources.scratch, size)]
        return spread(size, shards or [own])

    def get(
        self, kind: str, settings: object, fields: Fields, fill: Callable[[PartWriter], None]
    ) -> PartReader:
        """Open the cache of this kind and these settings, calling `fill` if there is none."""
        name = _name(kind, settings)
        folders = [home / name for home in self._store.cache_folders]
        if not _is_finished(folders[0]):
            folders = [home / name for home in self._writable_homes()]
            _build(folders, fields, fill)
        own, *shards = folders
        remedy = f"Delete the cache {str(own)!r}, and the next run will rebuild it."
        return PartReader(own, read_attributes(own)["parts"], self._meter, remedy, shards=shards)

    def _writable_homes(self) -> list[Path]:
        try:
            for home in self._store.cache_folders:
                create_group(home)
        except OSError:
            return [self._cleanup.enter_context(self._resources.scratch_folder())]
        return self._store.cache_folders


def _name(kind: str, settings: object) -> str:
    return f"{kind}-{hashlib.sha256(json.dumps(settings).encode()).hexdigest()[:16]}"


def _is_finished(folder: Path) -> bool:
    return "parts" in read_attributes(folder)


def _build(folders: list[Path], fields: Fields, fill: Callable[[PartWriter], None]) -> None:
    """Written under another name, and renamed with the store's own folder last."""
    name = f"unfinished-{secrets.token_hex(6)}"
    unfinished = [folder.with_name(name) for folder in folders]
    try:
        writer = PartWriter(unfinished[0], fields, unfinished[1:])
        fill(writer)
        with os_errors(f"write the cache {str(folders[0])!r}"):
            create_group(unfinished[0], {"parts": writer.finish()})
            with locked(folders[0].parent, wait=True):
                # Another run may have finished the same cache meanwhile; its content is equal.
                if not _is_finished(folders[0]):
                    for source, target in zip(unfinished[::-1], folders[::-1], strict=True):
                        shutil.rmtree(target, ignore_errors=True)
                        source.rename(target)
    finally:
        for folder in unfinished:
            shutil.rmtree(folder, ignore_errors=True)
