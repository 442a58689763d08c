"""An Iceberg schema as a table's fields, and Iceberg's single values as Arrow arrays."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from pyiceberg.conversions import to_bytes
from pyiceberg.table.name_mapping import MappedField
from pyiceberg.types import IcebergType, ListType, MapType, NestedField, PrimitiveType, StructType

from ...errors import InputError
from ...text import text_array
from ..columns import FieldPath
from .fields import TableField, nested_type
from .primitives import ICEBERG_TYPES, primitive_type


def table_fields(members: Sequence[NestedField], mapped: Sequence[MappedField]) -> list[TableField]:
    """Describe a schema's fields. `mapped` is its name mapping, for files without field ids."""
    return [field for field in _fields(members, mapped) if field is not None]


def fields_by_id(
    fields: Sequence[TableField], above: FieldPath = ()
) -> Iterator[tuple[int | None, tuple[FieldPath, TableField]]]:
    """Yield the id of each column and each field of a struct, with its path and itself."""
    for field in fields:
        path = (*above, field.name)
        yield field.id, (path, field)
        if pa.types.is_struct(field.type):
            yield from fields_by_id(field.children, path)


def one_value(value: Any, iceberg_type: IcebergType, data_type: pa.DataType) -> pa.Array | None:
    """Return a partition value or a default as an array, or None if it is null.

    `pa.array` would import pandas, which takes 30 MiB of the limit.
    """
    if value is None:
        return None
    if pa.types.is_decimal(data_type):
        return text_array([f"{value:f}"]).cast(data_type)
    assert isinstance(iceberg_type, PrimitiveType)
    # Iceberg serialises any other single value just as Arrow lays it out.
    data = to_bytes(iceberg_type, value)
    buffers = [None, pa.py_buffer(data)]
    if data_type in (pa.large_string(), pa.large_binary()):
        buffers.insert(1, pa.py_buffer(np.array([0, len(data)], np.int64)))
    return pa.Array.from_buffers(data_type, 1, buffers)


def _fields(
    members: Sequence[NestedField], mapped: Sequence[MappedField]
) -> list[TableField | None]:
    by_id = {each.field_id: each for each in mapped}
    return [_field(member, by_id.get(member.field_id)) for member in members]


def _field(member: NestedField, mapped: MappedField | None) -> TableField | None:
    iceberg_type = member.field_type
    children: list[TableField | None] = []
    if iceberg_type.is_primitive:
        data_type = primitive_type(str(iceberg_type), ICEBERG_TYPES, member.name)
    elif member.initial_default is not None:
        raise InputError(f"The default of the nested field {member.name!r} is not supported.")
    else:
        kind, inner = _inside(iceberg_type)
        children = _fields(inner, [] if mapped is None else mapped.fields)
        data_type = nested_type(kind, children)
    if data_type is None:
        return None
    return TableField(
        name=member.name,
        type=data_type,
        id=member.field_id,
        stored_names=() if mapped is None else tuple(mapped.names),
        default=one_value(member.initial_default, iceberg_type, data_type),
        children=tuple(filter(None, children)),
    )


def _inside(nested: IcebergType) -> tuple[str, Sequence[NestedField]]:
    if isinstance(nested, ListType):
        return "list", [nested.element_field]
    if isinstance(nested, MapType):
        return "map", [nested.key_field, nested.value_field]
    assert isinstance(nested, StructType)
    return "struct", nested.fields
