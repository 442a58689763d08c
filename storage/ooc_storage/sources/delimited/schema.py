"""One schema for CSV files, whose columns are matched by name and typed by all their cells."""

import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import pyarrow as pa

from ...errors import InputError, listing
from ...format.manifest import FeatureKind
from ..columns import NO_VALUES, Column
from ..convert import ColumnType, column_type
from ..partitions import KeyColumn
from ..schema import Schema
from .copying import UNNAMED_INDEX, Copier
from .fragment import DelimitedFragment
from .inference import decimal_marks, infer_column, odd_value
from .spellings import one_cell

log = logging.getLogger("ooc_boost")


class DelimitedSchema(Schema):
    """The columns and partition keys of the `files` that `copier` has parsed.

    `shared_keys` are the keys whose value the user's own path has fixed.
    """

    def __init__(
        self,
        files: Sequence[DelimitedFragment],
        copier: Copier,
        shared_keys: set[str],
        description: str,
    ) -> None:
        self._files = files
        self._shared_keys = shared_keys
        self._surveys = copier.surveys
        self._keys: dict[str, KeyColumn] = {}
        for file in files:
            file.key_columns = self._keys
            # A key that other files have as a column is typed together with their cells.
            for name, text in file.keys.items():
                if name in self._surveys and text is not None:
                    self._surveys[name].add(one_cell(text), file.file.name, rows_before=0)
        self._marks = decimal_marks(self._surveys.values(), copier.delimiters)

        # Most files share their header, and so only these few need be asked what they have.
        self._unlike = list({(id(file.positions), *file.keys): file for file in files}.values())
        names = dict.fromkeys(
            name for file in self._unlike for name in (*file.positions, *file.keys)
        )
        self._clashes = _case_clashes(names, self._unlike)
        for name, file_name in copier.repeated.items():
            self._clashes[name] = f"several columns of {file_name!r} have that name"
        super().__init__({name: self._column(name, is_text=None) for name in names}, description)
        self._announce_odd_values()

    def expect_text(self, is_text: Mapping[str, bool]) -> None:
        for name in self.columns.keys() & is_text:
            self.columns[name] = self._column(name, is_text[name])

    def match(self, features: Mapping[str, FeatureKind], texts: Collection[str]) -> None:
        for name, kind in features.items():
            survey = self._surveys.get(name)
            if kind is not FeatureKind.CATEGORY and survey and (odd := odd_value(survey)):
                raise InputError(
                    f"The feature {name!r} is known as a {kind}, but has {odd}. "
                    "Correct such cells, or empty them."
                )
        super().match(features, texts)

    def common_type(self, name: str) -> pa.DataType:
        if name in self.columns and self.columns[name].problem:
            self.expect_text({name: True})  # An ambiguous date or number can still be copied.
        return super().common_type(name)

    def lacking(self, name: str) -> str | None:
        files = (file for file in self._files if file.rows and not file.has(name))
        return next((file.file.name for file in files), None)

    def announce_gaps(self, names: Sequence[str]) -> None:
        gaps = [name for name in names if not all(file.has(name) for file in self._unlike)]
        if gaps:
            log.warning("Some files lack %s: the values count as missing there.", listing(gaps))

    def _column(self, name: str, is_text: bool | None) -> Column:
        if name in self._surveys:
            column = infer_column(self._surveys[name], self._marks, is_text)
        elif any(name in file.keys for file in self._unlike):
            column = self._key_column(name, is_text)
        else:
            column = NO_VALUES  # The table has a header, and no rows.
        if name in self._clashes:
            return replace(column, problem=self._clashes[name], conflicting=True)
        return replace(column, is_index=name == UNNAMED_INDEX)

    def _key_column(self, name: str, is_text: bool | None) -> Column:
        values = [file.keys[name] for file in self._files if name in file.keys]
        key = KeyColumn(values, is_text)
        self._keys[name] = key
        is_shared = name in self._shared_keys and len(values) == len(self._files)
        return Column(column_type(key.type) or ColumnType.NULL, key.type, is_shared_key=is_shared)

    def _announce_odd_values(self) -> None:
        for name, survey in self._surveys.items():
            if not survey.is_mostly_text and (odd := odd_value(survey)):
                log.warning("Column %r is read as text, because of %s.", name, odd)


def _case_clashes(names: Collection[str], files: Sequence[DelimitedFragment]) -> dict[str, str]:
    """Describe each `a` that another file spells `A`. A file that has both shows they are two."""
    first_spellings: dict[str, str] = {}
    clashes: dict[str, str] = {}
    for name in names:
        first = first_spellings.setdefault(name.lower(), name)
        if first == name or any(file.has(first) and file.has(name) for file in files):
            continue
        here, there = (next(f.file.name for f in files if f.has(each)) for each in (first, name))
        clash = f"it is spelled {first!r} in {here!r} but {name!r} in {there!r}"
        clashes |= {first: clash, name: clash}
    return clashes
