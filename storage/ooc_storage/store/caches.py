"""Parts computed from a store, kept in it for later runs, or else in scratch for this one."""

import hashlib
import json
import os
import re
import shutil
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self

from ..errors import StorageError, os_errors
from ..format.chunks import create_group, read_attributes, sealed, unsealed
from ..format.parts import Fields, PartReader, PartWriter, ReadMeter
from ..fs.disk import Need, spread
from ..fs.locks import locked, remove_abandoned, temporary_folder
from ..runtime.resources import Resources
from .block_store import BlockStore

_VIEW = re.compile(r"view-(\d+)-[0-9a-f]{16}-")
# Enough for five folds, whose bins then take about as much disk as the store.
_VIEW_ROWS_SHARE = 4
_MOST_VIEWS = 16


class DamagedCacheError(StorageError):
    """The cache is then removed. If it is read-only, a run that verifies caches passes it over."""


class DerivedCaches:
    def __init__(
        self,
        store: BlockStore,
        resources: Resources,
        meter: ReadMeter,
        verify_caches: bool = False,
        is_private: bool = False,
    ) -> None:
        """If `verify_caches`, each cache is read in full before use, and built again if damaged.

        If `is_private`, the store's own caches are neither read nor written.
        """
        self._homes = [] if is_private else store.cache_folders
        self._store = store
        self._resources = resources
        self.meter = meter
        self.variant: str | None = None  # Of what else the caches that follow depend on.
        self._verify_caches = verify_caches
        self._opened: list[list[Path]] = []
        self._cleanup = ExitStack()
        for home in self._homes:
            remove_abandoned(home)
        if store.cache_prefix and self._homes:
            _evict_views(store)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        with self._cleanup:
            for folders in self._opened if isinstance(error, DamagedCacheError) else ():
                # Checked first, since another run may have built it again already.
                with suppress(OSError), locked(folders[0].parent):
                    if self._trusted(folders, verify_caches=True) is None:
                        _remove(folders)

    def disk_needs(self, kind: str, settings: object, size: int) -> list[Need]:
        """Where a cache of `size` bytes would go; nowhere if it exists."""
        if not self._homes:
            return [(self._resources.scratch, size)]
        own, *shards = self._homes
        if (own / self._name(kind, settings)).exists():
            return []
        if not all(os.access(folder.parent, os.W_OK) for folder in (own, *shards)):
            return [(self._resources.scratch, size)]
        return spread(size, shards or [own])

    def get(
        self, kind: str, settings: object, fields: Fields, fill: Callable[[PartWriter], None]
    ) -> PartReader:
        """Open the cache of this kind and these settings, calling `fill` if there is none."""
        name = self._name(kind, settings)
        folders = [home / name for home in self._homes]
        self._opened += [folders] * bool(folders)
        if not folders or (parts := self._trusted(folders, self._verify_caches)) is None:
            homes = self._writable_homes()
            with os_errors(f"write a cache in {str(homes[0])!r}"):
                parts = self._build([home / name for home in homes], fields, fill)
        if self._store.cache_prefix and folders:
            with suppress(OSError):  # Only eviction depends on these.
                self._cleanup.enter_context(locked(folders[0], shared=True))
                os.utime(folders[0])
        return parts

    def _name(self, kind: str, settings: object) -> str:
        key = json.dumps(settings if self.variant is None else [settings, self.variant])
        return f"{self._store.cache_prefix}{kind}-{_digest(key)}"

    def _trusted(self, folders: list[Path], verify_caches: bool) -> PartReader | None:
        with suppress(DamagedCacheError):
            parts = open_cache(self._store, folders, self.meter)
            if not verify_caches or not any(map(parts.damage, parts.keys())):
                return parts
        return None

    def _writable_homes(self) -> list[Path]:
        with suppress(OSError):
            for home in self._homes:
                create_group(home)
            if self._homes:
                return self._homes
        return [self._cleanup.enter_context(self._resources.scratch_folder())]

    def _build(
        self, folders: list[Path], fields: Fields, fill: Callable[[PartWriter], None]
    ) -> PartReader:
        """Written under another name, and renamed with the store's own folder last."""
        own = folders[0]
        with ExitStack() as stack:
            drafts = [stack.enter_context(temporary_folder(f.parent)) / f.name for f in folders]
            writer = PartWriter(drafts[0], fields, drafts[1:]).begin()
            fill(writer)
            origin = [self._store.whole.fingerprint, own.name]
            create_group(drafts[0], sealed({"origin": origin, "parts": writer.finish()}))
            with locked(own.parent):
                # Another run may have finished the same cache meanwhile, and be reading it.
                if (parts := self._trusted(folders, self._verify_caches)) is not None:
                    return parts
                _remove(folders)
                for draft, folder in zip(drafts[::-1], folders[::-1], strict=True):
                    draft.rename(folder)
                return open_cache(self._store, folders, self.meter)


def open_cache(store: BlockStore, folders: list[Path], meter: ReadMeter) -> PartReader:
    own, *shards = folders
    content = unsealed(read_attributes(own))
    if content is None or content["origin"] != [store.whole.fingerprint, own.name]:
        raise DamagedCacheError(f"The cache {str(own)!r} is damaged, or is not this store's.")
    homes = [[folder] for folder in shards or [own]]
    return PartReader(own, content["parts"], meter, DamagedCacheError, homes)


def _remove(folders: list[Path]) -> None:
    for folder in folders:
        shutil.rmtree(folder, ignore_errors=True)


def view_prefix(rows: int, selection: str) -> str:
    return f"view-{rows}-{_digest(selection)}-"


def _evict_views(store: BlockStore) -> None:
    """Every filter and fold has caches of its own, so only the most recently used ones stay."""
    rows = {store.cache_prefix: store.rows}
    with suppress(OSError):
        found = store.cache_folders[0].glob("view-*")
        for folder in sorted(found, key=lambda folder: -folder.stat().st_mtime_ns):
            if not (view := _VIEW.match(folder.name)) or view[0] in rows:
                continue
            fits = sum(rows.values()) + int(view[1]) <= _VIEW_ROWS_SHARE * store.whole.rows
            if fits and len(rows) < _MOST_VIEWS:
                rows[view[0]] = int(view[1])
                continue
            with suppress(BlockingIOError), locked(folder, wait=False):
                _remove([home / folder.name for home in store.cache_folders])


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
