"""Caches of data derived from a store, such as bins.

They are kept in the store for later runs. If it cannot be written to, they go in scratch and last
for this run only.
"""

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
from ..format.grids import Fields, PackedGrid, read_index
from ..format.metadata import create_group, read_attributes, sealed, unsealed
from ..format.part_writer import PartWriter
from ..format.parts import PartReader, ReadMeter
from ..fs.disk import Need, spread
from ..fs.locks import locked, remove_abandoned, temporary_folder
from ..fs.paths import AnyPath
from ..runtime.resources import Resources
from .block_store import BlockStore

# Matches what `view_prefix` returns, and captures the view's number of rows.
_VIEW = re.compile(r"view-(\d+)-[0-9a-f]{16}-")
# The views whose caches are kept may together have this many times the store's rows. That is
# enough for five folds, whose bins then take about as much disk as the store.
_VIEW_ROWS_SHARE = 4
_MOST_VIEWS = 16


class DamagedCacheError(StorageError):
    """A cache cannot be read. `DerivedCaches` removes it when this error leaves its `with` block.

    A read-only cache cannot be removed, but a run with `verify_caches` does not use it.
    """


class OutdatedCacheError(DamagedCacheError):
    """A cache is whole, but of a format that is no longer read. It is replaced when needed."""


class DerivedCaches:
    """Opens or builds the caches of one store or view, for the length of a run."""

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
        # Anything beyond their settings that caches depend on, such as a digest of the categories
        # in use. What is added goes into the name of every cache that is opened from then on.
        self.variant = list(store.whole.cache_variant)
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
            if not isinstance(error, DamagedCacheError):
                return
            for folders in self._opened:
                # Checked first, since another run may have built it again already.
                with suppress(OSError), locked(folders[0].parent):
                    if self._trusted(folders, verify_caches=True) is None:
                        _remove(folders)

    def disk_needs(self, kind: str, settings: object, size: int) -> list[Need]:
        """The (folder, bytes) that building a cache of `size` bytes takes. Empty if it exists."""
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
        """Open the cache of this kind and these settings, building it first if there is none.

        `settings` is any JSON value. `fill` writes the parts, whose arrays `fields` describes.
        """
        name = self._name(kind, settings)
        folders = [home / name for home in self._homes]
        parts = None
        if folders:
            self._opened.append(folders)
            parts = self._trusted(folders, self._verify_caches)
        if parts is None:
            homes = self._writable_homes()
            with os_errors(f"write a cache in {str(homes[0])!r}"):
                parts = self._build([home / name for home in homes], fields, fill)
        if self._store.cache_prefix and folders:
            # The lock and the time stamp only guard against eviction, so they may fail.
            with suppress(OSError):
                self._cleanup.enter_context(locked(folders[0], shared=True))
                os.utime(folders[0])
        return parts

    def _name(self, kind: str, settings: object) -> str:
        key = json.dumps([settings, *self.variant] if self.variant else settings)
        return f"{self._store.cache_prefix}{kind}-{_digest(key)}"

    def _trusted(self, folders: list[Path], verify_caches: bool) -> PartReader | None:
        """Open the cache in `folders`, or return None if it is absent or found damaged."""
        with suppress(DamagedCacheError):
            parts = open_cache(self._store, folders, self.meter)
            if not verify_caches or not any(map(parts.damage, parts.keys())):
                return parts
        return None

    def _writable_homes(self) -> list[Path]:
        """The store's cache folders if all can be written to, and otherwise one in scratch."""
        with suppress(OSError):
            for home in self._homes:
                create_group(AnyPath.from_local(home))
            if self._homes:
                return self._homes
        return [self._cleanup.enter_context(self._resources.scratch_folder())]

    def _build(
        self, folders: list[Path], fields: Fields, fill: Callable[[PartWriter], None]
    ) -> PartReader:
        """Write a cache in temporary folders, and then rename them into place.

        The store's own folder is renamed last, so that a cache that is found there is complete.
        """
        own = folders[0]
        with ExitStack() as stack:
            drafts = [stack.enter_context(temporary_folder(f.parent)) / f.name for f in folders]
            homes = [AnyPath.from_local(draft) for draft in drafts]
            with PartWriter(homes, fields) as writer:
                writer.begin()
                fill(writer)
            origin = [self._store.content_fingerprint, own.name]
            create_group(homes[0], sealed({"origin": origin, "grid": writer.finish()}))
            with locked(own.parent):
                # Another run may have finished the same cache meanwhile, and be reading it.
                parts = self._trusted(folders, self._verify_caches)
                if parts is not None:
                    return parts
                _remove(folders)
                for draft, folder in zip(drafts[::-1], folders[::-1], strict=True):
                    draft.rename(folder)
                return open_cache(self._store, folders, self.meter)


def open_cache(store: BlockStore, folders: list[Path], meter: ReadMeter) -> PartReader:
    """Open a cache, given its folder in the store and then its folder in each shard.

    Raises `DamagedCacheError` if it is absent, has damaged metadata, or belongs to another store.
    """
    homes = [AnyPath.from_local(folder) for folder in folders]
    own = homes[0]
    content = unsealed(read_attributes(own)) or {}
    if content.get("origin") != [store.content_fingerprint, own.base_name]:
        raise DamagedCacheError(f"The cache {str(own)!r} is damaged, or is not this store's.")
    if "grid" not in content:
        raise OutdatedCacheError(f"The cache {str(own)!r} is of an earlier format.")
    try:
        entries = read_index(content["grid"], own)
    except StorageError as error:
        raise DamagedCacheError(str(error)) from error
    return PartReader(PackedGrid(content["grid"], entries, homes), meter, DamagedCacheError)


def _remove(folders: list[Path]) -> None:
    for folder in folders:
        shutil.rmtree(folder, ignore_errors=True)


def view_prefix(rows: int, selection: str) -> str:
    """The start of the names of a view's caches, from its row count and `selection_key`."""
    return f"view-{rows}-{_digest(selection)}-"


def _evict_views(store: BlockStore) -> None:
    """Remove the caches of the least recently used views, unless a run has them open.

    Every filter and fold has caches of its own, so without this they would pile up.
    """
    retained_rows = {store.cache_prefix: store.rows}
    with suppress(OSError):
        found = store.cache_folders[0].glob("view-*")
        for folder in sorted(found, key=lambda folder: -folder.stat().st_mtime_ns):
            view = _VIEW.match(folder.name)
            if not view or view[0] in retained_rows:
                continue
            prefix = view[0]
            rows = int(view[1])
            fits = sum(retained_rows.values()) + rows <= _VIEW_ROWS_SHARE * store.whole.rows
            if fits and len(retained_rows) < _MOST_VIEWS:
                retained_rows[prefix] = rows
                continue
            with suppress(BlockingIOError), locked(folder, wait=False):
                _remove([home / folder.name for home in store.cache_folders])


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
