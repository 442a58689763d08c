"""Reading more columns than fit in memory at once, by way of scratch."""

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import pyarrow as pa

from ..arrays import ceil_div
from ..errors import os_errors
from ..fs.disk import require_disk
from .base import Rows, Source

Span = tuple[int, int]
# Each stretch may start inside a row group, whose first part is then decoded twice.
_GROUPS_IN_A_STRETCH = 4


class BatchFile:
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def append(self, batch: pa.RecordBatch) -> Span:
        start = self._file.seek(0, 2)
        batch = batch.replace_schema_metadata()  # It may describe thousands of other columns.
        with pa.ipc.new_stream(self._file, batch.schema) as writer:
            writer.write_batch(batch)
        return start, self._file.tell() - start

    def read(self, spans: Iterable[Span]) -> Rows:
        batches = []
        for start, size in spans:
            self._file.seek(start)
            batches.append(pa.ipc.open_stream(self._file.read(size)).read_next_batch())
        return Rows(batches)


@contextmanager
def batch_file(scratch: Path) -> Iterator[BatchFile]:
    action = f"use the scratch folder {str(scratch)!r}"
    with os_errors(action), tempfile.TemporaryFile(dir=scratch) as file:
        yield BatchFile(file)


class _SideBySide(Rows):
    """The same rows, read as several sets of columns."""

    def __init__(self, slices: list[list[str]], parts: list[Rows]) -> None:
        self.count = parts[0].count
        self._part_of = {name: p for names, p in zip(slices, parts, strict=True) for name in names}

    def column(self, name: str) -> list[pa.Array]:
        return self._part_of[name].column(name)


def narrowest_reader(source: Source, names: Sequence[str]) -> int:
    """The least `reader_bytes` that `cut_within` can work with."""
    return max(source.reader_bytes(some[:1]) for some in source.read_together(names))


def spill_bytes(source: Source, names: Sequence[str], size: int, reader_bytes: int) -> int:
    """The scratch that `cut_within` takes."""
    if source.reader_bytes(names) <= reader_bytes:
        return 0
    return min(_stretch_rows(source, size), source.rows or 0) * source.row_bytes(names)


def cut_within(
    source: Source,
    names: Sequence[str],
    size: int,
    rows: range | None,
    reader_bytes: int,
    scratch: Path,
) -> Iterator[Rows]:
    """As `source.cut`, but with only as many columns open at a time as `reader_bytes` holds."""
    if not (needed := spill_bytes(source, names, size, reader_bytes)):
        yield from source.cut(names, size, rows)
        return
    require_disk([(scratch, needed)], "Reading this many columns", "raise the memory limit")
    slices: list[list[str]] = [[]]
    for some in source.read_together(names):
        if slices[-1] and source.reader_bytes([*slices[-1], *some]) > reader_bytes:
            slices.append([])
        slices[-1] += some
    wanted = range(source.rows or 0) if rows is None else rows
    length = _stretch_rows(source, size)
    for start in range(0, len(wanted), length):
        with batch_file(scratch) as file:
            stretch = wanted[start : start + length]
            spans = [
                [[*map(file.append, part.batches)] for part in source.cut(some, size, stretch)]
                for some in slices
            ]
            for same_rows in zip(*spans, strict=True):
                yield _SideBySide(slices, [*map(file.read, same_rows)])


def _stretch_rows(source: Source, size: int) -> int:
    return ceil_div(_GROUPS_IN_A_STRETCH * source.longest_row_group, size) * size
