"""A grid of parts, each a few named arrays, with an index of every chunk's size and checksum.

The store's tiles, its labels and each derived cache are such grids. A grid may have several
homes, on different disks, among which its parts are dealt out. After an append, a part's
origin says which build's folder has it.
"""

import copy
import hashlib
import os
import re
import shutil
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np

from ..arrays import Array
from ..errors import StorageError, os_errors
from ..workers import end_if_stopped
from . import chunks
from .chunks import CHUNK_FILE, ChunkRecord, create_group, read_attributes, sealed, unsealed

PartKey = tuple[int, int]
Arrays = dict[str, Array]
Fields = Mapping[str, str]  # Array name to dtype.
# An optional last array, from `chunks.line_table`, by which lines of the first are read alone.
LINES = "lines"
INDEX = "index"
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


def _keys_in(home: Path | str) -> list[PartKey]:
    names = filter(None, map(_PART.fullmatch, os.listdir(home)))
    return [(int(name[1]), int(name[2])) for name in names]


class PartWriter:
    """Any thread may write any part, in any order. An empty array takes no file."""

    def __init__(self, folder: Path, fields: Fields, shards: Sequence[Path] = ()) -> None:
        self._folder, self._fields = folder, fields
        self._homes = list(shards) or [folder]
        self._written = bytearray()  # Each part's key and records, as int64.
        self._inherited = np.empty((0, 0, len(fields) * len(ChunkRecord._fields) + 1), np.int64)
        self._origin = 0
        for home in {folder, *shards}:
            with os_errors(f"write to {str(home)!r}"):
                create_group(home)

    def write(self, key: PartKey, arrays: Arrays, notes: Any = None) -> None:
        """The part's metadata comes last, with what `recover` needs and gives back."""
        records = np.zeros((len(self._fields), len(ChunkRecord._fields)), np.int64)
        part = self._folder_of(key)
        with os_errors(f"write to {str(part.parent)!r}"):
            part.mkdir()
            for position, (name, dtype) in enumerate(self._fields.items()):
                if name in arrays and arrays[name].size:
                    array = arrays[name].astype(dtype, copy=False)
                    records[position] = chunks.write_array(part / name, array)
            create_group(part, sealed({"key": key, "records": records.tolist(), "notes": notes}))
        self._written.extend(np.append(key, records).tobytes())

    def found(self) -> list[PartKey]:
        """The parts that an earlier writer began here. Each must go through `recover`."""
        return sorted(key for home in self._homes for key in _keys_in(home))

    def recover(self, key: PartKey) -> tuple[Arrays, Any, int] | None:
        """The arrays, notes and stored bytes of a whole part. Any other is removed."""
        part = self._folder_of(key)
        receipt = unsealed(read_attributes(part))
        with suppress(StorageError):
            if receipt is not None and receipt["key"] == list(key):
                records = [ChunkRecord(*record) for record in receipt["records"]]
                arrays = {
                    name: chunks.read_chunk(f"{part}/{name}/{CHUNK_FILE}", record, dtype)
                    for (name, dtype), record in zip(self._fields.items(), records, strict=True)
                }
                self._written.extend(np.append(key, records).tobytes())
                return arrays, receipt["notes"], sum(record.stored_bytes for record in records)
        with os_errors(f"remove the unfinished part {str(part)!r}"):
            shutil.rmtree(part)
        return None

    def inherit(self, parts: "PartReader", blocks: int, origins: Array) -> None:
        """Index the first blocks of an earlier grid. Of its origins, only these are numbered."""
        self._inherited, self._origin = parts.index[:blocks].copy(), len(origins)
        self._inherited[..., -1] = origins.searchsorted(self._inherited[..., -1])

    def finish(self) -> dict[str, Any]:
        """Write the index, and return the description that `PartReader` opens the grid with."""
        blocks, groups, width = self._inherited.shape
        written = np.frombuffer(self._written, np.int64).reshape(-1, 1 + width)
        grid = written[:, :2].max(axis=0, initial=0) + 1
        index = np.zeros((*grid, width), np.int64)
        index[..., -1] = self._origin
        index[:blocks, :groups] = self._inherited
        index[written[:, 0], written[:, 1], :-1] = written[:, 2:]
        with os_errors(f"write to {str(self._folder)!r}"):
            shutil.rmtree(self._folder / INDEX, ignore_errors=True)
            record = chunks.write_array(self._folder / INDEX, index)
        return {"grid": grid.tolist(), "fields": list(self._fields.items()), "index": list(record)}

    def _folder_of(self, key: PartKey) -> Path:
        return self._homes[_home_of(key, len(self._homes))] / f"{key[0]}-{key[1]}"


