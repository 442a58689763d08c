"""Text as dictionary codes, and dictionaries as plain arrays."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..arrays import Array, offsets_of


class CodedText(NamedTuple):
    codes: Array  # float32 positions in `dictionary`; NaN where the text is null.
    dictionary: pa.Array  # The values that occur, in the order of their UTF-8 bytes.


def encode_text(text: pa.Array) -> CodedText:
    encoded = text.dictionary_encode()
    dictionary = encoded.dictionary.take(pc.sort_indices(encoded.dictionary))
    return CodedText(
        take_codes(look_up(encoded.dictionary, dictionary), encoded.indices), dictionary
    )


def look_up(text: pa.Array, dictionary: pa.Array) -> Array:
    """Each value's position in `dictionary` as float32, or NaN if it is null or not there."""
    positions = pc.index_in(text, value_set=dictionary).cast(pa.float32())
    return np.asarray(positions.to_numpy(zero_copy_only=False))


def take_codes(codes: Array, indices: pa.Array) -> Array:
    return np.asarray(wrap_numbers(codes).take(indices).to_numpy(zero_copy_only=False))


def wrap_numbers(values: Array) -> pa.Array:
    """As `pa.array`, which would import pandas wherever it is installed."""
    values = np.ascontiguousarray(values)
    data_type = pa.from_numpy_dtype(values.dtype)
    return pa.Array.from_buffers(data_type, len(values), [None, pa.py_buffer(values)])


def pack_text(text: pa.Array) -> tuple[Array, Array]:
    """The UTF-8 bytes of large strings without nulls, and each one's length."""
    if len(text) == 0:
        return np.empty(0, np.uint8), np.empty(0, np.int64)
    _, offsets, data = text.buffers()
    bounds = np.frombuffer(offsets, np.int64)[text.offset : text.offset + len(text) + 1]
    return np.frombuffer(data, np.uint8)[bounds[0] : bounds[-1]], np.diff(bounds)


def unpack_text(data: Array, lengths: Array) -> pa.Array:
    buffers = [None, pa.py_buffer(offsets_of(lengths)), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.large_string(), len(lengths), buffers)


def text_array(values: list[str] | tuple[str, ...]) -> pa.Array:
    encoded = [value.encode() for value in values]
    lengths = np.array([len(value) for value in encoded], np.int64)
    return unpack_text(np.frombuffer(b"".join(encoded), np.uint8), lengths)
