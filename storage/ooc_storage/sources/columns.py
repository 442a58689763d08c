"""The columns of an Arrow schema.

A struct or a list of one length is a group. Its fields or elements, its parts, are columns too,
with names such as "address.city" and "embedding.0". Any other list is one column.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

import pyarrow as pa

from ..errors import InputError
from ..format.manifest import FeatureKind
from .convert import NUMERIC_TYPES, ColumnType, column_type, is_list, stored_type

FieldPath = tuple[str, ...]
# The length of the lists or vectors at a path: 0 if there are none, and None if it varies.
WidthOf = Callable[[FieldPath], int | None]

MAX_FEATURES = 1 << 20
MAX_ELEMENTS = 8192
NO_LISTS = "it has no values"
_KINDS = {
    ColumnType.TEXT: FeatureKind.CATEGORY,
    ColumnType.TIMESTAMP: FeatureKind.TIMESTAMP,
    ColumnType.LIST: FeatureKind.LIST,
}
_VECTOR_FIELDS = ["type", "size", "indices", "values"]


@dataclass(frozen=True, slots=True)
class Column:
    """A source's column: its type, whether it can be used, and where it is if it is nested."""

    type: ColumnType
    arrow_type: pa.DataType
    problem: str = ""  # Why the column cannot be used, if it cannot.
    conflicting: bool = False  # The problem is an ambiguity, so it is an error and not a notice.
    is_index: bool = False  # A pandas index, which is no feature unless asked for.
    is_shared_key: bool = False  # A partition key that the given path fixes. No feature either.
    is_categorical: bool = False  # Declared so by its writer, though it may hold numbers.
    is_group: bool = False  # A struct or list, whose parts are columns.
    path: FieldPath = ()  # The field names down to a group, a struct's field or an element's list.
    width: int = 0  # The length of that list.
    element: int | None = None  # The position in that list.

    @property
    def varies(self) -> bool:
        """Whether the values vary in size, as text and lists do, or a map that is only copied."""
        is_other = self.type is ColumnType.NULL and not pa.types.is_null(self.arrow_type)
        return self.type in (ColumnType.TEXT, ColumnType.LIST) or is_other

    @property
    def is_numeric(self) -> bool:
        """Whether it holds numbers or booleans."""
        return self.type in NUMERIC_TYPES

    @property
    def natural_kind(self) -> FeatureKind:
        """The kind of feature that its type makes, unless it is declared to be categorical."""
        return _KINDS.get(self.type, FeatureKind.NUMBER)

    def as_whole_list(self) -> "Column":
        """Return a list as one column of varying length, whatever its lengths were so far."""
        return replace(self, type=ColumnType.LIST, problem="", is_group=False)

    def is_part_of(self, group: "Column") -> bool:
        """Whether this is a field or an element of `group`, at any depth, and is no group."""
        return not self.is_group and self.path[: len(group.path)] == group.path


NO_VALUES = Column(ColumnType.NULL, pa.null())


def describe_columns(schema: pa.Schema, width_of: WidthOf = lambda path: None) -> dict[str, Column]:
    """Describe each column of `schema`, and each part of its structs and lists, by name.

    `width_of` finds the length of the lists whose type does not fix it.
    """
    pandas = schema.pandas_metadata or {}
    index_names = pandas.get("index_columns", [])
    categorical = set()
    for entry in pandas.get("columns", ()):
        if entry.get("pandas_type") == "categorical":
            categorical.add(entry.get("field_name"))
    found = []
    for field in schema:
        is_index = field.name in index_names or field.name.startswith("__index_level_")
        for name, column in _describe((field.name,), field.type, width_of):
            if is_index or name in categorical:
                column = replace(column, is_index=is_index, is_categorical=name in categorical)
            found.append((name, column))
    columns = dict(found)
    for name, times in Counter(name for name, _ in found).items():
        if times > 1:
            problem = f"{times} columns have that name"
            columns[name] = replace(columns[name], problem=problem, conflicting=True)
    return columns


