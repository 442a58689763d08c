"""Parquet files as one table: footers first, columns matched by name, read in small buffers."""

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ..arrays import Array, offsets_of
from ..errors import InputError, listing
from ..resources import PathLike
from ..sizes import MIB
from .base import Column, Source, describe_columns
from .convert import NUMERIC_TYPES, ColumnType
from .lengths import joined, longest_run, mean_length, watch
from .listing import list_files

log = logging.getLogger("ooc_boost")

_READ_BUFFER = 1 << 18
# An open column holds a page as stored, the page decoded, and its dictionary.
_OPEN_COLUMN_BYTES = 3 * MIB
# A parsed footer is this many times its size on disk.
_FOOTER_GROWTH = 10
_SAMPLE_ROWS = 256
# Text is decoded in pieces, so that a surprise shows while it fits. They are as long as the spare
# memory allows for values of 8 KiB, which decoding holds three times.
_FEWEST_PIECE_ROWS, _SURPRISE_ROW_BYTES, _PIECE_BYTES = 1024, 24 << 10, 8 * MIB
# The plans' allowance for copies covers text this much longer than its estimate.
_LENGTH_TOLERANCE = 1.25


@dataclass(frozen=True)
class _File:
    path: Path
    group_starts: Array  # The row of the whole table at which each row group starts, and the end.
    columns: dict[str, Column]


