"""An open store: its manifest, its parts, and the caches derived from them."""

import copy
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property, partial
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from ..arrays import Array, offsets_of
from ..errors import InputError, OocBoostError, StorageError
from ..format import version_1
from ..format.classes import class_positions
from ..format.grids import Arrays, Grid, PackedGrid, PartKey, read_index
from ..format.manifest import (
    MANIFEST_KEY,
    TARGET_FIELDS,
    FeatureKind,
    LabelKind,
    Manifest,
    data_folders,
    shard_owner,
)
from ..format.metadata import METADATA_FILE, read_attributes
from ..format.parts import PartReader, ReadMeter
from ..format.rests import columns_with_rests
from ..format.several_labels import shaped_labels
from ..format.tiles import (
    DICTIONARY_FIELDS,
    ENTRY_FIELDS,
    LAYOUT_WIDTH,
    PRESENT,
    STORED_MISSING,
    SUMMARY_FIELDS,
    TILE_FIELDS,
    ZERO_FILLED,
    TileSummary,
)
from ..fs.local import PathLike
from ..fs.locks import locked
from ..fs.paths import AnyPath
from ..text import by_code, look_up, text_array, unpack_text
from .fingerprints import fingerprint_like, fingerprint_of

CACHE_FOLDER = "cache"
GRIDS = ("tiles", "targets")


class Targets(NamedTuple):
    """The labels, weights, base margins and group ids of some rows, each of shape (rows,).

    Several labels have the shape (rows, labels). A column that the store does not have is None.
    """

    labels: Array  # A class is given by its position.
    weights: Array | None = None
    base_margins: Array | None = None
    groups: Array | None = None  # An id for each row.

    def part(self, rows: slice | Array) -> "Targets":
        """The targets of the rows that a slice, a mask or an array of positions selects."""
        return Targets._make(None if array is None else array[rows] for array in self)

    def of_label(self, position: int) -> "Targets":
        """The same with only one of several labels. A single label stands for every position."""
        if self.labels.ndim == 1:
            return self
        return self._replace(labels=self.labels[:, position].copy())

    @staticmethod
    def join(parts: Sequence["Targets"]) -> "Targets":
        """Concatenate the targets of several runs of rows."""
        columns = zip(*parts, strict=True)
        return Targets._make(
            None if pieces[0] is None else np.concatenate(pieces) for pieces in columns
        )


class FeaturePlace(NamedTuple):
    """Where a feature is among a store's tiles."""

    group: int
    position: int  # In that column group.
    kind: FeatureKind


def decoding_tiles(open_parts: Callable[[set[str]], PartReader], names: set[str]) -> PartReader:
    """Return a reader of the named arrays of tiles, given a way to read them as they are stored."""
    plain = open_parts(names)
    if "values" in plain.grid.fields or "values" not in names:
        return plain
    from ..format.tile_coding import unpack_tile  # Imports numba.

    entry_bytes = np.dtype(TILE_FIELDS["values"]).itemsize + np.dtype(np.uint16).itemsize
    entries = plain.item_counts("run_gaps") + plain.item_counts("plain_rows")
    decoded_bytes = plain.decoded_bytes + entry_bytes * entries
    coded = open_parts(names.union(ENTRY_FIELDS))
    return coded.converted(lambda block, group, arrays: unpack_tile(arrays), decoded_bytes)


def is_store(path: object) -> bool:
    """Whether a build has written at `path`, even if it did not finish."""
    if not isinstance(path, str | os.PathLike | AnyPath):
        return False
    root = AnyPath.of(path)
    if not root.is_folder:
        return False
    if MANIFEST_KEY in read_attributes(root):
        return True
    # An unfinished store has data folders and no manifest, but so has a shard.
    return bool(data_folders(root)) and not shard_owner(root)