def part_of_blank(name: str, columns: Mapping[str, Column]) -> Column | None:
    """Describe `name` as a part of a struct or a list that has shown no values so far.

    Such a column has no known parts, but later rows may have some. Returns None if `name` cannot
    be one.
    """
    parent_name, dot, last = name.rpartition(".")
    if not dot:
        return None
    parent = columns.get(parent_name) or part_of_blank(parent_name, columns)
    if parent is None:
        return None
    if parent.problem == NO_LISTS and last.isdecimal():
        return Column(ColumnType.FLOAT, pa.float64(), path=parent.path, element=int(last))
    if parent.is_group:
        return None
    is_plain = is_plain_list(parent.arrow_type)
    value_type = parent.arrow_type.value_type if is_plain else parent.arrow_type
    if pa.types.is_null(value_type):
        return NO_VALUES
    if is_plain:
        return replace(NO_VALUES, problem=f"{parent_name!r} is not a list of floats of one length")
    return None


def check_width(features: int, where: str) -> None:
    """Raise `InputError` if the data at `where` has too many features."""
    if features > MAX_FEATURES:
        raise InputError(
            f"There are {features:,} features in {where}, and the limit is {MAX_FEATURES:,}."
        )


def is_vector(data_type: pa.DataType) -> bool:
    """Whether it is the struct in which Spark ML writes its dense and sparse vectors."""
    if not pa.types.is_struct(data_type) or [field.name for field in data_type] != _VECTOR_FIELDS:
        return False
    return all(is_plain_list(data_type.field(name).type) for name in ("indices", "values"))


def is_plain_list(data_type: pa.DataType) -> bool:
    """Whether it is a list whose type does not fix its length."""
    return bool(pa.types.is_list(data_type) or pa.types.is_large_list(data_type))


def _describe(
    path: FieldPath, data_type: pa.DataType, width_of: WidthOf
) -> Iterator[tuple[str, Column]]:
    """Yield the name and the column of the field at `path`, and then those of its parts."""
    name = ".".join(path)
    stored = stored_type(data_type)
    unsupported = f"its type, {data_type}, is not supported"
    column = Column(ColumnType.NULL, data_type, unsupported, path=path if len(path) > 1 else ())
    kind = column_type(stored)
    if kind is not None:
        is_coded = pa.types.is_dictionary(stored)
        yield name, replace(column, type=kind, problem="", is_categorical=is_coded)
        return
    if pa.types.is_struct(stored) and not is_vector(stored):
        yield name, replace(column, problem="it is a struct", is_group=True, path=path)
        for field in stored:
            yield from _describe((*path, field.name), field.type, width_of)
        return

    width = _width(path, stored, width_of)
    if width is None:
        yield name, column.as_whole_list() if is_list(stored) else column
    elif width > MAX_ELEMENTS:
        problem = f"it has {width:,} elements, and the limit is {MAX_ELEMENTS:,}"
        yield name, replace(column, problem=problem)
    else:
        problem = "it is a list" if width else NO_LISTS
        yield name, replace(column, problem=problem, is_group=True, path=path, width=width)
        element = Column(ColumnType.FLOAT, _element_type(stored), path=path, width=width)
        for position in range(width):
            yield f"{name}.{position}", replace(element, element=position)


def _element_type(list_type: pa.DataType) -> pa.DataType:
    """Return the type to read a list's elements as.

    Whole numbers get float64, which keeps them apart in case they are categories.
    """
    is_float = is_vector(list_type) or pa.types.is_floating(list_type.value_type)
    return pa.float32() if is_float else pa.float64()


def _width(path: FieldPath, data_type: pa.DataType, width_of: WidthOf) -> int | None:
    """Return the length of a list or a vector, or None if its elements are not to be features."""
    if pa.types.is_fixed_size_list(data_type):
        return data_type.list_size if column_type(data_type.value_type) in NUMERIC_TYPES else None
    # Most writers cannot declare a fixed length, so the data has to show it. Lists of whole numbers
    # are left out, because they are usually ids.
    if is_plain_list(data_type) and pa.types.is_floating(data_type.value_type):
        width = width_of(path)
        return None if width == 1 else width
    return width_of(path) if is_vector(data_type) else None
