"""Converting Arrow columns without rounding: to values that filters compare, and to group ids."""

import hashlib

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..arrays import Array
from ..format.filter_columns import FilterValues
from ..format.manifest import FeatureKind
from ..text import by_code
from .convert import ColumnType, column_type, raw_integers, stored_array, to_coded_text, to_floats

NO_GROUP = 0
_TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


def to_filter_values(pieces: list[pa.Array], name: str, kind: FeatureKind) -> FilterValues:
    """Join the pieces of the filter column `name`: as text, or as pairs of float64."""
    if kind is FeatureKind.CATEGORY:
        return to_coded_text(pieces, name)
    return np.concatenate([np.empty((0, 2)), *map(_pairs, pieces)])


def to_group_ids(pieces: list[pa.Array], name: str) -> Array:
    """Return a uint64 id for each row's group, with `NO_GROUP` for a null.

    The id is a hash of the value as text, so that 1, 1.0 and "1" are one group.
    """
    coded = to_coded_text(pieces, name)
    spellings = coded.dictionary.cast(pa.large_binary()).to_pylist()
    digests = [hashlib.blake2b(spelling, digest_size=8).digest() for spelling in spellings]
    return by_code(coded.codes, np.frombuffer(b"".join(digests), "<u8"), null=NO_GROUP)


def _pairs(array: pa.Array) -> Array:
    """Convert numbers or timestamps to the shape (rows, 2) that `FilterValues` describes."""
    array = stored_array(array)
    data_type = array.type
    if pa.types.is_dictionary(data_type):
        return _pairs(array.dictionary_decode())
    is_decimal = pa.types.is_decimal(data_type)
    is_short_float = pa.types.is_floating(data_type) and data_type != pa.float64()
    if is_decimal or is_short_float:
        # These go through text, so that a float32 0.1 equals the 0.1 of a condition.
        text = array.cast(pa.string())
        if is_decimal and not data_type.scale and _fits_int64(text):
            return _pairs(text.cast(pa.int64()))
        array = text.cast(pa.float64())
    values = to_floats(array)
    remainders = np.zeros(len(array))
    if pa.types.is_integer(data_type) and data_type.bit_width == 64:
        whole = raw_integers(array, data_type)
        # Without its low bits, a 64-bit integer is exact in float64.
        low = whole & 0xFFFF
        remainders = (whole - low).astype(np.float64) - values + low
    elif column_type(data_type) is ColumnType.TIMESTAMP and not pa.types.is_date(data_type):
        per_second = _TICKS_PER_SECOND[data_type.unit]
        seconds, ticks = np.divmod(raw_integers(array, pa.int64()), per_second)
        values = np.where(np.isnan(values), np.nan, seconds)
        remainders = ticks * (1e9 / per_second)
    return np.column_stack([values, np.where(np.isnan(values), 0, remainders)])


def _fits_int64(text: pa.Array) -> bool:
    """Whether all the whole numbers in `text` are within the range of int64."""
    largest = pc.max(pc.abs(text.cast(pa.float64()))).as_py()
    return largest is None or largest < 2.0**63
