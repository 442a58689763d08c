"""The folder that a build writes into, so that a failed build leaves the store as it was."""

import logging
import os
import secrets
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..errors import InputError, OocBoostError, ParameterError, StorageError, os_errors
from ..format.chunks import METADATA_FILE, create_group, read_attributes, sealed, unsealed
from ..format.manifest import SHARD_OWNER, Manifest, data_folders
from ..format.parts import INDEX, ReadMeter, keys_in
from ..fs.disk import Need, flush_disks, spread
from ..fs.local import PathLike, user_path
from ..fs.locks import locked, remove_abandoned, sole_writer
from ..fs.paths import AnyPath
from ..fs.urls import is_url
from ..store.block_store import CACHE_FOLDER, BlockStore, is_store

log = logging.getLogger("ooc_boost")


@dataclass(frozen=True)
class Destination:
    root: AnyPath
    overwrite: bool = False
    append: bool = False
    shard_dirs: Sequence[Path] = ()  # Absolute. If there are any, the tiles go there.
    is_temporary: bool = False  # It need neither survive a power cut nor resume.

    @classmethod
    def resolve(
        cls, path: PathLike, overwrite: bool, append: bool, shard_dirs: Iterable[PathLike] | None
    ) -> "Destination":
        if overwrite and append:
            raise ParameterError("A build either appends or overwrites. Ask for one.")
        given = [shard_dirs] if isinstance(shard_dirs, str | os.PathLike) else shard_dirs or ()
        root = AnyPath.of(path)
        given = list(given)
        if given and (not root.is_local or any(is_url(str(shard)) for shard in given)):
            raise ParameterError("Shards are local disks, so they do not go with a URL.")
        shards = dict.fromkeys(user_path(shard).resolve() for shard in given)
        return cls(root, overwrite, append, list(shards))

    def with_shards_of(self, store: BlockStore) -> "Destination":
        shards = [Path(shard) for shard in store.manifest.shard_dirs]
        if self.shard_dirs and self.shard_dirs != shards:
            raise InputError("An append uses the shards that the store has. Leave --shard-dir out.")
        return replace(self, shard_dirs=shards)

    @property
    def disks(self) -> list[Path]:
        """Those that are written to. A server's are its own affair."""
        if not self.root.is_local:
            return []
        return [self.root.local.absolute(), *self.shard_dirs]

    def disk_needs(self, size: int) -> list[Need]:
        if not self.root.is_local:
            return []
        return spread(size, self.shard_dirs or [self.root.local])

    @property
    def is_published(self) -> bool:
        return (self.root / METADATA_FILE).exists

    def check(self) -> None:
        root = self.root
        shown = repr(str(self.root))
        if not root.exists:
            if not root.can_be_created:
                raise InputError(f"The folder to hold {shown} does not exist. Create it first.")
        elif is_store(root):
            if self.is_published and not (self.overwrite or self.append):
                raise InputError(
                    f"The store {shown} already exists. To replace it or add to it, pass "
                    "--overwrite or --append (overwrite=True or append=True in Python)."
                )
        elif not root.is_folder or any(root.iterdir()):
            raise InputError(f"{shown} exists and is not a store, so it stays. Use another path.")
        for shard in self.shard_dirs:
            if AnyPath.from_local(shard) == root.resolve():
                raise InputError(f"The store {shown} cannot be its own shard. Name its parent.")
            if is_store(shard):
                raise InputError(f"{str(shard)!r} is a store, so it cannot be another's shard.")
            if not shard.is_dir() and not shard.parent.is_dir():
                raise InputError(
                    f"The folder to hold {str(shard)!r} does not exist. Is it mounted?"
                )

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Keep other builds out, where there are locks. The methods below need this."""
        self.check()
        lock = sole_writer(self.root.local, "build") if self.root.is_local else nullcontext()
        with lock:
            self.check()  # Another build may have finished before the lock was taken.
            yield

    @contextmanager
    def data_folder(self, recipe: str | None) -> Iterator[AnyPath]:
        """Where to write: the folder of an unfinished build of the same `recipe`, or a new one."""
        created = [shard for shard in self.shard_dirs if not shard.exists()]
        used = self._used_names()
        unused = [folder for folder in data_folders(self.root) if folder.base_name not in used]
        folder = next((f for f in unused if recipe and _notes(f).get("recipe") == recipe), None)
        if folder is None and not self.is_published and any(map(self._has_tiles, unused)):
            log.warning("An unfinished build had other files or options, so this one starts over.")
        self.tidy(but=folder)
        folder = folder or self.root / f"data-{secrets.token_hex(6)}.ooc"
        is_kept = False
        try:
            self._create(folder, recipe)
            yield folder
        except BaseException as error:
            # Bad input has to be mended, which makes another recipe.
            is_kept = bool(recipe) and not isinstance(error, InputError) and self._has_tiles(folder)
            if is_kept and isinstance(error, OocBoostError | KeyboardInterrupt):
                message = "The same build will resume from the finished parts, in %r."
                log.warning(message, str(folder))
            raise
        finally:
            self.tidy(but=folder if is_kept else None)
            for shard in created:
                with suppress(OSError):
                    shard.rmdir()  # Succeeds only if the build left nothing there.

    def publish(self, manifest: Manifest) -> None:
        if not self.is_temporary:
            flush_disks(self.disks)
        # Without locks, a rival build may have taken these folders for leftovers.
        if not all(_notes(self.root / name) for name in manifest.data_folders * (not self.disks)):
            raise StorageError(f"Another build has written {str(self.root)!r} meanwhile.")
        manifest.write(self.root)

    def tidy(self, but: AnyPath | None = None) -> None:
        """Remove what the manifest does not refer to, unless a run still reads an older version."""
        if self.root.is_local:
            remove_abandoned(self.root.local)
        used = self._used_names()
        folders = data_folders(self.root)
        if self.is_published and not used:
            return  # A damaged manifest: its data stays until a new one is in place.
        if any(_is_in_use(folder) for folder in folders if folder.base_name not in used[-1:]):
            log.info("An older version of the store is in use. A later build will remove it.")
            return
        for folder in folders:
            if folder.base_name not in used and folder != but:
                _remove(self._owned(folder))
        if len(used) > 1:
            with suppress(OocBoostError):
                self._prune(BlockStore(self.root))

    def _prune(self, store: BlockStore) -> None:
        """An append outdates the caches, the indexes and the last block of the folders before."""
        owned = {path for folder in store.data_folders[:-1] for path in self._owned(folder)}
        _remove(folder / CACHE_FOLDER for folder in owned)
        for grid in ("tiles", "targets"):
            _remove(folder / grid / INDEX for folder in owned)
        for parts in (store.tiles(ReadMeter()), store.targets(ReadMeter())):
            _remove(part for part in parts.superseded() if part.parent.parent in owned)

    def _used_names(self) -> list[str]:
        with suppress(OocBoostError):
            return Manifest.read(self.root).data_folders
        return []

    def _owned(self, folder: AnyPath) -> list[AnyPath]:
        """Its shards, and itself. A copy of a store must leave the shards to the original."""
        mark = self._shard_mark()
        owned = []
        for shard_dir in _notes(folder).get("shard_dirs", ()):
            shard = AnyPath.from_local(Path(shard_dir, folder.base_name))
            # A kill may have come before the mark, and so before any tile.
            if read_attributes(shard) == mark or not (shard / "tiles").exists:
                owned.append(shard)
        return [*owned, folder]

    def _shard_mark(self) -> dict[str, str]:
        """The attributes by which a data folder in a shard names its store."""
        return {SHARD_OWNER: str(self.root.resolve())}

    def _has_tiles(self, folder: AnyPath) -> bool:
        homes = [AnyPath.from_local(shard) for shard in self.shard_dirs] or [self.root]
        for home in homes:
            grid = home / folder.base_name / "tiles"
            if not grid.is_folder:
                continue
            for block, group in keys_in(grid):
                if (grid / f"{block}-{group}" / METADATA_FILE).exists:
                    return True
        return False

    def _create(self, folder: AnyPath, recipe: str | None) -> None:
        with os_errors(f"write to the store {str(self.root)!r}"):
            if not _notes(folder):
                shard_dirs = [*map(str, self.shard_dirs)]
                create_group(folder, sealed({"recipe": recipe, "shard_dirs": shard_dirs}))
        for shard in self.shard_dirs:
            with os_errors(f"write to the shard {str(shard)!r}"):
                shard.mkdir(exist_ok=True)
                create_group(AnyPath.from_local(shard / folder.base_name), self._shard_mark())


def _is_in_use(folder: AnyPath) -> bool:
    if not folder.is_local:
        return False
    with suppress(BlockingIOError), locked(folder.local, wait=False):
        return False
    return True


def _notes(folder: AnyPath) -> dict[str, Any]:
    return unsealed(read_attributes(folder)) or {}


def _remove(folders: Iterable[AnyPath]) -> None:
    for folder in folders:
        folder.remove_tree(ignore_errors=True)
