"""One set of columns for files whose schemas differ."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from .columns import NO_LISTS, NO_VALUES, Column, is_plain_list
from .convert import NUMERIC_TYPES, ColumnType, column_type
from .parquet_file import DataFile
from .partitions import KeyColumn


class _Sighting(NamedTuple):
    column: Column
    file: DataFile


class CommonColumns(NamedTuple):
    columns: dict[str, Column]
    keys: dict[str, KeyColumn]


def common_columns(
    files: Sequence[DataFile], shared_keys: set[str], is_text: Mapping[str, bool]
) -> CommonColumns:
    """In the order in which they first appear. `is_text` settles the type of partition keys."""
    seen = _sightings(files)
    disputed = [name for name, some in seen.items() if len({s.column.type for s in some}) > 1]
    if disputed:
        find_blanks(files, disputed)
        seen = _sightings(files)
    keys = {}
    for name in dict.fromkeys(name for file in files for name in file.keys):
        stated = next((s.column.type is ColumnType.TEXT for s in seen[name]), None)
        holders = [file for file in files if name in file.keys]
        keys[name] = key = KeyColumn((f.keys[name] for f in holders), is_text.get(name, stated))
        if (kind := column_type(key.type)) and kind is not ColumnType.NULL:
            seen[name].append(_Sighting(Column(kind, key.type), holders[0]))
    columns = {name: _merged(some) for name, some in seen.items()}
    for name in shared_keys.intersection(keys):
        if all(name in file.keys for file in files):
            columns[name] = replace(columns[name], is_shared_key=True)
    _mark_case_clashes(columns, files)
    # Lists that disagree give no features.
    broken = {c.path for c in columns.values() if c.width and c.element is None and not c.is_group}
    kept = {n: c for n, c in columns.items() if c.element is None or c.path not in broken}
    return CommonColumns(kept, keys)


def find_blanks(files: Iterable[DataFile], names: Sequence[str]) -> None:
    """A column without values in a file has no say in the type. One value proves a type."""
    proven: set[tuple[str, ColumnType]] = set()
    for file in files:
        types = {n: c.type for n in names if (c := file.typed(n)) and not c.problem}
        if unproven := [name for name, kind in types.items() if (name, kind) not in proven]:
            file.find_blanks(unproven)
            proven |= {(name, types[name]) for name in unproven if name not in file.blank}


def _sightings(files: Sequence[DataFile]) -> dict[str, list[_Sighting]]:
    seen: dict[str, list[_Sighting]] = defaultdict(list)
    last = None
    for file in files:
        if last is None or file.schema is not last.schema or file.blank != last.blank:
            for name in file.schema.columns:
                some = seen[name]
                column = file.typed(name)
                if column and all(column != earlier.column for earlier in some):
                    some.append(_Sighting(column, file))
        for name in file.keys:
            seen.setdefault(name, [])
        last = file
    return seen


def _merged(sightings: list[_Sighting]) -> Column:
    # Lists without values have no length, and so no say either.
    sized = [s for s in sightings if s.column.problem != NO_LISTS]
    if not (sightings := sized or sightings):
        return NO_VALUES
    (known, first), *others = sightings
    for new, file in others:
        here = repr(first.location.name)
        there = repr(file.location.name)
        if unusable := next((c for c in (known, new) if c.problem and not c.is_group), None):
            return replace(unusable, path=known.path or new.path, width=known.width or new.width)
        if known.is_group != new.is_group or (known.is_group and known.width != new.width):
            clash = f"it is {_shape(known)} in {here} but {_shape(new)} in {there}"
            is_stated = not any(is_plain_list(column.arrow_type) for column in (known, new))
            return replace(known, problem=clash, conflicting=is_stated, is_group=False)
        if new.type is known.type:
            continue
        if not {known.type, new.type} <= NUMERIC_TYPES:
            clash = f"it is {known.type} in {here} but {new.type} in {there}"
            return replace(known, problem=clash, conflicting=True)
        known = replace(known, type=ColumnType.FLOAT)
    return known


def _shape(column: Column) -> str:
    if not column.is_group:
        return column.type
    return f"a list of {column.width:,}" if column.width else "a struct"


def _mark_case_clashes(columns: dict[str, Column], files: Sequence[DataFile]) -> None:
    """`a` here and `A` there are one column to some engines, and two to others."""
    spellings = defaultdict(list)
    for name in columns:
        spellings[name.lower()].append(name)
    for names in (names for names in spellings.values() if len(names) > 1):
        held = [[n for n in names if n in f.schema.columns or n in f.keys] for f in files]
        if all(len(some) < 2 for some in held):
            first, second = (files[held.index([name])].location.name for name in names[:2])
            clash = f"it is spelled {names[0]!r} in {first!r} but {names[1]!r} in {second!r}"
            for name in names:
                columns[name] = replace(columns[name], problem=clash, conflicting=True)
