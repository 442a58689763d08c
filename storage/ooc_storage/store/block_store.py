"""An open store: its manifest, its parts, and the caches derived from them."""

import copy
import hashlib
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..arrays import Array
from ..errors import InputError, OocBoostError, StorageError
from ..format.chunks import METADATA_FILE, read_attributes
from ..format.classes import class_positions
from ..format.manifest import (
    MANIFEST_KEY,
    TARGET_FIELDS,
    LabelKind,
    Manifest,
    data_folders,
    label_to_json,
    shard_owner,
)
from ..format.parts import Arrays, PartReader, ReadMeter
from ..format.text import look_up, text_array, unpack_text
from ..fs.local import PathLike
from ..fs.locks import locked
from ..fs.paths import Place, Remote, place_at

CACHE_FOLDER = "cache"


class Targets(NamedTuple):
    labels: Array  # A class is given by its position.
    weights: Array | None = None
    base_margins: Array | None = None
    groups: Array | None = None  # An id for each row.

    def part(self, rows: slice | Array) -> "Targets":
        return Targets._make(None if array is None else array[rows] for array in self)

    @staticmethod
    def join(parts: Sequence["Targets"]) -> "Targets":
        fields = zip(*parts, strict=True)
        return Targets._make(None if some[0] is None else np.concatenate(some) for some in fields)


def is_store(path: object) -> bool:
    """Whether a build has written at `path`, even if it did not finish."""
    if not isinstance(path, str | os.PathLike | Remote):
        return False
    if not (root := path if isinstance(path, Remote) else place_at(path)).is_dir():
        return False
    return MANIFEST_KEY in read_attributes(root) or bool(
        data_folders(root) and not shard_owner(root)
    )


