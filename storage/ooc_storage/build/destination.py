"""The folder that a build writes into, so that a failed build leaves the store as it was."""

import logging
import os
import secrets
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from enum import Enum, auto
from pathlib import Path

from ..errors import InputError, OocBoostError, ParameterError, StorageError, os_errors
from ..format.grids import pack_paths
from ..format.manifest import Manifest, data_folders
from ..format.metadata import METADATA_FILE, create_group, read_attributes, sealed
from ..format.packs import packs_in
from ..fs.disk import Need, flush_disks, spread
from ..fs.local import PathLike, user_path
from ..fs.locks import sole_writer
from ..fs.paths import AnyPath
from ..fs.urls import is_url
from ..store.block_store import GRIDS, BlockStore, is_store
from .publishing import overtaken, publish, this_machine, version_at
from .tidying import build_notes, manifest_at, shard_mark, tidy

log = logging.getLogger("ooc_boost")


class Mode(Enum):
    """What a build does to a store that is already there."""

    REFUSE = auto()
    OVERWRITE = auto()
    APPEND = auto()
    SYNC = auto()

    @classmethod
    def of(cls, overwrite: bool, append: bool, sync: bool) -> "Mode":
        """Return the mode that a user's flags ask for."""
        flags = {cls.OVERWRITE: overwrite, cls.APPEND: append, cls.SYNC: sync}
        asked = [mode for mode, is_set in flags.items() if is_set]
        if len(asked) > 1:
            raise ParameterError("A build either syncs, appends or overwrites. Ask for one.")
        return asked[0] if asked else cls.REFUSE


