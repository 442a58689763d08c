"""A table with the Arrow stream protocol as a source, and what other tables in memory share."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import islice
from typing import Any

import pyarrow as pa

from ...errors import InputError
from ..base import Source
from ..columns import Column, FieldPath, describe_columns
from ..fragment import ColumnSize, Fragment
from ..nested import common_width, field_at, flatten, piece_rows
from ..schema import Schema


class TableFragment(Fragment):
    """A table in this process, whose batches have whole top-level columns."""

    description: str  # For messages.

    @abstractmethod
    def sample(self, name: str) -> pa.RecordBatch:
        """Return some rows that have the top-level column."""

    def width_of(self, path: FieldPath) -> int | None:
        """Return the length of the lists at `path`, as a `WidthOf` does."""
        return common_width(field_at(self.sample(path[0]), path))

    def column_sizes(
        self, columns: Mapping[str, Column], is_thorough: bool
    ) -> dict[str, ColumnSize]:
        sizes = {}
        for name, column in columns.items():
            if not column.varies:
                continue
            path = column.path or (name,)
            values = field_at(self.sample(path[0]), path)
            if values is None:
                continue
            if pa.types.is_dictionary(values.type):
                dictionary = values.dictionary
                sizes[name] = ColumnSize(
                    value_bytes=dictionary.nbytes / max(1, len(dictionary)),
                    dictionary_bytes=dictionary.nbytes,
                    dictionary_rows=self.rows or len(values),
                )
            else:
                sizes[name] = ColumnSize(value_bytes=values.nbytes / max(1, len(values)))
        return sizes

    def _flattened(
        self, batch: pa.RecordBatch, columns: Mapping[str, Column]
    ) -> Iterator[pa.RecordBatch]:
        """Yield the `columns` of a batch, with the parts of its structs and lists taken out."""
        size = piece_rows(columns.values(), len(batch) or 1)
        for start in range(0, len(batch), size):
            yield flatten(batch.slice(start, size), columns, self.description)


def table_source(fragment: TableFragment, schema: pa.Schema, problems: Mapping[str, str]) -> Source:
    """Return the source of one table. `problems` says why some columns cannot be converted."""
    columns = describe_columns(schema, fragment.width_of)
    for name, problem in problems.items():
        columns[name] = replace(columns[name], problem=problem)
    return Source(Schema(columns, fragment.description), [fragment])


def stream_source(stream: Any) -> Source:
    """Open anything that has the Arrow stream protocol. It can be read once, from start to end."""
    fragment = _StreamFragment(stream)
    return table_source(fragment, fragment.arrow_schema, problems={})


class _StreamFragment(TableFragment):
    rows = None

    def __init__(self, stream: Any) -> None:
        self.description = f"the {type(stream).__name__}"
        try:
            self._reader = pa.RecordBatchReader.from_stream(stream)
        except (pa.ArrowException, TypeError, ValueError) as error:
            raise InputError(
                f"Cannot read {self.description} as an Arrow table: {error}"
            ) from error
        self.arrow_schema = self._reader.schema
        self._peeked: list[pa.RecordBatch] = []  # The first batch, once it has been a sample.

    def sample(self, name: str) -> pa.RecordBatch:
        if not self._peeked:
            self._peeked = list(islice(self._batches(), 1))
        if self._peeked:
            return self._peeked[0]
        no_rows = [pa.nulls(0, field.type) for field in self.arrow_schema]
        return pa.record_batch(no_rows, self.arrow_schema)

    def read(
        self, columns: Mapping[str, Column], batch_rows: int, rows: range, text_room: int
    ) -> Iterator[pa.RecordBatch]:
        if self._peeked:
            yield from self._flattened(self._peeked.pop(), columns)
        for batch in self._batches():
            yield from self._flattened(batch, columns)

    def _batches(self) -> Iterator[pa.RecordBatch]:
        try:
            yield from filter(len, self._reader)
        except (OSError, pa.ArrowException) as error:
            raise InputError(f"Reading {self.description} failed: {error}") from error
