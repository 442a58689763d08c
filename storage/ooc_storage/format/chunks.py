"""One-dimensional, single-chunk zarr v3 arrays, checksummed, and compressed where that pays.

zarr authors the metadata. The chunk bytes are encoded and decoded here, because going through
zarr's event loop costs more per chunk than the kernels spend on it.
"""

import functools
import json
import os
from collections.abc import Iterable
from contextlib import suppress
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, Self

import numpy as np
from fastcrc import crc32
from numcodecs import blosc

from ..arrays import Array
from ..errors import StorageError
from ..fs.disk import reads_at_once
from ..fs.paths import Place, Remote

METADATA_FILE = "zarr.json"
CHUNK_FILE = "c.0"
_COMPRESSOR = "lz4"
_LEVEL = 1
_CHECKSUM_BYTES = 4
# A chunk that shrinks less is stored raw, and is then used where it was read, without a copy.
_WORTH_COMPRESSING = 0.75

# As zarr does: Blosc's own threads would ignore the thread count and serialise on a global lock.
blosc.use_threads = False

ChunkPath = str | Remote  # Joining a `Path` would be a good part of a small chunk's cost.


class ChunkRecord(NamedTuple):
    """What the index keeps of a chunk, so that a lost, cut or swapped file is noticed."""

    items: int
    stored_bytes: int
    checksum: int

    def is_raw(self, dtype: str) -> bool:
        return bool(self.stored_bytes == self.items * np.dtype(dtype).itemsize + _CHECKSUM_BYTES)


def crc32c(data: Any) -> int:
    """Unlike the package that zarr uses, this one releases the GIL."""
    return crc32.iscsi(data)


def encode_chunk(array: Array) -> tuple[Array, bool]:
    """The bytes to store, and whether they are compressed."""
    flat = np.ascontiguousarray(array).reshape(-1)
    shuffle = blosc.SHUFFLE if flat.itemsize > 1 else blosc.NOSHUFFLE
    compressed = blosc.compress(flat, _COMPRESSOR.encode(), _LEVEL, shuffle)
    if len(compressed) > _WORTH_COMPRESSING * flat.nbytes:
        return flat.view(np.uint8), False
    return np.frombuffer(compressed, np.uint8), True


def write_array(folder: Place, array: Array) -> ChunkRecord:
    payload, is_compressed = encode_chunk(array)
    checksum = crc32c(payload)
    grid = {"name": "regular", "configuration": {"chunk_shape": [array.size]}}
    template = _array_template(array.dtype.name, is_compressed)
    metadata = template | {"shape": [array.size], "chunk_grid": grid}
    folder.mkdir()
    (folder / METADATA_FILE).write_text(json.dumps(metadata))
    chunk = folder / CHUNK_FILE
    with chunk.writing() if isinstance(chunk, Remote) else chunk.open("wb") as file:
        file.write(payload.data)
        file.write(checksum.to_bytes(_CHECKSUM_BYTES, "little"))
    return ChunkRecord(array.size, len(payload) + _CHECKSUM_BYTES, checksum)


def path_of(folder: Place) -> ChunkPath:
    return folder if isinstance(folder, Remote) else str(folder)


def within(folder: ChunkPath, name: str) -> ChunkPath:
    return f"{folder}/{name}" if isinstance(folder, str) else folder / name


def chunk_of(part: ChunkPath, array: str) -> ChunkPath:
    return within(part, f"{array}/{CHUNK_FILE}")


def fetch_chunk(path: ChunkPath, record: ChunkRecord) -> Array:
    """Up to one byte more than the record says, so that a longer file is noticed too."""
    stored = np.empty(record.stored_bytes + 1, np.uint8)
    if not record.items:
        return stored[:0]
    if isinstance(path, Remote):
        try:
            data = np.frombuffer(path.read_bytes(), np.uint8)[: len(stored)]
        except OSError as error:
            raise _unreadable(path, error) from error
        stored[: len(data)] = data
        return stored[: len(data)]
    with _OpenChunk(path) as chunk:
        return stored[: chunk.read_into(stored, 0, record.stored_bytes)]


