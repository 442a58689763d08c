"""Arrow columns without loss: as values to compare, and as the ids of groups."""

import hashlib

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..arrays import Array, unwrap_numbers
from ..format.kept import Exact
from ..format.manifest import FeatureKind
from .convert import ColumnType, column_type, stored_array, to_floats, to_text

NO_GROUP = 0
_TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


def to_exact(pieces: list[pa.Array], name: str, kind: FeatureKind) -> Exact:
    if kind is FeatureKind.CATEGORY:
        return to_text(pieces, name)
    return np.concatenate([np.empty((0, 2)), *map(_pairs, pieces)])


def to_group_ids(pieces: list[pa.Array], name: str) -> Array:
    """A 64-bit hash of each value's spelling, so that 1, 1.0 and "1" are one group."""
    coded = to_text(pieces, name).dictionary_encode()
    spellings = coded.dictionary.cast(pa.large_binary()).to_pylist()
    digests = [hashlib.blake2b(spelling, digest_size=8).digest() for spelling in spellings]
    ids = np.append(np.frombuffer(b"".join(digests), "<u8"), np.uint64(NO_GROUP))
    return ids[np.nan_to_num(unwrap_numbers(coded.indices), nan=len(digests)).astype(np.intp)]


def _pairs(array: pa.Array) -> Array:
    array = stored_array(array)
    data_type = array.type
    if pa.types.is_dictionary(data_type):
        return _pairs(array.dictionary_decode())
    if pa.types.is_decimal(data_type) or (
        pa.types.is_floating(data_type) and data_type != pa.float64()
    ):
        # By its shortest spelling, so that a float32 0.1 equals the 0.1 of a condition.
        text = array.cast(pa.string())
        if pa.types.is_decimal(data_type) and not data_type.scale and _fits_int64(text):
            return _pairs(text.cast(pa.int64()))
        array = text.cast(pa.float64())
    values = to_floats(array)
    rests = np.zeros(len(array))
    if pa.types.is_integer(data_type) and data_type.bit_width == 64:
        whole = _counts(array, data_type)
        low = whole & 0xFFFF
        rests = (whole - low).astype(np.float64) - values + low
    elif column_type(data_type) is ColumnType.TIMESTAMP and not pa.types.is_date(data_type):
        per_second = _TICKS_PER_SECOND[data_type.unit]
        seconds, ticks = np.divmod(_counts(array, pa.int64()), per_second)
        values = np.where(np.isnan(values), np.nan, seconds)
        rests = ticks * (1e9 / per_second)
    return np.column_stack([values, np.where(np.isnan(values), 0, rests)])


def _fits_int64(text: pa.Array) -> bool:
    return (pc.max(pc.abs(text.cast(pa.float64()))).as_py() or 0) < 2.0**63


def _counts(array: pa.Array, data_type: pa.DataType) -> Array:
    """The stored integers, with anything in the place of a null."""
    buffers = [None, array.buffers()[1]]
    return unwrap_numbers(pa.Array.from_buffers(data_type, len(array), buffers, 0, array.offset))
