"""A source of rows: a schema, and a list of fragments."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from ..arrays import Array, ceil_div, even_ranges, offsets_of
from ..errors import InputError
from ..fs.paths import AnyPath
from .columns import Column
from .fragment import UNLIMITED, Fragment, LargerThanPlannedError
from .listing import Listing
from .rows import Rows, equal_runs, numbered_pieces, runs_by_bytes
from .schema import Schema
from .sizes import SourceSizes
from .text_batches import compacted, held_bytes, joined

# The plans' allowance for copies of a run's text covers this much more than its estimate.
_TEXT_TOLERANCE = 1.25


class ReadLimits(NamedTuple):
    """What a job's plan allows one reader of a source.

    Attributes:
        reader_bytes: For the open columns. If they need more, they take turns, through scratch.
        spare_reader_bytes: By how much the open columns of text may exceed their estimates.
        spare_text_bytes: By how much the text of a run of rows may exceed its estimate.
        run_text_bytes: If it is set, a run of rows ends early once it has this much text.
    """

    reader_bytes: int = UNLIMITED
    spare_reader_bytes: int = UNLIMITED
    spare_text_bytes: int = UNLIMITED
    run_text_bytes: int | None = None


NO_LIMITS = ReadLimits()


class Source:
    """A table that a job reads. Its rows are those of its fragments, in order.

    Attributes:
        schema: Its columns.
        fragments: Its parts that have rows.
        listing: Where its files come from, if it has any.
        files: The files that it consists of, with any that have no rows.
        rows: The number of rows, or None for a stream.
        sizes: The memory that reading its columns takes.
        matrix_width: If it is a matrix, whose columns have no names of their own, their number.
    """

    matrix_width: int | None = None

    def __init__(
        self, schema: Schema, fragments: Sequence[Fragment], listing: Listing | None = None
    ) -> None:
        self.schema = schema
        self.fragments = fragments
        self.listing = listing
        self.files: Sequence[AnyPath] = () if listing is None else listing.files
        self.sizes = SourceSizes(schema, fragments)
        counts = [UNLIMITED if fragment.rows is None else fragment.rows for fragment in fragments]
        if UNLIMITED in counts and len(counts) > 1:
            raise ValueError("Each of several fragments must know its number of rows.")
        self._starts: list[int] = offsets_of(counts).tolist()
        self.rows = None if UNLIMITED in counts else self._starts[-1]

    @property
    def description(self) -> str:
        """What messages call it."""
        return self.schema.description

    @property
    def columns(self) -> dict[str, Column]:
        """The schema's columns, by name."""
        return self.schema.columns

    @property
    def seekable(self) -> bool:
        """Whether it can be read more than once, and for any range of rows."""
        return self.rows is not None

    @property
    def local_files(self) -> list[Path]:
        """Those of its files that are on this machine."""
        return [Path(file.path) for file in self.files if file.is_local]

    def would_read(self, file: str) -> bool:
        """Return whether a new Parquet file at that real path or URL would become part of it."""
        return self.listing is not None and self.listing.would_list(file)

    def most_entries(self, names: Sequence[str], block_size: int) -> Array | None:
        """If the source is sparse, return the most values that each column stores in a block."""
        return None

    def require_files(self) -> None:
        """Refuse a source that the workers of a cluster cannot reach."""
        if not self.files:
            raise InputError(
                f"Workers read Parquet files, and {self.description} is in this process. "
                "Write it to Parquet, or leave client= out."
            )

    def rows_skipped_to_reach(self, row: int) -> int:
        """Return how many rows must be decoded and thrown away in order to start at `row`."""
        index = bisect_right(self._starts, row) - 1
        starts = self.fragments[index].row_group_starts
        if starts is None:
            return 0
        own_row = row - self._starts[index]
        return own_row - int(starts[starts <= own_row][-1])

    def runs(self, rows: range, count: int, size: int) -> list[range]:
        """Divide `rows` into up to `count` runs, at multiples of `size`, to be read in parallel.

        No run starts so deep in a row group that reaching it would waste much of its time.
        """
        starts = {rows.start}
        for run in even_ranges(ceil_div(len(rows), size), count)[1:]:
            start = rows.start + run.start * size
            skipped = self.rows_skipped_to_reach(start)
            if skipped > len(rows) / count / 4:
                start = max(rows.start, start - skipped // size * size)
            starts.add(start)
        return [range(*ends) for ends in pairwise([*sorted(starts), rows.stop])]

    def batches(
        self,
        names: Sequence[str],
        batch_rows: int,
        rows: range | None = None,
        limits: ReadLimits = NO_LIMITS,
    ) -> Iterator[pa.RecordBatch]:
        """Yield the named columns of all the rows, or of some, with long text dictionary-coded.

        A column that a fragment lacks is left out of its batches.

        Raises:
            LargerThanPlannedError: The text is beyond `limits`, for runs of `batch_rows` rows.
        """
        wanted = range(self._starts[-1]) if rows is None else rows
        varying = self.schema.varying(names)
        pieces = self._pieces(names, batch_rows, wanted, limits)
        pieces = (compacted(piece, varying) for piece in pieces)
        if self.sizes.is_decoded:  # Joining would copy batches that are in the user's memory.
            pieces = joined(pieces, batch_rows)
        if not varying or self.sizes.is_surveyed or limits.run_text_bytes is not None:
            return pieces
        planned = sum(self.sizes.text_bytes(name, batch_rows) for name in varying)
        allowed = _TEXT_TOLERANCE * planned + limits.spare_text_bytes
        return _watched(pieces, varying, batch_rows, allowed)

    def cut(
        self,
        names: Sequence[str],
        size: int,
        rows: range | None = None,
        limits: ReadLimits = NO_LIMITS,
    ) -> Iterator[Rows]:
        """Yield runs of `size` rows and a shorter last one, unless `limits` ends some early."""
        batches = self.batches(names, size, rows, limits)
        varying = self.schema.varying(names)
        if limits.run_text_bytes is None or not varying:
            return equal_runs(batches, size)
        return runs_by_bytes(batches, size, varying, limits.run_text_bytes)

    def whole(self, names: Sequence[str]) -> Rows:
        """Read all the rows of a small source at once, without a look at their size.

        A stream can be read only once.
        """
        columns = {name: self.columns[name] for name in names}
        batches: list[pa.RecordBatch] = []
        for fragment in self.fragments:
            count = fragment.rows or UNLIMITED
            batches += fragment.read(columns, count, range(count), UNLIMITED)
        return Rows(batches)

    def measure(self, names: Sequence[str], run_rows: int, first_row: int, room: int) -> None:
        """Replace the estimates of the columns' sizes by the most that a run of rows really takes.

        The runs end where `first_row` plus a row's number is a multiple of `run_rows`. Each column
        is read in full. If opening it would take more than `room` bytes, its size is taken to be
        that of its longest row group.
        """
        varying = self.schema.varying(names)
        self.sizes.survey_all_fragments(varying)
        for name in varying:
            if self.sizes.reader_bytes([name]) > room:
                row_group_bytes = self.sizes.value_bytes(name) * self.sizes.longest_row_group
                estimate = self.sizes.text_bytes(name, run_rows)
                self.sizes.set_text_bytes(name, max(estimate, int(row_group_bytes)))
                continue
            by_run: Counter[int] = Counter()
            batches = self.batches([name], run_rows)
            for run, piece in numbered_pieces(batches, run_rows, first_row):
                by_run[run] += held_bytes(piece, [name])
            self.sizes.set_text_bytes(name, max(by_run.values(), default=0))

    def _pieces(
        self, names: Sequence[str], batch_rows: int, wanted: range, limits: ReadLimits
    ) -> Iterator[pa.RecordBatch]:
        columns = {name: self.columns[name] for name in names}
        text_room = UNLIMITED
        varying = self.schema.varying(names)
        if varying and not self.sizes.is_surveyed:
            text_room = self.sizes.reader_bytes(varying) + limits.spare_reader_bytes
        first = bisect_right(self._starts, wanted.start) - 1
        for index in range(first, len(self.fragments)):
            start = self._starts[index]
            stop = min(wanted.stop, self._starts[index + 1])
            if start >= wanted.stop:
                return
            own_rows = range(max(wanted.start, start) - start, stop - start)
            yield from self.fragments[index].read(columns, batch_rows, own_rows, text_room)


def _watched(
    batches: Iterable[pa.RecordBatch], names: Sequence[str], run_rows: int, allowed: float
) -> Iterator[pa.RecordBatch]:
    """Pass batches on, until the named columns take over `allowed` bytes in one run of rows."""
    current_run = 0
    held = 0
    for run, piece in numbered_pieces(batches, run_rows):
        if run != current_run:
            current_run = run
            held = 0
        held += held_bytes(piece, names)
        if held > allowed:
            raise LargerThanPlannedError
        yield piece
