"""Parquet files as one table: footers first, columns matched by name, and then the rows."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

import pyarrow as pa

from ..errors import InputError, listing
from ..sizes import MIB
from .base import Source
from .columns import NO_VALUES
from .convert import ColumnType
from .drift import common_columns, find_blanks
from .lengths import joined, longest_run, mean_length, watch
from .listing import Listing
from .nested import LIST_READER_BYTES, piece_rows
from .parquet_file import FooterReader, buffer_bytes
from .partitions import shared_keys

log = logging.getLogger("ooc_boost")

# An open column holds a page as stored, the page decoded, and its dictionary.
_OPEN_COLUMN_BYTES = 3 * MIB
# A parsed footer is this many times its size on disk.
_FOOTER_GROWTH = 10
_SAMPLE_ROWS = 256
# Text is decoded in pieces, so that a surprise shows while it fits. They are as long as the spare
# memory allows for values of 8 KiB, which decoding holds three times.
_FEWEST_PIECE_ROWS = 1024
_SURPRISE_ROW_BYTES = 24 << 10
_PIECE_BYTES = 8 * MIB
# The plans' allowance for copies covers text this much longer than its estimate.
_LENGTH_TOLERANCE = 1.25


class ParquetSource(Source):
    seekable = True

    def __init__(self, found: Listing) -> None:
        self.locations = found.files
        self.description = found.description
        self._listing = found
        footers = FooterReader()
        files = [footers.read(location) for location in found.files]
        self.rows = footers.rows
        self._files = [file for file in files if file.group_rows.any()]
        # A file without rows has no say in the schema, unless there is nothing else.
        self._described = self._files or files[-1:]
        self._shared_keys = shared_keys(found.roots)
        self.columns, self._keys = common_columns(self._described, self._shared_keys, {})
        self.longest_row_group = max((int(f.group_rows.max()) for f in self._files), default=0)
        self._buffer_bytes = max(map(buffer_bytes, found.files))
        # A single file's footer is kept, and so is part of the memory already in use.
        largest = max(file.footer_bytes for file in files)
        self._footer_bytes = 2 * _FOOTER_GROWTH * largest * (len(files) > 1)
        self._lengths: dict[str, float] = {}
        self._measured: set[tuple[str, int]] = set()
        counts = f"{self.rows:,} rows in {len(files):,} file" + "s" * (len(files) > 1)
        log.info("Found %s: %s.", counts, self.description)

    def would_read(self, file: str) -> bool:
        return self._listing.would_list(file)

    def expect_text(self, is_text: Mapping[str, bool]) -> None:
        if not self._keys.keys().isdisjoint(is_text):
            columns, keys = common_columns(self._described, self._shared_keys, is_text)
            for name in keys.keys() & is_text:
                self.columns[name] = columns[name]
                self._keys[name] = keys[name]

    def forget_type_if_blank(self, name: str) -> None:
        find_blanks(self._files, [name])
        if name not in self._keys and not any(file.typed(name) for file in self._files):
            self.columns[name] = NO_VALUES

    def lacking(self, name: str) -> str | None:
        files = (f for f in self._files if name not in f.schema.columns and name not in f.keys)
        return next((file.location.name for file in files), None)

    def announce_gaps(self, names: Sequence[str]) -> None:
        forms = {(id(file.schema), *file.keys): file for file in self._files}.values()
        gaps = {n for f in forms for n in names if n not in f.schema.columns and n not in f.keys}
        if gaps:
            shown = listing(name for name in names if name in gaps)
            log.warning("Some files lack %s: the values count as missing there.", shown)

    def batches(
        self, names: Sequence[str], batch_rows: int, rows: range | None = None
    ) -> Iterator[pa.RecordBatch]:
        varying = [name for name in names if self.columns[name].varies]
        watched = [name for name in varying if (name, batch_rows) not in self._measured]
        planned = batch_rows * sum(map(self.value_length, watched))
        allowed = _LENGTH_TOLERANCE * planned + self.headroom.excess_bytes + MIB
        size = piece_rows(
            map(self.columns.__getitem__, names), self._piece_rows(varying, batch_rows)
        )
        pieces = self._read(names, size, rows)
        pieces = watch(pieces, watched, batch_rows, rows.start if rows else 0, allowed)
        joined_rows = min(batch_rows, _PIECE_BYTES // max(1, self.row_bytes(names)))
        return joined(pieces, joined_rows // size)

    def _piece_rows(self, varying: Sequence[str], batch_rows: int) -> int:
        # Every piece of a dictionary column would carry a copy of the dictionary.
        if not varying or any(pa.types.is_dictionary(self.columns[n].arrow_type) for n in varying):
            return batch_rows
        safe = max(_FEWEST_PIECE_ROWS, self.headroom.spare_bytes / _SURPRISE_ROW_BYTES)
        return int(min(batch_rows, safe, 1 + _PIECE_BYTES // self.row_bytes(varying)))

    def _read(
        self, names: Sequence[str], batch_rows: int, rows: range | None
    ) -> Iterator[pa.RecordBatch]:
        wanted = range(self.rows or 0) if rows is None else rows
        keys = [name for name in dict.fromkeys(names) if name in self._keys]
        for file in self._files:
            if file.group_starts[-1] <= wanted.start or file.group_starts[0] >= wanted.stop:
                continue
            for batch in file.read(names, batch_rows, wanted):
                for name in keys:
                    if (text := file.keys.get(name)) is not None:
                        batch = batch.append_column(name, self._keys[name].repeat(text, len(batch)))
                yield batch

    def common_type(self, name: str) -> pa.DataType:
        first = super().common_type(name)
        types = {column.arrow_type for file in self._files if (column := file.typed(name))}
        types |= {self._keys[name].type} if name in self._keys else set()
        if len(types) <= 1:
            return first
        if self.columns[name].type is ColumnType.TEXT:
            return pa.large_string()
        try:
            schemas = [pa.schema({name: data_type}) for data_type in types]
            return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
        except pa.ArrowException as error:
            raise InputError(f"Column {name!r} cannot be kept: {error}") from error

    def rows_skipped_to_reach(self, row: int) -> int:
        starts = next(file for file in self._files if row < file.group_starts[-1]).group_starts
        return row - int(starts[starts <= row][-1])

    def reader_bytes(self, names: Sequence[str]) -> int:
        total = self._footer_bytes
        has_lists = False
        for name, *_ in self.read_together(names):
            column = self.columns[name]
            values = self.longest_row_group * (1 if column.element is None else column.width)
            whole = 3 * values * self.row_bytes([name])
            total += self._buffer_bytes + min(self._open_column_bytes, whole)
            has_lists |= column.element is not None
        return total + LIST_READER_BYTES * has_lists

    def value_length(self, name: str) -> float:
        if name not in self._lengths:
            # Text is nearly always wanted, and the rest only if it is kept.
            texts = [
                n for n, c in self.columns.items() if c.type is ColumnType.TEXT and not c.problem
            ]
            self._lengths |= self._sample_lengths(texts if name in texts else [name])
        return self._lengths[name]

    def measure_lengths(self, names: Sequence[str], batch_rows: int) -> None:
        for name in filter(lambda name: self.columns[name].varies, names):
            pieces = self._read([name], self._piece_rows([name], batch_rows), None)
            mean = longest_run(pieces, name, batch_rows) / min(batch_rows, self.rows or 1)
            self._lengths[name] = max(self.value_length(name), mean)
            self._measured.add((name, batch_rows))

    def _sample_lengths(self, names: Sequence[str]) -> dict[str, float]:
        """Footers give the size of plainly stored text, and a sample that of the rest."""
        lengths = dict.fromkeys(names, 0.0)
        for name in self._keys.keys() & names:
            lengths[name] = 8 + max(len((f.keys.get(name) or "").encode()) for f in self._files)
        for file in self._files[:: max(1, len(self._files) // 4)]:
            with file.open() as opened:
                group = opened.metadata.row_group(int(file.group_rows.argmax()))
                chunks = map(group.column, range(group.num_columns))
                stored = {c.path_in_schema: c.total_uncompressed_size for c in chunks}
                for name in filter(file.typed, names):
                    sample = next(file.pieces(opened, name, _SAMPLE_ROWS))
                    by_footer = stored.get(name, 0) / group.num_rows
                    lengths[name] = max(lengths[name], by_footer, mean_length(sample))
        return lengths

    @cached_property
    def _open_column_bytes(self) -> int:
        """Some writers make one page of a whole row group, so the largest column is tried."""
        if self.longest_row_group * 8 <= _OPEN_COLUMN_BYTES:
            return _OPEN_COLUMN_BYTES
        file = max(self._files, key=lambda file: file.group_rows.max())
        with file.open() as opened:
            index = int(file.group_rows.argmax())
            group = opened.metadata.row_group(index)
            largest = max(
                map(group.column, range(group.num_columns)), key=lambda c: c.total_uncompressed_size
            )
            before = pa.total_allocated_bytes()
            reader = opened.iter_batches(1, [index], [largest.path_in_schema], use_threads=False)
            next(reader)
            return max(_OPEN_COLUMN_BYTES, int(pa.total_allocated_bytes() - before))
