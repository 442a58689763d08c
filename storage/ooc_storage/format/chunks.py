"""A chunk: one array's bytes, as zarr's codecs `vlen-bytes`, `blosc` and `crc32c` encode them.

They are encoded and decoded here, because going through zarr's event loop costs more for each chunk
than the kernels spend on it.
"""

import struct
from collections.abc import Iterable, Mapping
from enum import Enum, auto
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
from numcodecs import blosc

from ..arrays import Array
from ..errors import StorageError
from ..runtime.tuning import tuning
from .metadata import crc32c

CHECKSUM_BYTES = 4
# `vlen-bytes` starts with the number of elements, which is 1, and that element's length.
_LENGTHS = struct.Struct("<II")
# Blosc starts with two versions, its flags, the item size, and the decoded, block and stored sizes.
_BLOSC_HEADER = struct.Struct("<BBBBIII")
_BLOSC_IS_RAW = 0x02
RAW_HEADER_BYTES = _BLOSC_HEADER.size + _LENGTHS.size
# A chunk that does not compress to this share of its size is stored raw. It can then be used in
# the buffer that it was read into, without a copy.
_WORTH_COMPRESSING = 0.75
# Bits are slower to put back in order than bytes, and so must save this share of the raw size.
_WORTH_SHUFFLING_BITS = 1 / 16
# The high and the low bytes of a block's rows then each fill a zstd block, with codes of its own.
_ZSTD_BLOCK_BYTES = 1 << 18

# As zarr does: Blosc's own threads would ignore the thread count and serialise on a global lock.
blosc.use_threads = False


class Codec(Enum):
    """How to compress an array. Blosc's header tells the reader which way it was."""

    RAW = auto()
    FAST = auto()  # lz4.
    FAST_TO_READ = auto()  # lz4, with the bits shuffled in place of the bytes if that pays.
    SMALL = auto()  # zstd.


class ChunkRecord(NamedTuple):
    """A chunk's entry in the index, by which a lost, truncated or swapped file is noticed."""

    items: int
    stored_bytes: int  # With the checksum at its end.
    checksum: int

    def is_raw(self, dtype: str) -> bool:
        """Whether the chunk is stored uncompressed, given the type of its items."""
        size = self.items * np.dtype(dtype).itemsize
        return bool(self.stored_bytes == RAW_HEADER_BYTES + size + CHECKSUM_BYTES)


class Chunk(NamedTuple):
    """An encoded chunk. Its bytes are those of its `pieces`, end to end."""

    record: ChunkRecord
    pieces: list[Any]


def encode_chunk(array: Array, codec: Codec) -> Chunk:
    """Encode `array`, flattened. A raw chunk refers to the array's own memory."""
    data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    lengths = _LENGTHS.pack(1, len(data))
    size = len(lengths) + len(data)
    header = _BLOSC_HEADER.pack(2, 1, _BLOSC_IS_RAW, 1, size, size, _BLOSC_HEADER.size + size)
    pieces: list[Any] = [header + lengths, data.data]
    if codec is not Codec.RAW and tuning().compresses:
        element = np.concatenate([np.frombuffer(lengths, np.uint8), data])
        compressed = _compress(element, array.itemsize, codec)
        if len(compressed) <= _WORTH_COMPRESSING * size:
            pieces = [compressed]
    checksum = crc32c(*pieces)
    pieces.append(checksum.to_bytes(CHECKSUM_BYTES, "little"))
    return Chunk(ChunkRecord(array.size, sum(map(len, pieces)), checksum), pieces)


def _compress(data: Array, item_size: int, codec: Codec) -> bytes:
    shuffle = blosc.SHUFFLE if item_size > 1 else blosc.NOSHUFFLE
    if codec is Codec.SMALL:
        return blosc.compress(data, b"zstd", 1, shuffle, _ZSTD_BLOCK_BYTES, item_size)
    by_bytes = blosc.compress(data, b"lz4", 1, shuffle, blosc.AUTOBLOCKS, item_size)
    least_saving = _WORTH_SHUFFLING_BITS * len(data)
    if codec is Codec.FAST or len(by_bytes) < least_saving:
        return by_bytes
    by_bits = blosc.compress(data, b"lz4", 1, blosc.BITSHUFFLE, blosc.AUTOBLOCKS, item_size)
    return by_bits if len(by_bits) + least_saving < len(by_bytes) else by_bytes


def encode_chunks(
    arrays: Mapping[str, Array], dtypes: Mapping[str, str], codecs: Mapping[str, Codec]
) -> dict[str, Chunk]:
    """Encode the arrays that `dtypes` names, by `Codec.FAST` unless `codecs` says otherwise.

    An empty or absent array has no chunk.
    """
    return {
        name: encode_chunk(arrays[name].astype(dtype, copy=False), codecs.get(name, Codec.FAST))
        for name, dtype in dtypes.items()
        if name in arrays and arrays[name].size
    }


def checked_payload(file: object, stored: Array, record: ChunkRecord) -> Array:
    """Check a chunk's bytes, and return them without the checksum at their end.

    Raises `StorageError`, which names `file`, if their size or checksum differs from the record.
    """
    payload = stored[:-CHECKSUM_BYTES]
    written = int.from_bytes(stored[-CHECKSUM_BYTES:].tobytes(), "little")
    if len(stored) != record.stored_bytes or not crc32c(payload) == written == record.checksum:
        raise damaged(file)
    return payload


def decode_payload(payload: Array, record: ChunkRecord, dtype: str) -> Array:
    """Decode a checked chunk into an array of shape (record.items,). A raw one gives a view."""
    if record.is_raw(dtype):
        return payload[RAW_HEADER_BYTES:].view(dtype)
    element = np.empty(_LENGTHS.size + record.items * np.dtype(dtype).itemsize, np.uint8)
    blosc.decompress(payload, element)
    return element[_LENGTHS.size :].view(dtype)


def bin_column_table(data: Array, lengths: Iterable[int]) -> Array:
    """Index the bin columns that lie end to end in `data`, so that each can be read alone.

    `lengths` are in bytes. Returns shape (bin columns, 3): each one's start, end and checksum.
    """
    spans = pairwise(accumulate(lengths, initial=0))
    return np.array([(start, end, crc32c(data[start:end])) for start, end in spans])


def damaged(file: object) -> StorageError:
    """The error for a file with a chunk that is not as it was written."""
    return StorageError(f"The file {str(file)!r} is damaged: a chunk does not match its checksum.")
