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
    """Where a build writes its store, and what it may do to a store that is already there.

    A build enters `claimed`, writes into a `data_folder`, and calls `publish`.

    Attributes:
        root: The store's path.
        overwrite: Whether an existing store may be replaced.
        append: Whether an existing store is added to.
        shard_dirs: Absolute folders over which the tiles are spread. With none, they go in `root`.
        is_temporary: Whether the store need neither survive a power cut nor resume.
    """

    root: AnyPath
    overwrite: bool = False
    append: bool = False
    shard_dirs: Sequence[Path] = ()
    is_temporary: bool = False

    @classmethod
    def resolve(
        cls, path: PathLike, overwrite: bool, append: bool, shard_dirs: Iterable[PathLike] | None
    ) -> "Destination":
        """Check a user's arguments, and make their destination."""
        if overwrite and append:
            raise ParameterError("A build either appends or overwrites. Ask for one.")
        root = AnyPath.of(path)
        if isinstance(shard_dirs, str | os.PathLike):
            shard_dirs = [shard_dirs]
        given = list(shard_dirs or ())
        if given and (not root.is_local or any(is_url(str(shard)) for shard in given)):
            raise ParameterError("Shards are local disks, so they do not go with a URL.")
        shards = dict.fromkeys(user_path(shard).resolve() for shard in given)
        return cls(root=root, overwrite=overwrite, append=append, shard_dirs=list(shards))

    def with_shards_of(self, store: BlockStore) -> "Destination":
        """The destination for an append to `store`, which keeps the shards that it has."""
        shards = [Path(shard) for shard in store.manifest.shard_dirs]
        if self.shard_dirs and self.shard_dirs != shards:
            raise InputError("An append uses the shards that the store has. Leave --shard-dir out.")
        return replace(self, shard_dirs=shards)

    @property
    def disks(self) -> list[Path]:
        """The local folders that the build writes to. A store at a URL has none."""
        if not self.root.is_local:
            return []
        return [self.root.local.absolute(), *self.shard_dirs]

    def disk_needs(self, size: int) -> list[Need]:
        """The bytes that a store of `size` bytes takes in each local folder."""
        if not self.root.is_local:
            return []
        return spread(size, self.shard_dirs or [self.root.local])

    @property
    def is_published(self) -> bool:
        """Whether a finished store is there, even one with a damaged manifest."""
        return (self.root / METADATA_FILE).exists

    def check(self) -> None:
        """Raise `InputError` if the store cannot be written here, or would replace other files."""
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
            self._check_shard(shard)

    def _check_shard(self, shard: Path) -> None:
        if AnyPath.from_local(shard) == self.root.resolve():
            shown = repr(str(self.root))
            raise InputError(f"The store {shown} cannot be its own shard. Name its parent.")
        if is_store(shard):
            raise InputError(f"{str(shard)!r} is a store, so it cannot be another's shard.")
        if not shard.is_dir() and not shard.parent.is_dir():
            raise InputError(f"The folder to hold {str(shard)!r} does not exist. Is it mounted?")

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Check the destination, and lock other builds out of it if it is local.

        Call `data_folder`, `publish` and `tidy` only inside this block.
        """
        self.check()
        lock = sole_writer(self.root.local, "build") if self.root.is_local else nullcontext()
        with lock:
            self.check()  # Another build may have finished before the lock was taken.
            yield

    @contextmanager
    def data_folder(self, recipe: str | None) -> Iterator[AnyPath]:
        """Yield the folder to write to: that of an unfinished build of `recipe`, or a new one.

        `recipe` identifies the input and the options, and is None if the build cannot resume.
        After a failure, the folder is removed unless the same build could resume from it.
        """
        new_shards = [shard for shard in self.shard_dirs if not shard.exists()]
        resumed = self._resumable_folder(recipe)
        self.tidy(but=resumed)
        folder = resumed or self.root / f"data-{secrets.token_hex(6)}.ooc"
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
            for shard in new_shards:
                with suppress(OSError):
                    shard.rmdir()  # Succeeds only if the build left nothing there.

    def _resumable_folder(self, recipe: str | None) -> AnyPath | None:
        """The data folder of an unfinished build of the same recipe, if there is one."""
        used = self._used_names()
        unused = [folder for folder in data_folders(self.root) if folder.base_name not in used]
        for folder in unused:
            if recipe and _notes(folder).get("recipe") == recipe:
                return folder
        if not self.is_published and any(map(self._has_tiles, unused)):
            log.warning("An unfinished build had other files or options, so this one starts over.")
        return None

    def publish(self, manifest: Manifest) -> None:
        """Flush the data to disk, and write the manifest that makes it the store's content."""
        if not self.is_temporary:
            flush_disks(self.disks)
        if not self.root.is_local:
            # A URL has no locks, so another build may have removed these folders as leftovers.
            for name in manifest.data_folders:
                if not _notes(self.root / name):
                    raise StorageError(f"Another build has written {str(self.root)!r} meanwhile.")
        manifest.write(self.root)

    def tidy(self, but: AnyPath | None = None) -> None:
        """Remove the data that the manifest does not refer to, except the folder `but`.

        Nothing is removed while a run still reads an older version of the store.
        """
        if self.root.is_local:
            remove_abandoned(self.root.local)
        used = self._used_names()
        folders = data_folders(self.root)
        if self.is_published and not used:
            return  # A damaged manifest: its data stays until a new one is in place.
        # A run locks the last data folder of the version that it reads.
        older = [folder for folder in folders if folder.base_name not in used[-1:]]
        if any(map(_is_in_use, older)):
            log.info("An older version of the store is in use. A later build will remove it.")
            return
        for folder in folders:
            if folder.base_name not in used and folder != but:
                _remove(self._owned(folder))
        if len(used) > 1:
            with suppress(OocBoostError):
                self._prune(BlockStore(self.root))

    def _prune(self, store: BlockStore) -> None:
        """Remove what an append has outdated: earlier caches, indexes and rewritten blocks."""
        owned = {path for folder in store.data_folders[:-1] for path in self._owned(folder)}
        _remove(folder / CACHE_FOLDER for folder in owned)
        for grid in ("tiles", "targets"):
            _remove(folder / grid / INDEX for folder in owned)
        for parts in (store.tiles(ReadMeter()), store.targets(ReadMeter())):
            _remove(part for part in parts.superseded() if part.parent.parent in owned)

    def _used_names(self) -> list[str]:
        """The names of the manifest's data folders. Empty if there is no valid manifest."""
        with suppress(OocBoostError):
            return Manifest.read(self.root).data_folders
        return []

    def _owned(self, folder: AnyPath) -> list[AnyPath]:
        """A data folder's counterparts in the shards, and then the folder itself.

        A shard that names another store is left out: a copy must not remove the original's tiles.
        """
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
        """Whether a data folder has at least one finished tile."""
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
        """Create a data folder and its counterparts in the shards, unless they exist."""
        with os_errors(f"write to the store {str(self.root)!r}"):
            if not _notes(folder):
                shard_dirs = [str(shard) for shard in self.shard_dirs]
                create_group(folder, sealed({"recipe": recipe, "shard_dirs": shard_dirs}))
        for shard in self.shard_dirs:
            with os_errors(f"write to the shard {str(shard)!r}"):
                shard.mkdir(exist_ok=True)
                create_group(AnyPath.from_local(shard / folder.base_name), self._shard_mark())


def _is_in_use(folder: AnyPath) -> bool:
    """Whether a run has locked this data folder. At a URL, that cannot be known."""
    if not folder.is_local:
        return False
    with suppress(BlockingIOError), locked(folder.local, wait=False):
        return False
    return True


def _notes(folder: AnyPath) -> dict[str, Any]:
    """The recipe and shards that a data folder was created with. Empty if they are unreadable."""
    return unsealed(read_attributes(folder)) or {}


def _remove(folders: Iterable[AnyPath]) -> None:
    for folder in folders:
        folder.remove_tree(ignore_errors=True)
