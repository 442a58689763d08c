"""Text as dictionary codes, and dictionaries as plain arrays."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .arrays import Array, offsets_of, unwrap_numbers, wrap_numbers


class CodedText(NamedTuple):
    """A dictionary-encoded text column, in which each value is held once, however long it is."""

    codes: Array  # float32 positions in `dictionary`; NaN where the text is null.
    dictionary: pa.Array  # The values that occur, in the order of their UTF-8 bytes.

    def taken(self, rows: Array) -> "CodedText":
        """Return the text of the `rows`, given as positions, with only its own values."""
        codes = self.codes[rows]
        is_used = np.zeros(len(self.dictionary), bool)
        is_used[codes[~np.isnan(codes)].astype(np.intp)] = True
        new_codes = (np.cumsum(is_used) - 1).astype(np.float32)
        used = self.dictionary.take(wrap_numbers(np.flatnonzero(is_used)))
        return CodedText(by_code(codes, new_codes, null=np.nan), used)

    def to_arrow(self) -> pa.DictionaryArray:
        """Return the same text as an Arrow array."""
        positions = np.nan_to_num(self.codes, nan=len(self.dictionary)).astype(np.int32)
        every_index = wrap_numbers(np.arange(len(self.dictionary), dtype=np.int32))
        with_null = pa.concat_arrays([every_index, pa.nulls(1, pa.int32())])
        indices = with_null.take(wrap_numbers(positions))
        return pa.DictionaryArray.from_arrays(indices, self.dictionary)


def encode_text(pieces: Sequence[pa.Array]) -> CodedText:
    """Encode some consecutive pieces of text into one sorted dictionary.

    A piece is an array of `large_string`, or a dictionary of those in which every value occurs.
    """
    values = pa.chunked_array([distinct_part(piece) for piece in pieces], pa.large_string())
    encoded = values.dictionary_encode()  # All its chunks share one dictionary.
    distinct = encoded.chunks[-1].dictionary if encoded.num_chunks else text_array([])
    order = pc.sort_indices(distinct)
    ranks = np.empty(len(distinct), np.float32)
    ranks[unwrap_numbers(order)] = np.arange(len(distinct))
    indices = pa.chunked_array([chunk.indices for chunk in encoded.chunks], pa.int32())
    value_codes = unwrap_numbers(wrap_numbers(ranks).take(indices.combine_chunks()))
    return CodedText(by_row(value_codes, pieces), distinct.take(order))


def distinct_part(piece: pa.Array) -> pa.Array:
    """Return a dictionary array's dictionary, and any other array as it is."""
    return piece.dictionary if pa.types.is_dictionary(piece.type) else piece


def by_row(per_value: Array, pieces: Sequence[pa.Array]) -> Array:
    """Give each row of `pieces` its float32 from `per_value`, or NaN if its index is null.

    `per_value` has one for each value of each piece's `distinct_part`.
    """
    results = [np.empty(0, np.float32)]
    start = 0
    for piece in pieces:
        own = per_value[start : start + len(distinct_part(piece))]
        start += len(own)
        if pa.types.is_dictionary(piece.type):
            own = unwrap_numbers(wrap_numbers(own).take(piece.indices))
        results.append(own)
    return np.concatenate(results)


def by_code(codes: Array, per_value: Array, null: Any) -> Array:
    """Give each row the entry of `per_value` that its code points to, or `null` if it is NaN.

    The values are on the last axis of `per_value`, and the rows on that of the result.
    """
    positions = np.fmin(codes, per_value.shape[-1]).astype(np.intp)  # NaN becomes the last.
    nulls = np.full((*per_value.shape[:-1], 1), null, per_value.dtype)
    return np.concatenate([per_value, nulls], axis=-1).take(positions, axis=-1)


def look_up(text: pa.Array | pa.ChunkedArray, dictionary: pa.Array) -> Array:
    """Each value's position in `dictionary` as float32, or NaN if it is null or not there."""
    positions = pc.index_in(text, value_set=dictionary).cast(pa.float32())
    if isinstance(positions, pa.ChunkedArray):
        positions = positions.combine_chunks()
    return unwrap_numbers(positions)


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