class BlockStore:
    """A store that is open for reading, at a local path or a URL.

    Opening it reads the manifest. `tiles` and `targets` give readers of the data.
    """

    cache_prefix = ""  # The start of its caches' names. Only a filtered view has one.
    cache_variant: Sequence[str] = ()  # What else its caches depend on, beside their settings.
    target_columns: Collection[str] = ()  # Features that now serve as its label or weight.
    first_number = 0  # How many of `all_blocks` come before `blocks`.
    _copy: AnyPath | None = None  # Where the parts are read from, if not from the store.

    def __init__(self, path: PathLike | AnyPath, manifest: Manifest | None = None) -> None:
        """A build gives the `manifest` to read a version that it has yet to publish."""
        if not isinstance(path, str | os.PathLike | AnyPath):
            raise InputError(f"A store is named by its path, not by a {type(path).__name__}.")
        self.path = AnyPath.of(path)
        self._root = self.path.absolute()
        self.manifest = manifest or Manifest.read(self.path)
        self.data_folders = [self._root / name for name in self.manifest.data_folders]
        self.data_folder = self.data_folders[-1]
        folder_name = self.data_folder.base_name
        self.shards = [Path(shard, folder_name) for shard in self.manifest.shard_dirs]
        if absent := next((shard for shard in self.shards if not shard.is_dir()), None):
            raise StorageError(
                f"The shard {str(absent)!r} of the store {str(self.path)!r} is gone. Is it mounted?"
            )
        self.description = f"the store {str(self.path)!r}"

    @cached_property
    def groups(self) -> list[range]:
        """The numbers of the features in each column group."""
        bounds = [*self.manifest.group_starts, len(self.manifest.features)]
        return [range(start, end) for start, end in pairwise(bounds)]

    @cached_property
    def feature_places(self) -> dict[str, FeaturePlace]:
        """Where each feature is, by name."""
        return {
            feature.name: FeaturePlace(group, position, feature.kind)
            for group, columns in enumerate(self.groups)
            for position, feature in enumerate(self.manifest.features[columns.start : columns.stop])
        }

    @property
    def usable_features(self) -> dict[str, FeatureKind]:
        """The kinds of the features that a model may use, by name."""
        taken = self.whole.target_columns
        return {name: kind for name, kind in self.manifest.kinds.items() if name not in taken}

    @property
    def whole(self) -> "BlockStore":
        """The store that this is a view of, or itself if it is not a view."""
        return self

    @property
    def is_filtered(self) -> bool:
        """Whether it is a view, whose tiles may lose rows as they are read."""
        return self is not self.whole

    def chosen_rows(self, block: int) -> Array:
        """The offsets of its rows in that block of the whole store."""
        return np.arange(self.whole.block_rows[block])

    @property
    def is_remote(self) -> bool:
        """Whether the store is at a URL."""
        return not self.path.is_local

    @property
    def block_rows(self) -> list[int]:
        """The number of rows in each block. In a worker's share, other workers' blocks have 0."""
        return self.manifest.block_rows

    @cached_property
    def rows(self) -> int:
        """The number of rows, over all workers."""
        return sum(self.manifest.block_rows)

    @cached_property
    def block_starts(self) -> Array:
        """The number of each block's first row, and then the number of rows."""
        return offsets_of(self.block_rows)

    @cached_property
    def own_rows(self) -> int:
        """The number of rows that this process works on."""
        return sum(self.block_rows)

    @cached_property
    def all_blocks(self) -> list[int]:
        """The numbers of the blocks that have rows, over all workers."""
        return [block for block, rows in enumerate(self.manifest.block_rows) if rows]

    @cached_property
    def blocks(self) -> list[int]:
        """The numbers of the blocks that have rows and that this process works on."""
        return [block for block, rows in enumerate(self.block_rows) if rows]

    @cached_property
    def zero_filled(self) -> Array:
        """For each feature, whether more of its values are zero than missing."""
        return np.array([feature.zeros > feature.missing for feature in self.manifest.features])

    @cached_property
    def stored_counts(self) -> Array:
        """For each feature, how many rows differ from its default value.

        The default is zero or missing, whichever is more common.
        """
        return self.rows - np.array([max(f.zeros, f.missing) for f in self.manifest.features])

    def tiles(self, meter: ReadMeter, only: Iterable[str] | None = None) -> PartReader:
        """A reader of the sorted tiles, keyed by (block, column group).

        `only` names the arrays to read. By default, those of `TILE_FIELDS` are read.
        """
        open_parts = partial(PartReader, self.grid("tiles"), meter, self._failure)
        return decoding_tiles(open_parts, set(TILE_FIELDS if only is None else only))

    def largest_tile_bytes(self) -> tuple[int, int]:
        """The size of the largest tile, as stored and decoded, and of the largest decoded block."""
        parts = self.whole.tiles(ReadMeter())
        tile_bytes = (parts.decoded_bytes + parts.stored_bytes).max()
        return int(tile_bytes), int(parts.decoded_bytes.sum(axis=1).max())

    @property
    def summarised_blocks(self) -> set[int]:
        """The blocks that `summaries` can describe."""
        return set() if self.manifest.format_version == version_1.VERSION else set(self.blocks)

    def summaries(self, meter: ReadMeter) -> Callable[[PartKey], TileSummary]:
        """A function that returns the summary of a tile's columns that its build stored."""
        from ..format.tile_coding import summary_of  # Imports numba.

        parts = self.whole.tiles(meter, SUMMARY_FIELDS)
        return lambda key: summary_of(parts.read(key), self.block_rows[key[0]])

    def dictionaries(self, meter: ReadMeter) -> PartReader:
        """A reader of only the arrays that `tile_dictionary` needs, keyed as the tiles are."""
        return self.tiles(meter, DICTIONARY_FIELDS)

    def entry_counts(self, meter: ReadMeter) -> Callable[[PartKey], tuple[Array, Array]]:
        """A function that tells of a tile's columns without reading their values.

        It returns how many entries each column stores, and whether its other rows are zero.
        """
        layouts = self.tiles(meter, ["layout"])

        def of_tile(key: PartKey) -> tuple[Array, Array]:
            layout = layouts.read(key)["layout"].reshape(-1, LAYOUT_WIDTH)
            return layout[:, PRESENT] + layout[:, STORED_MISSING], layout[:, ZERO_FILLED] != 0

        return of_tile

    def features_with_rests(self, meter: ReadMeter) -> set[str]:
        """The features that float32 does not hold exactly, in the blocks that this process has."""
        parts = self.whole.tiles(meter, ["rest_layout"])
        columns = set()
        for block in self.blocks:
            for group in np.flatnonzero(parts.stored_bytes[block]).tolist():
                positions = columns_with_rests(parts.read((block, group)))
                columns.update((positions + self.groups[group].start).tolist())
        return {self.manifest.features[column].name for column in columns}

    def targets(self, meter: ReadMeter, only: Iterable[str] = TARGET_FIELDS) -> PartReader:
        """A reader of the arrays for `unpack_targets`, keyed by (block, 0).

        `only` names the arrays to read, which may include those of the filter columns.
        """
        return PartReader(self.grid("targets"), meter, self._failure, only)

    def stored_parts(self, name: str) -> PartReader:
        """A reader of the "tiles" or the "targets" as they are stored, with all their arrays."""
        return PartReader(self.grid(name), ReadMeter(), self.whole._failure)

    def grid(self, name: str) -> Grid:
        """The index of the "tiles" or of the "targets"."""
        manifest = self.manifest
        description = manifest.tiles if name == "tiles" else manifest.targets
        homes = [self._root]
        if name == "tiles":
            homes += [AnyPath.from_local(shard.parent) for shard in self.shards]
        if self._copy is not None:
            homes = [self._copy] * len(homes)
        if manifest.format_version != version_1.VERSION:
            entries = self._index(name, lambda: read_index(description, self._root))
            return PackedGrid(description, entries, homes)
        own = self.data_folder / name
        entries = self._index(name, lambda: version_1.read_index(description, own))
        folders = [
            [disk / folder / name for folder in manifest.data_folders]
            for disk in homes[1:] or homes
        ]
        return version_1.FolderGrid(description, entries, folders)

    def _index(self, name: str, read: Callable[[], Array]) -> Array:
        entries = self._indexes.get(name)
        if entries is None:
            try:
                entries = self._indexes[name] = read()
            except StorageError as error:
                raise self._failure(str(error)) from error
        return entries

    @cached_property
    def _indexes(self) -> WeakValueDictionary[str, Array]:
        """The indexes that some reader holds, so that further readers can share them."""
        return WeakValueDictionary()

    def __getstate__(self) -> dict[str, Any]:
        """A copy reads the indexes for itself."""
        return {name: value for name, value in vars(self).items() if name != "_indexes"}

    def read_from(self, folder: Path) -> "BlockStore":
        """The same store, for reading parts that have been copied into `folder`."""
        other = copy.copy(self)
        other._copy = AnyPath.from_local(folder)
        return other

    @cached_property
    def content_fingerprint(self) -> str:
        """A hash that is equal for stores that were built from the same rows and columns."""
        if self is not self.whole:
            return self.whole.content_fingerprint
        return fingerprint_of(self.manifest, self.grid)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of that content, and of the rows and targets that are chosen from it."""
        return self._qualified(self.content_fingerprint)

    def has_fingerprint(self, fingerprint: str) -> bool:
        """Whether that is its fingerprint, or was that of the same store in an earlier format."""
        if fingerprint == self.fingerprint:
            return True
        whole = self.whole
        earlier = fingerprint_like(fingerprint, whole.manifest, whole.tiles, whole.targets)
        return earlier is not None and fingerprint == self._qualified(earlier)

    def _qualified(self, content_fingerprint: str) -> str:
        """Return its fingerprint, given that of its content."""
        return content_fingerprint

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Hold a shared lock, so that an overwrite or an append leaves this version intact."""
        with ExitStack() as stack:
            with suppress(OSError):  # The store can be read without the lock.
                if self.data_folder.is_local:
                    stack.enter_context(locked(self.data_folder.local, shared=True))
            yield

    def unpack_targets(self, arrays: Arrays, classes: Sequence[str] = ()) -> Targets:
        """Make `Targets` from a part that `targets` read, overwriting its label array.

        If `classes` are given, each label becomes its position in them. A text label always does,
        by default in the store's own classes, and becomes NaN if it is not among them.
        """
        labels = shaped_labels(arrays["label"], self.manifest.label.name)
        if self.manifest.label.kind is LabelKind.TEXT:
            dictionary = unpack_text(arrays["text"], arrays["text_lengths"])
            class_names = text_array(list(classes or self.manifest.label.classes))
            labels[:] = by_code(labels, look_up(dictionary, class_names), null=np.nan)
        elif classes:
            labels[:] = class_positions(labels, classes)
        return Targets(
            labels=labels,
            weights=None if self.manifest.weight is None else arrays["weight"],
            base_margins=None if self.manifest.base_margin is None else arrays["base_margin"],
            groups=None if self.manifest.group is None else arrays["group"],
        )

    def stored_bytes(self) -> int:
        """The size of the chunks of the tiles and targets. Caches are not counted."""
        return sum(int(self.stored_parts(name).stored_bytes.sum()) for name in GRIDS)

    @property
    def own_paths(self) -> list[Path]:
        """The local paths that make up the store. No output may replace one or go inside it."""
        shard_folders = [
            shard.parent / folder.base_name for shard in self.shards for folder in self.data_folders
        ]
        paths = [self.path / METADATA_FILE, *self.data_folders]
        return [path.local for path in paths if path.is_local] + shard_folders

    @property
    def cache_folders(self) -> list[Path]:
        """The store's own cache folder, and then each shard's. A store at a URL has none."""
        own = [self.data_folder.local] if self.data_folder.is_local else []
        return [home / CACHE_FOLDER for home in (*own, *self.shards)]

    @property
    def remedy(self) -> str:
        """A sentence that tells the user what to do about a chunk that cannot be read."""
        shown = repr(str(self.path))
        with suppress(OocBoostError):
            if Manifest.read(self._root).data_folders == self.manifest.data_folders:
                return f"Build the store {shown} again with --overwrite."
        return f"The store {shown} was replaced, added to or moved. Open it again."

    def _failure(self, fault: str) -> StorageError:
        return StorageError(f"{fault} {self.remedy}")