class ParquetSource(Source):
    seekable = True

    def __init__(self, paths: Sequence[PathLike]) -> None:
        self.files = list_files(paths)
        self.folders = [Path(path) for path in paths if os.path.isdir(path)]
        self.description = listing(map(str, paths), 3)
        self.columns = {}
        self.rows = 0
        self._files: list[_File] = []
        self._first_typed_in: dict[str, Path] = {}
        self._footer: tuple[Path, pq.FileMetaData] | None = None
        self._footer_bytes = 0
        self._lengths: dict[str, float] = {}
        self._measured: set[tuple[str, int]] = set()
        schema = None
        columns: dict[str, Column] = {}
        for path in self.files:
            with self._open(path) as file:
                footer = file.metadata
                self._footer_bytes = max(
                    self._footer_bytes, _FOOTER_GROWTH * footer.serialized_size
                )
                sizes = [footer.row_group(at).num_rows for at in range(footer.num_row_groups)]
                if schema is None or not file.schema_arrow.equals(schema, check_metadata=True):
                    schema = file.schema_arrow
                    described = describe_columns(schema)
                    columns = columns if described == columns else described
            if sum(sizes):
                if not self._files or columns is not self._files[-1].columns:
                    self._unify(path, columns)
                self._files.append(_File(path, self.rows + offsets_of(sizes), columns))
                self.rows += sum(sizes)
                self.longest_row_group = max(self.longest_row_group, *sizes)
        # A file without rows has no say in the schema, unless there is nothing else.
        self.columns = self.columns or columns

    def _unify(self, path: Path, columns: dict[str, Column]) -> None:
        for name, new in columns.items():
            known = self.columns.get(name)
            if known is not None and known.problem:
                continue
            if known is None or new.problem or known.type is ColumnType.NULL:
                self.columns[name] = new
                self._first_typed_in[name] = path
            elif new.type in (known.type, ColumnType.NULL):
                continue
            elif {known.type, new.type} <= NUMERIC_TYPES:
                self.columns[name] = replace(known, type=ColumnType.FLOAT)
            else:
                first = str(self._first_typed_in[name])
                clash = f"it is {known.type} in {first!r} but {new.type} in {str(path)!r}"
                self.columns[name] = replace(known, problem=clash, conflicting=True)

    def batches(
        self, names: Sequence[str], batch_rows: int, rows: range | None = None
    ) -> Iterator[pa.RecordBatch]:
        varying = [name for name in names if self.columns[name].varies]
        watched = [name for name in varying if (name, batch_rows) not in self._measured]
        planned = batch_rows * sum(map(self.value_length, watched))
        allowed = _LENGTH_TOLERANCE * planned + self.headroom.excess_bytes + MIB
        piece_rows = self._piece_rows(varying, batch_rows)
        pieces = self._read(names, piece_rows, rows)
        pieces = watch(pieces, watched, batch_rows, rows.start if rows else 0, allowed)
        joined_rows = min(batch_rows, _PIECE_BYTES // max(1, self.row_bytes(names)))
        return joined(pieces, joined_rows // piece_rows)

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
        for file in self._files:
            starts = file.group_starts
            groups = np.flatnonzero((starts[1:] > wanted.start) & (starts[:-1] < wanted.stop))
            if not len(groups):
                continue
            row = int(starts[groups[0]])
            present = [name for name in dict.fromkeys(names) if name in file.columns]
            with self._open(file.path) as opened:
                for batch in opened.iter_batches(
                    batch_rows, groups.tolist(), present, use_threads=False
                ):
                    first, last = max(wanted.start, row), min(wanted.stop, row + batch.num_rows)
                    if first < last:
                        yield batch.slice(first - row, last - first)
                    row += batch.num_rows
                    if row >= wanted.stop:
                        return
            if row != starts[groups[-1] + 1]:
                raise InputError(
                    f"{str(file.path)!r} does not hold the rows that its footer lists."
                )

    def common_type(self, name: str) -> pa.DataType:
        first = super().common_type(name)
        types = {file.columns[name].arrow_type for file in self._files if name in file.columns}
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
        # A single file's footer is kept, and so is part of the memory already in use.
        footers = 2 * self._footer_bytes if len(self._files) > 1 else 0
        whole = (3 * self.longest_row_group * self.row_bytes([name]) for name in names)
        return footers + sum(_READ_BUFFER + min(self._open_column_bytes, size) for size in whole)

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
        for file in self._files[:: max(1, len(self._files) // 4)]:
            with self._open(file.path) as opened:
                group = opened.metadata.row_group(int(np.diff(file.group_starts).argmax()))
                chunks = map(group.column, range(group.num_columns))
                stored = {c.path_in_schema: c.total_uncompressed_size for c in chunks}
                for name in lengths.keys() & file.columns:
                    sample = next(opened.iter_batches(_SAMPLE_ROWS, None, [name], False))[name]
                    by_footer = stored.get(name, 0) / group.num_rows
                    lengths[name] = max(lengths[name], by_footer, mean_length(sample))
        return lengths

    @cached_property
    def _open_column_bytes(self) -> int:
        """Some writers make one page of a whole row group, so the largest column is tried."""
        if self.longest_row_group * 8 <= _OPEN_COLUMN_BYTES:
            return _OPEN_COLUMN_BYTES
        file = max(self._files, key=lambda file: np.diff(file.group_starts).max())
        with self._open(file.path) as opened:
            index = int(np.diff(file.group_starts).argmax())
            group = opened.metadata.row_group(index)
            largest = max(
                map(group.column, range(group.num_columns)), key=lambda c: c.total_uncompressed_size
            )
            before = pa.total_allocated_bytes()
            reader = opened.iter_batches(1, [index], [largest.path_in_schema], use_threads=False)
            next(reader)
            return max(_OPEN_COLUMN_BYTES, int(pa.total_allocated_bytes() - before))

    def announce_gaps(self, names: Sequence[str]) -> None:
        schemas = {id(file.columns): file.columns for file in self._files}.values()
        if gaps := [name for name in names if any(name not in columns for columns in schemas)]:
            log.warning("Some files lack %s: the values count as missing there.", listing(gaps))

    @contextmanager
    def _open(self, path: Path) -> Iterator[pq.ParquetFile]:
        """The last footer is kept, since a wide file is opened once for each column group."""
        last = self._footer
        try:
            # pyarrow's defaults read whole row groups ahead, which no memory limit survives.
            with pq.ParquetFile(
                path,
                metadata=last[1] if last and last[0] == path else None,
                buffer_size=_READ_BUFFER,
                pre_buffer=False,
                coerce_int96_timestamp_unit="us",
            ) as file:
                self._footer = last = path, file.metadata
                yield file
        except (OSError, pa.ArrowException) as error:
            reason = " ".join(str(error).split()).rstrip(".")
            raise InputError(f"Cannot read {str(path)!r} as Parquet: {reason}.") from error
