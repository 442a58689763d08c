"""A grid of parts, each a few named arrays, with an index of every chunk's size and checksum.

The store's tiles, its targets and each derived cache are such grids. A part is a folder, keyed by
two numbers: usually its block and its column group. A grid may have several "homes", folders on
different disks, over which its parts are spread. After an append, a part's "origin" is the number
of the data folder that holds it.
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
from ..fs.paths import AnyPath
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
# The name of an optional last array, from `chunks.bin_column_table`. With it, single bin columns
# of the part's first array can be read without the rest. The text is part of the format.
BIN_COLUMN_TABLE = "lines"
INDEX = "index"
# Smaller chunks wait for the closing flush, which writes many at once.
_FLUSH_BYTES = 2**17
_PART = re.compile(r"(\d+)-(\d+)")


@dataclass
class ReadMeter:
    """Thread-safe I/O counters: the bytes read, and the time spent waiting for them."""

    bytes_read: int = 0
    scratch_bytes_read: int = 0
    seconds_waited: float = 0.0  # Summed over the threads.
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def add(self, bytes_read: int = 0, scratch_bytes_read: int = 0, waited: float = 0.0) -> None:
        """Add to the counters. `waited` is in seconds."""
        with self._lock:
            self.bytes_read += bytes_read
            self.scratch_bytes_read += scratch_bytes_read
            self.seconds_waited += waited


def _home_of(key: PartKey, homes: int) -> int:
    return (key[0] + key[1]) % homes


def _as_any_path(path: ChunkPath) -> AnyPath:
    return AnyPath.from_local(Path(path)) if isinstance(path, str) else path


def keys_in(home: AnyPath) -> list[PartKey]:
    """The keys of the parts in the folder `home`, finished or not, in no particular order."""
    matches = (_PART.fullmatch(entry.base_name) for entry in home.iterdir())
    return [(int(match[1]), int(match[2])) for match in matches if match]


class PartWriter:
    """Writes a grid: call `begin`, `write` for each part, and then `finish`.

    Any thread may write any part, in any order. The index goes in `folder`. So do the parts, unless
    there are `shards` to spread them over. `fields` gives each array's name and stored dtype. If
    `is_flushed`, large chunks start on their way to the disk as soon as they are written.
    """

    def __init__(
        self, folder: AnyPath, fields: Fields, shards: Sequence[Path] = (), is_flushed: bool = False
    ) -> None:
        self._folder = folder
        self._fields = fields
        self._is_flushed = is_flushed
        self._homes = [AnyPath.from_local(shard) for shard in shards] or [folder]
        self.written = bytearray()  # Each part's key and records, as int64.
        # A part's entry in the index is every array's record, and then the part's origin.
        index_width = len(fields) * len(ChunkRecord._fields) + 1
        self._inherited = np.empty((0, 0, index_width), np.int64)
        self._origin = 0

    def begin(self) -> Self:
        """Create the grid's folders. Call it once, however many processes write the parts."""
        for home in {self._folder, *self._homes}:
            with os_errors(f"write to {str(home)!r}"):
                create_group(home)
        return self

    def write(self, key: PartKey, arrays: Arrays, notes: Any = None) -> None:
        """Write one part. An empty or absent array takes no file.

        `notes` is any JSON value, which `recover` and `PartReader.notes` give back. The part's
        metadata is written last, so a part that has it is complete.
        """
        records = np.zeros((len(self._fields), len(ChunkRecord._fields)), np.int64)
        part = self._folder_of(key)
        positions = {name: at for at, name in enumerate(self._fields)}
        names = [name for name in self._fields if name in arrays and arrays[name].size]

        def write_field(name: str) -> None:
            array = arrays[name].astype(self._fields[name], copy=False)
            record = chunks.write_array(part / name, array)
            records[positions[name]] = record
            if self._is_flushed and part.is_local and record.stored_bytes >= _FLUSH_BYTES:
                begin_flush(part.local / name / chunks.CHUNK_FILE)

        with os_errors(f"write to {str(part.parent)!r}"):
            part.mkdir()
            if not part.is_local:  # Most of the time is spent waiting for the server.
                with ThreadPoolExecutor(thread_name_prefix="ooc-worker") as pool:
                    list(pool.map(write_field, names))
            else:
                for name in names:
                    write_field(name)
            create_group(part, sealed({"key": key, "records": records.tolist(), "notes": notes}))
        self.written.extend(np.append(key, records).tobytes())

    def found(self) -> list[PartKey]:
        """The keys of the parts that an earlier writer began here. Pass each to `recover`."""
        return sorted(key for home in self._homes for key in keys_in(home))

    def recover(self, key: PartKey) -> tuple[Arrays, Any, int] | None:
        """Take over a part that an interrupted writer left, as if this one had written it.

        Returns its arrays, its notes and its stored bytes. An incomplete or damaged part is removed
        instead, and the result is None.
        """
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
            part.remove_tree()
        return None

    def inherit(self, parts: "PartReader", blocks: int, origins: Array) -> None:
        """For an append, put the first `blocks` blocks of an earlier grid in this one's index.

        `origins` are the earlier origins that stay in use, in rising order. They are renumbered
        from 0, and the parts that this writer writes get the next number.
        """
        self._inherited = parts.index[:blocks].copy()
        self._origin = len(origins)
        self._inherited[..., -1] = origins.searchsorted(self._inherited[..., -1])

    def finish(self) -> dict[str, Any]:
        """Write the index, and return the description that `PartReader` opens the grid with."""
        blocks, groups, width = self._inherited.shape
        written = np.frombuffer(self.written, np.int64).reshape(-1, 1 + width)
        # A row of `written` is a part's block, its group, and then its records.
        grid = written[:, :2].max(axis=0, initial=0) + 1
        index = np.zeros((*grid, width), np.int64)
        index[..., -1] = self._origin
        index[:blocks, :groups] = self._inherited
        index[written[:, 0], written[:, 1], :-1] = written[:, 2:]
        with os_errors(f"write to {str(self._folder)!r}"):
            (self._folder / INDEX).remove_tree()
            record = chunks.write_array(self._folder / INDEX, index)
        return {"grid": grid.tolist(), "fields": list(self._fields.items()), "index": list(record)}

    def _folder_of(self, key: PartKey) -> AnyPath:
        return self._homes[_home_of(key, len(self._homes))] / f"{key[0]}-{key[1]}"


