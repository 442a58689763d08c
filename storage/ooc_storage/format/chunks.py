"""One-dimensional, single-chunk zarr v3 arrays, compressed and checksummed.

zarr authors the metadata. The chunk bytes are encoded and decoded here, because going through
zarr's event loop costs more per chunk than the kernels spend on it.
"""

import functools
import json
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

# As zarr does: Blosc's own threads would ignore the thread count and serialise on a global lock.
blosc.use_threads = False


class ChunkRecord(NamedTuple):
    """What the index keeps of a chunk, so that a lost, cut or swapped file is noticed."""

    items: int
    stored_bytes: int
    checksum: int


def write_array(folder: Path, array: Array) -> ChunkRecord:
    flat = np.ascontiguousarray(array).reshape(-1)
    shuffle = blosc.SHUFFLE if flat.itemsize > 1 else blosc.NOSHUFFLE
    payload = blosc.compress(flat, _COMPRESSOR.encode(), _LEVEL, shuffle)
    checksum = google_crc32c.value(payload)
    grid = {"name": "regular", "configuration": {"chunk_shape": [flat.size]}}
    metadata = _array_template(flat.dtype.name) | {"shape": [flat.size], "chunk_grid": grid}
    folder.mkdir()
    (folder / METADATA_FILE).write_text(json.dumps(metadata))
    with (folder / CHUNK_FILE).open("wb") as file:
        file.write(payload)
        file.write(checksum.to_bytes(_CHECKSUM_BYTES, "little"))
    return ChunkRecord(flat.size, len(payload) + _CHECKSUM_BYTES, checksum)


def fetch_chunk(path: str) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read()
    except OSError as error:
        raise StorageError(f"Cannot read the chunk {path!r}: {error.strerror}.") from error


def decode_chunk(path: str, stored: bytes, record: ChunkRecord, dtype: str) -> Array:
    payload = np.frombuffer(stored, np.uint8)[:-_CHECKSUM_BYTES]
    if len(stored) != record.stored_bytes or google_crc32c.value(payload) != record.checksum:
        raise StorageError(f"The chunk {path!r} is damaged: it does not match its checksum.")
    array = np.empty(record.items, dtype)
    blosc.decompress(payload, array)
    return array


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
def _array_template(dtype: str) -> dict[str, Any]:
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
        compressors=codecs,
        chunk_key_encoding={"name": "default", "separator": "."},
    )
    return dict(json.loads(files[METADATA_FILE].to_bytes()))
