"""A grid of parts, each a few named arrays, with an index of every chunk's size and checksum.

The store's tiles, its labels and each derived cache are such grids.
"""

import threading
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ..arrays import Array
from ..errors import StorageError, os_errors
from .chunks import CHUNK_FILE, ChunkRecord, create_group, decode_chunk, fetch_chunk, write_array

PartKey = tuple[int, int]
Arrays = dict[str, Array]
Fields = Mapping[str, str]  # Array name to dtype.
_INDEX = "index"


@dataclass
class ReadMeter:
    bytes_read: int = 0
    seconds_waited: float = 0.0
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def add(self, bytes_read: int = 0, seconds_waited: float = 0.0) -> None:
        with self._lock:
            self.bytes_read += bytes_read
            self.seconds_waited += seconds_waited


def _part_name(key: PartKey) -> str:
    return f"{key[0]}-{key[1]}"


class PartWriter:
    """Any thread may write any part, in any order. An empty array takes no file."""

    def __init__(self, folder: Path, fields: Fields) -> None:
        self._folder = folder
        self._fields = fields
        self._records: dict[PartKey, Array] = {}
        self._action = f"write to {str(folder)!r}"
        with os_errors(self._action):
            create_group(folder)

    def write(self, key: PartKey, arrays: Arrays) -> None:
        records = np.zeros((len(self._fields), len(ChunkRecord._fields)), np.int64)
        part = self._folder / _part_name(key)
        with os_errors(self._action):
            create_group(part)
            for position, (name, dtype) in enumerate(self._fields.items()):
                if name in arrays and arrays[name].size:
                    array = arrays[name].astype(dtype, copy=False)
                    records[position] = write_array(part / name, array)
        self._records[key] = records

    def finish(self) -> dict[str, Any]:
        """Write the index, and return the description that `PartReader` opens the grid with."""
        grid = np.array([(0, 0), *self._records]).max(axis=0) + 1
        index = np.zeros((*grid, len(self._fields), len(ChunkRecord._fields)), np.int64)
        for key, records in self._records.items():
            index[key] = records
        with os_errors(self._action):
            record = write_array(self._folder / _INDEX, index)
        return {"grid": grid.tolist(), "fields": list(self._fields.items()), "index": list(record)}


class PartReader:
    def __init__(
        self,
        folder: Path,
        description: dict[str, Any],
        meter: ReadMeter,
        remedy: str,
        only: Iterable[str] | None = None,
    ) -> None:
        """`remedy` ends the message about a damaged chunk; `only` limits the arrays read."""
        self.meter = meter
        self._folder = str(folder)
        self._remedy = remedy
        fields = description["fields"]
        path = f"{folder}/{_INDEX}/{CHUNK_FILE}"
        try:
            index = decode_chunk(path, fetch_chunk(path), ChunkRecord(*description["index"]), "i8")
        except StorageError as error:
            raise StorageError(f"{error} {remedy}") from error
        wanted = [at for at, (name, _) in enumerate(fields) if only is None or name in only]
        self._fields: list[tuple[str, str]] = [fields[at] for at in wanted]
        self._index = index.reshape(*description["grid"], len(fields), -1)[:, :, wanted]
        item_sizes = np.array([np.dtype(dtype).itemsize for _, dtype in self._fields])
        self.decoded_bytes: Array = self._index[..., 0] @ item_sizes
        self.stored_bytes: Array = self._index[..., 1].sum(axis=-1)

    def fetch(self, key: PartKey) -> list[bytes]:
        """The part's chunks as they are on disk."""
        sizes = self._index[key][:, 0].tolist()
        try:
            chunks = [
                fetch_chunk(self._path(key, name)) if size else b""
                for (name, _), size in zip(self._fields, sizes, strict=True)
            ]
        except StorageError as error:
            raise StorageError(f"{error} {self._remedy}") from error
        self.meter.add(bytes_read=sum(map(len, chunks)))
        return chunks

    def decode(self, key: PartKey, chunks: list[bytes]) -> Arrays:
        records = map(ChunkRecord._make, self._index[key].tolist())
        try:
            return {
                name: decode_chunk(self._path(key, name), chunk, record, dtype)
                if record.items
                else np.empty(0, dtype)
                for (name, dtype), chunk, record in zip(self._fields, chunks, records, strict=True)
            }
        except StorageError as error:
            raise StorageError(f"{error} {self._remedy}") from error

    def read(self, key: PartKey) -> Arrays:
        return self.decode(key, self.fetch(key))

    def _path(self, key: PartKey, name: str) -> str:
        return f"{self._folder}/{_part_name(key)}/{name}/{CHUNK_FILE}"
