"""A table's fields, and finding them in a data file that may have an older schema."""

from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa

from ...errors import InputError
from ...fs.paths import AnyPath
from ..columns import FieldPath, is_plain_list

_FIELD_ID = b"PARQUET:field_id"


@dataclass(frozen=True, kw_only=True)
class TableField:
    """A column of a table, or a field inside one.

    Attributes:
        name: Its present name.
        type: Its present type.
        id: The field id that it has in the data files, if the table goes by those.
        stored_names: The names that it may have in a file that is not matched by id.
        ignores_case: Whether those names match in any case.
        default: An array of the one value that it has in files that lack it, or None for null.
        children: A struct's fields, a list's element, or a map's key and value.
    """

    name: str
    type: pa.DataType
    id: int | None = None
    stored_names: tuple[str, ...] = ()
    ignores_case: bool = False
    default: pa.Array | None = None
    children: tuple["TableField", ...] = ()


class Match(NamedTuple):
    """A table's field, and its name in one file, which is None if the file lacks it."""

    field: TableField
    stored_name: str | None
    children: tuple["Match", ...]


class Origin(NamedTuple):
    """Where the values of a column, or of a struct's field, come from in one file.

    Attributes:
        match: The field.
        stored_path: Its path in the file. If the file lacks it, this is the path of the nearest
            struct above it that the file has, and may be empty.
        constant: The one value of all rows, as an array, if they have one that is not null.
        is_stored: Whether the values are read from the file.
    """

    match: Match
    stored_path: FieldPath
    constant: pa.Array | None
    is_stored: bool


def arrow_fields(fields: Iterable[TableField]) -> list[pa.Field]:
    """Return the fields' present names and types."""
    return [pa.field(field.name, field.type) for field in fields]


def nested_type(kind: str, children: Sequence[TableField | None]) -> pa.DataType | None:
    """Return the type of a "struct", a "map" or else a list. An unsupported child is None.

    A struct does without such a child, and a list or a map is then unsupported too.
    """
    known = [child for child in children if child is not None]
    if kind == "struct":
        return pa.struct(arrow_fields(known))
    if len(known) < len(children):
        return None
    return pa.map_(known[0].type, known[1].type) if kind == "map" else pa.list_(known[0].type)


def match_file(fields: Sequence[TableField], schema: pa.Schema, file: AnyPath) -> tuple[Match, ...]:
    """Find a table's `fields` in the `schema` of a file.

    Raises:
        InputError: The table goes by field ids alone, and the file has none.
    """
    has_ids = any(_id_of(stored) is not None for stored in schema)
    if not has_ids and not any(field.stored_names for field in fields):
        raise InputError(
            f"{file.name!r} has no field ids, and its table has no name mapping, "
            "so its columns cannot be told apart. Rewrite the file."
        )
    return _match_siblings(fields, list(schema))


def origins(
    matches: Iterable[Match], above: FieldPath = (), stored_above: FieldPath = ()
) -> dict[FieldPath, Origin]:
    """Return the origin of each column, and of each field of a struct, by its present path."""
    found = {}
    for match in matches:
        path = (*above, match.field.name)
        if match.stored_name is None:
            # The fields of an absent struct are null, whatever their defaults are.
            has_parent = len(stored_above) == len(above)
            default = match.field.default if has_parent else None
            origin = Origin(match, stored_above, default, is_stored=False)
        else:
            origin = Origin(match, (*stored_above, match.stored_name), None, is_stored=True)
        found[path] = origin
        if pa.types.is_struct(match.field.type):
            found |= origins(match.children, path, origin.stored_path)
    return found


def with_partition(
    found: dict[FieldPath, Origin], partition: Mapping[FieldPath, pa.Array | None]
) -> Mapping[FieldPath, Origin]:
    """Put a file's partition values before whatever it holds, without copying `found`."""
    constants = {
        path: Origin(found[path].match, (), value, is_stored=False)
        for path, value in partition.items()
    }
    return ChainMap(constants, found)


def _match_siblings(fields: Sequence[TableField], stored: Sequence[pa.Field]) -> tuple[Match, ...]:
    """Match the fields of one struct: by id if both sides have ids, and otherwise by name."""
    by_id = {_id_of(each): each for each in stored if _id_of(each) is not None}
    by_name = {each.name: each for each in stored}
    by_lower_name = {each.name.lower(): each for each in stored}
    matches = []
    for field in fields:
        if field.id is not None and by_id:
            candidates = [by_id.get(field.id)]
        else:
            candidates = [by_name.get(name) for name in field.stored_names]
            if field.ignores_case:
                candidates += [by_lower_name.get(name.lower()) for name in field.stored_names]
        found = next((each for each in candidates if each is not None), None)
        matches.append(_match(field, found))
    return tuple(matches)


def _match(field: TableField, stored: pa.Field | None) -> Match:
    inner = [] if stored is None else _inner_fields(stored.type)
    if pa.types.is_struct(field.type):
        children = _match_siblings(field.children, inner)
    else:  # An element, a key and a value are known by their places.
        children = tuple(map(_match, field.children, inner))
    return Match(field, None if stored is None else stored.name, children)


def _inner_fields(data_type: pa.DataType) -> list[pa.Field]:
    if pa.types.is_struct(data_type):
        return list(data_type)
    if pa.types.is_map(data_type):
        return [data_type.key_field, data_type.item_field]
    is_list = is_plain_list(data_type) or pa.types.is_fixed_size_list(data_type)
    return [data_type.value_field] if is_list else []


def _id_of(stored: pa.Field) -> int | None:
    text = (stored.metadata or {}).get(_FIELD_ID)
    return None if text is None else int(text)
