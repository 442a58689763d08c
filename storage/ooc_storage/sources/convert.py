"""Arrow columns as the two things that a store holds: float32 numbers and text."""

from collections.abc import Callable
from enum import StrEnum
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..arrays import FLOAT32_MAX, Array, unwrap_numbers
from ..errors import InputError
from ..format.manifest import FeatureKind
from ..format.text import text_array

_PER_SECOND = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}
_SECONDS_PER_DAY = 86_400.0
_EXACT_INTEGERS = 1 << 24


class ColumnType(StrEnum):
    BOOLEAN = "boolean"
    INTEGER = "integer"
    FLOAT = "float"
    TIMESTAMP = "timestamp"
    TEXT = "text"
    NULL = "null"  # No values, and so no type.


NUMERIC_TYPES = frozenset({ColumnType.BOOLEAN, ColumnType.INTEGER, ColumnType.FLOAT})


def stored_type(data_type: pa.DataType) -> pa.DataType:
    """An extension counts as what it wraps, which is how it reads where it is not installed."""
    is_wrapper = isinstance(data_type, pa.BaseExtensionType) and data_type != pa.uuid()
    return data_type.storage_type if is_wrapper else data_type


def stored_array(array: pa.Array) -> pa.Array:
    return array if stored_type(array.type) == array.type else array.storage


def column_type(data_type: pa.DataType) -> ColumnType | None:
    """None if the type is not supported."""
    types = pa.types
    data_type = stored_type(data_type)
    if types.is_dictionary(data_type):
        return column_type(data_type.value_type)
    tests = {
        ColumnType.BOOLEAN: (types.is_boolean,),
        ColumnType.INTEGER: (types.is_integer,),
        ColumnType.FLOAT: (types.is_floating, types.is_decimal, types.is_duration, types.is_time),
        ColumnType.TIMESTAMP: (types.is_timestamp, types.is_date),
        ColumnType.TEXT: (
            *(types.is_string, types.is_large_string, types.is_string_view),
            *(_is_binary, pa.uuid().equals),
        ),
        ColumnType.NULL: (types.is_null,),
    }
    return next(
        (kind for kind, some in tests.items() if any(is_a(data_type) for is_a in some)), None
    )


def _is_binary(data_type: pa.DataType) -> bool:
    return data_type in (pa.binary(), pa.large_binary(), pa.binary_view())


def natural_kind(column: ColumnType) -> FeatureKind:
    kinds = {ColumnType.TEXT: FeatureKind.CATEGORY, ColumnType.TIMESTAMP: FeatureKind.TIMESTAMP}
    return kinds.get(column, FeatureKind.NUMBER)


def to_numbers(pieces: list[pa.Array], clip: bool = True, out: Array | None = None) -> Array:
    """float32, with NaN for null. `clip` makes infinities the extreme finite values."""
    out = np.empty(sum(map(len, pieces)), np.float32) if out is None else out
    start = 0
    with np.errstate(over="ignore", invalid="ignore"):
        for piece in pieces:
            out[start : start + len(piece)] = to_floats(piece)
            start += len(piece)
    return np.clip(out, -FLOAT32_MAX, FLOAT32_MAX, out=out) if clip else out


def to_text(pieces: list[pa.Array], name: str) -> pa.Array:
    """Large strings. Numbers are spelled so that equal values match across types: 1 is 1.0."""
    try:
        texts = [_strings(piece) for piece in pieces]
        for text in texts:
            text.validate(full=True)
    except pa.ArrowInvalid as error:
        raise InputError(
            f"Column {name!r} is typed as text, but is not UTF-8. Decode it, or exclude it."
        ) from error
    return texts[0] if len(texts) == 1 else pa.concat_arrays(texts)


def merges_values(pieces: list[pa.Array]) -> bool:
    """Whether distinct integers, or timestamps, become one float32."""
    for data_type in {piece.type for piece in pieces}:
        if not (pa.types.is_integer(data_type) or column_type(data_type) is ColumnType.TIMESTAMP):
            continue
        alike = [piece for piece in pieces if piece.type == data_type]
        spans = [pc.min_max(piece).values() for piece in alike if pa.types.is_integer(data_type)]
        if spans and all(abs(end.as_py() or 0) <= _EXACT_INTEGERS for s in spans for end in s):
            continue
        distinct = pc.unique(pa.chunked_array(alike)).drop_null()
        if len(np.unique(to_numbers([distinct]))) < len(distinct):
            return True
    return False


def to_floats(array: pa.Array) -> Array:
    """float32 as it is, and the rest as float64, with NaN for null."""
    array = stored_array(array)
    data_type = array.type
    if pa.types.is_dictionary(data_type):
        return to_floats(array.dictionary_decode())
    if pa.types.is_temporal(data_type):
        counts = to_floats(array.view(pa.int32() if data_type.bit_width == 32 else pa.int64()))
        if pa.types.is_date32(data_type):
            return counts * _SECONDS_PER_DAY
        return counts / _PER_SECOND["ms" if pa.types.is_date64(data_type) else data_type.unit]
    if not pa.types.is_float32(data_type):
        array = array.cast(pa.float64(), safe=False)
    return unwrap_numbers(array)


def _strings(array: pa.Array) -> pa.Array:
    array = stored_array(array)
    data_type = array.type
    if pa.types.is_dictionary(data_type):
        if pa.types.is_string_view(data_type.value_type):
            return _strings(array.dictionary).take(array.indices)  # Views have no `take`.
        return _strings(array.dictionary_decode())
    if pa.types.is_timestamp(data_type):
        text = array.cast(pa.timestamp("us"), safe=False).cast(pa.large_string())
        return pc.replace_substring(text, " 00:00:00.000000", "")  # Midnight equals its date.
    if _is_binary(data_type):
        # Bytes that are not UTF-8 stay distinct, as escapes.
        return _spell(array.cast(pa.large_binary()), lambda b: b.decode(errors="backslashreplace"))
    if data_type == pa.uuid():
        return _spell(array.storage, lambda value: str(UUID(bytes=value)))
    if pa.types.is_boolean(data_type):
        array = array.cast(pa.int8())
    elif column_type(data_type) is ColumnType.FLOAT:
        return _spell_fractions(array)
    return array.cast(pa.large_string())


def _spell(values: pa.Array, spelling: Callable[[bytes], str]) -> pa.Array:
    coded = values.dictionary_encode()
    return text_array([*map(spelling, coded.dictionary.to_pylist())]).take(coded.indices)


def _spell_fractions(array: pa.Array) -> pa.Array:
    if pa.types.is_decimal(array.type):
        text = array.cast(pa.large_string())
        return pc.replace_substring_regex(text, r"(\.\d*[1-9])0+$|\.0+$", r"\1")
    values = to_floats(array)
    whole = (np.abs(values) < 2.0**63) & (values == np.trunc(values))
    integers = pa.array(np.where(whole, values, 0).astype(np.int64)).cast(pa.large_string())
    fractions = pa.array(values, mask=np.isnan(values)).cast(pa.large_string())
    return pc.if_else(pa.array(whole), integers, fractions)
