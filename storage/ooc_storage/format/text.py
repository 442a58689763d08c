"""Text as dictionary codes, and dictionaries as plain arrays."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..arrays import Array, offsets_of, unwrap_numbers, wrap_numbers


class CodedText(NamedTuple):
    """A dictionary-encoded text column."""

    codes: Array  # float32 positions in `dictionary`; NaN where the text is null.
    dictionary: pa.Array  # The values that occur, in the order of their UTF-8 bytes.


def encode_text(text: pa.Array) -> CodedText:
    """Encode `text` as float32 codes of shape (rows,) into its own sorted dictionary."""
    encoded = text.dictionary_encode()
    dictionary = encoded.dictionary.take(pc.sort_indices(encoded.dictionary))
    codes = wrap_numbers(look_up(encoded.dictionary, dictionary)).take(encoded.indices)
    return CodedText(unwrap_numbers(codes), dictionary)


def decode_text(codes: Array, dictionary: pa.Array) -> pa.Array:
    """The text that `codes` stand for, with null for NaN. The inverse of `encode_text`."""
    positions = np.nan_to_num(codes, nan=len(dictionary)).astype(np.int32)
    with_null = pa.concat_arrays([dictionary, pa.nulls(1, dictionary.type)])
    return with_null.take(wrap_numbers(positions))


def look_up(text: pa.Array, dictionary: pa.Array) -> Array:
    """Each value's position in `dictionary` as float32, or NaN if it is null or not there."""
    return unwrap_numbers(pc.index_in(text, value_set=dictionary).cast(pa.float32()))


def pack_text(text: pa.Array) -> tuple[Array, Array]:
    """Split an Arrow `large_string` array without nulls into two plain arrays.

    Returns all its UTF-8 bytes as uint8, and each string's length in bytes as int64.
    """
    if len(text) == 0:
        return np.empty(0, np.uint8), np.empty(0, np.int64)
    _, offsets, data = text.buffers()
    bounds = np.frombuffer(offsets, np.int64)[text.offset : text.offset + len(text) + 1]
    return np.frombuffer(data, np.uint8)[bounds[0] : bounds[-1]], np.diff(bounds)


def unpack_text(data: Array, lengths: Array) -> pa.Array:
    """Make an Arrow `large_string` array from the two arrays of `pack_text`."""
    buffers = [None, pa.py_buffer(offsets_of(lengths)), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.large_string(), len(lengths), buffers)


def text_array(values: list[str] | tuple[str, ...]) -> pa.Array:
    """Make an Arrow `large_string` array from Python strings."""
    encoded = [value.encode() for value in values]
    lengths = np.array([len(value) for value in encoded], np.int64)
    return unpack_text(np.frombuffer(b"".join(encoded), np.uint8), lengths)
