"""One-dimensional, single-chunk zarr v3 arrays, checksummed, and compressed where that pays.

zarr authors the metadata. The chunk bytes are encoded and decoded here, because going through
zarr's event loop costs more per chunk than the kernels spend on it.
"""

import functools
import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import google_crc32c
import numpy as np
from numcodecs import blosc

from ..arrays import Array
from ..errors import StorageError

METADATA_FILE = "zarr.json"
CHUNK_FILE = "c.0"
_COMPRESSOR, _LEVEL = "lz4", 1
_CHECKSUM_BYTES = 4
# A chunk that shrinks less is stored raw, and is then used where it was read, without a copy.
_WORTH_COMPRESSING = 0.75

# As zarr does: Blosc's own threads would ignore the thread count and serialise on a global lock.
blosc.use_threads = False


class ChunkRecord(NamedTuple):
    """What the index keeps of a chunk, so that a lost, cut or swapped file is noticed."""

    items: int
    stored_bytes: int
    checksum: int

    def is_raw(self, dtype: str) -> bool:
        return bool(self.stored_bytes == self.items * np.dtype(dtype).itemsize + _CHECKSUM_BYTES)


def encode_chunk(array: Array) -> tuple[Array, bool]:
    """The bytes to store, and whether they are compressed."""
    flat = np.ascontiguousarray(array).reshape(-1)
    shuffle = blosc.SHUFFLE if flat.itemsize > 1 else blosc.NOSHUFFLE
    compressed = blosc.compress(flat, _COMPRESSOR.encode(), _LEVEL, shuffle)
    if len(compressed) > _WORTH_COMPRESSING * flat.nbytes:
        return flat.view(np.uint8), False
    return np.frombuffer(compressed, np.uint8), True


def write_array(folder: Path, array: Array) -> ChunkRecord:
    payload, is_compressed = encode_chunk(array)
    checksum = google_crc32c.value(payload)
    grid = {"name": "regular", "configuration": {"chunk_shape": [array.size]}}
    template = _array_template(array.dtype.name, is_compressed)
    metadata = template | {"shape": [array.size], "chunk_grid": grid}
    folder.mkdir()
    (folder / METADATA_FILE).write_text(json.dumps(metadata))
    with (folder / CHUNK_FILE).open("wb") as file:
        file.write(payload.data)
        file.write(checksum.to_bytes(_CHECKSUM_BYTES, "little"))
    return ChunkRecord(array.size, len(payload) + _CHECKSUM_BYTES, checksum)


def fetch_chunk(path: str, record: ChunkRecord) -> Array:
    """Up to one byte more than the record says, so that a longer file is noticed too."""
    stored = np.empty(record.stored_bytes + 1, np.uint8)
    if not record.items:
        return stored[:0]
    with _opened(path) as handle:
        return stored[: _read_into(handle, stored, 0, record.stored_bytes)]


def decode_chunk(path: str, stored: Array, record: ChunkRecord, dtype: str) -> Array:
    if not record.items:
        return np.empty(0, dtype)
    payload = stored[:-_CHECKSUM_BYTES]
    if len(stored) != record.stored_bytes or google_crc32c.value(payload) != record.checksum:
        raise _damaged(path)
    if record.is_raw(dtype):
        return payload.view(dtype)
    array = np.empty(record.items, dtype)
    blosc.decompress(payload, array)
    return array


def line_table(data: Array, lengths: Iterable[int]) -> Array:
    """The start, end and checksum of consecutive lines of bytes."""
    spans = pairwise(accumulate(lengths, initial=0))
    return np.array([(start, end, google_crc32c.value(data[start:end])) for start, end in spans])


def read_lines(path: str, table: Array, out: Array) -> None:
    """Read and check some lines of an uncompressed chunk, each into its own place in `out`."""
    with _opened(path) as handle:
        for start, end, checksum in table.tolist():
            line = out.view(np.uint8)[start:end]
            is_whole = _read_into(handle, line, start, len(line)) == len(line)
            if not is_whole or google_crc32c.value(line) != checksum:
                raise _damaged(path)


@contextmanager
def _opened(path: str) -> Iterator[int]:
    try:
        handle = os.open(path, os.O_RDONLY)
        try:
            yield handle
        finally:
            os.close(handle)
    except OSError as error:
        raise StorageError(f"Cannot read the chunk {path!r}: {error.strerror}.") from error


def _read_into(handle: int, out: Array, position: int, expected: int) -> int:
    done = 0
    while done < expected and (count := os.preadv(handle, [out[done:].data], position + done)):
        done += count
    return done


def _damaged(path: str) -> StorageError:
    return StorageError(f"The chunk {path!r} is damaged: it does not match its checksum.")


def group_metadata(attributes: dict[str, Any] | None = None) -> str:
    group = {"zarr_format": 3, "node_type": "group", "attributes": attributes or {}}
    return json.dumps(group, allow_nan=False)


def create_group(folder: Path, attributes: dict[str, Any] | None = None) -> None:
    folder.mkdir(exist_ok=True)
    (folder / METADATA_FILE).write_text(group_metadata(attributes))


def read_attributes(folder: Path) -> dict[str, Any]:
    """A group's attributes; empty if the folder is no readable group."""
    try:
        return dict(json.loads((folder / METADATA_FILE).read_bytes())["attributes"])
    except (OSError, ValueError, KeyError, TypeError):
        return {}


@functools.cache
def _array_template(dtype: str, is_compressed: bool) -> dict[str, Any]:
    import zarr  # Slow to import, and only writing needs it.

    size = np.dtype(dtype).itemsize
    shuffle = "shuffle" if size > 1 else "noshuffle"
    options = {"cname": _COMPRESSOR, "clevel": _LEVEL, "shuffle": shuffle, "typesize": size}
    files: dict[str, Any] = {}
    codecs: Any = [
        {"name": "blosc", "configuration": options | {"blocksize": 0}},
        {"name": "crc32c"},
    ]
    zarr.create_array(
        files,
        shape=(1,),
        dtype=dtype,
        compressors=codecs if is_compressed else codecs[1:],
        chunk_key_encoding={"name": "default", "separator": "."},
    )
    return dict(json.loads(files[METADATA_FILE].to_bytes()))
