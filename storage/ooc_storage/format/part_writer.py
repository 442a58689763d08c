"""Writing the parts of a grid into packs, and then its index."""

import posixpath
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple, Self

import numpy as np

from ..arrays import Array
from ..errors import StorageError, os_errors
from ..fs.paths import AnyPath
from ..runtime.tuning import tuning
from .chunks import Chunk, ChunkRecord, Codec, encode_chunk, encode_chunks
from .grids import (
    ENTRY_HEAD,
    PACK,
    Arrays,
    Fields,
    PackedGrid,
    PackPath,
    PartKey,
    locate_entry,
    read_chunk,
)
from .metadata import create_group
from .packs import PACK_FILE, PackWriter, packs_in, receipts_in
from .spans import path_of

# A part joins an open pack whose latest part was at most this many blocks away. Neighbouring rows
# then share their packs, and a sync that drops some rows has few packs to write again.
_NEIGHBOURHOOD = 16
_MOST_OPEN_PACKS = 64
_NO_CHUNK = ChunkRecord(0, 0, 0)


class StoredPart(NamedTuple):
    """A part that is in a pack."""

    key: PartKey
    pack: PackPath
    entry: bytes  # Its entry in the index, as int64, but without the pack's number.

    @property
    def stored_bytes(self) -> int:
        """The size of its chunks."""
        return int(np.frombuffer(self.entry, np.int64)[ENTRY_HEAD + 1 :: 3].sum())