@dataclass(frozen=True)
class Destination:
    """Where a build writes its store, and what it may do to a store that is already there.

    A build enters `claimed`, writes into a `data_folder`, and calls `publish`.

    Attributes:
        root: The store's path.
        shard_dirs: Absolute folders over which the tiles are spread. With none, they go in `root`.
        is_temporary: Whether the store need neither survive a power cut nor resume.
        base: The version of the store when it was claimed, which is the only one it may replace.
    """

    root: AnyPath
    mode: Mode = Mode.REFUSE
    shard_dirs: Sequence[Path] = ()
    is_temporary: bool = False
    base: str = ""

    @classmethod
    def resolve(
        cls, path: PathLike, mode: Mode, shard_dirs: Iterable[PathLike] | None
    ) -> "Destination":
        """Check a user's arguments, and make their destination."""
        root = AnyPath.of(path)
        if isinstance(shard_dirs, str | os.PathLike):
            shard_dirs = [shard_dirs]
        given = list(shard_dirs or ())
        if given and (not root.is_local or any(is_url(str(shard)) for shard in given)):
            raise ParameterError("Shards are local disks, so they do not go with a URL.")
        shards = dict.fromkeys(user_path(shard).resolve() for shard in given)
        return cls(root=root, mode=mode, shard_dirs=list(shards))

    def with_shards_of(self, store: BlockStore) -> "Destination":
        """The destination for a refresh of `store`, which keeps the shards that it has."""
        shards = [Path(shard) for shard in store.manifest.shard_dirs]
        if self.shard_dirs and self.shard_dirs != shards:
            raise InputError("A store keeps the shards that it has. Leave --shard-dir out.")
        homes = [shard / name for shard in shards for name in store.manifest.data_folders]
        marks = (read_attributes(AnyPath.from_local(home)) for home in homes)
        if any(mark != shard_mark(self.root) for mark in marks):
            log.warning(
                "The store was moved or copied, and another may need its tiles. Those in its "
                "shards therefore stay on the disk, even if their rows are dropped."
            )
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
            if self.is_published and self.mode is Mode.REFUSE:
                raise InputError(
                    f"The store {shown} already exists. To bring it up to date, replace it or add "
                    "to it, pass --sync, --overwrite or --append (sync=True and so on in Python)."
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
    def claimed(self) -> Iterator["Destination"]:
        """Check the destination, and lock this machine's other builds out of it if it is local.

        Call `data_folder` and `publish` only inside this block, on the destination that it yields.
        """
        self.check()
        lock = sole_writer(self.root.local, "build") if self.root.is_local else nullcontext()
        with lock:
            base = version_at(self.root)
            self.check()  # Another build may have finished before the lock was taken.
            yield replace(self, base=base)

    @contextmanager
    def data_folder(self, recipe: str | None) -> Iterator[AnyPath]:
        """Yield the folder to write to: that of an unfinished build of `recipe`, or a new one.

        `recipe` identifies the input and the options, and is None if the build cannot resume.
        After a failure, the folder is removed unless the same build could resume from it.
        """
        new_shards = [shard for shard in self.shard_dirs if not shard.exists()]
        resumed = self._resumable_folder(recipe)
        tidy(self.root, but=resumed)
        folder = resumed or self.root / f"data-{secrets.token_hex(6)}.ooc"
        is_kept = False
        try:
            self._create(folder, recipe)
            yield folder
        except BaseException as error:
            if isinstance(error, OocBoostError) and version_at(self.root) != self.base:
                # The other build may have removed this one's files, which explains any failure.
                raise overtaken(self.root) from error
            # Bad input has to be mended, which makes another recipe.
            is_kept = bool(recipe) and not isinstance(error, InputError) and self._has_tiles(folder)
            if is_kept and isinstance(error, OocBoostError | KeyboardInterrupt):
                message = "The same build will resume from the finished parts, in %r."
                log.warning(message, str(folder))
            raise
        finally:
            tidy(self.root, but=folder if is_kept else None, own=folder)
            for shard in new_shards:
                with suppress(OSError):
                    shard.rmdir()  # Succeeds only if the build left nothing there.

    def _resumable_folder(self, recipe: str | None) -> AnyPath | None:
        """The data folder of an unfinished build of the same recipe, if there is one."""
        manifest = manifest_at(self.root)
        used = [] if manifest is None else manifest.data_folders
        unused = [folder for folder in data_folders(self.root) if folder.base_name not in used]
        for folder in unused:
            if recipe and build_notes(folder).get("recipe") == recipe:
                return folder
        if not self.is_published and any(map(self._has_tiles, unused)):
            log.warning("An unfinished build had other files or options, so this one starts over.")
        return None

    def publish(self, manifest: Manifest) -> None:
        """Flush the data to disk, and write the manifest that makes it the store's content."""
        if not self.is_temporary:
            flush_disks(self.disks)
        publish(manifest, self.root, self.base, check=lambda: self._require_own_packs(manifest))

    def _require_own_packs(self, manifest: Manifest) -> None:
        """Another machine that resumed the same build removes its folder if it fails."""
        name = manifest.data_folders[-1]
        folders = [home / name / grid for home in self._homes for grid in GRIDS]
        present = {pack.base_name for folder in folders for pack in packs_in(folder)}
        for pack in pack_paths(manifest.tiles) | pack_paths(manifest.targets):
            folder, _, base_name = pack.path.split("/")
            if folder == name and base_name not in present:
                raise StorageError(
                    f"Another build has removed this one's files in {str(self.root)!r}."
                )

    @property
    def _homes(self) -> list[AnyPath]:
        return [self.root, *map(AnyPath.from_local, self.shard_dirs)]

    def _has_tiles(self, folder: AnyPath) -> bool:
        """Whether a data folder has at least one finished pack of tiles."""
        grids = [home / folder.base_name / "tiles" for home in self._homes]
        return any((pack / METADATA_FILE).exists for grid in grids for pack in packs_in(grid))

    def _create(self, folder: AnyPath, recipe: str | None) -> None:
        """Create a data folder and its counterparts in the shards, unless they exist."""
        notes = {
            "recipe": recipe,
            "shard_dirs": [str(shard) for shard in self.shard_dirs],
            "base": self.base,
            "machine": this_machine(),
        }
        with os_errors(f"write to the store {str(self.root)!r}"):
            if not build_notes(folder):
                create_group(folder, sealed(notes))
        for shard in self.shard_dirs:
            with os_errors(f"write to the shard {str(shard)!r}"):
                shard.mkdir(exist_ok=True)
                create_group(AnyPath.from_local(shard / folder.base_name), shard_mark(self.root))
