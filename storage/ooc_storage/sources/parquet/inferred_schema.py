"""One schema for files whose own schemas may differ. Columns are matched by name."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import pyarrow as pa

from ...errors import InputError, listing
from ..columns import NO_LISTS, NO_VALUES, Column, is_plain_list
from ..convert import NUMERIC_TYPES, ColumnType, column_type
from ..partitions import KeyColumn
from ..schema import Schema
from .fragment import ParquetFragment

log = logging.getLogger("ooc_boost")


class InferredSchema(Schema):
    """The columns and partition keys of some files, in the order in which they first appear.

    `shared_keys` are the keys whose value the user's own path has fixed.
    """

    def __init__(
        self, files: Sequence[ParquetFragment], shared_keys: set[str], description: str
    ) -> None:
        self._files = files
        self._files_with_rows = [file for file in files if file.rows]
        self._shared_keys = shared_keys
        columns, self._keys = _common_columns(files, shared_keys, is_text={})
        super().__init__(columns, description)
        for file in files:
            file.key_columns = self._keys

    def expect_text(self, is_text: Mapping[str, bool]) -> None:
        names = self._keys.keys() & is_text
        if not names:
            return
        columns, keys = _common_columns(self._files, self._shared_keys, is_text)
        for name in names:
            self.columns[name] = columns[name]
            self._keys[name] = keys[name]

    def forget_type_if_blank(self, name: str) -> None:
        _find_blanks(self._files_with_rows, [name])
        if name not in self._keys and not any(file.typed(name) for file in self._files_with_rows):
            self.columns[name] = NO_VALUES

    def lacking(self, name: str) -> str | None:
        return next((file.file.name for file in self._files_with_rows if not file.has(name)), None)

    def announce_gaps(self, names: Sequence[str]) -> None:
        unlike = {(id(file.own), *file.keys): file for file in self._files_with_rows}.values()
        gaps = [name for name in names if not all(file.has(name) for file in unlike)]
        if gaps:
            log.warning("Some files lack %s: the values count as missing there.", listing(gaps))

    def common_type(self, name: str) -> pa.DataType:
        first = super().common_type(name)
        own_columns = [file.typed(name) for file in self._files_with_rows]
        types = {column.arrow_type for column in own_columns if column is not None}
        if name in self._keys:
            types.add(self._keys[name].type)
        if len(types) <= 1:
            return first
        if self.columns[name].type is ColumnType.TEXT:
            return pa.large_string()
        try:
            schemas = [pa.schema({name: data_type}) for data_type in types]
            return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
        except pa.ArrowException as error:
            raise InputError(f"Column {name!r} cannot be kept: {error}") from error


class _Sighting(NamedTuple):
    """One of the forms that a column has, and the first file that has it so."""

    column: Column
    file_name: str


def _common_columns(
    files: Sequence[ParquetFragment], shared_keys: set[str], is_text: Mapping[str, bool]
) -> tuple[dict[str, Column], dict[str, KeyColumn]]:
    """Return all the columns, and the partition keys. `is_text` settles the types of keys."""
    sightings = _sightings(files)
    disputed = [
        name for name, seen in sightings.items() if len({each.column.type for each in seen}) > 1
    ]
    if disputed:
        _find_blanks(files, disputed)
        sightings = _sightings(files)

    keys = {}
    for name in dict.fromkeys(name for file in files for name in file.keys):
        seen = sightings[name]
        stated = seen[0].column.type is ColumnType.TEXT if seen else None
        holders = [file for file in files if name in file.keys]
        key = KeyColumn((file.keys[name] for file in holders), is_text.get(name, stated))
        keys[name] = key
        kind = column_type(key.type)
        if kind and kind is not ColumnType.NULL:
            seen.append(_Sighting(Column(kind, key.type), holders[0].file.name))

    columns = {name: _merged(seen) for name, seen in sightings.items()}
    for name in shared_keys.intersection(keys):
        if all(name in file.keys for file in files):
            columns[name] = replace(columns[name], is_shared_key=True)
    _mark_case_clashes(columns, files)
    return _without_elements_of_clashing_lists(columns), keys


def _find_blanks(files: Iterable[ParquetFragment], names: Sequence[str]) -> None:
    """Find the files in which the columns have no values, and so no say in their types.

    One value proves a type, so later files of that type are not read.
    """
    proven: set[tuple[str, ColumnType]] = set()
    for file in files:
        unproven = {}
        for name in names:
            column = file.typed(name)
            if column and not column.problem and (name, column.type) not in proven:
                unproven[name] = column.type
        file.find_blanks(list(unproven))
        proven |= {(name, kind) for name, kind in unproven.items() if name not in file.blank}


def _sightings(files: Sequence[ParquetFragment]) -> dict[str, list[_Sighting]]:
    """Return the distinct forms of each column. A key, or a column without a type, has none."""
    sightings: dict[str, list[_Sighting]] = defaultdict(list)
    last = None
    for file in files:
        if last is None or file.own is not last.own or file.blank != last.blank:
            for name in file.own.columns:
                seen = sightings[name]
                column = file.typed(name)
                if column and all(column != earlier.column for earlier in seen):
                    seen.append(_Sighting(column, file.file.name))
        for name in file.keys:
            sightings.setdefault(name, [])
        last = file
    return sightings


def _merged(sightings: list[_Sighting]) -> Column:
    """Return the one column that stands for all its forms, or one that says why none can."""
    # Lists without values have no length, and so no say either.
    sightings = [each for each in sightings if not _has_no_items(each.column)] or sightings
    if not sightings:
        return NO_VALUES
    (known, first_file), *others = sightings
    for new, new_file in others:
        for column in (known, new):
            if column.problem and not column.is_group:
                return replace(column, path=known.path or new.path, width=known.width or new.width)
        if known.is_group != new.is_group or (known.is_group and known.width != new.width):
            if is_plain_list(known.arrow_type) and is_plain_list(new.arrow_type):
                path = known.path or new.path
                known = replace(known.as_whole_list(), path=path, width=known.width or new.width)
                continue
            clash = f"it is {_shape(known)} in {first_file!r} but {_shape(new)} in {new_file!r}"
            is_stated = not any(is_plain_list(column.arrow_type) for column in (known, new))
            return replace(known, problem=clash, conflicting=is_stated, is_group=False)
        if new.type is known.type:
            continue
        if not {known.type, new.type} <= NUMERIC_TYPES:
            clash = f"it is {known.type} in {first_file!r} but {new.type} in {new_file!r}"
            return replace(known, problem=clash, conflicting=True)
        known = replace(known, type=ColumnType.FLOAT)
    return known


def _has_no_items(column: Column) -> bool:
    data_type = column.arrow_type
    is_untyped_list = is_plain_list(data_type) and pa.types.is_null(data_type.value_type)
    return column.problem == NO_LISTS or is_untyped_list


def _shape(column: Column) -> str:
    if not column.is_group:
        return column.type
    return f"a list of {column.width:,}" if column.width else "a struct"


def _mark_case_clashes(columns: dict[str, Column], files: Sequence[ParquetFragment]) -> None:
    """Refuse `a` here and `A` there, which are one column to some engines and two to others."""
    spellings = defaultdict(list)
    for name in columns:
        spellings[name.lower()].append(name)
    for names in spellings.values():
        if len(names) == 1:
            continue
        by_file = [[name for name in names if file.has(name)] for file in files]
        if any(len(own) > 1 for own in by_file):
            continue  # A file that has both shows that they are two.
        first, second = (files[by_file.index([name])].file.name for name in names[:2])
        clash = f"it is spelled {names[0]!r} in {first!r} but {names[1]!r} in {second!r}"
        for name in names:
            columns[name] = replace(columns[name], problem=clash, conflicting=True)


def _without_elements_of_clashing_lists(columns: dict[str, Column]) -> dict[str, Column]:
    clashing = {
        column.path
        for column in columns.values()
        if column.width and column.element is None and not column.is_group
    }
    return {
        name: column
        for name, column in columns.items()
        if column.element is None or column.path not in clashing
    }
