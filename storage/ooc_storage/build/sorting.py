"""Sorting a block's columns into a tile."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ..arrays import Array, wrap_numbers
from ..format.manifest import FeatureKind
from ..format.parts import Arrays
from ..format.text import CodedText, encode_text, pack_text
from ..format.tiles import CATEGORIES, LAYOUT_WIDTH, LISTED_MISSING, PRESENT, ZERO_FILLED
from ..runtime.jit import kernel
from ..sources.base import Rows
from ..sources.convert import to_numbers, to_text

_u = np.uint64
# Three digits cover a float32, and their counters fit the L1 cache.
_DIGITS = 3
_DIGIT_BITS = 11
_BUCKETS = 1 << _DIGIT_BITS
_ROW_BITS = 16
_SIGN = -0x80000000


class EncodedTile(NamedTuple):
    arrays: Arrays
    missing: Array  # Counts, by column.
    zeros: Array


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
            zeros = 0
        zero_filled = zeros > missing
        present = _sort_present(numbers, zero_filled, keys, values[end:], rows[end:])
        counts[index] = (missing, zeros)
        layout[index, PRESENT] = present
        end += present
        if zero_filled:
            layout[index, ZERO_FILLED] = 1
            layout[index, LISTED_MISSING] = missing
        if zero_filled and missing:
            start = end
            end = end + missing
            values[start:end] = np.nan
            rows[start:end] = np.flatnonzero(np.isnan(numbers))
    arrays: Arrays = {"layout": layout, "values": values[:end], "rows": rows[:end]}
    if dictionaries:
        arrays["text"], arrays["text_lengths"] = pack_text(pa.concat_arrays(dictionaries))
        arrays["text_counts"] = np.concatenate(text_counts)
    return EncodedTile(arrays, counts[:, 0], counts[:, 1])


def encode_columns(rows: Rows, features: dict[str, FeatureKind], kept: Array | None) -> EncodedTile:
    def column(name: str) -> Array | CodedText:
        if features[name] is FeatureKind.CATEGORY:
            text = to_text(rows.column(name), name)
            return encode_text(text if kept is None else text.take(wrap_numbers(kept)))
        numbers = to_numbers(rows.column(name))
        return numbers if kept is None else numbers[kept]

    return encode_tile(
        map(column, features), len(features), rows.count if kept is None else len(kept)
    )


def load_kernels() -> None:
    """Compile now, so that the memory which that takes is known before a build is planned."""
    encode_tile([np.zeros(1, np.float32)], 1, 1)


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
    """A stable radix sort, on keys that hold a value's bits, made to order, above its row."""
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
        places = starts[digit]
        if count == 0 or places[_bucket(source[0], digit)] == count:
            continue
        total = 0
        for bucket in range(_BUCKETS):
            in_bucket = places[bucket]
            places[bucket] = total
            total += in_bucket
        for at in range(count):
            key = source[at]
            place = places[_bucket(key, digit)]
            places[_bucket(key, digit)] = place + 1
            target[place] = key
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
