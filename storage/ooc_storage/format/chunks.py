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
from ..fs.paths import AnyPath
from ..runtime.tuning import tuning

METADATA_FILE = "zarr.json"
CHUNK_FILE = "c.0"
_COMPRESSOR = "lz4"
_LEVEL = 1
_CHECKSUM_BYTES = 4
# A chunk that does not compress to this share of its size is stored raw. It can then be used in
# the buffer that it was read into, without a copy.
_WORTH_COMPRESSING = 0.75

# As zarr does: Blosc's own threads would ignore the thread count and serialise on a global lock.
blosc.use_threads = False

# A local path is a string, because joining path objects is a large share of a small chunk's cost.
ChunkPath = str | AnyPath


class ChunkRecord(NamedTuple):
    """A chunk's entry in the index, by which a lost, truncated or swapped file is noticed."""

    items: int
    stored_bytes: int  # The file's size, including the checksum at its end.
    checksum: int

    def is_raw(self, dtype: str) -> bool:
        """Whether the chunk is stored uncompressed, given the type of its items."""
        return bool(self.stored_bytes == self.items * np.dtype(dtype).itemsize + _CHECKSUM_BYTES)


def crc32c(data: Any) -> int:
    """The CRC32C of a buffer. Unlike the package that zarr uses, this releases the GIL."""
    return crc32.iscsi(data)


def encode_chunk(array: Array) -> tuple[Array, bool]:
    """Return the bytes to store for `array`, as uint8, and whether they are compressed."""
    flat = np.ascontiguousarray(array).reshape(-1)
    if not tuning().compresses:
        return flat.view(np.uint8), False
    shuffle = blosc.SHUFFLE if flat.itemsize > 1 else blosc.NOSHUFFLE
    compressed = blosc.compress(flat, _COMPRESSOR.encode(), _LEVEL, shuffle)
    if len(compressed) > _WORTH_COMPRESSING * flat.nbytes:
        return flat.view(np.uint8), False
    return np.frombuffer(compressed, np.uint8), True


def write_array(folder: AnyPath, array: Array) -> ChunkRecord:
    """Write `array`, flattened, as a zarr array in the new `folder`, and return its record."""
    payload, is_compressed = encode_chunk(array)
    checksum = crc32c(payload)
    grid = {"name": "regular", "configuration": {"chunk_shape": [array.size]}}
    template = _array_template(array.dtype.name, is_compressed)
    metadata = template | {"shape": [array.size], "chunk_grid": grid}
    folder.mkdir()
    (folder / METADATA_FILE).write_text(json.dumps(metadata))
    with (folder / CHUNK_FILE).writing() as file:
        file.write(payload.data)
        file.write(checksum.to_bytes(_CHECKSUM_BYTES, "little"))
    return ChunkRecord(array.size, len(payload) + _CHECKSUM_BYTES, checksum)


def path_of(folder: AnyPath) -> ChunkPath:
    """Convert a local path to a string. A remote path is returned as it is."""
    return folder.path if folder.is_local else folder


def within(folder: ChunkPath, name: str) -> ChunkPath:
    """The path of `name` inside `folder`."""
    return f"{folder}/{name}" if isinstance(folder, str) else folder / name


def chunk_of(part: ChunkPath, array: str) -> ChunkPath:
    """The path of the chunk file of the array named `array`, in the folder `part`."""
    return within(part, f"{array}/{CHUNK_FILE}")


def fetch_chunk(path: ChunkPath, record: ChunkRecord) -> Array:
    """Read a chunk's file as uint8, without checking or decoding it.

    Up to one byte more than the record says is read, so that a longer file is noticed too.
    """
    stored = np.empty(record.stored_bytes + 1, np.uint8)
    if not record.items:
        return stored[:0]
    if isinstance(path, AnyPath):
        try:
            data = np.frombuffer(path.read_bytes(), np.uint8)[: len(stored)]
        except OSError as error:
            raise _unreadable(path, error) from error
        stored[: len(data)] = data
        return stored[: len(data)]
    with _OpenChunk(path) as chunk:
        return stored[: chunk.read_into(stored, 0, record.stored_bytes)]


def is_in_page_cache(path: ChunkPath, position: int) -> bool:
    """Whether the byte at `position` can be read without waiting. False for a remote chunk."""
    if isinstance(path, str):
        with suppress(StorageError), _OpenChunk(path) as chunk:
            return reads_at_once(chunk.handle, position)
    return False


