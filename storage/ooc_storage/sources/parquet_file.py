"""One Parquet file: what its footer says, and its columns, read in small buffers."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ..arrays import Array, offsets_of
from ..errors import InputError
from ..fs.paths import AnyPath
from ..runtime.thread_pool import end_if_stopped
from ..sizes import MIB
from .columns import Column, FieldPath, describe_columns, is_vector
from .convert import stored_array, to_floats
from .nested import common_width, field_at, flatten, piece_rows
from .partitions import Keys, keys_of

_SAMPLED_LISTS = 64
_PROBE_ROWS = 4096
# Spark's last 6,700 years overflow as it writes them, and pyarrow then reads them this far out.
_INT96_SLIP = (2**32 * 86_400_000_000 + 2**64 // 1000) % 2**64
_INT96_SLIPPED = -7 * 10**18

Version = tuple[object, ...]


def buffer_bytes(file: AnyPath) -> int:
    """Each refill from a server is a request."""
    return MIB // 4 if file.is_local else 2 * MIB


def version_of(file: AnyPath) -> Version:
    """Differs once the file has been written or replaced, even with its size and time kept."""
    with file.errors("read", " as Parquet"):
        if file.is_local:
            found = os.stat(file.path)
            return found.st_size, found.st_mtime_ns, found.st_ctime_ns
        with file.system.open_input_file(file.path) as source:
            if tag := source.metadata().get("ETag"):
                return source.size(), tag
        found_there = file.looked_up()
        return found_there.size, found_there.modified_ns


class _OpenedFile(NamedTuple):
    location: AnyPath
    footer: pq.FileMetaData
    idle_readers: list[pq.ParquetFile]


class Opener:
    """Lends readers of a table's files, and keeps those of the last file for the next read.

    A wide file is read once for each column group, and making a reader takes time for every
    column. With a new reader each time, the whole would take the square of the columns.
    """

    def __init__(self) -> None:
        self._last: _OpenedFile | None = None

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Opener, ()

    @contextmanager
    def open(self, file: AnyPath) -> Iterator[pq.ParquetFile]:
        """Lend a reader that no other thread is using. One that has failed is not kept."""
        with file.errors("read", " as Parquet"):
            opened = self._last
            if opened is None or opened.location is not file:
                reader = _new_reader(file, footer=None)
                opened = self._last = _OpenedFile(file, reader.metadata, [])
            else:
                try:
                    reader = opened.idle_readers.pop()
                except IndexError:
                    reader = _new_reader(file, opened.footer)
            yield reader
            opened.idle_readers.append(reader)


def _new_reader(file: AnyPath, footer: pq.FileMetaData | None) -> pq.ParquetFile:
    """The file stays open until the reader is dropped."""
    try:
        # pyarrow's defaults read whole row groups ahead, which no memory limit survives.
        return pq.ParquetFile(
            file.system.open_input_file(file.path),
            metadata=footer,
            buffer_size=buffer_bytes(file),
            pre_buffer=False,
            coerce_int96_timestamp_unit="us",
            page_checksum_verification=True,
        )
    except pa.ArrowNotImplementedError as error:
        raise InputError(
            f"Cannot read {file.name!r}, since pyarrow lacks one of its types: {error}. "
            "Cast that column (an Int128 to Int64 or Float64), and write the file again."
        ) from error


@dataclass
class Schema:
    """Shared by consecutive files that agree."""

    columns: dict[str, Column]
    int96: set[str]


@dataclass
class DataFile:
    location: AnyPath
    version: Version  # From before its footer was read.
    opener: Opener
    schema: Schema
    keys: Keys  # Those that the file has no column for.
    group_starts: Array  # The row of the whole table at which each row group starts, and the end.
    footer_bytes: int
    blank: set[str] = field(default_factory=set)  # Columns that were found to have no values.

    @property
    def group_rows(self) -> Array:
        return np.diff(self.group_starts)

    @contextmanager
    def open(self) -> Iterator[pq.ParquetFile]:
        """Columns are read at different times, and must all come from one version of the file.

        It is checked afterwards, which also covers a change in the middle of the read.
        """
        try:
            with self.opener.open(self.location) as opened:
                yield opened
        except Exception:
            self._require_unchanged()  # A change would explain any other failure.
            raise
        self._require_unchanged()

    def _require_unchanged(self) -> None:
        if version_of(self.location) != self.version:
            raise InputError(
                f"{self.location.name!r} changed while it was being read. "
                "Run this again once its writer has finished."
            )

    def typed(self, name: str) -> Column | None:
        column = self.schema.columns.get(name)
        is_untyped = column is None or name in self.blank or pa.types.is_null(column.arrow_type)
        return None if is_untyped else column

    def read(self, names: Sequence[str], batch_rows: int, rows: range) -> Iterator[pa.RecordBatch]:
        """Those of the table's `rows` that are here."""
        starts = self.group_starts
        groups = np.flatnonzero((starts[1:] > rows.start) & (starts[:-1] < rows.stop))
        if not len(groups):
            return
        row = int(starts[groups[0]])
        with self.open() as opened:
            columns = {name: column for name in names if (column := self.typed(name))}
            for batch in _batches(opened, columns, batch_rows, groups.tolist()):
                first = max(rows.start, row)
                last = min(rows.stop, row + batch.num_rows)
                if first < last:
                    yield self._finished(batch.slice(first - row, last - first), columns)
                row += batch.num_rows
                if row >= rows.stop:
                    return
        if row != starts[groups[-1] + 1]:
            raise InputError(
                f"{self.location.name!r} does not hold the rows that its footer lists."
            )

    def find_blanks(self, names: Sequence[str]) -> None:
        """Reading a column ends at its first value. Footers would not count NaN."""
        with self.open() as opened:
            for name in names:
                if not any(map(_has_value, self.pieces(opened, name, _PROBE_ROWS))):
                    self.blank.add(name)

    def pieces(self, opened: pq.ParquetFile, name: str, rows: int) -> Iterator[pa.Array]:
        columns = {name: self.schema.columns[name]}
        batches = _batches(opened, columns, piece_rows(columns.values(), rows))
        return (self._finished(batch, columns).column(name) for batch in batches)

    def _finished(self, batch: pa.RecordBatch, columns: dict[str, Column]) -> pa.RecordBatch:
        if any(column.path for column in columns.values()):
            batch = flatten(batch, columns, repr(self.location.name))
        for name in self.schema.int96.intersection(columns):
            at = batch.schema.get_field_index(name)
            batch = batch.set_column(at, name, _mended_int96(batch.column(at)))
        return batch


