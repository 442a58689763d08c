"""Cutting a build into jobs of one block each, read in lanes that fit the memory limit."""

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, groupby
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from ..sources.base import ReadLimits, Source
from ..sources.rows import Rows, numbered_pieces
from ..sources.spilling import Span, batch_file, cut_within
from .layout import Layout

PartId = tuple[int, int | None]  # A block and a column group, or None for the block's targets.


class Job(NamedTuple):
    """One block's rows, to be written as the tile of a column `group`, as targets, or as both."""

    block: int
    rows: Rows
    group: int | None
    with_targets: bool


def block_runs(source: Source, layout: Layout, blocks: range, count: int) -> list[range]:
    """Divide `blocks` into up to `count` runs that the source can start to read at little cost."""
    size = layout.block_size
    first_row = layout.first_row
    rows = range(blocks.start * size - first_row, blocks.stop * size - first_row)
    runs = [run for run in source.runs(rows, count, size) if run]
    return [range((run.start + first_row) // size, (run.stop + first_row) // size) for run in runs]


@dataclass(frozen=True)
class Lanes:
    """Makes the jobs of some blocks. A lane is an iterator that one thread at a time advances."""

    source: Source
    layout: Layout
    blocks: range
    finished: Container[PartId]  # These parts get no jobs.
    count: int  # The most lanes.
    limits: ReadLimits  # Of each lane.
    scratch: Path

    def for_targets(self) -> list[Iterator[Job]]:
        """Return lanes whose jobs write the labels and the like."""
        return [self._unfinished_jobs(run, [None]) for run in self._runs(self.count)]

    def for_tiles(self) -> list[Iterator[Job]]:
        """Return lanes whose jobs write the tiles.

        A lane reads one set of columns of one run of blocks at a time, so each is decoded once.
        """
        group_sets = self._groups_read_together()
        is_wide = len(group_sets) >= 4 * self.count  # Its columns alone share the work out well.
        runs = self._runs(1 if is_wide else self.count)
        readers = [self._unfinished_jobs(run, groups) for groups in group_sets for run in runs]
        lanes = min(self.count, len(readers))
        return [chain.from_iterable(readers[lane::lanes]) for lane in range(lanes)]

    def for_stream(self, spills: bool) -> Iterator[Job]:
        """Return the one lane of a stream, whose jobs write the targets as well as the tiles.

        If it `spills`, only one column group of a block is in memory at a time.
        """
        layout = self.layout
        batches = self.source.batches(layout.names, layout.block_size, limits=self.limits)
        if spills:
            columns = dict(enumerate(names + layout.targets.names for names in layout.group_names))
            for job in self._through_scratch(batches, 0, columns):
                yield job._replace(with_targets=job.group == 0)
            return
        for block, pieces in self._by_block(batches, 0):
            rows = Rows(list(pieces))
            for group in range(len(layout.groups)):
                yield Job(block, rows, group, with_targets=group == 0)

    def _groups_read_together(self) -> list[list[int]]:
        """Each column group is read alone, except for those that divide one long list."""

        def origin(group: int) -> object:
            first, *others = self.source.schema.read_together(self.layout.group_names[group])
            column = self.source.columns[first[0]]
            return group if others or column.element is None else column.path

        return [list(groups) for _, groups in groupby(range(len(self.layout.groups)), origin)]

    def _runs(self, count: int) -> list[range]:
        return block_runs(self.source, self.layout, self.blocks, count)

    def _rows_of(self, blocks: range) -> range:
        """Return the source's rows that go into `blocks`."""
        start = blocks.start * self.layout.block_size - self.layout.first_row
        stop = blocks.stop * self.layout.block_size - self.layout.first_row
        return range(max(start, 0), min(stop, self.source.rows or 0))

    def _unfinished_jobs(self, blocks: range, groups: Sequence[int | None]) -> Iterator[Job]:
        left = [b for b in blocks if any((b, group) not in self.finished for group in groups)]
        if not left:
            return
        for job in self._jobs(range(left[0], left[-1] + 1), groups):
            if (job.block, job.group) not in self.finished:
                yield job

    def _jobs(self, blocks: range, groups: Sequence[int | None]) -> Iterator[Job]:
        """Yield the jobs of some column groups that are read together, or of the targets."""
        layout = self.layout
        size = layout.block_size
        rows = self._rows_of(blocks)
        # A tile leaves out the rows without a label, and so needs the labels too.
        targets = layout.targets
        label = targets.label_columns if targets.drop_missing_labels else []
        columns = {g: layout.group_names[g] + label for g in groups if g is not None}
        names = list(dict.fromkeys(chain(*columns.values()))) or layout.targets.names
        if len(groups) > 1:
            batches = self.source.batches(names, size, rows, self.limits)
            yield from self._through_scratch(batches, rows.start, columns)
            return
        # An append starts within a block, so the rows that complete that one are cut apart.
        head = -(layout.first_row + rows.start) % size
        runs = chain.from_iterable(
            cut_within(self.source, names, size, span, self.limits, self.scratch)
            for span in (rows[:head], rows[head:])
            if span
        )
        for block, run in enumerate(runs, blocks.start):
            yield Job(block, run, groups[0], with_targets=groups[0] is None)

    def _by_block(
        self, batches: Iterable[pa.RecordBatch], start: int
    ) -> Iterator[tuple[int, Iterator[pa.RecordBatch]]]:
        """Yield each block's number and batches, of those from the source's row `start` on."""
        numbered = numbered_pieces(batches, self.layout.block_size, self.layout.first_row + start)
        for block, pieces in groupby(numbered, key=lambda piece: piece[0]):
            yield block, (piece for _, piece in pieces)

    def _through_scratch(
        self, batches: Iterable[pa.RecordBatch], start: int, columns: Mapping[int, list[str]]
    ) -> Iterator[Job]:
        """Yield jobs for columns that must be read at once, though a block of all does not fit.

        `columns` has the names that each column group's job needs.
        """
        for block, pieces in self._by_block(batches, start):
            spans: dict[int, list[Span]] = {group: [] for group in columns}
            with batch_file(self.scratch) as file:
                for batch in pieces:
                    present = set(batch.schema.names)
                    for group, names in columns.items():
                        own = batch.select(
                            [name for name in dict.fromkeys(names) if name in present]
                        )
                        spans[group].append(file.append(own))
                for group in columns:
                    yield Job(block, file.read(spans[group]), group, with_targets=False)
