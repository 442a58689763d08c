"""Arrow columns as the two things that a store holds: float32 numbers and text."""

from collections.abc import Callable
from enum import StrEnum
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..arrays import FLOAT32_MAX, Array, unwrap_numbers
from ..errors import InputError
from ..text import CodedText, encode_text, text_array
from .text_batches import without_unused_values

_PER_SECOND = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}
_SECONDS_PER_DAY = 86_400.0
_EXACT_INTEGERS = 1 << 24


class ColumnType(StrEnum):
    """What a column holds, whatever its Arrow type is."""

    BOOLEAN = "boolean"
    INTEGER = "integer"
    FLOAT = "float"
    TIMESTAMP = "timestamp"
    TEXT = "text"
    NULL = "null"  # No values, and so no type.


NUMERIC_TYPES = frozenset({ColumnType.BOOLEAN, ColumnType.INTEGER, ColumnType.FLOAT})


def stored_type(data_type: pa.DataType) -> pa.DataType:
    """Return the type that an extension wraps, which is how it reads where it is not installed."""
    is_wrapper = isinstance(data_type, pa.BaseExtensionType) and data_type != pa.uuid()
    return data_type.storage_type if is_wrapper else data_type


def stored_array(array: pa.Array) -> pa.Array:
    """Return the array in its `stored_type`."""
    return array if stored_type(array.type) == array.type else array.storage


def column_type(data_type: pa.DataType) -> ColumnType | None:
    """Return what a column of that Arrow type holds, or None if the type is not supported."""
    types = pa.types
    data_type = stored_type(data_type)
    if types.is_dictionary(data_type):
        return column_type(data_type.value_type)
    tests_by_kind = {
        ColumnType.BOOLEAN: (types.is_boolean,),
        ColumnType.INTEGER: (types.is_integer,),
        ColumnType.FLOAT: (types.is_floating, types.is_decimal, types.is_duration, types.is_time),
        ColumnType.TIMESTAMP: (types.is_timestamp, types.is_date),
        ColumnType.TEXT: (_is_string, _is_binary, pa.uuid().equals),
        ColumnType.NULL: (types.is_null,),
    }
    for kind, tests in tests_by_kind.items():
        if any(test(data_type) for test in tests):
            return kind
    return None


def _is_string(data_type: pa.DataType) -> bool:
    return data_type in (pa.string(), pa.large_string(), pa.string_view())


def _is_binary(data_type: pa.DataType) -> bool:
    return data_type in (pa.binary(), pa.large_binary(), pa.binary_view())


def to_numbers(pieces: list[pa.Array], clip: bool = True, out: Array | None = None) -> Array:
    """Return a column as float32, with NaN for null. `clip` makes infinities finite."""
    out = np.empty(sum(map(len, pieces)), np.float32) if out is None else out
    start = 0
    with np.errstate(over="ignore", invalid="ignore"):
        for piece in pieces:
            out[start : start + len(piece)] = to_floats(piece)
            start += len(piece)
    return np.clip(out, -FLOAT32_MAX, FLOAT32_MAX, out=out) if clip else out


def to_coded_text(pieces: list[pa.Array], name: str) -> CodedText:
    """Return a column as text, in a sorted dictionary of its own. `name` is for a message."""
    return encode_text([to_text(piece, name) for piece in pieces])


def to_text(piece: pa.Array, name: str) -> pa.Array:
    """Return a piece of a column as `large_string`, or as a dictionary of those if it is one.

    Numbers are spelled so that equal values match across types: 1 is 1.0.
    """
    piece = stored_array(piece)
    if pa.types.is_dictionary(piece.type):
        if pa.types.is_string_view(piece.type.value_type):  # Views have no `take`.
            piece = piece.cast(pa.dictionary(piece.type.index_type, pa.large_string()))
        coded = without_unused_values(piece)
        values = to_text(coded.dictionary, name)
        return pa.DictionaryArray.from_arrays(coded.indices, values, safe=False)
    try:
        text = _strings(piece)
        text.validate(full=True)
    except pa.ArrowInvalid as error:
        raise InputError(
            f"Column {name!r} is typed as text, but is not UTF-8. Decode it, or exclude it."
        ) from error
    return text


def merges_values(pieces: list[pa.Array]) -> bool:
    """Return whether distinct integers, or timestamps, would become one float32."""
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
    """Return float32 as it is and the rest as float64, with NaN for null and times in seconds."""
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
    """Spell each value of an array that is no dictionary."""
    data_type = array.type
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
    """Spell values with a Python function, which is called once for each distinct one."""
    coded = values.dictionary_encode()
    return text_array([*map(spelling, coded.dictionary.to_pylist())]).take(coded.indices)


def _spell_fractions(array: pa.Array) -> pa.Array:
    """Spell floats or decimals without trailing zeros, and so whole ones as integers."""
    if pa.types.is_decimal(array.type):
        text = array.cast(pa.large_string())
        return pc.replace_substring_regex(text, r"(\.\d*[1-9])0+$|\.0+$", r"\1")
    values = to_floats(array)
    whole = (np.abs(values) < 2.0**63) & (values == np.trunc(values))
    integers = pa.array(np.where(whole, values, 0).astype(np.int64)).cast(pa.large_string())
    fractions = pa.array(values, mask=np.isnan(values)).cast(pa.large_string())
    return pc.if_else(pa.array(whole), integers, fractions)
