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
from ..fs.locations import is_url
from ..fs.locks import locked, remove_abandoned, sole_writer
from ..fs.paths import Place, Remote, discard, place_at
from ..store.block_store import CACHE_FOLDER, BlockStore, is_store

log = logging.getLogger("ooc_boost")


@dataclass(frozen=True)
class Destination:
    root: Place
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
        root = place_at(path)
        given = list(given)
        if given and (isinstance(root, Remote) or any(is_url(str(shard)) for shard in given)):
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
        return [] if isinstance(self.root, Remote) else [self.root.absolute(), *self.shard_dirs]

    def disk_needs(self, size: int) -> list[Need]:
        return spread(size, self.shard_dirs or [self.root] if isinstance(self.root, Path) else [])

    @property
    def is_published(self) -> bool:
        return (self.root / METADATA_FILE).exists()

    def check(self) -> None:
        root = self.root
        shown = repr(str(self.root))
        if not root.exists():
            if isinstance(root, Path) and not root.absolute().parent.is_dir():
                raise InputError(f"The folder to hold {shown} does not exist. Create it first.")
        elif is_store(root):
            if self.is_published and not (self.overwrite or self.append):
                raise InputError(
                    f"The store {shown} already exists. To replace it or add to it, pass "
                    "--overwrite or --append (overwrite=True or append=True in Python)."
                )
        elif not root.is_dir() or any(root.iterdir()):
            raise InputError(f"{shown} exists and is not a store, so it stays. Use another path.")
        for shard in self.shard_dirs:
            if shard == root.resolve():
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
        with sole_writer(self.root, "build") if isinstance(self.root, Path) else nullcontext():
            self.check()
            yield

    @contextmanager
    def data_folder(self, recipe: str | None) -> Iterator[Place]:
        """Where to write: the folder of an unfinished build of the same `recipe`, or a new one."""
        created = [shard for shard in self.shard_dirs if not shard.exists()]
        used = self._used_names()
        unused = [folder for folder in data_folders(self.root) if folder.name not in used]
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

    def tidy(self, but: Place | None = None) -> None:
        """Remove what the manifest does not refer to, unless a run still reads an older version."""
        if isinstance(self.root, Path):
            remove_abandoned(self.root)
        used = self._used_names()
        folders = data_folders(self.root)
        if self.is_published and not used:
            return  # A damaged manifest: its data stays until a new one is in place.
        if any(_is_in_use(folder) for folder in folders if folder.name not in used[-1:]):
            log.info("An older version of the store is in use. A later build will remove it.")
            return
        for folder in folders:
            if folder.name not in used and folder != but:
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

    def _owned(self, folder: Place) -> list[Place]:
        """Its shards, and itself. A copy of a store must leave the shards to the original."""
        shards = (Path(shard, folder.name) for shard in _notes(folder).get("shard_dirs", ()))
        marks = {SHARD_OWNER: str(self.root.resolve())}
        # A kill may have come before the mark, and so before any tile.
        ours = (s for s in shards if read_attributes(s) == marks or not (s / "tiles").exists())
        return [*ours, folder]

    def _has_tiles(self, folder: Place) -> bool:
        homes: Sequence[Place] = self.shard_dirs or [self.root]
        grids = (home / folder.name / "tiles" for home in homes)
        parts = (g / f"{b}-{group}" for g in grids if g.is_dir() for b, group in keys_in(g))
        return any((part / METADATA_FILE).exists() for part in parts)

    def _create(self, folder: Place, recipe: str | None) -> None:
        with os_errors(f"write to the store {str(self.root)!r}"):
            if not _notes(folder):
                shard_dirs = [*map(str, self.shard_dirs)]
                create_group(folder, sealed({"recipe": recipe, "shard_dirs": shard_dirs}))
        for shard in self.shard_dirs:
            with os_errors(f"write to the shard {str(shard)!r}"):
                shard.mkdir(exist_ok=True)
                create_group(shard / folder.name, {SHARD_OWNER: str(self.root.resolve())})


def _is_in_use(folder: Place) -> bool:
    if isinstance(folder, Remote):
        return False
    with suppress(BlockingIOError), locked(folder, wait=False):
        return False
    return True


def _notes(folder: Place) -> dict[str, Any]:
    return unsealed(read_attributes(folder)) or {}


def _remove(folders: Iterable[Place]) -> None:
    for folder in folders:
        discard(folder)
