"""Filter columns (`--keep`), which are stored without loss beside a block's labels.

The argument `kinds` is always the manifest's mapping from their names to their kinds.
"""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from ..arrays import Array
from ..text import CodedText, encode_text, pack_text, unpack_text
from .grids import Arrays
from .manifest import FeatureKind

# A filter column's values. Text is coded. Anything else is float64 of shape (rows, 2),
# whose rows compare as pairs: the nearest float64 and the remainder for a number, or the seconds
# and nanoseconds for a timestamp. Null is NaN.
FilterValues: TypeAlias = Array | CodedText

_FIELDS = {
    "range": "float64",
    "values": "float64",
    "rests": "float64",
    "text": "uint8",
    "text_lengths": "int64",
}


def field_of(kinds: Mapping[str, FeatureKind], name: str, field: str) -> str:
    """The stored name of one of a filter column's arrays, such as "kept0_values".

    Columns are numbered in the order of their names, so that a name never becomes part of a path.
    """
    return f"kept{sorted(kinds).index(name)}_{field}"


def filter_fields(kinds: Mapping[str, FeatureKind], *names: str) -> dict[str, str]:
    """The stored array names and dtypes of the named filter columns, or of all if none is named."""
    return {
        field_of(kinds, name, field): dtype
        for name in names or sorted(kinds)
        for field, dtype in _FIELDS.items()
    }


def pack_filter_column(kinds: Mapping[str, FeatureKind], name: str, column: FilterValues) -> Arrays:
    """Encode one block of a filter column as the arrays to store, keyed by their stored names."""
    if isinstance(column, np.ndarray):
        values, rests = column.T
        present = values[~np.isnan(values)]
        extremes = present.min(initial=np.inf), present.max(initial=-np.inf)
        nulls = len(values) - len(present)
        arrays = {
            "range": np.array([*extremes, nulls]),
            "values": values,
            "rests": rests if rests.any() else rests[:0],
        }
    else:
        text, lengths = pack_text(column.dictionary)
        arrays = {"values": column.codes, "text": text, "text_lengths": lengths}
    return {field_of(kinds, name, field): array for field, array in arrays.items()}


def unpack_filter_column(
    kinds: Mapping[str, FeatureKind], name: str, arrays: Arrays
) -> FilterValues:
    """Decode one block of a filter column from its stored arrays."""
    values = arrays[field_of(kinds, name, "values")]
    rests = arrays[field_of(kinds, name, "rests")]
    if kinds[name] is FeatureKind.CATEGORY:
        return CodedText(values, filter_dictionary(kinds, name, arrays))
    return np.column_stack([values, rests if len(rests) else np.zeros(len(values))])


def filter_dictionary(kinds: Mapping[str, FeatureKind], name: str, arrays: Arrays) -> pa.Array:
    """The distinct values that a text filter column has in one block."""
    text = arrays[field_of(kinds, name, "text")]
    lengths = arrays[field_of(kinds, name, "text_lengths")]
    return unpack_text(text, lengths)


def joined(pieces: Sequence[FilterValues]) -> FilterValues:
    """Concatenate some pieces of one filter column."""
    texts = [piece.to_arrow() for piece in pieces if isinstance(piece, CodedText)]
    return encode_text(texts) if texts else np.concatenate(pieces)


def taken(column: FilterValues, rows: Array | None) -> FilterValues:
    """The values of `column` at the positions `rows`, or all of them if `rows` is None."""
    if rows is None:
        return column
    return column[rows] if isinstance(column, np.ndarray) else column.taken(rows)