class PartReader:
    """Reads the parts of a grid, and checks every chunk against the index.

    `origins`, `stored_bytes` and `decoded_bytes` have shape (blocks, groups). The sizes count only
    the arrays that this reader reads.
    """

    def __init__(
        self,
        folder: AnyPath,
        description: dict[str, Any],
        meter: ReadMeter,
        failure: Callable[[str], StorageError],
        homes: Sequence[Sequence[AnyPath]],
        only: Iterable[str] | None = None,
    ) -> None:
        """Read the index in `folder`, given the `description` from `PartWriter.finish`.

        `homes[disk][origin]` is a folder of parts. `failure` turns the message about a damaged or
        unreadable chunk into the error to raise. `only` names the arrays to read, which by default
        are all but `BIN_COLUMN_TABLE`.
        """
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
        # Shape (blocks, groups, fields, 3). The last axis is a `ChunkRecord`.
        self._records = self.index[..., :-1].reshape(*description["grid"], len(self._fields), -1)
        names = [name for name, _ in self._fields]
        if only is None:
            self._wanted = [at for at, name in enumerate(names) if name != BIN_COLUMN_TABLE]
        else:
            self._wanted = [at for at, name in enumerate(names) if name in only]
        item_sizes = np.array([np.dtype(self._fields[at][1]).itemsize for at in self._wanted])
        self.decoded_bytes: Array = self._records[:, :, self._wanted, 0] @ item_sizes
        self.stored_bytes: Array = self._records[:, :, self._wanted, 1].sum(axis=-1)

    def narrowed(self, blocks: list[int], narrow: Callable[[int, int, Arrays], Arrays]) -> Self:
        """A reader that returns `narrow(block, group, arrays)` in place of a part's arrays.

        It is meant for `blocks` only: the sizes of all other blocks are 0. A read of single bin
        columns does not go through `narrow`.
        """
        other = copy.copy(self)
        is_chosen = np.isin(np.arange(len(self.index)), blocks)[:, None]
        other.decoded_bytes = self.decoded_bytes * is_chosen
        other.stored_bytes = self.stored_bytes * is_chosen
        other._narrow = narrow
        return other

    def keys(self) -> list[PartKey]:
        """Every key of the grid, block by block."""
        return [(block, group) for block, group in np.ndindex(*self.origins.shape)]

    def home_of(self, key: PartKey) -> int:
        """The position in `homes` of the disk that holds this part."""
        return _home_of(key, len(self.homes))

    def digest(self) -> str:
        """A SHA-256 of all chunks' records. It does not depend on which folders hold them."""
        return hashlib.sha256(self._records.tobytes()).hexdigest()

    def damage(self, key: PartKey) -> list[str]:
        """Read a whole part, and return a message for each damaged or unreadable chunk."""
        faults = []
        part = self._folder_of(key)
        for (name, dtype), record in zip(self._fields, self._records[key].tolist(), strict=True):
            try:
                chunks.read_chunk(chunk_of(part, name), ChunkRecord(*record), dtype)
            except StorageError as error:
                faults.append(str(error))
        return faults

    def copy_to(self, other: "PartReader", key: PartKey) -> None:
        """Check a part's chunks, and copy them to the local folder where `other` reads them."""
        end_if_stopped()
        for (name, _), numbers in zip(self._fields, self._records[key].tolist(), strict=True):
            record = ChunkRecord(*numbers)
            if not record.items:
                continue
            source = chunk_of(self._folder_of(key), name)
            target = str(chunk_of(other._folder_of(key), name))
            with self._advising():
                stored = chunks.fetch_chunk(source, record)
                chunks.checked_payload(source, stored, record)
            with os_errors(f"write {target!r}"):
                Path(target).parent.mkdir(parents=True, exist_ok=True)
                Path(target).write_bytes(stored.data)

    def superseded(self) -> Iterator[AnyPath]:
        """Yield the folders of the old parts that an append has written again."""
        for by_origin in self.homes:
            for origin, home in enumerate(map(_as_any_path, by_origin[:-1])):
                with os_errors(f"list {str(home)!r}"):
                    keys = [key for key in keys_in(home) if self.origins[key] != origin]
                yield from (home / f"{block}-{group}" for block, group in keys)

    def fetch(self, key: PartKey, bin_columns: Sequence[int] | None = None) -> Callable[[], Arrays]:
        """Read a part's bytes, and return a function that checks and decodes them on any thread.

        `bin_columns` numbers the bin columns that are needed. If the part's first array is
        uncompressed, only those are read: the rest of that array is undefined, and no other array
        is returned.
        """
        end_if_stopped()
        part = self._folder_of(key)
        records = self._records[key]
        if bin_columns is not None and ChunkRecord(*records[0]).is_raw(self._fields[0][1]):
            arrays = self._read_bin_columns(str(part), records, bin_columns)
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
        """Read, check and decode a part. Returns its flat arrays by name."""
        return self.fetch(key)()

    def notes(self, key: PartKey) -> Any:
        """The `notes` that the part was written with, or None if its metadata is damaged."""
        receipt = unsealed(read_attributes(_as_any_path(self._folder_of(key)))) or {}
        if receipt.get("records") != self._records[key].tolist():
            return None
        return receipt["notes"]

    def is_in_page_cache(self, key: PartKey) -> bool:
        """Whether `fetch` would only copy memory, judging by one byte of the largest chunk."""
        sizes = self._records[key][:, 1]
        at = max(self._wanted, key=sizes.item)
        path = chunk_of(self._folder_of(key), self._fields[at][0])
        return chunks.is_in_page_cache(path, sizes.item(at) // 2)

    def _folder_of(self, key: PartKey) -> ChunkPath:
        home = self.homes[self.home_of(key)][self.origins.item(key)]
        return within(home, f"{key[0]}-{key[1]}")

    def _read_bin_columns(self, part: str, records: Array, bin_columns: Sequence[int]) -> Arrays:
        name, dtype = self._fields[0]
        path = chunk_of(part, BIN_COLUMN_TABLE)
        record = ChunkRecord(*records[-1].tolist())
        with self._advising():
            table = chunks.read_chunk(path, record, "int64")
            wanted = table.reshape(-1, 3)[list(bin_columns)]
            array = np.empty(records[0, 0], dtype)
            chunks.read_bin_columns(str(chunk_of(part, name)), wanted, array)
        column_bytes = int((wanted[:, 1] - wanted[:, 0]).sum())
        self.meter.add(bytes_read=record.stored_bytes + column_bytes)
        return {name: array}

    @contextmanager
    def _advising(self) -> Iterator[None]:
        """Replace a `StorageError` by the grid's own error, which may add a remedy."""
        try:
            yield
        except StorageError as error:
            raise self._failure(str(error)) from error
