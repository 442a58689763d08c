"""One Parquet file, as a fragment of a source."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import groupby

import numpy as np
import pyarrow as pa

from ...arrays import Array
from ...errors import InputError
from ...fs.paths import AnyPath
from ...runtime.thread_pool import end_if_stopped
from ..columns import Column
from ..convert import to_floats
from ..fragment import UNLIMITED, ColumnSize, Fragment
from ..nested import flatten, piece_rows
from ..partitions import KeyColumn, Keys
from .readers import FOOTER_GROWTH, Opener, OpenFile, Version, version_of
from .text_plans import Leaves, TextPlan, TextPlanner, stored_path

_PROBE_ROWS = 4096
# Spark's last 6,700 years overflow as it writes them, and pyarrow then reads them this far out.
_INT96_SLIP = (2**32 * 86_400_000_000 + 2**64 // 1000) % 2**64
_INT96_SLIPPED = -7 * 10**18


@dataclass
class FileColumns:
    """The columns of a file. Consecutive files that agree share one of these."""

    columns: dict[str, Column]
    int96: set[str]  # The timestamps in that legacy type.
    leaves: Leaves


@dataclass(eq=False)
class ParquetFragment(Fragment):
    """A Parquet file whose footer has been read.

    Attributes:
        version: What identified the file's content before its footer was read.
        own: The columns that the file holds.
        keys: The partition keys on its path, but for those that it has a column for.
        key_columns: The types of all the table's partition keys, by name.
        blank: The columns that were found to have no values.
    """

    file: AnyPath = field()
    row_group_starts: Array = field()
    version: Version
    opener: Opener
    own: FileColumns
    footer_bytes: int
    keys: Keys
    key_columns: Mapping[str, KeyColumn] = field(default_factory=dict)
    blank: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        self.rows = int(self.row_group_starts[-1])

    def has(self, name: str) -> bool:
        """Return whether the file has a column or a partition key of that name."""
        return name in self.own.columns or name in self.keys

    def typed(self, name: str) -> Column | None:
        """Return the file's own column, unless it lacks one or that has no values, or no type."""
        column = self.own.columns.get(name)
        is_untyped = column is None or name in self.blank or pa.types.is_null(column.arrow_type)
        return None if is_untyped else column

    def read(
        self, columns: Mapping[str, Column], batch_rows: int, rows: range, text_room: int
    ) -> Iterator[pa.RecordBatch]:
        keys = {name: text for name in columns if (text := self.keys.get(name)) is not None}
        for batch in self._read_own(self._own_among(columns), batch_rows, rows, text_room):
            for name, text in keys.items():
                batch = batch.append_column(name, self.key_columns[name].repeat(text, len(batch)))
            yield batch

    def column_sizes(
        self, columns: Mapping[str, Column], is_thorough: bool
    ) -> dict[str, ColumnSize]:
        with self._open() as opened:
            sizes = self._planner(opened).column_sizes(self._own_among(columns), is_thorough)
        for name in columns.keys() & self.keys:
            sizes[name] = ColumnSize(value_bytes=8 + len((self.keys[name] or "").encode()))
        return sizes

    def shared_reader_bytes(self) -> int:
        return FOOTER_GROWTH * self.footer_bytes

    def find_blanks(self, names: Sequence[str]) -> None:
        """Add to `blank` those of the columns that have no values.

        Each is read up to its first value, since the footer would not count NaN as missing.
        """
        every_row = range(self.rows or 0)
        for name in names:
            column = {name: self.own.columns[name]}
            batches = self._read_own(column, _PROBE_ROWS, every_row, UNLIMITED)
            if not any(_has_value(batch.column(name)) for batch in batches):
                self.blank.add(name)

    def _own_among(self, columns: Mapping[str, Column]) -> dict[str, Column]:
        return {name: column for name in columns if (column := self.typed(name))}

    def _planner(self, opened: OpenFile) -> TextPlanner:
        return TextPlanner(self.file, self.opener, opened, self.own.leaves)

    def _read_own(
        self, columns: dict[str, Column], batch_rows: int, rows: range, text_room: int
    ) -> Iterator[pa.RecordBatch]:
        """Yield some of the file's own columns, with each run of row groups read by its plan."""
        starts = self.row_group_starts
        groups = np.flatnonzero((starts[1:] > rows.start) & (starts[:-1] < rows.stop)).tolist()
        batch_rows = piece_rows(columns.values(), batch_rows)
        plans = dict.fromkeys(groups, TextPlan(frozenset(), batch_rows))
        varying = {name: column for name, column in columns.items() if column.varies}
        if varying:
            with self._open() as opened:
                planner = self._planner(opened)
                plans = {
                    group: planner.plan(group, varying, batch_rows, text_room) for group in groups
                }
        for plan, alike in groupby(groups, plans.__getitem__):
            yield from self._read_groups(columns, list(alike), plan, rows)

    def _read_groups(
        self, columns: dict[str, Column], groups: list[int], plan: TextPlan, rows: range
    ) -> Iterator[pa.RecordBatch]:
        """Yield those of `rows` that are in some consecutive row groups."""
        paths = list(dict.fromkeys(stored_path(name, column) for name, column in columns.items()))
        row = int(self.row_group_starts[groups[0]])
        with self._open(plan.written_out) as opened:
            for batch in opened.reader.iter_batches(
                plan.batch_rows, groups, paths, use_threads=False
            ):
                end_if_stopped()
                first = max(rows.start, row)
                last = min(rows.stop, row + batch.num_rows)
                if first < last:
                    yield self._converted(batch.slice(first - row, last - first), columns)
                row += batch.num_rows
                if row >= rows.stop:
                    return
        if row != self.row_group_starts[groups[-1] + 1]:
            raise InputError(f"{self.file.name!r} does not hold the rows that its footer lists.")

    @contextmanager
    def _open(self, written_out: frozenset[str] = frozenset()) -> Iterator[OpenFile]:
        """Lend a reader that gives text as dictionaries, but for the columns `written_out`.

        Columns are read at different times, and must all come from one version of the file. That
        is checked afterwards, which also covers a change in the middle of the read.
        """
        codable = self.own.leaves.codable
        try:
            with self.opener.open(
                self.file, codable - written_out if written_out else codable
            ) as opened:
                yield opened
        except Exception:
            self._require_unchanged()  # A change would explain any other failure.
            raise
        self._require_unchanged()

    def _require_unchanged(self) -> None:
        if version_of(self.file) != self.version:
            raise InputError(
                f"{self.file.name!r} changed while it was being read. "
                "Run this again once its writer has finished."
            )

    def _converted(self, batch: pa.RecordBatch, columns: dict[str, Column]) -> pa.RecordBatch:
        """Take the parts of structs and lists out, and mend legacy timestamps."""
        if any(column.path for column in columns.values()):
            batch = flatten(batch, columns, repr(self.file.name))
        for name in self.own.int96.intersection(columns):
            index = batch.schema.get_field_index(name)
            batch = batch.set_column(index, name, _mended_int96(batch.column(index)))
        return batch


def _has_value(array: pa.Array) -> bool:
    if pa.types.is_floating(array.type):
        return not np.isnan(to_floats(array)).all()
    return bool(array.null_count < len(array))


def _mended_int96(moments: pa.Array) -> pa.Array:
    validity, data = moments.buffers()
    counts = np.frombuffer(data, np.int64, moments.offset + len(moments))
    mended = pa.py_buffer(np.where(counts < _INT96_SLIPPED, counts - _INT96_SLIP, counts))
    return pa.Array.from_buffers(moments.type, len(moments), [validity, mended], -1, moments.offset)
