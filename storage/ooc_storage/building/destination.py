"""The folder that a build writes into, so that a failed build leaves it as it was."""

import os
import secrets
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from ..errors import InputError, os_errors
from ..files import locked
from ..format.chunks import METADATA_FILE, create_group, read_attributes
from ..format.manifest import MANIFEST_KEY, data_folders
from ..resources import PathLike, user_path

_OWNER = "shard_of"


@dataclass(frozen=True)
class Destination:
    root: Path
    overwrite: bool = False
    shard_dirs: Sequence[Path] = ()  # Absolute. If there are any, the tiles go there.

    @classmethod
    def resolve(
        cls, path: PathLike, overwrite: bool, shard_dirs: Iterable[PathLike] | None
    ) -> "Destination":
        given = [shard_dirs] if isinstance(shard_dirs, str | os.PathLike) else shard_dirs or ()
        shards = dict.fromkeys(user_path(shard).resolve() for shard in given)
        return cls(user_path(path), overwrite, list(shards))

    @property
    def homes(self) -> Sequence[Path]:
        return self.shard_dirs or [self.root]

    def check(self) -> None:
        root, shown = self.root, repr(str(self.root))
        if not root.exists():
            if not root.absolute().parent.is_dir():
                raise InputError(f"The folder to hold {shown} does not exist. Create it first.")
        elif data_folders(root) or MANIFEST_KEY in read_attributes(root):
            if (root / METADATA_FILE).exists() and not self.overwrite:
                raise InputError(
                    f"The store {shown} already exists. "
                    "To replace it, pass --overwrite (overwrite=True in Python)."
                )
        elif not root.is_dir() or any(root.iterdir()):
            raise InputError(f"{shown} exists and is not a store, so it stays. Use another path.")
        for shard in self.shard_dirs:
            if shard == root.resolve():
                raise InputError(f"The store {shown} cannot be its own shard. Name its parent.")
            if not shard.is_dir() and not shard.parent.is_dir():
                raise InputError(
                    f"The folder to hold {str(shard)!r} does not exist. Is it mounted?"
                )

    @contextmanager
    def new_data_folder(self) -> Iterator[Path]:
        """A fresh folder in the root. It replaces the old data once the manifest points to it."""
        root, created = (
            self.root,
            [path for path in (self.root, *self.shard_dirs) if not path.exists()],
        )
        with os_errors(f"create the store {str(root)!r}"):
            root.mkdir(exist_ok=True)
        with locked(root, wait=False):
            self.check()
            _remove_unpublished(root)
            folder = root / f"data-{secrets.token_hex(6)}"
            try:
                self._create(folder)
                yield folder
            finally:
                _remove_unpublished(root)
                for path in created:
                    with suppress(OSError):
                        path.rmdir()  # Succeeds only if the build left nothing there.

    def _create(self, folder: Path) -> None:
        with os_errors(f"write to the store {str(self.root)!r}"):
            create_group(folder, {MANIFEST_KEY: "data", "shard_dirs": [*map(str, self.shard_dirs)]})
        for shard in self.shard_dirs:
            with os_errors(f"write to the shard {str(shard)!r}"):
                shard.mkdir(exist_ok=True)
                create_group(shard / folder.name, {_OWNER: str(self.root.resolve())})


def _remove_unpublished(root: Path) -> None:
    manifest = read_attributes(root).get(MANIFEST_KEY)
    published = manifest.get("data_folder") if isinstance(manifest, dict) else None
    if published is None and (root / METADATA_FILE).exists():
        return  # A damaged manifest: its data stays until a new one is in place.
    for folder in data_folders(root):
        if folder.name != published:
            for shard in read_attributes(folder).get("shard_dirs", ()):
                # A copy of a store shares its shards, and must leave them to the original.
                if read_attributes(Path(shard, folder.name)).get(_OWNER) == str(root.resolve()):
                    shutil.rmtree(Path(shard, folder.name), ignore_errors=True)
            shutil.rmtree(folder, ignore_errors=True)
