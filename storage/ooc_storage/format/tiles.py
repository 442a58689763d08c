"""A tile: one block of rows of one column group, as CSC with each column sorted by value."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ..arrays import Array, offsets_of
from .parts import Arrays
from .text import CodedText, pack_text, unpack_text

TILE_FIELDS = {
    "layout": "int32",
    "values": "float32",
    "rows": "uint16",
    "text": "uint8",
    "text_lengths": "int64",
    "text_counts": "int32",
}
DICTIONARY_FIELDS = ("layout", "text", "text_lengths", "text_counts")
# The numbers that `layout` holds for each column.
_PRESENT, _LISTED_MISSING, _ZERO_FILLED, _CATEGORIES = range(4)


class SortedTile(NamedTuple):
    """Column `c` lists its values in `starts[c]:present_ends[c]`, then missing rows to `ends[c]`.

    The rows that it does not list are zero if `zero_filled[c]`, and otherwise missing.
    """

    values: Array
    rows: Array
    starts: Array
    present_ends: Array
    ends: Array
    zero_filled: Array
    row_count: int


class EncodedTile(NamedTuple):
    arrays: Arrays
    missing: Array  # Counts, by column.
    zeros: Array


def encode_tile(columns: Iterable[Array | CodedText], width: int, row_count: int) -> EncodedTile:
    """Sort `width` columns, which are drawn one at a time so that only one is held unsorted."""
    values = np.empty(width * row_count, np.float32)
    rows = np.empty(width * row_count, np.uint16)
    layout = np.zeros((width, 4), np.int32)
    missing_counts, zero_counts = np.zeros(width, np.int64), np.zeros(width, np.int64)
    all_rows = np.arange(row_count, dtype=np.uint32)
    dictionaries, text_counts = [], []
    end = 0
    for index, column in enumerate(columns):
        numbers = column.codes if isinstance(column, CodedText) else column
        missing = np.isnan(numbers)
        missing_counts[index] = np.count_nonzero(missing)
        unlisted = missing
        if isinstance(column, CodedText):
            dictionaries.append(column.dictionary)
            text_counts.append(np.bincount(numbers[~missing].astype(np.intp)))
            layout[index, _CATEGORIES] = len(column.dictionary)
        else:
            zero = numbers == 0
            zero_counts[index] = np.count_nonzero(zero)
            if zero_counts[index] > missing_counts[index]:
                unlisted = missing | zero
                layout[index, [_ZERO_FILLED, _LISTED_MISSING]] = 1, missing_counts[index]
        if unlisted.any():
            present = np.flatnonzero(~unlisted)
            keys = sort_keys(numbers[present], present)
        else:
            keys = sort_keys(numbers, all_rows)
        keys.sort()
        start, end = end, end + len(keys)
        split_keys(keys, values[start:end], rows[start:end])
        layout[index, _PRESENT] = len(keys)
        if layout[index, _LISTED_MISSING]:
            start, end = end, end + int(missing_counts[index])
            values[start:end], rows[start:end] = np.nan, np.flatnonzero(missing)
    arrays: Arrays = {"layout": layout, "values": values[:end], "rows": rows[:end]}
    if dictionaries:
        arrays["text"], arrays["text_lengths"] = pack_text(pa.concat_arrays(dictionaries))
        arrays["text_counts"] = np.concatenate(text_counts)
    return EncodedTile(arrays, missing_counts, zero_counts)


def decode_tile(arrays: Arrays, row_count: int) -> SortedTile:
    layout = arrays["layout"].reshape(-1, 4)
    bounds = offsets_of(layout[:, _PRESENT] + layout[:, _LISTED_MISSING])
    return SortedTile(
        values=arrays["values"],
        rows=arrays["rows"],
        starts=bounds[:-1].copy(),
        present_ends=bounds[:-1] + layout[:, _PRESENT],
        ends=bounds[1:].copy(),
        zero_filled=layout[:, _ZERO_FILLED] != 0,
        row_count=row_count,
    )


def tile_dictionary(arrays: Arrays, column: int) -> tuple[pa.Array, Array]:
    """A text column's values in this block, and how many rows have each."""
    start, end = offsets_of(arrays["layout"].reshape(-1, 4)[:, _CATEGORIES])[column : column + 2]
    lengths = arrays["text_lengths"]
    data = arrays["text"][lengths[:start].sum() :]
    return unpack_text(data, lengths[start:end]), arrays["text_counts"][start:end]


def sort_keys(values: Array, rows: Array, out: Array | None = None) -> Array:
    """int64 keys that order by value and then by row: a tenth of a stable argsort's time."""
    keys = np.empty(len(values), np.int64) if out is None else out
    keys.view(np.uint32)[0::2] = rows
    # Adding zero turns -0.0 into 0.0, so that equal values have equal bits.
    _flip_negatives((values + np.float32(0)).view(np.int32), keys.view(np.int32)[1::2])
    return keys


def split_keys(keys: Array, values: Array, rows: Array) -> None:
    rows[:] = keys.view(np.uint32)[0::2]
    _flip_negatives(keys.view(np.int32)[1::2].copy(), values.view(np.int32))


def _flip_negatives(bits: Array, out: Array) -> None:
    """Make float bits order as integers. The same step turns them back."""
    mask = bits >> 31
    mask &= 0x7FFFFFFF
    mask ^= bits
    out[:] = mask
