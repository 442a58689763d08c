"""A grid of parts, each a few named arrays, with an index of every chunk's size and checksum.

The store's tiles, its labels and each derived cache are such grids. A grid may have several
homes, on different disks, among which its parts are dealt out. After an append, a part's
origin says which build's folder has it.
"""

import copy
import hashlib
import re
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np

from ..arrays import Array
from ..errors import StorageError, os_errors
from ..fs.disk import begin_flush
from ..fs.paths import Place, Remote, remove_tree
from ..runtime.thread_pool import end_if_stopped
from . import chunks
from .chunks import (
    ChunkPath,
    ChunkRecord,
    chunk_of,
    create_group,
    path_of,
    read_attributes,
    sealed,
    unsealed,
    within,
)

PartKey = tuple[int, int]
Arrays = dict[str, Array]
Fields = Mapping[str, str]  # Array name to dtype.
# An optional last array, from `chunks.line_table`, by which lines of the first are read alone.
LINES = "lines"
INDEX = "index"
# Smaller chunks wait for the closing flush, which writes many at once.
_FLUSH_BYTES = 2**17
_PART = re.compile(r"(\d+)-(\d+)")


@dataclass
class ReadMeter:
    bytes_read: int = 0
    scratch_bytes_read: int = 0
    seconds_waited: float = 0.0  # Summed over the threads.
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def add(self, bytes_read: int = 0, scratch_bytes_read: int = 0, waited: float = 0.0) -> None:
        with self._lock:
            self.bytes_read += bytes_read
            self.scratch_bytes_read += scratch_bytes_read
            self.seconds_waited += waited


def _home_of(key: PartKey, homes: int) -> int:
    return (key[0] + key[1]) % homes


def _place(path: ChunkPath) -> Place:
    return Path(path) if isinstance(path, str) else path


def keys_in(home: Place) -> list[PartKey]:
    names = filter(None, (_PART.fullmatch(entry.name) for entry in home.iterdir()))
    return [(int(name[1]), int(name[2])) for name in names]


class PartWriter:
    """Any thread may write any part, in any order. An empty array takes no file."""

    def __init__(
        self, folder: Place, fields: Fields, shards: Sequence[Place] = (), is_flushed: bool = False
    ) -> None:
        self._folder = folder
        self._fields = fields
        self._is_flushed = is_flushed
        self._homes = list(shards) or [folder]
        self.written = bytearray()  # Each part's key and records, as int64.
        self._inherited = np.empty((0, 0, len(fields) * len(ChunkRecord._fields) + 1), np.int64)
        self._origin = 0

    def begin(self) -> Self:
        """Once for a grid, however many processes write its parts."""
        for home in {self._folder, *self._homes}:
            with os_errors(f"write to {str(home)!r}"):
                create_group(home)
        return self

    def write(self, key: PartKey, arrays: Arrays, notes: Any = None) -> None:
        """The part's metadata comes last, with what `recover` needs and gives back."""
        records = np.zeros((len(self._fields), len(ChunkRecord._fields)), np.int64)
        part = self._folder_of(key)
        places = {name: at for at, name in enumerate(self._fields)}
        names = [name for name in self._fields if name in arrays and arrays[name].size]

        def write(name: str) -> None:
            array = arrays[name].astype(self._fields[name], copy=False)
            records[places[name]] = record = chunks.write_array(part / name, array)
            if self._is_flushed and isinstance(part, Path) and record.stored_bytes >= _FLUSH_BYTES:
                begin_flush(part / name / chunks.CHUNK_FILE)

        with os_errors(f"write to {str(part.parent)!r}"):
            part.mkdir()
            if isinstance(part, Remote):  # Its time goes on waiting for the server.
                with ThreadPoolExecutor(thread_name_prefix="ooc-worker") as pool:
                    list(pool.map(write, names))
            else:
                list(map(write, names))
            create_group(part, sealed({"key": key, "records": records.tolist(), "notes": notes}))
        self.written.extend(np.append(key, records).tobytes())

    def found(self) -> list[PartKey]:
        """The parts that an earlier writer began here. Each must go through `recover`."""
        return sorted(key for home in self._homes for key in keys_in(home))

    def recover(self, key: PartKey) -> tuple[Arrays, Any, int] | None:
        """The arrays, notes and stored bytes of a whole part. Any other is removed."""
        part = self._folder_of(key)
        receipt = unsealed(read_attributes(part))
        with suppress(StorageError):
            if receipt is not None and receipt["key"] == list(key):
                records = [ChunkRecord(*record) for record in receipt["records"]]
                arrays = {
                    name: chunks.read_chunk(chunk_of(path_of(part), name), record, dtype)
                    for (name, dtype), record in zip(self._fields.items(), records, strict=True)
                }
                self.written.extend(np.append(key, records).tobytes())
                return arrays, receipt["notes"], sum(record.stored_bytes for record in records)
        with os_errors(f"remove the unfinished part {str(part)!r}"):
            remove_tree(part)
        return None

    def inherit(self, parts: "PartReader", blocks: int, origins: Array) -> None:
        """Index the first blocks of an earlier grid. Of its origins, only these are numbered."""
        self._inherited = parts.index[:blocks].copy()
        self._origin = len(origins)
        self._inherited[..., -1] = origins.searchsorted(self._inherited[..., -1])

    def finish(self) -> dict[str, Any]:
        """Write the index, and return the description that `PartReader` opens the grid with."""
        blocks, groups, width = self._inherited.shape
        written = np.frombuffer(self.written, np.int64).reshape(-1, 1 + width)
        grid = written[:, :2].max(axis=0, initial=0) + 1
        index = np.zeros((*grid, width), np.int64)
        index[..., -1] = self._origin
        index[:blocks, :groups] = self._inherited
        index[written[:, 0], written[:, 1], :-1] = written[:, 2:]
        with os_errors(f"write to {str(self._folder)!r}"):
            remove_tree(self._folder / INDEX)
            record = chunks.write_array(self._folder / INDEX, index)
        return {"grid": grid.tolist(), "fields": list(self._fields.items()), "index": list(record)}

    def _folder_of(self, key: PartKey) -> Place:
        return self._homes[_home_of(key, len(self._homes))] / f"{key[0]}-{key[1]}"


