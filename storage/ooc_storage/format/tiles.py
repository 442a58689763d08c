"""A tile: one block of rows of one column group, as CSC with each column sorted by value."""

from typing import NamedTuple

import pyarrow as pa

from ..arrays import Array, offsets_of
from ..text import unpack_text
from .grids import Arrays
from .rests import REST_FIELDS

# The arrays of a decoded tile.
TILE_FIELDS = {
    "layout": "int32",
    "values": "float32",
    "rows": "uint16",
    "text": "uint8",
    "text_lengths": "int64",
    "text_counts": "int32",
}
DICTIONARY_FIELDS = ("layout", "text", "text_lengths", "text_counts")
# What `tile_coding.py` stores in place of `values` and `rows`, in the order of the file.
_CODED_FIELDS = {
    "quantiles": "float32",
    "run_counts": "int32",
    "run_steps": "uint32",
    "run_lengths": "uint16",
    "run_gaps": "uint16",
    "plain_steps": "uint16",
    "plain_leaps": "uint32",
    "plain_rows": "uint16",
}
ENTRY_FIELDS = ("layout", *(name for name in _CODED_FIELDS if name != "quantiles"))
SUMMARY_FIELDS = ("layout", "quantiles", "run_counts", "run_steps", "run_lengths")
STORED_TILE_FIELDS = {
    "column_counts": "int32",
    "layout": TILE_FIELDS["layout"],
    **_CODED_FIELDS,
    **{name: TILE_FIELDS[name] for name in DICTIONARY_FIELDS[1:]},
    **REST_FIELDS,
}
# `column_counts` holds two numbers for each column: its missing values and its zeros.
COUNTS_WIDTH = 2
MISSING, ZEROS = range(COUNTS_WIDTH)
# `layout` holds four numbers for each column: how many values it stores, how many missing rows it
# stores after those, whether its other rows are zero, and the size of its dictionary.
LAYOUT_WIDTH = 4
PRESENT, STORED_MISSING, ZERO_FILLED, CATEGORIES = range(LAYOUT_WIDTH)


class TileSummary(NamedTuple):
    """Rising values of a tile's columns. Each counts the rows from it up to the next value.

    A value may repeat. The counts are exact, or else each is at most a 1,024th of the column.
    """

    values: Array  # (entries,) float32.
    counts: Array  # (entries,) float64.
    bounds: Array  # (columns + 1,) column `i` has the entries `bounds[i]:bounds[i + 1]`.


class SortedTile(NamedTuple):
    """A decoded tile.

    `values` (float32) and `rows` (uint16 offsets in the block) have shape (entries,), and the other
    arrays (columns,). Column `c` has its values, in rising order, in `starts[c]:present_ends[c]`,
    and then missing rows up to `ends[c]`. A row without an entry is zero if `zero_filled[c]`, and
    otherwise missing.
    """

    values: Array
    rows: Array
    starts: Array
    present_ends: Array
    ends: Array
    zero_filled: Array
    row_count: int


def decode_tile(arrays: Arrays, row_count: int) -> SortedTile:
    """Make a `SortedTile` from the stored arrays of a block of `row_count` rows."""
    layout = arrays["layout"].reshape(-1, LAYOUT_WIDTH)
    bounds = offsets_of(layout[:, PRESENT] + layout[:, STORED_MISSING])
    return SortedTile(
        values=arrays["values"],
        rows=arrays["rows"],
        starts=bounds[:-1].copy(),
        present_ends=bounds[:-1] + layout[:, PRESENT],
        ends=bounds[1:].copy(),
        zero_filled=layout[:, ZERO_FILLED] != 0,
        row_count=row_count,
    )


def tile_dictionary(arrays: Arrays, column: int) -> tuple[pa.Array, Array]:
    """A text column's distinct values in this block, and how many rows have each.

    `column` counts from the tile's first column.
    """
    layout = arrays["layout"].reshape(-1, LAYOUT_WIDTH)
    start, end = offsets_of(layout[:, CATEGORIES])[column : column + 2]
    lengths = arrays["text_lengths"]
    data = arrays["text"][lengths[:start].sum() :]
    return unpack_text(data, lengths[start:end]), arrays["text_counts"][start:end]
