"""One data file of a table, as a fragment: its live rows, under the table's present schema."""

from bisect import bisect_left
from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...arrays import wrap_numbers
from ...errors import InputError
from ...fs.paths import AnyPath
from ...sizes import MIB
from ..columns import NO_LISTS, Column, FieldPath
from ..fragment import ColumnSize, Fragment
from ..parquet.fragment import ParquetFragment
from .deletes import Deletes, LastDeletedRows
from .fields import Origin
from .values import conformed, repeated

# A bitmap of deleted rows is held as it is stored, as it is decoded, and joined with others.
_BITMAP_COPIES = 3
_DELETE_READER_BYTES = 4 * MIB  # The pages and a batch of a delete file.


class TableFragment(Fragment):
    """The rows of a Parquet file that its table has not deleted. Row numbers count only those.

    Args:
        stored: The file as it is.
        origins: Where each of the table's columns and struct fields comes from, by its path.
        deletes: Where the file's deleted rows are listed.
        last_deleted: Shared by all the table's fragments, so that only one keeps its deleted rows.
    """

    file: AnyPath

    def __init__(
        self,
        stored: ParquetFragment,
        origins: Mapping[FieldPath, Origin],
        deletes: tuple[Deletes, ...],
        last_deleted: LastDeletedRows,
    ) -> None:
        self.file = stored.file
        self._stored = stored
        self._origins = origins
        self._deletes = deletes
        self._last_deleted = last_deleted
        self._stored_rows = int(stored.row_group_starts[-1])

        deleted = last_deleted.of(deletes)
        if deleted.end > self._stored_rows:
            raise InputError(
                f"{self.file.name!r} has {self._stored_rows:,} rows, "
                f"but its table deletes the row at position {deleted.end - 1:,}."
            )
        starts = [deleted.live_before(start) for start in stored.row_group_starts.tolist()]
        self.row_group_starts = np.array(starts, np.int64)
        self.rows = starts[-1]

    def list_width(self, path: FieldPath) -> int | None:
        """Return the length of the lists at `path`, as a `WidthOf` does."""
        origin = self._origins[path]
        if not origin.is_stored:
            return 0
        column = self._stored.own.columns[".".join(origin.stored_path)]
        if column.width:
            return column.width
        return 0 if column.problem == NO_LISTS else None

    def read(
        self, columns: Mapping[str, Column], batch_rows: int, rows: range, text_room: int
    ) -> Iterator[pa.RecordBatch]:
        columns = self._in_table(columns)
        deleted = self._last_deleted.of(self._deletes)
        positions = range(self._stored_rows + 1)
        # The first row is the one after which `rows.start + 1` rows are live.
        start = bisect_left(positions, rows.start + 1, key=deleted.live_before) - 1
        stop = bisect_left(positions, rows.stop, key=deleted.live_before)
        stored_names = self._stored_names(columns)
        stored_columns = self._stored_columns(stored_names)
        for batch in self._stored.read(stored_columns, batch_rows, range(start, stop), text_room):
            live = deleted.live_among(range(start, start + batch.num_rows))
            start += batch.num_rows
            if not len(live):
                continue
            if len(live) < batch.num_rows:
                batch = _taken(batch, wrap_numbers(live))
            yield self._as_in_table(batch, columns, stored_names)

    def column_sizes(
        self, columns: Mapping[str, Column], is_thorough: bool
    ) -> dict[str, ColumnSize]:
        columns = self._in_table(columns)
        stored_names = self._stored_names(columns)
        stored_sizes = self._stored.column_sizes(self._stored_columns(stored_names), is_thorough)
        sizes = {}
        for name, column in columns.items():
            size = stored_sizes.get(stored_names.get(name, ""), ColumnSize())
            constant = self._origin_of(name, column).constant
            if constant is not None:
                size = ColumnSize(size.reader_bytes, value_bytes=constant.nbytes)
            elif size.dictionary_rows:  # Fewer rows share each dictionary than the file has.
                live_rows = size.dictionary_rows * (self.rows or 0) // self._stored_rows
                size = size._replace(dictionary_rows=max(1, live_rows))
            sizes[name] = size
        return sizes

    def shared_reader_bytes(self) -> int:
        footer_bytes = self._stored.shared_reader_bytes()
        if not self._deletes:
            return footer_bytes
        return footer_bytes + _DELETE_READER_BYTES + _BITMAP_COPIES * self._stored_rows // 8

    def _in_table(self, columns: Mapping[str, Column]) -> dict[str, Column]:
        """Leave out those that only a store knows, such as a column that has been dropped."""
        return {
            name: column
            for name, column in columns.items()
            if (column.path or (name,)) in self._origins
        }

    def _origin_of(self, name: str, column: Column) -> Origin:
        return self._origins[column.path or (name,)]

    def _stored_names(self, columns: Mapping[str, Column]) -> dict[str, str]:
        """Return the file's column that each of `columns` needs, if it needs one."""
        names = {}
        for name, column in columns.items():
            origin = self._origin_of(name, column)
            # A struct's field has its default only where the struct is not null.
            if not origin.stored_path or not (origin.is_stored or origin.constant is not None):
                continue
            stored_name = ".".join(origin.stored_path)
            if column.element is not None:
                stored_name += f".{column.element}"
            if self._stored.typed(stored_name):
                names[name] = stored_name
        return names

    def _stored_columns(self, stored_names: Mapping[str, str]) -> dict[str, Column]:
        return {name: self._stored.own.columns[name] for name in stored_names.values()}

    def _as_in_table(
        self, batch: pa.RecordBatch, columns: Mapping[str, Column], stored_names: Mapping[str, str]
    ) -> pa.RecordBatch:
        """Turn a batch of the file's own columns into one of the table's `columns`."""
        arrays = []
        for name, column in columns.items():
            origin = self._origin_of(name, column)
            if name not in stored_names:
                arrays.append(repeated(origin.constant, column.arrow_type, batch.num_rows))
                continue
            stored = batch.column(stored_names[name])
            if column.element is not None:
                arrays.append(stored)
            elif origin.is_stored:
                with self.file.errors(f"read the column {name!r} of"):
                    arrays.append(conformed(stored, origin.match))
            else:
                default = repeated(origin.constant, column.arrow_type, batch.num_rows)
                nulls = pa.nulls(batch.num_rows, column.arrow_type)
                arrays.append(pc.if_else(stored.is_valid(), default, nulls))
        return pa.RecordBatch.from_arrays(arrays, list(columns)) if arrays else batch


def _taken(batch: pa.RecordBatch, rows: pa.Array) -> pa.RecordBatch:
    """Take some rows, even of a batch without columns, or with views, which have no `take`."""
    if not batch.num_columns:
        return batch.slice(0, len(rows))
    plain = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}
    arrays = [array.cast(plain.get(array.type, array.type)).take(rows) for array in batch.columns]
    return pa.RecordBatch.from_arrays(arrays, batch.schema.names)
