"""What an Arrow schema offers as columns. Structs and lists of one length offer their parts too."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import count

import pyarrow as pa

from ..errors import InputError
from .convert import NUMERIC_TYPES, ColumnType, column_type, stored_type

FieldPath = tuple[str, ...]
# The length of the lists or vectors at a path: 0 if there are none, and None if it varies.
WidthOf = Callable[[FieldPath], int | None]

MAX_FEATURES = 1 << 20
MAX_ELEMENTS = 8192
NO_LISTS = "it has no values"
_VECTOR_FIELDS = ["type", "size", "indices", "values"]


@dataclass(frozen=True, slots=True)
class Column:
    type: ColumnType
    arrow_type: pa.DataType
    problem: str = ""  # Why the column cannot be used, if it cannot.
    conflicting: bool = False  # The problem is an ambiguity, which must not pass as a notice.
    is_index: bool = False  # A pandas index, which is no feature unless asked for.
    is_shared_key: bool = False  # Likewise a partition key that the given path itself fixes.
    is_categorical: bool = False  # Declared so by its writer, though it may hold numbers.
    is_group: bool = False  # A struct or list, whose parts are columns.
    path: FieldPath = ()  # Of a group, or of a part: its field, or the list that it is in.
    width: int = 0  # Of that list.
    element: int | None = None

    @property
    def varies(self) -> bool:
        """Whether values may be of any size: text, or a list or the like that is only copied."""
        is_other = self.type is ColumnType.NULL and not pa.types.is_null(self.arrow_type)
        return self.type is ColumnType.TEXT or is_other

    def is_part_of(self, group: "Column") -> bool:
        return not self.is_group and self.path[: len(group.path)] == group.path


NO_VALUES = Column(ColumnType.NULL, pa.null())


def describe_columns(schema: pa.Schema, width_of: WidthOf = lambda path: None) -> dict[str, Column]:
    pandas = schema.pandas_metadata or {}
    index_names = pandas.get("index_columns", [])
    declared = {
        c.get("field_name")
        for c in pandas.get("columns", ())
        if c.get("pandas_type") == "categorical"
    }
    found = []
    for field in schema:
        is_index = field.name in index_names or field.name.startswith("__index_level_")
        for name, column in _describe((field.name,), field.type, width_of):
            if is_index or name in declared:
                column = replace(column, is_index=is_index, is_categorical=name in declared)
            found.append((name, column))
    columns = dict(found)
    for name, times in Counter(name for name, _ in found).items():
        if times > 1:
            problem = f"{times} columns have that name"
            columns[name] = replace(columns[name], problem=problem, conflicting=True)
    return columns


def part_of_blank(name: str, columns: Mapping[str, Column]) -> Column | None:
    """A part of a struct or list that showed no values, and so no parts. Later rows may."""
    above, dot, last = name.rpartition(".")
    if not dot:
        return None
    whole = columns.get(above) or part_of_blank(above, columns)
    if whole is not None and whole.problem == NO_LISTS and last.isdecimal():
        return Column(ColumnType.FLOAT, pa.float64(), path=whole.path, element=int(last))
    if whole is None or whole.is_group:
        return None
    held = whole.arrow_type.value_type if is_plain_list(whole.arrow_type) else whole.arrow_type
    if pa.types.is_null(held):
        return NO_VALUES
    if is_plain_list(whole.arrow_type):
        return replace(NO_VALUES, problem=f"{above!r} is not a list of floats of one length")
    return None


def list_lengths(features: Iterable[str], columns: Iterable[str]) -> dict[str, int]:
    """Of the lists among the `columns` that have an element among the features."""
    names = set(columns)
    parts = (name.rpartition(".") for name in features if "." in name)
    lists = dict.fromkeys(whole for whole, _, last in parts if last.isdecimal() and whole in names)
    return {name: _length(name, names) for name in lists}


def refuse_longer_lists(lengths: Mapping[str, int], columns: Iterable[str], where: str) -> None:
    """The start of a longer list, such as another embedding, means something else."""
    names = set(columns) if lengths else set()
    for name, length in lengths.items():
        if f"{name}.{length}" in names:
            raise InputError(
                f"The lists in {name!r} have {length:,} values in training, "
                f"but {_length(name, names):,} in {where}."
            )


def _length(name: str, columns: set[str]) -> int:
    return next(at for at in count() if f"{name}.{at}" not in columns)


def check_width(features: int, where: str) -> None:
    if features > MAX_FEATURES:
        raise InputError(
            f"There are {features:,} features in {where}, and the limit is {MAX_FEATURES:,}."
        )


def is_vector(data_type: pa.DataType) -> bool:
    """Whether it is how Spark ML writes its vectors, dense and sparse."""
    if not pa.types.is_struct(data_type) or [field.name for field in data_type] != _VECTOR_FIELDS:
        return False
    return all(is_plain_list(data_type.field(name).type) for name in ("indices", "values"))


def is_plain_list(data_type: pa.DataType) -> bool:
    return bool(pa.types.is_list(data_type) or pa.types.is_large_list(data_type))


def _describe(
    path: FieldPath, data_type: pa.DataType, width_of: WidthOf
) -> Iterator[tuple[str, Column]]:
    name = ".".join(path)
    stored = stored_type(data_type)
    unsupported = f"its type, {data_type}, is not supported"
    column = Column(ColumnType.NULL, data_type, unsupported, path=path if len(path) > 1 else ())
    if kind := column_type(stored):
        is_coded = pa.types.is_dictionary(stored)
        yield name, replace(column, type=kind, problem="", is_categorical=is_coded)
    elif pa.types.is_struct(stored) and not is_vector(stored):
        yield name, replace(column, problem="it is a struct", is_group=True, path=path)
        for field in stored:
            yield from _describe((*path, field.name), field.type, width_of)
    elif (width := _width(path, stored, width_of)) is None:
        yield name, column
    elif width > MAX_ELEMENTS:
        problem = f"it has {width:,} elements, and the limit is {MAX_ELEMENTS:,}"
        yield name, replace(column, problem=problem)
    else:
        problem = "it is a list" if width else NO_LISTS
        yield name, replace(column, problem=problem, is_group=True, path=path, width=width)
        element = Column(ColumnType.FLOAT, _element_type(stored), path=path, width=width)
        yield from ((f"{name}.{at}", replace(element, element=at)) for at in range(width))


def _element_type(list_type: pa.DataType) -> pa.DataType:
    """float64 keeps whole numbers apart, in case they are categories."""
    is_float = is_vector(list_type) or pa.types.is_floating(list_type.value_type)
    return pa.float32() if is_float else pa.float64()


def _width(path: FieldPath, data_type: pa.DataType, width_of: WidthOf) -> int | None:
    """None for what is not made into features."""
    if pa.types.is_fixed_size_list(data_type):
        return data_type.list_size if column_type(data_type.value_type) in NUMERIC_TYPES else None
    # Most writers have no fixed length. Their lists of whole numbers are ids more often than not.
    if is_plain_list(data_type) and pa.types.is_floating(data_type.value_type):
        return width if (width := width_of(path)) != 1 else None
    return width_of(path) if is_vector(data_type) else None
