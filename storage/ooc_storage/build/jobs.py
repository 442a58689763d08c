"""Cutting a build into jobs of one block each, read in lanes that fit the memory limit."""

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, groupby
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from ..arrays import BLOCK_ROWS
from ..sources.base import Rows, Source, numbered_pieces
from ..sources.spilling import Span, batch_file, cut_within
from .layout import Layout
from .plan import BuildPlan


class Job(NamedTuple):
    block: int
    rows: Rows
    group: int | None
    with_targets: bool


def block_runs(source: Source, layout: Layout, blocks: range, count: int) -> list[range]:
    """Up to `count`, each of which the source can start to read at little cost."""
    first = layout.first_row
    rows = range(blocks.start * BLOCK_ROWS - first, blocks.stop * BLOCK_ROWS - first)
    runs = source.runs(rows, count, BLOCK_ROWS)
    return [
        range((r.start + first) // BLOCK_ROWS, (r.stop + first) // BLOCK_ROWS) for r in runs if r
    ]


@dataclass(frozen=True)
class Lanes:
    source: Source
    layout: Layout
    plan: BuildPlan
    scratch: Path
    blocks: range
    finished: Container[tuple[int, int | None]]  # By block and group, as in a job.

    def for_targets(self) -> list[Iterator[Job]]:
        return [self._read(run, [None]) for run in self._runs(self.plan.lanes)]

    def for_tiles(self) -> list[Iterator[Job]]:
        """Each lane reads one band of one run of blocks at a time, so each is decoded once."""
        bands = self._bands()
        runs = self._runs(1 if len(bands) >= 4 * self.plan.lanes else self.plan.lanes)
        readers = [self._read(run, band) for band in bands for run in runs]
        lanes = min(self.plan.lanes, len(readers))
        return [chain.from_iterable(readers[lane::lanes]) for lane in range(lanes)]

    def for_stream(self) -> Iterator[Job]:
        layout = self.layout
        batches = self.source.batches([*layout.features, *layout.targets.names], BLOCK_ROWS)
        if self.plan.spills:
            groups = dict(enumerate(names + layout.targets.names for names in layout.group_names))
            for job in self._through_scratch(batches, 0, groups):
                yield job._replace(with_targets=job.group == 0)
            return
        for block, pieces in self._by_block(batches, 0):
            rows = Rows(list(pieces))
            for group in range(len(layout.groups)):
                yield Job(block, rows, group, with_targets=group == 0)

    def _bands(self) -> list[list[int]]:
        """Column groups that are read together: each alone, except those of one long list."""

        def origin(group: int) -> object:
            first, *others = self.source.read_together(self.layout.group_names[group])
            column = self.source.columns[first[0]]
            return group if others or column.element is None else column.path

        return [list(band) for _, band in groupby(range(len(self.layout.groups)), origin)]

    def _rows_of(self, blocks: range) -> range:
        start, stop = (b * BLOCK_ROWS - self.layout.first_row for b in (blocks.start, blocks.stop))
        return range(max(start, 0), min(stop, self.source.rows or 0))

    def _runs(self, count: int) -> list[range]:
        return block_runs(self.source, self.layout, self.blocks, count)

    def _read(self, run: range, band: Sequence[int | None]) -> Iterator[Job]:
        left = [b for b in run if any((b, group) not in self.finished for group in band)]
        for job in self._jobs(range(left[0], left[-1] + 1), band) if left else ():
            if (job.block, job.group) not in self.finished:
                yield job

    def _jobs(self, run: range, band: Sequence[int | None]) -> Iterator[Job]:
        layout = self.layout
        targets = self.layout.targets
        rows = self._rows_of(run)
        label = [targets.label] if targets.drop_missing_labels else []
        groups = {g: layout.group_names[g] + label for g in band if g is not None}
        names = list(dict.fromkeys(chain(*groups.values()))) or targets.names
        if len(band) > 1:
            batches = self.source.batches(names, BLOCK_ROWS, rows)
            yield from self._through_scratch(batches, rows.start, groups)
            return
        # An append starts within a block, so what completes that is cut apart.
        head = -(layout.first_row + rows.start) % BLOCK_ROWS
        blocks = chain.from_iterable(
            cut_within(self.source, names, BLOCK_ROWS, span, self.plan.reader_bytes, self.scratch)
            for span in (rows[:head], rows[head:])
            if span
        )
        for block, some in enumerate(blocks, run.start):
            yield Job(block, some, band[0], with_targets=band[0] is None)

    def _by_block(
        self, batches: Iterable[pa.RecordBatch], start: int
    ) -> Iterator[tuple[int, Iterator[pa.RecordBatch]]]:
        numbered = numbered_pieces(batches, BLOCK_ROWS, self.layout.first_row + start)
        for block, pieces in groupby(numbered, key=lambda piece: piece[0]):
            yield block, (piece for _, piece in pieces)

    def _through_scratch(
        self, batches: Iterable[pa.RecordBatch], start: int, groups: Mapping[int, list[str]]
    ) -> Iterator[Job]:
        """For columns that must be read at once, though a block of them all does not fit."""
        for block, pieces in self._by_block(batches, start):
            spans: dict[int, list[Span]] = {group: [] for group in groups}
            with batch_file(self.scratch) as file:
                for batch in pieces:
                    present = set(batch.schema.names)
                    for group, names in groups.items():
                        some = batch.select([n for n in dict.fromkeys(names) if n in present])
                        spans[group].append(file.append(some))
                for group in groups:
                    yield Job(block, file.read(spans[group]), group, with_targets=False)
