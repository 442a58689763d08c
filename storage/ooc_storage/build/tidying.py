"""Removing the files of a store that no version of it will read again."""

import logging
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..errors import OocBoostError
from ..format.grids import PackPath, pack_paths
from ..format.manifest import FORMAT_VERSION, SHARD_OWNER, Manifest, data_folders
from ..format.metadata import read_attributes, unsealed
from ..format.packs import packs_in
from ..fs.locks import locked, remove_abandoned
from ..fs.paths import AnyPath
from ..store.block_store import CACHE_FOLDER, GRIDS
from .publishing import this_machine, version_at

log = logging.getLogger("ooc_boost")


def tidy(root: AnyPath, but: AnyPath | None = None, own: AnyPath | None = None) -> None:
    """Remove the data that the manifest does not refer to, except the folder `but`.

    A folder that another machine may be about to publish stays, unless it is this build's `own`.
    Nothing is removed while a run still reads an older version of the store.
    """
    if root.is_local:
        remove_abandoned(root.local)
    # In this order, no folder that is seen builds on a later version than the one that is read.
    folders = data_folders(root)
    version = version_at(root)
    manifest = manifest_at(root)
    if version and manifest is None:
        return  # A damaged manifest: its data stays until a new one is in place.
    used = [] if manifest is None else manifest.data_folders
    # A run locks the last data folder of the version that it reads.
    if any(_is_in_use(folder) for folder in folders if folder.base_name not in used[-1:]):
        log.info("An older version of the store is in use. A later build will remove it.")
        return
    outdated: list[AnyPath] = []
    for folder in folders:
        if manifest is not None and folder.base_name in used:
            outdated += _outdated_in(folder, manifest)
        elif folder != but and (folder == own or not _may_be_published(folder, version)):
            outdated += _with_shards(folder)
    for folder in outdated:
        folder.remove_tree(ignore_errors=True)


def manifest_at(root: AnyPath) -> Manifest | None:
    """The manifest of the store at `root`, or None if it has no valid one."""
    with suppress(OocBoostError):
        return Manifest.read(root)
    return None


def build_notes(folder: AnyPath) -> dict[str, Any]:
    """What a data folder was created with. It is empty if that cannot be read."""
    return unsealed(read_attributes(folder)) or {}


def shard_mark(root: AnyPath) -> dict[str, str]:
    """The attributes by which a data folder in a shard names its store."""
    return {SHARD_OWNER: str(root.resolve())}


def _may_be_published(folder: AnyPath, version: str) -> bool:
    """Whether a build that the store's lock does not keep out may still be writing the folder."""
    notes = build_notes(folder)
    is_locked_out = folder.is_local and notes.get("machine") == this_machine()
    return notes.get("base") == version and not is_locked_out


def _outdated_in(folder: AnyPath, manifest: Manifest) -> Iterator[AnyPath]:
    """Yield the caches and packs that a data folder has, and that the manifest has no use for."""
    used = {pack.path for pack in _packs_of(manifest)}
    for home in _with_shards(folder):
        if folder.base_name != manifest.data_folders[-1]:
            yield home / CACHE_FOLDER
        for grid in GRIDS:
            for pack in packs_in(home / grid):
                if f"{folder.base_name}/{grid}/{pack.base_name}" not in used:
                    yield pack


def _packs_of(manifest: Manifest) -> set[PackPath]:
    if manifest.format_version != FORMAT_VERSION:
        return set()
    return pack_paths(manifest.tiles) | pack_paths(manifest.targets)


def _with_shards(folder: AnyPath) -> list[AnyPath]:
    """A data folder's counterparts in the shards, and then the folder itself.

    A shard that names another store is left out: a copy must not remove the original's tiles.
    """
    mark = shard_mark(folder.parent)
    owned = []
    for shard_dir in build_notes(folder).get("shard_dirs", ()):
        shard = AnyPath.from_local(Path(shard_dir, folder.base_name))
        # A kill may have come before the mark, and so before any tile.
        if read_attributes(shard) == mark or not (shard / "tiles").exists:
            owned.append(shard)
    return [*owned, folder]


def _is_in_use(folder: AnyPath) -> bool:
    """Whether a run has locked this data folder. At a URL, that cannot be known."""
    if not folder.is_local:
        return False
    with suppress(BlockingIOError), locked(folder.local, wait=False):
        return False
    return True
