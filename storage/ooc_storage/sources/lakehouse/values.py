"""Giving a file's values the names and types that their table has now."""

import numpy as np
import pyarrow as pa

from ...arrays import wrap_numbers
from ..convert import ColumnType, column_type, stored_array
from .fields import Match


def repeated(value: pa.Array | None, data_type: pa.DataType, rows: int) -> pa.Array:
    """Repeat an array's one value, or null if there is no array."""
    if value is None:
        return pa.nulls(rows, data_type)
    return value.take(wrap_numbers(np.zeros(rows, np.int32)))


def conformed(array: pa.Array, match: Match) -> pa.Array:
    """Return a stored column in its present type. Text stays as it is, often a dictionary."""
    if array.type == match.field.type and not match.children:
        return array
    if column_type(array.type) is column_type(match.field.type) is ColumnType.TEXT:
        return array
    return _in_present_type(array, match)


def _in_present_type(array: pa.Array, match: Match) -> pa.Array:
    data_type = match.field.type
    if not match.children:
        # Unsafe, so that a timestamp's nanoseconds may be dropped. Other types only get wider.
        return array.cast(data_type, safe=not pa.types.is_timestamp(data_type))
    array = stored_array(array)
    is_null = array.is_null()
    if pa.types.is_struct(data_type):
        children = [_struct_field(array, child) for child in match.children]
        return pa.StructArray.from_arrays(children, fields=list(data_type), mask=is_null)
    if pa.types.is_fixed_size_list(array.type):
        array = array.cast(pa.list_(array.type.value_field))
    # `from_arrays` takes a mask only with offsets that are not a slice.
    array = pa.concat_arrays([array])
    offsets = array.offsets.cast(pa.int32())
    if pa.types.is_map(data_type):
        keys, items = map(_in_present_type, [array.keys, array.items], match.children)
        return pa.MapArray.from_arrays(offsets, keys, items, data_type, mask=is_null)
    values = _in_present_type(array.values, match.children[0])
    return pa.ListArray.from_arrays(offsets, values, data_type, mask=is_null)


def _struct_field(struct: pa.StructArray, match: Match) -> pa.Array:
    if match.stored_name is None:
        return repeated(match.field.default, match.field.type, len(struct))
    return _in_present_type(struct.field(match.stored_name), match)
