"""Kept columns, which are stored without loss beside a block's labels."""

from collections.abc import Mapping
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from ..arrays import Array, wrap_numbers
from .manifest import FeatureKind
from .parts import Arrays
from .text import decode_text, encode_text, pack_text, unpack_text

# Text is an Arrow array. Anything else is two float64 for each row, which order as a pair: a number
# and what rounding took from it, or a moment's seconds and nanoseconds. Null is NaN.
Exact: TypeAlias = Array | pa.Array

_FIELDS = {
    "range": "float64",
    "values": "float64",
    "rests": "float64",
    "text": "uint8",
    "text_lengths": "int64",
}


def field_of(kept: Mapping[str, FeatureKind], name: str, field: str) -> str:
    """Columns are numbered in the order of their names, which thus never become paths."""
    return f"kept{sorted(kept).index(name)}_{field}"


def kept_fields(kept: Mapping[str, FeatureKind], *names: str) -> dict[str, str]:
    """Of the named columns, or of all."""
    return {
        field_of(kept, name, field): dtype
        for name in names or sorted(kept)
        for field, dtype in _FIELDS.items()
    }


def pack_kept(kept: Mapping[str, FeatureKind], name: str, column: Exact) -> Arrays:
    if isinstance(column, np.ndarray):
        values, rests = column.T
        present = values[~np.isnan(values)]
        extremes = present.min(initial=np.inf), present.max(initial=-np.inf)
        arrays = {
            "range": np.array([*extremes, len(values) - len(present)]),
            "values": values,
            "rests": rests if rests.any() else rests[:0],
        }
    else:
        codes, dictionary = encode_text(column)
        text, lengths = pack_text(dictionary)
        arrays = {"values": codes, "text": text, "text_lengths": lengths}
    return {field_of(kept, name, field): array for field, array in arrays.items()}


def unpack_kept(kept: Mapping[str, FeatureKind], name: str, arrays: Arrays) -> Exact:
    values, rests = (arrays[field_of(kept, name, field)] for field in ("values", "rests"))
    if kept[name] is FeatureKind.CATEGORY:
        return decode_text(values, kept_dictionary(kept, name, arrays))
    return np.column_stack([values, rests if len(rests) else np.zeros(len(values))])


def kept_dictionary(kept: Mapping[str, FeatureKind], name: str, arrays: Arrays) -> pa.Array:
    """A text column's values in this block."""
    return unpack_text(*(arrays[field_of(kept, name, f)] for f in ("text", "text_lengths")))


def joined(first: Exact, second: Exact) -> Exact:
    is_numeric = isinstance(first, np.ndarray)
    return np.concatenate([first, second]) if is_numeric else pa.concat_arrays([first, second])


def taken(column: Exact, rows: Array | None) -> Exact:
    if rows is None:
        return column
    return column[rows] if isinstance(column, np.ndarray) else column.take(wrap_numbers(rows))