def checked_payload(path: ChunkPath, stored: Array, record: ChunkRecord) -> Array:
    """Check the bytes from `fetch_chunk`, and return them without the checksum at their end.

    Raises `StorageError` if their size or checksum differs from the record.
    """
    payload = stored[:-_CHECKSUM_BYTES]
    trailer = stored[-_CHECKSUM_BYTES:].tobytes()
    computed = crc32c(payload)
    written = int.from_bytes(trailer, "little")
    is_intact = computed == record.checksum and written == record.checksum
    if len(stored) != record.stored_bytes or not is_intact:
        raise _damaged(path)
    return payload


def decode_chunk(path: ChunkPath, stored: Array, record: ChunkRecord, dtype: str) -> Array:
    """Check and decode the bytes from `fetch_chunk` into an array of shape (record.items,).

    The result for a raw chunk is a view of `stored`. `path` is only for the error message.
    """
    if not record.items:
        return np.empty(0, dtype)
    payload = checked_payload(path, stored, record)
    if record.is_raw(dtype):
        return payload.view(dtype)
    array = np.empty(record.items, dtype)
    blosc.decompress(payload, array)
    return array


def read_chunk(path: ChunkPath, record: ChunkRecord, dtype: str) -> Array:
    """Read, check and decode a chunk into an array of shape (record.items,)."""
    return decode_chunk(path, fetch_chunk(path, record), record, dtype)


def bin_column_table(data: Array, lengths: Iterable[int]) -> Array:
    """Index the bin columns that lie end to end in `data`, so that each can be read alone.

    `lengths` are in bytes. Returns shape (bin columns, 3): each one's start, end and checksum.
    """
    spans = pairwise(accumulate(lengths, initial=0))
    return np.array([(start, end, crc32c(data[start:end])) for start, end in spans])


def read_bin_columns(path: str, table: Array, out: Array) -> None:
    """Read and check some bin columns of an uncompressed chunk.

    `table` holds the wanted rows of a `bin_column_table`. `out` has the size of the whole array.
    Each column goes to its own offset in it, and the rest is left untouched.
    """
    with _OpenChunk(path) as chunk:
        for start, end, checksum in table.tolist():
            column = out.view(np.uint8)[start:end]
            is_whole = chunk.read_into(column, start, len(column)) == len(column)
            if not is_whole or crc32c(column) != checksum:
                raise _damaged(path)


class _OpenChunk:
    """An open local chunk file. As a context manager, it turns `OSError` into `StorageError`."""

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
        """Read from `position` until `expected` bytes or the file's end. Returns the bytes read."""
        view = out.data
        done = 0
        while done < expected:
            count = os.preadv(self.handle, [view[done:]], position + done)
            if not count:
                break
            done += count
        return done


def _unreadable(path: ChunkPath, error: OSError) -> StorageError:
    return StorageError(f"Cannot read the chunk {str(path)!r}: {error.strerror}.")


def _damaged(path: ChunkPath) -> StorageError:
    return StorageError(f"The chunk {str(path)!r} is damaged: it does not match its checksum.")


def group_metadata(attributes: dict[str, Any] | None = None) -> str:
    """The text of the `zarr.json` of a zarr group with these attributes."""
    group = {"zarr_format": 3, "node_type": "group", "attributes": attributes or {}}
    return json.dumps(group, allow_nan=False)


def create_group(folder: AnyPath, attributes: dict[str, Any] | None = None) -> None:
    """Make `folder` a zarr group, creating it if need be and replacing any attributes."""
    folder.mkdir(exist_ok=True)
    (folder / METADATA_FILE).write_text(group_metadata(attributes))


def read_attributes(folder: AnyPath) -> dict[str, Any]:
    """A zarr group's attributes, or an empty dict if `folder` is not a readable group."""
    try:
        return dict(json.loads((folder / METADATA_FILE).read_bytes())["attributes"])
    except (OSError, ValueError, KeyError, TypeError):
        return {}


def sealed(content: dict[str, Any]) -> dict[str, Any]:
    """Return `content` with a "checksum" key added, which `unsealed` verifies."""
    return {"checksum": crc32c(json.dumps(content, sort_keys=True).encode())} | content


def unsealed(entry: dict[str, Any]) -> dict[str, Any] | None:
    """Return the content that was given to `sealed`, or None if it fails its checksum."""
    content = {key: value for key, value in entry.items() if key != "checksum"}
    return content if sealed(content)["checksum"] == entry.get("checksum") else None


@functools.cache
def _array_template(dtype: str, is_compressed: bool) -> dict[str, Any]:
    """The metadata that zarr writes for such an array. The caller fills in the shape."""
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
