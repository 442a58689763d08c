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
from .base import ReadLimits, Source
from .rows import Rows

Span = tuple[int, int]  # A position in a file, and a size.
# The rows go through scratch in stretches of this many row groups. Each stretch may start inside a
# row group, whose first part is then decoded twice.
_GROUPS_IN_A_STRETCH = 4


class BatchFile:
    """A scratch file of Arrow batches, which can be read back in any order."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def append(self, batch: pa.RecordBatch) -> Span:
        """Write a batch, and return where it is."""
        start = self._file.seek(0, 2)
        batch = batch.replace_schema_metadata()  # It may describe thousands of other columns.
        with pa.ipc.new_stream(self._file, batch.schema) as writer:
            writer.write_batch(batch)
        return start, self._file.tell() - start

    def read(self, spans: Iterable[Span]) -> Rows:
        """Read some batches back, as one run of rows."""
        batches = []
        for start, size in spans:
            self._file.seek(start)
            batches.append(pa.ipc.open_stream(self._file.read(size)).read_next_batch())
        return Rows(batches)


@contextmanager
def batch_file(scratch: Path) -> Iterator[BatchFile]:
    """Yield an empty `BatchFile`, which disappears afterwards."""
    action = f"use the scratch folder {str(scratch)!r}"
    with os_errors(action), tempfile.TemporaryFile(dir=scratch) as file:
        yield BatchFile(file)


class _SideBySide(Rows):
    """The same rows, read as several sets of columns."""

    def __init__(self, column_sets: list[list[str]], parts: list[Rows]) -> None:
        super().__init__([])
        self.count = parts[0].count
        self._part_of: dict[str, Rows] = {}
        for names, part in zip(column_sets, parts, strict=True):
            self._part_of |= dict.fromkeys(names, part)

    def column(self, name: str) -> list[pa.Array]:
        return self._part_of[name].column(name)


def cut_within(
    source: Source,
    names: Sequence[str],
    size: int,
    rows: range | None,
    limits: ReadLimits,
    scratch: Path,
) -> Iterator[Rows]:
    """Do as `source.cut`, with only as many columns open at a time as `limits` has room for."""
    sizes = source.sizes
    if not sizes.longest_row_group or sizes.reader_bytes(names) <= limits.reader_bytes:
        yield from source.cut(names, size, rows, limits)
        return
    wanted = range(source.rows or 0) if rows is None else rows
    stretch_rows = ceil_div(_GROUPS_IN_A_STRETCH * sizes.longest_row_group, size) * size
    disk_bytes = min(stretch_rows, len(wanted)) * sizes.row_bytes(names)
    disk_bytes += sum(sizes.text_bytes(name, min(stretch_rows, len(wanted))) for name in names)
    require_disk([(scratch, disk_bytes)], "Reading this many columns", "raise the memory limit")

    column_sets = _sets_that_fit(source, names, limits.reader_bytes)
    for start in range(0, len(wanted), stretch_rows):
        stretch = wanted[start : start + stretch_rows]
        with batch_file(scratch) as file:
            runs_by_set = []
            for some in column_sets:
                runs = source.cut(some, size, stretch, _share_of(limits, source, some, names))
                spans = [[file.append(batch) for batch in run.batches] for run in runs]
                runs_by_set.append(map(file.read, spans))
            yield from _side_by_side(column_sets, runs_by_set)


def _sets_that_fit(source: Source, names: Sequence[str], reader_bytes: int) -> list[list[str]]:
    """Divide the columns into sets that can each be open at once."""
    column_sets: list[list[str]] = [[]]
    for together in source.schema.read_together(names):
        last = column_sets[-1]
        if last and source.sizes.reader_bytes([*last, *together]) > reader_bytes:
            column_sets.append([])
        column_sets[-1] += together
    return column_sets


def _share_of(
    limits: ReadLimits, source: Source, some: Sequence[str], names: Sequence[str]
) -> ReadLimits:
    """Return the limits for `some` of the columns, whose text is held beside that of the others."""
    share = len(source.schema.varying(some)) / max(1, len(source.schema.varying(names)))
    limits = limits._replace(spare_text_bytes=int(limits.spare_text_bytes * share))
    if limits.run_text_bytes is None:
        return limits
    return limits._replace(run_text_bytes=max(1, int(limits.run_text_bytes * share)))


def _side_by_side(
    column_sets: list[list[str]], runs_by_set: Sequence[Iterator[Rows]]
) -> Iterator[Rows]:
    """Put the sets' runs together again. A run ends wherever that of any set does."""
    nothing = Rows([])
    waiting = [nothing] * len(column_sets)
    while True:
        for index, runs in enumerate(runs_by_set):
            if not waiting[index].count:
                waiting[index] = next(runs, nothing)
        count = min(rows.count for rows in waiting)
        if not count:
            return
        splits = [rows.split(count) for rows in waiting]
        waiting = [tail for _, tail in splits]
        yield _SideBySide(column_sets, [head for head, _ in splits])
        del splits  # Freed before the next runs are read.
