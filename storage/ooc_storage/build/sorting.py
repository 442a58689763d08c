"""Sorting a block's columns into a tile."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ..arrays import Array
from ..format.grids import Arrays
from ..format.manifest import FeatureKind
from ..format.rests import pack_rests
from ..format.tile_coding import pack_tile, unpack_tile
from ..format.tiles import (
    CATEGORIES,
    COUNTS_WIDTH,
    LAYOUT_WIDTH,
    MISSING,
    PRESENT,
    STORED_MISSING,
    ZERO_FILLED,
    ZEROS,
)
from ..runtime.jit import inner_kernel, kernel
from ..sources.convert import to_coded_text
from ..sources.rows import Rows
from ..text import CodedText, pack_text

_u = np.uint64
# Three digits cover a float32, and their counters fit the L1 cache.
_DIGITS = 3
_DIGIT_BITS = 11
_BUCKETS = 1 << _DIGIT_BITS
_ROW_BITS = 16
_SIGN = -0x80000000
_EXACT_IN_FLOAT32 = 2**24

# An entry's float32 value and uint16 row, their coded and compressed copies, and what the
# allocator keeps between tiles.
_ENTRY_BYTES = 14
# For each row of the column in hand: two uint64 sort keys, and its value as it is converted.
_ROW_BYTES = 32
# A tile's dictionaries are sorted, joined and compressed. The column in hand is also joined, and
# copied twice into a table that doubles.
_TILE_TEXT_COPIES = 3
_COLUMN_TEXT_COPIES = 5


class ExactNumbers(NamedTuple):
    """A column of whole numbers or timestamps that float32 does not hold."""

    numbers: Array  # float32
    rests: Array  # int64


Column = Array | ExactNumbers | CodedText


def tile_bytes(columns: int, rows: int) -> int:
    """Return the memory that sorting and writing a tile takes, without its dictionaries."""
    return rows * (columns * _ENTRY_BYTES + _ROW_BYTES)


def coding_bytes(tile_text_bytes: int, column_text_bytes: int) -> int:
    """Return the memory for a tile's dictionaries, from their total size and the largest one's."""
    return _TILE_TEXT_COPIES * tile_text_bytes + _COLUMN_TEXT_COPIES * column_text_bytes


def encode_tile(columns: Iterable[Column], width: int, row_count: int) -> Arrays:
    """Sort `width` columns, which are drawn one at a time so that only one is held unsorted.

    Returns the arrays of a decoded tile, with its `column_counts` and any rests.
    """
    values = np.empty(width * row_count, np.float32)
    rows = np.empty(width * row_count, np.uint16)
    keys = np.empty((2, row_count), np.uint64)
    starts = np.empty((_DIGITS, _BUCKETS), np.uint32)
    value_bits = values.view(np.int32)
    layout = np.zeros((width, LAYOUT_WIDTH), np.int32)
    counts = np.zeros((width, COUNTS_WIDTH), np.int32)
    dictionaries = []
    text_counts = []
    rests = {}
    end = 0
    for index, column in enumerate(columns):
        numbers = column if isinstance(column, np.ndarray) else column[0]
        numbers = np.require(numbers, requirements="W")  # A read-only array would compile anew.
        missing, zeros = _count_missing_and_zeros(numbers)
        if isinstance(column, CodedText):
            dictionaries.append(column.dictionary)
            text_counts.append(np.bincount(numbers[~np.isnan(numbers)].astype(np.intp)))
            layout[index, CATEGORIES] = len(column.dictionary)
            zeros = 0  # Code 0 is a category like any other.
        counts[index, MISSING] = missing
        counts[index, ZEROS] = zeros

        # The more common of zero and missing is the default value, whose rows are not stored.
        zero_filled = zeros > missing
        present = _sort_present(numbers, zero_filled, keys, starts, value_bits[end:], rows[end:])
        if isinstance(column, ExactNumbers):
            entries = slice(end, end + present)
            rests[index] = _order_exactly(values[entries], rows[entries], column.rests)
        layout[index, PRESENT] = present
        end += present
        if zero_filled:
            layout[index, ZERO_FILLED] = 1
            layout[index, STORED_MISSING] = missing
        if zero_filled and missing:
            values[end : end + missing] = np.nan
            rows[end : end + missing] = np.flatnonzero(np.isnan(numbers))
            end += missing
    arrays: Arrays = {
        "layout": layout,
        "values": values[:end],
        "rows": rows[:end],
        "column_counts": counts,
    }
    if dictionaries:
        arrays["text"], arrays["text_lengths"] = pack_text(pa.concat_arrays(dictionaries))
        arrays["text_counts"] = np.concatenate(text_counts)
    return arrays | pack_rests(rests, width)


def _order_exactly(values: Array, rows: Array, row_rests: Array) -> Array:
    """Reorder the `rows` of equal float32 `values` by their rests, and return those in order."""
    rests = row_rests[rows]
    is_tie = values[1:] == values[:-1]
    steps = np.diff(rests)[is_tie]
    if (steps < 0).any():
        order = np.lexsort((rests, values))
        rows[:] = rows[order]
        rests = rests[order]
    return rests


def stored_tile(columns: Array) -> Arrays:
    """Sort and code float32 `columns`, of shape (columns, rows), as the arrays of a stored tile."""
    return pack_tile(encode_tile(columns, width=len(columns), row_count=columns.shape[1]))


def encode_columns(
    rows: Rows, features: dict[str, FeatureKind], chosen: Array | None, is_exact: bool = True
) -> Arrays:
    """Convert and sort the `features` of a block, or of only its `chosen` rows.

    If it `is_exact`, timestamps and large whole numbers keep their rests.
    """
    taken = slice(None) if chosen is None else chosen

    def column(name: str) -> Column:
        if features[name].is_coded:
            text = to_coded_text(rows.column(name), name)
            return text if chosen is None else text.taken(chosen)
        numbers = rows.numbers(name)
        rests = None
        if is_exact and (features[name] is FeatureKind.TIMESTAMP or _is_large(numbers)):
            rests = rows.whole_rests(name, numbers)
        if rests is None or not rests[taken].any():
            return numbers[taken]
        return ExactNumbers(numbers[taken], rests[taken].astype(np.int64))

    row_count = rows.count if chosen is None else len(chosen)
    return encode_tile(map(column, features), width=len(features), row_count=row_count)


def load_kernels() -> None:
    """Compile now, so that the memory which that takes is known before a build is planned."""
    numbers = np.zeros(1, np.float32)
    _is_large(numbers)
    stored = pack_tile(encode_tile([numbers], width=1, row_count=1))
    unpack_tile({name: array.ravel() for name, array in stored.items()})


@kernel
def _is_large(numbers: Array) -> bool:
    """Whether any number is so large that float32 may have rounded a whole one to it."""
    is_large = False
    for row in range(len(numbers)):
        is_large |= abs(numbers[row]) >= np.float32(_EXACT_IN_FLOAT32)
    return is_large


@kernel
def _count_missing_and_zeros(numbers: Array) -> tuple[int, int]:
    missing = zeros = np.int32(0)  # As wide as the numbers, so that the loop is vectorised well.
    for row in range(len(numbers)):
        missing = np.int32(missing + (numbers[row] != numbers[row]))
        zeros = np.int32(zeros + (numbers[row] == np.float32(0)))
    return int(missing), int(zeros)


@kernel
def _sort_present(
    numbers: Array, skips_zeros: bool, keys: Array, starts: Array, value_bits: Array, rows: Array
) -> int:
    """Write the numbers that are not NaN to `value_bits` in rising order, and their `rows`.

    It is a stable radix sort. A key has a value's bits, changed so that they order as integers,
    above its row. `keys` and `starts` are scratch. Returns how many numbers were written.
    """
    source = keys[0]
    target = keys[1]
    count = _u(0)
    for row in range(_u(len(numbers))):
        number = np.float32(numbers[row] + np.float32(0))  # Makes -0.0 equal to 0.0 in bits too.
        bits = number.view(np.int32)
        source[count] = _u(np.uint32(bits ^ (bits >> 31 | _SIGN))) << _u(_ROW_BITS) | row
        count += _u((number == number) & ((number != 0) | (not skips_zeros)))
    for digit in range(_DIGITS):
        for bucket in range(_BUCKETS):
            starts[digit, bucket] = 0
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
    for at in range(count):
        ordered = np.int32(source[at] >> _u(_ROW_BITS))
        value_bits[at] = ordered ^ (~ordered >> 31 | _SIGN)
        rows[at] = source[at]
    return int(count)


@inner_kernel
def _bucket(key: np.uint64, digit: int) -> np.uint64:
    return key >> _u(_ROW_BITS + digit * _DIGIT_BITS) & _u(_BUCKETS - 1)
