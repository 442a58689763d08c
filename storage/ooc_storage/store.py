"""An open store: its manifest, its parts, and the caches derived from them."""

import os
from collections.abc import Iterable
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from .arrays import Array
from .errors import InputError, StorageError
from .format.chunks import METADATA_FILE
from .format.manifest import LabelKind, Manifest, data_folders
from .format.parts import Arrays, PartReader, ReadMeter
from .format.text import look_up, text_array, unpack_text
from .resources import PathLike, user_path

_CACHE_FOLDER = "cache"


class Targets(NamedTuple):
    labels: Array  # A text label is the position of its class in the manifest.
    weights: Array | None


def is_store(path: object) -> bool:
    """Whether a build has written at `path`, even if it did not finish."""
    return isinstance(path, str | os.PathLike) and bool(data_folders(user_path(path)))


class BlockStore:
    def __init__(self, path: PathLike) -> None:
        if not isinstance(path, str | os.PathLike):
            raise InputError(f"A store is named by its path, not by a {type(path).__name__}.")
        self.path = user_path(path)
        self.manifest = Manifest.read(self.path)
        self.data_folder = self.path.absolute() / self.manifest.data_folder
        self.shards = [Path(shard, self.manifest.data_folder) for shard in self.manifest.shard_dirs]
        if absent := next((shard for shard in self.shards if not shard.is_dir()), None):
            raise StorageError(
                f"The shard {str(absent)!r} of the store {str(self.path)!r} is gone. Is it mounted?"
            )
        self.block_rows = self.manifest.block_rows
        self.rows = sum(self.block_rows)
        self.blocks = [block for block, rows in enumerate(self.block_rows) if rows]
        bounds = [*self.manifest.group_starts, len(self.manifest.features)]
        self.groups = [range(start, end) for start, end in pairwise(bounds)]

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
        shards = [shard / "tiles" for shard in self.shards]
        return PartReader(
            self.data_folder / "tiles", self.manifest.tiles, meter, self._remedy, only, shards
        )

    def targets(self, meter: ReadMeter) -> PartReader:
        """The labels and weights, keyed by block and 0."""
        return PartReader(self.data_folder / "targets", self.manifest.targets, meter, self._remedy)

    def unpack_targets(self, arrays: Arrays) -> Targets:
        labels = arrays["label"]
        if self.manifest.label.kind is LabelKind.TEXT:
            dictionary = unpack_text(arrays["text"], arrays["text_lengths"])
            classes = look_up(dictionary, text_array(self.manifest.label.classes))
            np.take(classes, labels.astype(np.intp), out=labels)
        return Targets(labels, None if self.manifest.weight is None else arrays["weight"])

    def stored_bytes(self) -> int:
        meter = ReadMeter()
        return int(self.tiles(meter).stored_bytes.sum() + self.targets(meter).stored_bytes.sum())

    @property
    def own_paths(self) -> list[Path]:
        """What no output may replace or go into."""
        return [self.path / METADATA_FILE, self.data_folder, *self.shards]

    @property
    def cache_folders(self) -> list[Path]:
        """The store's own, and then each shard's."""
        return [home / _CACHE_FOLDER for home in (self.data_folder, *self.shards)]

    @property
    def _remedy(self) -> str:
        if not self.data_folder.exists():
            return f"The store {str(self.path)!r} was replaced or moved. Open it again."
        return f"Build the store {str(self.path)!r} again."
