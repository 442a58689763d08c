"""A grid of parts, with an index that says where every chunk is, and its size and checksum.

The store's tiles, its targets and each derived cache are such grids. A part is a few named arrays,
and is keyed by two numbers: usually its block and its column group.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array
from ..fs.paths import AnyPath
from .chunks import ChunkRecord, checked_payload, decode_payload
from .packs import PACK_FILE, padded
from .spans import FilePath, path_of, read_span, within

PartKey = tuple[int, int]
Arrays = dict[str, Array]
Fields = Mapping[str, str]  # Array name to dtype.
# A part's entry in the index is these numbers, and then each array's `ChunkRecord`.
PACK, OFFSET, ELEMENT, CONTENT = range(4)
ENTRY_HEAD = 4


class PackPath(NamedTuple):
    """Where a pack is. Home 0 is the store's own folder, and any others are its shards."""

    home: int
    path: str  # Below that home.


class Location(NamedTuple):
    """Where a chunk is."""

    file: FilePath
    offset: int
    record: ChunkRecord


class Grid(ABC):
    """The index of a grid.

    Attributes:
        fields: The arrays of a part, in the order in which they are stored.
        records: Shape (blocks, groups, fields, 3). The last axis is a `ChunkRecord`.
        disks: How many disks the parts are spread over.
    """

    fields: Fields
    records: Array
    disks: int

    @abstractmethod
    def locate(self, key: PartKey) -> dict[str, Location]:
        """Return where each of a part's arrays is, unless it is empty."""

    @abstractmethod
    def disk_of(self, key: PartKey) -> int:
        """Return the number of the disk that holds a part."""

    @abstractmethod
    def decode(self, payload: Array, record: ChunkRecord, dtype: str) -> Array:
        """Decode a chunk that `checked_payload` has returned."""


class PackedGrid(Grid):
    """A grid whose parts are in packs.

    Attributes:
        entries: Shape (blocks, groups, numbers). Each part's entry in the index.
        packs: The packs, by the numbers that the entries give.
    """

    def __init__(
        self, description: dict[str, Any], entries: Array, homes: Sequence[AnyPath]
    ) -> None:
        """`description` comes from `PartWriter.finish`, and `entries` from `read_index`."""
        self.fields = dict(description["fields"])
        self.entries = entries
        self.records = entries[..., ENTRY_HEAD:].reshape(*entries.shape[:2], len(self.fields), 3)
        self.packs = [PackPath(*pack) for pack in description["packs"]]
        self.disks = max(1, len(homes) - 1)
        self._homes = [path_of(home) for home in homes]

    def locate(self, key: PartKey) -> dict[str, Location]:
        entry = self.entries[key].tolist()
        return locate_entry(entry, self.fields, _file_of(self.packs[entry[PACK]], self._homes))

    def disk_of(self, key: PartKey) -> int:
        return max(0, self.packs[self.entries.item(*key, PACK)].home - 1)

    def decode(self, payload: Array, record: ChunkRecord, dtype: str) -> Array:
        return decode_payload(payload, record, dtype)


def locate_entry(entry: list[int], fields: Fields, file: FilePath) -> dict[str, Location]:
    """Return where the chunks of an entry in the index are, given the file of its pack."""
    locations = {}
    offset = entry[OFFSET]
    for name, at in zip(fields, range(ENTRY_HEAD, len(entry), 3), strict=True):
        if entry[at]:
            record = ChunkRecord(*entry[at : at + 3])
            locations[name] = Location(file, offset, record)
            offset += padded(record.stored_bytes)
    return locations


def read_chunk(location: Location, dtype: str) -> Array:
    """Read, check and decode one chunk of a pack."""
    file, offset, record = location
    stored = read_span(file, offset, record.stored_bytes)
    return decode_payload(checked_payload(file, stored, record), record, dtype)


def read_index(description: dict[str, Any], own_home: AnyPath) -> Array:
    """Read the entries of the grid that `PartWriter.finish` described."""
    path, *record = description["index"]
    file = _file_of(PackPath(0, path), [path_of(own_home)])
    entries = read_chunk(Location(file, 0, ChunkRecord(*record)), "int64")
    return np.reshape(entries, (*description["grid"], -1))


def pack_paths(description: dict[str, Any]) -> set[PackPath]:
    """All the packs that a grid uses, with that of its index."""
    packs = {PackPath(*pack) for pack in description["packs"]}
    return packs | {PackPath(0, description["index"][0])}


def _file_of(pack: PackPath, homes: Sequence[FilePath]) -> FilePath:
    return within(homes[pack.home], f"{pack.path}/{PACK_FILE}")
