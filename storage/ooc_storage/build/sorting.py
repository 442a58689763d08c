"""Sorting a block's columns into a tile."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ..arrays import Array
from ..format.manifest import FeatureKind
from ..format.parts import Arrays
from ..format.tiles import CATEGORIES, LAYOUT_WIDTH, PRESENT, STORED_MISSING, ZERO_FILLED
from ..runtime.jit import kernel
from ..sources.convert import to_coded_text, to_numbers
from ..sources.rows import Rows
from ..text import CodedText, pack_text

_u = np.uint64
# Three digits cover a float32, and their counters fit the L1 cache.
_DIGITS = 3
_DIGIT_BITS = 11
_BUCKETS = 1 << _DIGIT_BITS
_ROW_BITS = 16
_SIGN = -0x80000000

# An entry's float32 value and uint16 row, their compressed copies, and what the allocator keeps
# between tiles.
_ENTRY_BYTES = 14
# For each row of the column in hand: two uint64 sort keys, and its value as it is converted.
_ROW_BYTES = 32
# A tile's dictionaries are sorted, joined and compressed. The column in hand is also joined, and
# copied twice into a table that doubles.
_TILE_TEXT_COPIES = 3
_COLUMN_TEXT_COPIES = 5


class EncodedTile(NamedTuple):
    """A tile's arrays as they are stored, and each column's count of missing values and zeros."""

    arrays: Arrays
    missing: Array
    zeros: Array


def tile_bytes(columns: int, rows: int) -> int:
    """Return the memory that sorting and writing a tile takes, without its dictionaries."""
    return rows * (columns * _ENTRY_BYTES + _ROW_BYTES)


def coding_bytes(tile_text_bytes: int, column_text_bytes: int) -> int:
    """Return the memory for a tile's dictionaries, from their total size and the largest one's."""
    return _TILE_TEXT_COPIES * tile_text_bytes + _COLUMN_TEXT_COPIES * column_text_bytes


def encode_tile(columns: Iterable[Array | CodedText], width: int, row_count: int) -> EncodedTile:
    """Sort `width` columns, which are drawn one at a time so that only one is held unsorted."""
    values = np.empty(width * row_count, np.float32)
    rows = np.empty(width * row_count, np.uint16)
    keys = np.empty((2, row_count), np.uint64)
    layout = np.zeros((width, LAYOUT_WIDTH), np.int32)
    counts = np.zeros((width, 2), np.int64)
    dictionaries = []
    text_counts = []
    end = 0
    for index, column in enumerate(columns):
        numbers = column.codes if isinstance(column, CodedText) else column
        numbers = np.require(numbers, requirements="W")  # A read-only array would compile anew.
        missing, zeros = _count_missing_and_zeros(numbers)
        if isinstance(column, CodedText):
            dictionaries.append(column.dictionary)
            text_counts.append(np.bincount(numbers[~np.isnan(numbers)].astype(np.intp)))
            layout[index, CATEGORIES] = len(column.dictionary)
            zeros = 0  # Code 0 is a category like any other.
        counts[index] = (missing, zeros)

        # The more common of zero and missing is the default value, whose rows are not stored.
        zero_filled = zeros > missing
        present = _sort_present(numbers, zero_filled, keys, values[end:], rows[end:])
        layout[index, PRESENT] = present
        end += present
        if zero_filled:
            layout[index, ZERO_FILLED] = 1
            layout[index, STORED_MISSING] = missing
        if zero_filled and missing:
            values[end : end + missing] = np.nan
            rows[end : end + missing] = np.flatnonzero(np.isnan(numbers))
            end += missing
    arrays: Arrays = {"layout": layout, "values": values[:end], "rows": rows[:end]}
    if dictionaries:
        arrays["text"], arrays["text_lengths"] = pack_text(pa.concat_arrays(dictionaries))
        arrays["text_counts"] = np.concatenate(text_counts)
    return EncodedTile(arrays, missing=counts[:, 0], zeros=counts[:, 1])


def encode_columns(
    rows: Rows, features: dict[str, FeatureKind], chosen: Array | None
) -> EncodedTile:
    """Convert and sort the `features` of a block, or of only its `chosen` rows."""

    def column(name: str) -> Array | CodedText:
        if features[name] is FeatureKind.CATEGORY:
            text = to_coded_text(rows.column(name), name)
            return text if chosen is None else text.taken(chosen)
        numbers = to_numbers(rows.column(name))
        return numbers if chosen is None else numbers[chosen]

    row_count = rows.count if chosen is None else len(chosen)
    return encode_tile(map(column, features), width=len(features), row_count=row_count)


def load_kernels() -> None:
    """Compile now, so that the memory which that takes is known before a build is planned."""
    encode_tile([np.zeros(1, np.float32)], width=1, row_count=1)


@kernel
def _count_missing_and_zeros(numbers: Array) -> tuple[int, int]:
    missing = zeros = 0
    for row in range(len(numbers)):
        missing += numbers[row] != numbers[row]
        zeros += numbers[row] == 0
    return missing, zeros


@kernel
def _sort_present(
    numbers: Array, skips_zeros: bool, keys: Array, values: Array, rows: Array
) -> int:
    """Write the numbers that are not NaN to `values` in rising order, and their rows to `rows`.

    It is a stable radix sort. A key has a value's bits, changed so that they order as integers,
    above its row. Returns how many numbers were written.
    """
    source = keys[0]
    target = keys[1]
    count = _u(0)
    for row in range(_u(len(numbers))):
        number = np.float32(numbers[row] + np.float32(0))  # Makes -0.0 equal to 0.0 in bits too.
        bits = number.view(np.int32)
        source[count] = _u(np.uint32(bits ^ (bits >> 31 | _SIGN))) << _u(_ROW_BITS) | row
        count += _u((number == number) & ((number != 0) | (not skips_zeros)))
    starts = np.zeros((_DIGITS, _BUCKETS), np.uint32)
    for at in range(count):
        for digit in range(_DIGITS):
            starts[digit, _bucket(source[at], digit)] += 1
    for digit in range(_DIGITS):
        next_index = starts[digit]
        if count == 0 or next_index[_bucket(source[0], digit)] == count:
            continue
        total = 0
        for bucket in range(_BUCKETS):
            in_bucket = next_index[bucket]
            next_index[bucket] = total
            total += in_bucket
        for at in range(count):
            key = source[at]
            index = next_index[_bucket(key, digit)]
            next_index[_bucket(key, digit)] = index + 1
            target[index] = key
        source, target = target, source
    value_bits = values.view(np.int32)
    for at in range(count):
        ordered = np.int32(source[at] >> _u(_ROW_BITS))
        value_bits[at] = ordered ^ (~ordered >> 31 | _SIGN)
        rows[at] = source[at]
    return int(count)


@kernel
def _bucket(key: np.uint64, digit: int) -> np.uint64:
    return key >> _u(_ROW_BITS + digit * _DIGIT_BITS) & _u(_BUCKETS - 1)
