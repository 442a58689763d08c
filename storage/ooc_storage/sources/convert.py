"""Arrow columns as the two things that a store holds: float32 numbers and text."""

from collections.abc import Callable
from enum import StrEnum
from functools import partial
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..arrays import FLOAT32_MAX, Array, unwrap_numbers
from ..errors import InputError
from ..text import CodedText, encode_text, text_array
from .lists import spell_lists
from .text_batches import without_unused_values

_PER_SECOND = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}
_SECONDS_PER_DAY = 86_400.0
_FLOAT32_TYPES = (pa.bool_(), pa.int8(), pa.uint8(), pa.int16(), pa.uint16(), pa.float32())


class ColumnType(StrEnum):
    """What a column holds, whatever its Arrow type is."""

    BOOLEAN = "boolean"
    INTEGER = "integer"
    FLOAT = "float"
    TIMESTAMP = "timestamp"
    TEXT = "text"
    LIST = "list"  # Of varying length.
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


def is_list(data_type: pa.DataType) -> bool:
    """Whether it is a list, of a fixed length or not."""
    tests = pa.types.is_list, pa.types.is_large_list, pa.types.is_fixed_size_list
    return any(test(data_type) for test in tests)


def zone_of(data_type: pa.DataType) -> str:
    """Return the time zone of a column of timestamps or dates, or "" if it has none."""
    data_type = stored_type(data_type)
    if pa.types.is_dictionary(data_type):
        return zone_of(data_type.value_type)
    return getattr(data_type, "tz", None) or ""


def _is_string(data_type: pa.DataType) -> bool:
    return data_type in (pa.string(), pa.large_string(), pa.string_view())


def _is_binary(data_type: pa.DataType) -> bool:
    return data_type in (pa.binary(), pa.large_binary(), pa.binary_view())


def to_numbers(pieces: list[pa.Array], clip: bool = True, out: Array | None = None) -> Array:
    """Return a column as float32, with NaN for null. `clip` makes infinities finite."""
    out = np.empty(sum(map(len, pieces)), np.float32) if out is None else out
    largest = FLOAT32_MAX if clip else np.inf
    start = 0
    with np.errstate(over="ignore", invalid="ignore"):
        for piece in pieces:
            to_floats(piece).clip(-largest, largest, out=out[start : start + len(piece)])
            start += len(piece)
    return out


def to_rests(pieces: list[pa.Array], numbers: Array) -> Array | None:
    """Return what a column's float32 `numbers` leave over of its values, or None if nothing.

    The rests are float64, and 0 for a null. Those of timestamps are in nanoseconds.
    """
    if all(_fits_float32(piece.type) for piece in pieces):
        return None
    rests = np.zeros(len(numbers))
    start = 0
    with np.errstate(over="ignore", invalid="ignore"):
        for piece in pieces:
            own = slice(start, start + len(piece))
            rests[own] = _rests(piece, numbers[own].astype(np.float64))
            start = own.stop
    rests[~(np.abs(numbers) < FLOAT32_MAX)] = 0
    return rests if rests.any() else None


def _fits_float32(data_type: pa.DataType) -> bool:
    return pa.types.is_null(data_type) or data_type in _FLOAT32_TYPES


def _rests(array: pa.Array, rounded: Array) -> Array:
    """Subtract in integers wherever float64 could not hold the values themselves."""
    array = stored_array(array)
    data_type = array.type
    if pa.types.is_dictionary(data_type):
        return _rests(array.dictionary_decode(), rounded)
    if pa.types.is_timestamp(data_type):
        per_second = int(_PER_SECOND[data_type.unit])
        seconds, ticks = np.divmod(raw_integers(array, pa.int64()), per_second)
        return np.rint((seconds - rounded) * _PER_SECOND["ns"]) + ticks * (10**9 // per_second)
    if pa.types.is_integer(data_type) and data_type.bit_width == 64:
        whole = raw_integers(array, data_type)
        low = whole & 0xFFFF  # Without its low bits, a 64-bit integer is exact in float64.
        return (whole - low).astype(np.float64) - rounded + low
    rests = to_floats(array) - rounded
    return rests * _PER_SECOND["ns"] if pa.types.is_date(data_type) else rests


def raw_integers(array: pa.Array, data_type: pa.DataType) -> Array:
    """Read the array's buffer as integers of `data_type`. A null has an arbitrary value."""
    buffers = [None, array.buffers()[1]]
    integers = pa.Array.from_buffers(
        data_type, len(array), buffers, null_count=0, offset=array.offset
    )
    return unwrap_numbers(integers)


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
    if is_list(piece.type):
        has_text = column_type(piece.type.value_type) is ColumnType.TEXT
        return spell_lists(piece, partial(to_text, name=name) if has_text else None)
    try:
        text = _strings(piece)
        text.validate(full=True)
    except pa.ArrowInvalid as error:
        raise InputError(
            f"Column {name!r} is typed as text, but is not UTF-8. Decode it, or exclude it."
        ) from error
    return text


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
