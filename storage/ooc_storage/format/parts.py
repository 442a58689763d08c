"""A grid of parts, each a few named arrays, with an index of every chunk's size and checksum.

The store's tiles, its labels and each derived cache are such grids. A grid may have several
homes, on different disks, among which its parts are dealt out.
"""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ..arrays import Array
from ..errors import StorageError, os_errors
from . import chunks
from .chunks import CHUNK_FILE, ChunkRecord, create_group

PartKey = tuple[int, int]
Arrays = dict[str, Array]
Fields = Mapping[str, str]  # Array name to dtype.
# An optional last array, from `chunks.line_table`, by which lines of the first are read alone.
LINES = "lines"
_INDEX = "index"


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


class PartWriter:
    """Any thread may write any part, in any order. An empty array takes no file."""

    def __init__(self, folder: Path, fields: Fields, shards: Sequence[Path] = ()) -> None:
        self._folder, self._fields = folder, fields
        self._homes = list(shards) or [folder]
        self._written = bytearray()  # Each part's key and records, as int64.
        for home in {folder, *shards}:
            with os_errors(f"write to {str(home)!r}"):
                create_group(home)

    def write(self, key: PartKey, arrays: Arrays) -> None:
        records = np.zeros((len(self._fields), len(ChunkRecord._fields)), np.int64)
        home = self._homes[_home_of(key, len(self._homes))]
        part = home / f"{key[0]}-{key[1]}"
        with os_errors(f"write to {str(home)!r}"):
            create_group(part)
            for position, (name, dtype) in enumerate(self._fields.items()):
                if name in arrays and arrays[name].size:
                    array = arrays[name].astype(dtype, copy=False)
                    records[position] = chunks.write_array(part / name, array)
        self._written.extend(np.append(key, records).tobytes())

    def finish(self) -> dict[str, Any]:
        """Write the index, and return the description that `PartReader` opens the grid with."""
        width = len(self._fields) * len(ChunkRecord._fields)
        written = np.frombuffer(self._written, np.int64).reshape(-1, 2 + width)
        grid = written[:, :2].max(axis=0, initial=0) + 1
        index = np.zeros((*grid, width), np.int64)
        index[written[:, 0], written[:, 1]] = written[:, 2:]
        with os_errors(f"write to {str(self._folder)!r}"):
            record = chunks.write_array(self._folder / _INDEX, index)
        return {"grid": grid.tolist(), "fields": list(self._fields.items()), "index": list(record)}


class PartReader:
    def __init__(
        self,
        folder: Path,
        description: dict[str, Any],
        meter: ReadMeter,
        remedy: str,
        only: Iterable[str] | None = None,
        shards: Sequence[Path] = (),
    ) -> None:
        """`remedy` ends the message about a damaged chunk; `only` limits the arrays read."""
        self.meter, self._remedy = meter, remedy
        self.homes = [str(home) for home in shards or [folder]]
        path, record = f"{folder}/{_INDEX}/{CHUNK_FILE}", ChunkRecord(*description["index"])
        with self._advising():
            index = chunks.decode_chunk(path, chunks.fetch_chunk(path, record), record, "int64")
        self._fields: list[tuple[str, str]] = description["fields"]
        self._index = index.reshape(*description["grid"], len(self._fields), -1)
        self._wanted = [
            at
            for at, (name, _) in enumerate(self._fields)
            if (name != LINES if only is None else name in only)
        ]
        item_sizes = np.array([np.dtype(self._fields[at][1]).itemsize for at in self._wanted])
        self.decoded_bytes: Array = self._index[:, :, self._wanted, 0] @ item_sizes
        self.stored_bytes: Array = self._index[:, :, self._wanted, 1].sum(axis=-1)

    def home_of(self, key: PartKey) -> int:
        return _home_of(key, len(self.homes))

    def fetch(self, key: PartKey, lines: Sequence[int] | None = None) -> Callable[[], Arrays]:
        """Read the part's bytes. Calling the result, on any thread, checks and decodes them.

        With `lines`, the first array's other lines may be left unread, and undefined.
        """
        part, records = self._folder_of(key), self._index[key]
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
                return {name: chunks.decode_chunk(*chunk) for name, chunk in fetched.items()}

        return decode

    def read(self, key: PartKey) -> Arrays:
        return self.fetch(key)()

    def is_in_page_cache(self, key: PartKey) -> bool:
        """Whether `fetch` would only copy memory, judging by one byte of the largest chunk."""
        sizes = self._index[key][:, 1]
        at = max(self._wanted, key=sizes.item)
        path = f"{self._folder_of(key)}/{self._fields[at][0]}/{CHUNK_FILE}"
        return chunks.is_in_page_cache(path, sizes.item(at) // 2)

    def _folder_of(self, key: PartKey) -> str:
        return f"{self.homes[self.home_of(key)]}/{key[0]}-{key[1]}"

    def _read_lines(self, part: str, records: Array, lines: Sequence[int]) -> Arrays:
        name, dtype = self._fields[0]
        path, record = f"{part}/{LINES}/{CHUNK_FILE}", ChunkRecord(*records[-1].tolist())
        with self._advising():
            table = chunks.decode_chunk(path, chunks.fetch_chunk(path, record), record, "int64")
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
            raise StorageError(f"{error} {self._remedy}") from error