class PartWriter:
    """Writes a grid: call `begin`, `write` for each part, and then `finish`.

    Any thread may write any part, in any order. Use it as a context manager, which seals the open
    packs, so that the parts in them outlast a failure.

    Attributes:
        parts: The parts that the index will have.
    """

    def __init__(
        self,
        homes: Sequence[AnyPath],
        fields: Fields,
        folder: str = "",
        codecs: Mapping[str, Codec] | None = None,
        is_flushed: bool = False,
    ) -> None:
        """Prepare to write a grid.

        Args:
            homes: The first gets the index. The parts are spread over the others, if there are any.
            fields: Each array's name and stored dtype.
            folder: The path, below each home, that the packs go in.
            codecs: How each array is compressed, if not by `Codec.FAST`.
            is_flushed: Whether large parts start on their way to the disk as they are written.
        """
        self.parts: list[StoredPart] = []
        self._homes = homes
        self._fields = fields
        self._folder = folder
        self._codecs = codecs or {}
        self._is_flushed = is_flushed
        self._lock = threading.Lock()
        # Each open pack's home and latest block. The one that was used last comes last.
        self._open: dict[PackWriter, tuple[int, int]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if error is None:
            self.seal()
        while self._open:
            with suppress(StorageError):  # The first error is the one to report.
                self.seal()

    def begin(self) -> None:
        """Create the grid's folders. Call it once, however many processes write the parts."""
        for home in range(len(self._homes)):
            with os_errors(f"write to {str(self._folder_in(home))!r}"):
                create_group(self._folder_in(home))

    def write(self, key: PartKey, arrays: Arrays, content: int = 0) -> None:
        """Write one part. `content` is a checksum of what it means, which goes in the index."""
        self.write_chunks(key, encode_chunks(arrays, self._fields, self._codecs), content)

    def write_chunks(self, key: PartKey, chunks: Mapping[str, Chunk], content: int) -> None:
        """Do as `write`, for a part that is encoded already."""
        numbers = [content]
        for name in self._fields:
            numbers += chunks[name].record if name in chunks else _NO_CHUNK
        shards = len(self._homes) - 1
        home = 1 + sum(key) % shards if shards else 0
        with self._pack_for(home, block=key[0]) as pack:
            placement = pack.add([*chunks.values()], receipt=[key, numbers])
        self.parts.append(self._stored_part(key, home, pack.name, [*placement, *numbers]))

    def inherit(self, key: PartKey, earlier: PackedGrid, earlier_key: PartKey) -> None:
        """Put a part of an earlier grid of the same store in the index, leaving it in place."""
        entry = earlier.entries[earlier_key]
        self.parts.append(StoredPart(key, earlier.packs[entry[PACK]], entry.tobytes()))

    def found(self) -> list[StoredPart]:
        """The parts in the packs that earlier writers sealed here. Pass each to `recover`."""
        parts = {}
        for home in range(len(self._homes)):
            for pack in packs_in(self._folder_in(home)):
                for placement, ((block, group), numbers) in receipts_in(pack):
                    key = (block, group)
                    parts[key] = self._stored_part(
                        key, home, pack.base_name, [*placement, *numbers]
                    )
        return sorted(parts.values())

    def recover(self, part: StoredPart) -> Arrays | None:
        """Take over a part that was `found`, and return its arrays, or None if it is damaged."""
        with suppress(StorageError):
            arrays = self.read_back(part)
            self.parts.append(part)
            return arrays
        return None

    def read_back(self, part: StoredPart) -> Arrays:
        """Read, check and decode a part whose pack is sealed."""
        file = path_of(self._homes[part.pack.home] / part.pack.path / PACK_FILE)
        locations = locate_entry(np.frombuffer(part.entry, np.int64).tolist(), self._fields, file)
        return {
            name: read_chunk(locations[name], dtype) if name in locations else np.empty(0, dtype)
            for name, dtype in self._fields.items()
        }

    def seal(self) -> None:
        """Finish the open packs. No thread may be writing."""
        while self._open:
            pack, _ = self._open.popitem()
            if pack.is_open:
                pack.seal()

    def finish(self) -> dict[str, Any]:
        """Write the index, and return the description that `PackedGrid` opens the grid with."""
        self.seal()
        packs = sorted({part.pack for part in self.parts})
        entries = self._entries(packs)
        chunk = encode_chunk(entries, Codec.SMALL)
        index = PackWriter(self._folder_in(0), self._is_flushed)
        index.add([chunk])
        index.seal()
        return {
            "grid": list(entries.shape[:2]),
            "fields": list(self._fields.items()),
            # A grid without parts still has one entry, whose pack must be in the list.
            "packs": packs or [self._pack_path(0, index.name)],
            "index": [self._pack_path(0, index.name).path, *chunk.record],
        }

    def _entries(self, packs: list[PackPath]) -> Array:
        blocks = 1 + max((part.key[0] for part in self.parts), default=0)
        groups = 1 + max((part.key[1] for part in self.parts), default=0)
        entries = np.zeros((blocks, groups, ENTRY_HEAD + 3 * len(self._fields)), np.int64)
        pack_numbers = {pack: number for number, pack in enumerate(packs)}
        for part in self.parts:
            entries[part.key] = np.frombuffer(part.entry, np.int64)
            entries[*part.key, PACK] = pack_numbers[part.pack]
        return entries

    @contextmanager
    def _pack_for(self, home: int, block: int) -> Iterator[PackWriter]:
        """Lend the pack that a part of `block` goes in, and seal it afterwards if it is full."""
        while True:
            pack = self._nearest_pack(home, block)
            with pack.lock:
                if not pack.is_open:  # Another thread has filled it meanwhile.
                    continue
                yield pack
                if pack.size >= tuning().pack_bytes:
                    pack.seal()
                return

    def _nearest_pack(self, home: int, block: int) -> PackWriter:
        with self._lock:
            self._open = {pack: place for pack, place in self._open.items() if pack.is_open}
            distances = {
                pack: abs(block - latest_block)
                for pack, (its_home, latest_block) in self._open.items()
                if its_home == home and abs(block - latest_block) <= _NEIGHBOURHOOD
            }
            if distances:
                pack = min(distances, key=distances.__getitem__)
                del self._open[pack]
            else:
                self._make_room()
                pack = PackWriter(self._folder_in(home), self._is_flushed)
            self._open[pack] = (home, block)
            return pack

    def _make_room(self) -> None:
        """Seal the pack that has been idle longest, if no more may be open."""
        if len(self._open) < _MOST_OPEN_PACKS:
            return
        idle = next(iter(self._open))
        with idle.lock:
            if idle.is_open:
                idle.seal()

    def _folder_in(self, home: int) -> AnyPath:
        return self._homes[home] / self._folder if self._folder else self._homes[home]

    def _pack_path(self, home: int, name: str) -> PackPath:
        return PackPath(home, posixpath.join(self._folder, name))

    def _stored_part(self, key: PartKey, home: int, pack: str, numbers: list[int]) -> StoredPart:
        entry = np.array([0, *numbers], np.int64)
        return StoredPart(key, self._pack_path(home, pack), entry.tobytes())