class PartReader:
    def __init__(
        self,
        folder: Place,
        description: dict[str, Any],
        meter: ReadMeter,
        failure: Callable[[str], StorageError],
        homes: Sequence[Sequence[Place]],
        only: Iterable[str] | None = None,
    ) -> None:
        """`homes` go by disk and origin. `failure` makes the error about a damaged chunk."""
        self.meter = meter
        self._failure = failure
        self._narrow: Callable[[int, int, Arrays], Arrays] | None = None
        self.homes = [[*map(path_of, by_origin)] for by_origin in homes]
        path = chunk_of(path_of(folder), INDEX)
        record = ChunkRecord(*description["index"])
        with self._advising():
            self.index = chunks.read_chunk(path, record, "int64").reshape(*description["grid"], -1)
        self._fields: list[tuple[str, str]] = description["fields"]
        self.origins = self.index[..., -1]
        self._records = self.index[..., :-1].reshape(*description["grid"], len(self._fields), -1)
        self._wanted = [
            at
            for at, (name, _) in enumerate(self._fields)
            if (name != LINES if only is None else name in only)
        ]
        item_sizes = np.array([np.dtype(self._fields[at][1]).itemsize for at in self._wanted])
        self.decoded_bytes: Array = self._records[:, :, self._wanted, 0] @ item_sizes
        self.stored_bytes: Array = self._records[:, :, self._wanted, 1].sum(axis=-1)

    def narrowed(self, blocks: list[int], narrow: Callable[[int, int, Arrays], Arrays]) -> Self:
        """A reader of only these blocks, which passes each key and whole part through `narrow`."""
        other = copy.copy(self)
        is_chosen = np.isin(np.arange(len(self.index)), blocks)[:, None]
        other.decoded_bytes = self.decoded_bytes * is_chosen
        other.stored_bytes = self.stored_bytes * is_chosen
        other._narrow = narrow
        return other

    def keys(self) -> list[PartKey]:
        return [(block, group) for block, group in np.ndindex(*self.origins.shape)]

    def home_of(self, key: PartKey) -> int:
        return _home_of(key, len(self.homes))

    def digest(self) -> str:
        """Of the chunks' checksums, wherever they lie."""
        return hashlib.sha256(self._records.tobytes()).hexdigest()

    def damage(self, key: PartKey) -> list[str]:
        """A sentence for each of the part's chunks that is not as it was written."""
        faults = []
        part = self._folder_of(key)
        for (name, dtype), record in zip(self._fields, self._records[key].tolist(), strict=True):
            try:
                chunks.read_chunk(chunk_of(part, name), ChunkRecord(*record), dtype)
            except StorageError as error:
                faults.append(str(error))
        return faults

    def copy_to(self, other: "PartReader", key: PartKey) -> None:
        """Put a part's chunks, once checked, where `other` looks for them on this machine."""
        end_if_stopped()
        for (name, _), numbers in zip(self._fields, self._records[key].tolist(), strict=True):
            if not (record := ChunkRecord(*numbers)).items:
                continue
            path, copy = (chunk_of(parts._folder_of(key), name) for parts in (self, other))
            with self._advising():
                chunks.checked_payload(path, stored := chunks.fetch_chunk(path, record), record)
            with os_errors(f"write {str(copy)!r}"):
                Path(str(copy)).parent.mkdir(parents=True, exist_ok=True)
                Path(str(copy)).write_bytes(stored.data)

    def superseded(self) -> Iterator[Place]:
        """The parts that a later origin has written again."""
        for by_origin in self.homes:
            for origin, home in enumerate(map(_place, by_origin[:-1])):
                with os_errors(f"list {str(home)!r}"):
                    keys = [key for key in keys_in(home) if self.origins[key] != origin]
                yield from (home / f"{block}-{group}" for block, group in keys)

    def fetch(self, key: PartKey, lines: Sequence[int] | None = None) -> Callable[[], Arrays]:
        """Read the part's bytes. Calling the result, on any thread, checks and decodes them.

        With `lines`, the first array's other lines may be left unread, and undefined.
        """
        end_if_stopped()
        part = self._folder_of(key)
        records = self._records[key]
        if lines is not None and ChunkRecord(*records[0]).is_raw(self._fields[0][1]):
            arrays = self._read_lines(str(part), records, lines)
            return lambda: arrays
        fetched = {}
        with self._advising():
            for at in self._wanted:
                name, dtype = self._fields[at]
                record = ChunkRecord(*records[at].tolist())
                path = chunk_of(part, name)
                fetched[name] = path, chunks.fetch_chunk(path, record), record, dtype
        self.meter.add(bytes_read=self.stored_bytes.item(key))

        def decode() -> Arrays:
            with self._advising():
                arrays = {name: chunks.decode_chunk(*chunk) for name, chunk in fetched.items()}
            return arrays if self._narrow is None else self._narrow(*key, arrays)

        return decode

    def read(self, key: PartKey) -> Arrays:
        return self.fetch(key)()

    def notes(self, key: PartKey) -> Any:
        """What the part was written with, or None if that is damaged."""
        receipt = unsealed(read_attributes(_place(self._folder_of(key)))) or {}
        return receipt["notes"] if receipt.get("records") == self._records[key].tolist() else None

    def is_in_page_cache(self, key: PartKey) -> bool:
        """Whether `fetch` would only copy memory, judging by one byte of the largest chunk."""
        sizes = self._records[key][:, 1]
        at = max(self._wanted, key=sizes.item)
        path = chunk_of(self._folder_of(key), self._fields[at][0])
        return chunks.is_in_page_cache(path, sizes.item(at) // 2)

    def _folder_of(self, key: PartKey) -> ChunkPath:
        return within(self.homes[self.home_of(key)][self.origins.item(key)], f"{key[0]}-{key[1]}")

    def _read_lines(self, part: str, records: Array, lines: Sequence[int]) -> Arrays:
        name, dtype = self._fields[0]
        path = chunk_of(part, LINES)
        record = ChunkRecord(*records[-1].tolist())
        with self._advising():
            table = chunks.read_chunk(path, record, "int64")
            wanted = table.reshape(-1, 3)[list(lines)]
            array = np.empty(records[0, 0], dtype)
            chunks.read_lines(str(chunk_of(part, name)), wanted, array)
        self.meter.add(bytes_read=record.stored_bytes + int((wanted[:, 1] - wanted[:, 0]).sum()))
        return {name: array}

    @contextmanager
    def _advising(self) -> Iterator[None]:
        try:
            yield
        except StorageError as error:
            raise self._failure(str(error)) from error