class PartReader:
    def __init__(
        self,
        folder: Path,
        description: dict[str, Any],
        meter: ReadMeter,
        failure: Callable[[str], StorageError],
        homes: Sequence[Sequence[Path]],
        only: Iterable[str] | None = None,
    ) -> None:
        """`homes` go by disk and origin. `failure` makes the error about a damaged chunk."""
        self.meter, self._failure = meter, failure
        self._narrow: Callable[[int, int, Arrays], Arrays] | None = None
        self.homes = [[str(home) for home in by_origin] for by_origin in homes]
        path, record = f"{folder}/{INDEX}/{CHUNK_FILE}", ChunkRecord(*description["index"])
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
        other, is_chosen = copy.copy(self), np.isin(np.arange(len(self.index)), blocks)[:, None]
        other.decoded_bytes = self.decoded_bytes * is_chosen
        other.stored_bytes, other._narrow = self.stored_bytes * is_chosen, narrow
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
        faults, part = [], self._folder_of(key)
        for (name, dtype), record in zip(self._fields, self._records[key].tolist(), strict=True):
            try:
                chunks.read_chunk(f"{part}/{name}/{CHUNK_FILE}", ChunkRecord(*record), dtype)
            except StorageError as error:
                faults.append(str(error))
        return faults

    def superseded(self) -> Iterator[Path]:
        """The parts that a later origin has written again."""
        for by_origin in self.homes:
            for origin, home in enumerate(by_origin[:-1]):
                with os_errors(f"list {home!r}"):
                    keys = [key for key in _keys_in(home) if self.origins[key] != origin]
                yield from (Path(home, f"{block}-{group}") for block, group in keys)

    def fetch(self, key: PartKey, lines: Sequence[int] | None = None) -> Callable[[], Arrays]:
        """Read the part's bytes. Calling the result, on any thread, checks and decodes them.

        With `lines`, the first array's other lines may be left unread, and undefined.
        """
        end_if_stopped()
        part, records = self._folder_of(key), self._records[key]
        if lines is not None and ChunkRecord(*records[0]).is_raw(self._fields[0][1]):
            arrays = self._read_lines(part, records, lines)
            return lambda: arrays
        fetched = {}
        with self._advising():
            for at in self._wanted:
                (name, dtype), record = self._fields[at], ChunkRecord(*records[at].tolist())
                path = f"{part}/{name}/{CHUNK_FILE}"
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
        receipt = unsealed(read_attributes(Path(self._folder_of(key)))) or {}
        return receipt["notes"] if receipt.get("records") == self._records[key].tolist() else None

    def is_in_page_cache(self, key: PartKey) -> bool:
        """Whether `fetch` would only copy memory, judging by one byte of the largest chunk."""
        sizes = self._records[key][:, 1]
        at = max(self._wanted, key=sizes.item)
        path = f"{self._folder_of(key)}/{self._fields[at][0]}/{CHUNK_FILE}"
        return chunks.is_in_page_cache(path, sizes.item(at) // 2)

    def _folder_of(self, key: PartKey) -> str:
        return f"{self.homes[self.home_of(key)][self.origins.item(key)]}/{key[0]}-{key[1]}"

    def _read_lines(self, part: str, records: Array, lines: Sequence[int]) -> Arrays:
        name, dtype = self._fields[0]
        path, record = f"{part}/{LINES}/{CHUNK_FILE}", ChunkRecord(*records[-1].tolist())
        with self._advising():
            table = chunks.read_chunk(path, record, "int64")
            wanted = table.reshape(-1, 3)[list(lines)]
            array = np.empty(records[0, 0], dtype)
            chunks.read_lines(f"{part}/{name}/{CHUNK_FILE}", wanted, array)
        self.meter.add(bytes_read=record.stored_bytes + int((wanted[:, 1] - wanted[:, 0]).sum()))
        return {name: array}

    @contextmanager
    def _advising(self) -> Iterator[None]:
        try:
            yield
        except StorageError as error:
            raise self._failure(str(error)) from error
