"""One CSV file, as a fragment of a source."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from ...arrays import Array, ceil_div
from ...errors import InputError
from ...fs.paths import AnyPath
from ...runtime.thread_pool import end_if_stopped
from ..columns import Column
from ..convert import ColumnType
from ..fragment import ColumnSize, Fragment
from ..parquet.readers import Version, version_of
from ..partitions import KeyColumn, Keys
from .cell_file import CellFile
from .spellings import one_cell, parse_cells
from .survey import ColumnSurvey

# A column's piece is held as stored and decompressed, beside the last one.
_PIECE_COPIES = 3


@dataclass(eq=False)
class DelimitedFragment(Fragment):
    """A CSV file whose cells have been copied to scratch.

    Attributes:
        row_group_starts: The first row of each piece, followed by `rows`.
        version: What identified the file's content before it was parsed.
        cell_file: Where the cells are.
        piece_positions: The position of each piece in `cell_file`.
        positions: The position of each of its columns in a piece, by name.
        keys: The partition keys on its path, but for those that it has a column for.
        surveys: What was seen of each column in all the table's files, by name.
        key_columns: The types of the table's partition keys that no file has a column for.
    """

    file: AnyPath = field()
    row_group_starts: Array = field()
    version: Version
    cell_file: CellFile
    piece_positions: list[int]
    positions: Mapping[str, int]
    keys: Keys
    surveys: Mapping[str, ColumnSurvey]
    key_columns: Mapping[str, KeyColumn] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.rows = int(self.row_group_starts[-1])

    def has(self, name: str) -> bool:
        """Return whether the file has a column or a partition key of that name."""
        return name in self.positions or name in self.keys

    def cells(self, name: str, piece: int) -> pa.Array:
        """Return the text of one of the file's own columns in a piece."""
        return self.cell_file.read(self.piece_positions[piece], self.positions[name])

    def read(
        self, columns: Mapping[str, Column], batch_rows: int, rows: range, text_room: int
    ) -> Iterator[pa.RecordBatch]:
        # The cells are safe in scratch, but a store's record of the file must match them.
        require_unchanged(self.file, self.version)
        typed = {name: each for name, each in columns.items() if each.type is not ColumnType.NULL}
        keys = {name: text for name in typed if (text := self.keys.get(name)) is not None}
        starts = self.row_group_starts
        pieces = np.flatnonzero((starts[1:] > rows.start) & (starts[:-1] < rows.stop)).tolist()
        for piece in pieces:
            start, stop = starts[piece : piece + 2].tolist()
            cells = {name: self.cells(name, piece) for name in typed if name in self.positions}
            wanted = range(max(rows.start, start) - start, min(rows.stop, stop) - start)
            for first in wanted[::batch_rows]:
                end_if_stopped()
                count = min(batch_rows, wanted.stop - first)
                arrays = {}
                for name, texts in cells.items():
                    arrays[name] = _values(texts.slice(first, count), typed[name])
                for name, text in keys.items():
                    arrays[name] = self._key_values(name, text, typed[name], count)
                yield _batch(arrays, count)

    def column_sizes(
        self, columns: Mapping[str, Column], is_thorough: bool
    ) -> dict[str, ColumnSize]:
        """Return the sizes over the whole table, so that no file's reader exceeds its plan."""
        sizes = {}
        for name in columns:
            if survey := self.surveys.get(name):
                sizes[name] = ColumnSize(
                    reader_bytes=_PIECE_COPIES * survey.largest_piece_bytes,
                    value_bytes=survey.text_bytes / survey.rows,
                    dictionary_bytes=ceil_div(survey.distinct_bytes, survey.pieces),
                    dictionary_rows=ceil_div(survey.rows, survey.pieces),
                )
            elif name in self.keys:
                sizes[name] = ColumnSize(value_bytes=8 + len((self.keys[name] or "").encode()))
        return sizes

    def _key_values(self, name: str, text: str, column: Column, count: int) -> pa.Array:
        if name in self.key_columns:
            return self.key_columns[name].repeat(text, count)
        return _values(pa.repeat(one_cell(text)[0], count), column)


def require_unchanged(file: AnyPath, version: Version | None = None) -> None:
    """Raise `InputError` if the file differs from when it was listed, or from `version`."""
    now = file.looked_up()
    is_as_listed = now.exists and now.size == file.size and now.has_time(file.modified_ns)
    if not is_as_listed or (version is not None and version_of(file) != version):
        raise InputError(
            f"{file.name!r} changed while it was being read. "
            "Run this again once its writer has finished."
        )


def _values(cells: pa.Array, column: Column) -> pa.Array:
    if column.type is ColumnType.TEXT:
        return cells.dictionary_encode()  # The plans count a value that repeats only once.
    return parse_cells(cells, column.arrow_type)


def _batch(arrays: Mapping[str, pa.Array], count: int) -> pa.RecordBatch:
    """Make a batch that has `count` rows even if it has no columns."""
    if arrays:
        return pa.RecordBatch.from_arrays(list(arrays.values()), names=list(arrays))
    return pa.RecordBatch.from_arrays([pa.nulls(count)], names=[""]).select([])