def is_in_page_cache(path: ChunkPath, position: int) -> bool:
    if isinstance(path, str):
        with suppress(StorageError), _OpenChunk(path) as chunk:
            return reads_at_once(chunk.handle, position)
    return False


def checked_payload(path: ChunkPath, stored: Array, record: ChunkRecord) -> Array:
    payload = stored[:-_CHECKSUM_BYTES]
    trailer = stored[-_CHECKSUM_BYTES:].tobytes()
    checksums = crc32c(payload), int.from_bytes(trailer, "little")
    if len(stored) != record.stored_bytes or checksums != (record.checksum, record.checksum):
        raise _damaged(path)
    return payload


def decode_chunk(path: ChunkPath, stored: Array, record: ChunkRecord, dtype: str) -> Array:
    if not record.items:
        return np.empty(0, dtype)
    payload = checked_payload(path, stored, record)
    if record.is_raw(dtype):
        return payload.view(dtype)
    array = np.empty(record.items, dtype)
    blosc.decompress(payload, array)
    return array


def read_chunk(path: ChunkPath, record: ChunkRecord, dtype: str) -> Array:
    return decode_chunk(path, fetch_chunk(path, record), record, dtype)


def line_table(data: Array, lengths: Iterable[int]) -> Array:
    """The start, end and checksum of consecutive lines of bytes."""
    spans = pairwise(accumulate(lengths, initial=0))
    return np.array([(start, end, crc32c(data[start:end])) for start, end in spans])


def read_lines(path: str, table: Array, out: Array) -> None:
    """Read and check some lines of an uncompressed chunk, each into its own place in `out`."""
    with _OpenChunk(path) as chunk:
        for start, end, checksum in table.tolist():
            line = out.view(np.uint8)[start:end]
            is_whole = chunk.read_into(line, start, len(line)) == len(line)
            if not is_whole or crc32c(line) != checksum:
                raise _damaged(path)


class _OpenChunk:
    def __init__(self, path: str) -> None:
        self._path = path
        try:
            self.handle = os.open(path, os.O_RDONLY)
        except OSError as error:
            raise _unreadable(path, error) from error

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        os.close(self.handle)
        if isinstance(error, OSError):
            raise _unreadable(self._path, error) from error

    def read_into(self, out: Array, position: int, expected: int) -> int:
        view = out.data
        done = 0
        while done < expected and (count := os.preadv(self.handle, [view[done:]], position + done)):
            done += count
        return done


def _unreadable(path: ChunkPath, error: OSError) -> StorageError:
    return StorageError(f"Cannot read the chunk {str(path)!r}: {error.strerror}.")


def _damaged(path: ChunkPath) -> StorageError:
    return StorageError(f"The chunk {str(path)!r} is damaged: it does not match its checksum.")


def group_metadata(attributes: dict[str, Any] | None = None) -> str:
    group = {"zarr_format": 3, "node_type": "group", "attributes": attributes or {}}
    return json.dumps(group, allow_nan=False)


def create_group(folder: Place, attributes: dict[str, Any] | None = None) -> None:
    folder.mkdir(exist_ok=True)
    (folder / METADATA_FILE).write_text(group_metadata(attributes))


def read_attributes(folder: Place) -> dict[str, Any]:
    """A group's attributes; empty if the folder is no readable group."""
    try:
        return dict(json.loads((folder / METADATA_FILE).read_bytes())["attributes"])
    except (OSError, ValueError, KeyError, TypeError):
        return {}


def sealed(content: dict[str, Any]) -> dict[str, Any]:
    return {"checksum": crc32c(json.dumps(content, sort_keys=True).encode())} | content


def unsealed(entry: dict[str, Any]) -> dict[str, Any] | None:
    """What was `sealed`, or None if it has changed."""
    content = {key: value for key, value in entry.items() if key != "checksum"}
    return content if sealed(content)["checksum"] == entry.get("checksum") else None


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