class FooterReader:
    """Reads a table's files in order."""

    def __init__(self) -> None:
        self.rows = 0
        self._opener = Opener()
        self._schema = Schema({}, set())
        self._last: pa.Schema | None = None  # Unless its columns depend on the values too.

    def read(self, location: AnyPath) -> DataFile:
        version = version_of(location)
        with self._opener.open(location) as opened:
            footer = opened.metadata
            arrow_schema = opened.schema_arrow
            sizes = [footer.row_group(at).num_rows for at in range(footer.num_row_groups)]
            if self._last is None or not arrow_schema.equals(self._last, check_metadata=True):
                self._describe(opened, arrow_schema)
        starts = self.rows + offsets_of(sizes)
        self.rows += sum(sizes)
        keys = {k: text for k, text in keys_of(location).items() if k not in self._schema.columns}
        return DataFile(
            location=location,
            version=version,
            opener=self._opener,
            schema=self._schema,
            keys=keys,
            group_starts=starts,
            footer_bytes=footer.serialized_size,
        )

    def _describe(self, opened: pq.ParquetFile, arrow_schema: pa.Schema) -> None:
        def width_of(path: FieldPath) -> int | None:
            self._last = None
            return _sampled_width(opened, path)

        self._last = arrow_schema
        columns = describe_columns(arrow_schema, width_of)
        int96 = {leaf.path for leaf in opened.schema if leaf.physical_type == "INT96"}
        if (schema := Schema(columns, int96)) != self._schema:
            self._schema = schema


def _batches(
    opened: pq.ParquetFile, columns: dict[str, Column], rows: int, groups: list[int] | None = None
) -> Iterator[pa.RecordBatch]:
    paths = dict.fromkeys(".".join(column.path) or name for name, column in columns.items())
    for batch in opened.iter_batches(rows, groups, list(paths), use_threads=False):
        end_if_stopped()
        yield batch


def _has_value(array: pa.Array) -> bool:
    if pa.types.is_floating(array.type):
        return not np.isnan(to_floats(array)).all()
    return bool(array.null_count < len(array))


def _mended_int96(moments: pa.Array) -> pa.Array:
    validity, data = moments.buffers()
    counts = np.frombuffer(data, np.int64, moments.offset + len(moments))
    mended = pa.py_buffer(np.where(counts < _INT96_SLIPPED, counts - _INT96_SLIP, counts))
    return pa.Array.from_buffers(moments.type, len(moments), [validity, mended], -1, moments.offset)


def _sampled_width(opened: pq.ParquetFile, path: FieldPath) -> int | None:
    """By the first lists. For those of no fixed length, the footer's counts must agree too."""
    name = ".".join(path)
    footer = opened.metadata
    leaf = next(at for at, leaf in enumerate(opened.schema) if leaf.path.startswith(f"{name}."))
    groups = [footer.row_group(at) for at in range(footer.num_row_groups)]
    rows = np.array([group.num_rows for group in groups], np.int64)
    counts = np.array([_counts(group.column(leaf)) for group in groups], np.int64).reshape(-1, 2)
    values = counts[:, 0]
    nulls = counts[:, 1]
    has_values = counts[:, 1] != counts[:, 0]
    sampled = np.flatnonzero(has_values).tolist()
    for batch in opened.iter_batches(_SAMPLED_LISTS, sampled, [name], False) if sampled else ():
        lists = stored_array(field_at(batch, path))
        if (width := common_width(lists)) == 0:
            continue
        if width is None or width == 1 or is_vector(lists.type):
            return width
        # A null or empty list counts as one null value.
        short, rest = np.divmod(rows * width - values, width - 1)
        is_even = (rest == 0) & (short >= 0) & ((short <= nulls) | (nulls < 0))
        return width if is_even.all() else None
    return 0


def _counts(chunk: pq.ColumnChunkMetaData) -> tuple[int, int]:
    """Its values, and how many are null; -1 if that is not recorded."""
    is_counted = chunk.is_stats_set and chunk.statistics.has_null_count
    return chunk.num_values, chunk.statistics.null_count if is_counted else -1
