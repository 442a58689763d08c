"""Keeping the text in Arrow batches small, and measuring it."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..arrays import Array, ceil_div, unwrap_numbers, wrap_numbers
from ..sizes import MIB

# The most text that a reader decodes at a time.
PIECE_BYTES = 8 * MIB
# Text is dictionary-coded if its values are this long on average. Shorter ones gain too little.
_LONG_VALUE_BYTES = 256
# A dictionary of up to this size is left whole.
_SMALL_DICTIONARY_BYTES = 1 << 16
_PLAIN_TEXT_TYPES = (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())


def is_plain_text(data_type: pa.DataType) -> bool:
    """Return whether it is one of the string and binary types that all of Arrow supports."""
    return data_type in _PLAIN_TEXT_TYPES


def compacted(batch: pa.RecordBatch, names: Sequence[str]) -> pa.RecordBatch:
    """Return the batch with each long value of the named columns held once, and no unused ones."""
    for name in names:
        index = batch.schema.get_field_index(name)
        if index < 0:
            continue
        column = batch.column(index)
        if pa.types.is_dictionary(column.type):
            if column.dictionary.nbytes > _SMALL_DICTIONARY_BYTES:
                batch = batch.set_column(index, name, without_unused_values(column))
        elif is_plain_text(column.type) and column.nbytes > _LONG_VALUE_BYTES * len(column):
            batch = batch.set_column(index, name, column.dictionary_encode())
    return batch


def without_unused_values(coded: pa.DictionaryArray) -> pa.DictionaryArray:
    """Return the same values, with only those in the dictionary that occur, in the same order."""
    dictionary = coded.dictionary
    is_used = np.zeros(len(dictionary), bool)
    is_used[unwrap_numbers(coded.indices.drop_null())] = True
    if is_used.all() or pa.types.is_string_view(dictionary.type):  # Views have no `take`.
        return coded
    new_index = (np.cumsum(is_used) - 1).clip(0)
    indices = wrap_numbers(new_index).take(coded.indices).cast(coded.indices.type)
    used = dictionary.take(wrap_numbers(np.flatnonzero(is_used)))
    return pa.DictionaryArray.from_arrays(indices, used, ordered=coded.type.ordered, safe=False)


def joined(pieces: Iterable[pa.RecordBatch], most_rows: int) -> Iterator[pa.RecordBatch]:
    """Join short pieces, since every piece costs each of its columns some Python."""
    held: list[pa.RecordBatch] = []
    rows = 0
    size = 0
    for piece in pieces:
        if held and (rows + piece.num_rows > most_rows or not _can_join(held[0], piece)):
            yield _concatenated(held)
        if not held:
            rows = 0
            size = 0
        held.append(piece)
        rows += piece.num_rows
        size += piece.get_total_buffer_size()
        if 2 * size >= PIECE_BYTES or 2 * rows > most_rows:
            yield _concatenated(held)
    if held:
        yield _concatenated(held)


def held_bytes(batch: pa.RecordBatch, names: Sequence[str]) -> int:
    """Return the memory that the named columns' values take in the batch."""
    total = 0
    for name in names:
        index = batch.schema.get_field_index(name)
        if index >= 0:
            column = batch.column(index)
            is_coded = pa.types.is_dictionary(column.type)
            total += column.dictionary.nbytes if is_coded else column.nbytes
    return total


def value_lengths(column: pa.Array) -> Array:
    """Return the bytes of each value, as if written out. For a list or the like, it is the mean."""
    if pa.types.is_dictionary(column.type):
        lengths = wrap_numbers(value_lengths(column.dictionary)).take(column.indices)
    elif is_plain_text(column.type):
        lengths = pc.binary_length(column)
    else:
        return np.full(len(column), ceil_div(column.nbytes, max(1, len(column))))
    return np.nan_to_num(unwrap_numbers(lengths)).astype(np.int64)


def _can_join(first: pa.RecordBatch, later: pa.RecordBatch) -> bool:
    """Dictionaries are merged, which could overflow narrow indices or upset a declared order."""
    for data_type in later.schema.types:
        is_coded = pa.types.is_dictionary(data_type)
        if is_coded and data_type != pa.dictionary(pa.int32(), data_type.value_type):
            return False
    return bool(first.schema.equals(later.schema))


def _concatenated(pieces: list[pa.RecordBatch]) -> pa.RecordBatch:
    """Join the pieces, and empty the list so that they are freed."""
    whole = pa.concat_batches(pieces) if len(pieces) > 1 else pieces[0]
    pieces.clear()
    return whole