class BlockStore:
    cache_prefix = ""
    first_number = 0  # How many of `all_blocks` come before `blocks`.
    _copy: Path | None = None  # Where the parts are read from, if not from the store.

    def __init__(self, path: PathLike | Remote) -> None:
        if not isinstance(path, str | os.PathLike | Remote):
            raise InputError(f"A store is named by its path, not by a {type(path).__name__}.")
        self.path = path if isinstance(path, Remote) else place_at(path)
        self._root = self.path.absolute()
        self.manifest = Manifest.read(self.path)
        self.data_folders = [self._root / name for name in self.manifest.data_folders]
        self.data_folder = self.data_folders[-1]
        self.shards = [Path(shard, self.data_folder.name) for shard in self.manifest.shard_dirs]
        if absent := next((shard for shard in self.shards if not shard.is_dir()), None):
            raise StorageError(
                f"The shard {str(absent)!r} of the store {str(self.path)!r} is gone. Is it mounted?"
            )
        self.description = f"the store {str(self.path)!r}"
        bounds = [*self.manifest.group_starts, len(self.manifest.features)]
        self.groups = [range(start, end) for start, end in pairwise(bounds)]

    @property
    def whole(self) -> "BlockStore":
        """The store that this is a selection of, or itself."""
        return self

    @property
    def is_remote(self) -> bool:
        return isinstance(self.path, Remote)

    @property
    def block_rows(self) -> list[int]:
        """In a worker's share, the blocks of the others have none."""
        return self.manifest.block_rows

    @cached_property
    def rows(self) -> int:
        return sum(self.manifest.block_rows)

    @cached_property
    def own_rows(self) -> int:
        return sum(self.block_rows)

    @cached_property
    def all_blocks(self) -> list[int]:
        """Those that have rows, whichever worker works on them."""
        return [block for block, rows in enumerate(self.manifest.block_rows) if rows]

    @cached_property
    def blocks(self) -> list[int]:
        return [block for block, rows in enumerate(self.block_rows) if rows]

    @cached_property
    def zero_filled(self) -> Array:
        """For each feature, whether more of its values are zero than missing."""
        return np.array([feature.zeros > feature.missing for feature in self.manifest.features])

    @cached_property
    def listed_counts(self) -> Array:
        """How many of each feature's values are not of the more common of those two kinds."""
        return self.rows - np.array([max(f.zeros, f.missing) for f in self.manifest.features])

    def tiles(self, meter: ReadMeter, only: Iterable[str] | None = None) -> PartReader:
        """The sorted tiles, keyed by block and column group."""
        disks: Sequence[Place] = [shard.parent for shard in self.shards] or [self._root]
        disks = disks if self._copy is None else [self._copy]
        homes = [[disk / name / "tiles" for name in self.manifest.data_folders] for disk in disks]
        return PartReader(
            self.data_folder / "tiles", self.manifest.tiles, meter, self._failure, homes, only
        )

    def targets(self, meter: ReadMeter, only: Iterable[str] = TARGET_FIELDS) -> PartReader:
        """What `Targets` has, and the kept columns, keyed by block and 0."""
        homes = [
            (self._copy or self._root) / name / "targets" for name in self.manifest.data_folders
        ]
        index = self.data_folder / "targets"
        return PartReader(index, self.manifest.targets, meter, self._failure, [homes], only)

    def grids(self) -> tuple[PartReader, PartReader]:
        """The tiles and the targets, with every array."""
        meter = ReadMeter()
        fields = [name for name, _ in self.manifest.targets["fields"]]
        return self.tiles(meter), self.targets(meter, fields)

    def read_from(self, folder: Path) -> "BlockStore":
        """The same store, for reading parts that have been copied into `folder`."""
        other = copy.copy(self)
        other._copy = folder
        return other

    @cached_property
    def fingerprint(self) -> str:
        """Equal for stores that were built from the same rows and columns."""
        manifest = self.manifest
        meter = ReadMeter()
        label = manifest.label
        if label.kind is not LabelKind.TEXT:
            label = replace(label, classes=())  # Not every release has noted those of numbers.
        features = [(feature.name, feature.kind) for feature in manifest.features]
        columns = [features, list(label_to_json(label).values())]
        chunks = [self.tiles(meter).digest(), self.targets(meter).digest()]
        return hashlib.sha256(json.dumps([columns, manifest.weight, chunks]).encode()).hexdigest()

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Meanwhile, a build that replaces the store or adds to it leaves this version whole."""
        with ExitStack() as stack:
            with suppress(OSError):  # Reading does not depend on it.
                if isinstance(self.data_folder, Path):
                    stack.enter_context(locked(self.data_folder, shared=True))
            yield

    def unpack_targets(self, arrays: Arrays, classes: Sequence[str] = ()) -> Targets:
        """A label becomes its position in `classes`. For text, they default to the store's."""
        labels = arrays["label"]
        if self.manifest.label.kind is LabelKind.TEXT:
            dictionary = unpack_text(arrays["text"], arrays["text_lengths"])
            numbers = look_up(dictionary, text_array([*(classes or self.manifest.label.classes)]))
            np.take(numbers, labels.astype(np.intp), out=labels)
        elif classes:
            labels[:] = class_positions(labels, classes)
        others = ("weight", "base_margin", "group")
        return Targets(
            labels, *(None if getattr(self.manifest, n) is None else arrays[n] for n in others)
        )

    def stored_bytes(self) -> int:
        return sum(int(parts.stored_bytes.sum()) for parts in self.grids())

    @property
    def own_paths(self) -> list[Path]:
        """What no output may replace or go into."""
        shards = (s.parent / folder.name for s in self.shards for folder in self.data_folders)
        places = self.path / METADATA_FILE, *self.data_folders, *shards
        return [place for place in places if isinstance(place, Path)]

    @property
    def cache_folders(self) -> list[Path]:
        """The store's own, and then each shard's. A store at a URL has none."""
        homes = self.data_folder, *self.shards
        return [home / CACHE_FOLDER for home in homes if isinstance(home, Path)]

    @property
    def remedy(self) -> str:
        """For a chunk that cannot be read."""
        shown = repr(str(self.path))
        with suppress(OocBoostError):
            if Manifest.read(self._root).data_folders == self.manifest.data_folders:
                return f"Build the store {shown} again with --overwrite."
        return f"The store {shown} was replaced, added to or moved. Open it again."

    def _failure(self, fault: str) -> StorageError:
        return StorageError(f"{fault} {self.remedy}")
