"""Cutting a build into jobs of one block each, read in lanes that fit the memory limit."""

from collections.abc import Iterator
from itertools import chain, groupby, pairwise
from pathlib import Path
from typing import NamedTuple

from ..arrays import BLOCK_ROWS, ceil_div, even_ranges
from ..sources.base import Rows, Source, numbered_pieces
from ..sources.spilling import Span, batch_file, cut_within
from .layout import Layout
from .plan import BuildPlan


class Job(NamedTuple):
    block: int
    rows: Rows
    group: int | None
    with_targets: bool


def target_lanes(
    source: Source, layout: Layout, plan: BuildPlan, scratch: Path
) -> list[Iterator[Job]]:
    return [_read(source, layout, run, None, plan, scratch) for run in _runs(source, plan.lanes)]


def tile_lanes(
    source: Source, layout: Layout, plan: BuildPlan, scratch: Path
) -> list[Iterator[Job]]:
    """Each lane reads one column group of one run of blocks at a time, so each is decoded once."""
    groups = range(len(layout.groups))
    runs = _runs(source, 1 if len(groups) >= 4 * plan.lanes else plan.lanes)
    readers = [_read(source, layout, run, group, plan, scratch) for group in groups for run in runs]
    lanes = min(plan.lanes, len(readers))
    return [chain.from_iterable(readers[lane::lanes]) for lane in range(lanes)]


def stream_lane(source: Source, layout: Layout) -> Iterator[Job]:
    names = [*layout.features, *layout.targets.names]
    for block, rows in enumerate(source.cut(names, BLOCK_ROWS)):
        for group in range(len(layout.groups)):
            yield Job(block, rows, group, with_targets=group == 0)


def spilling_stream_lane(source: Source, layout: Layout, scratch: Path) -> Iterator[Job]:
    """For a stream so wide that a block of all its columns does not fit."""
    groups = [names + layout.targets.names for names in layout.group_names]
    batches = source.batches([*layout.features, *layout.targets.names], BLOCK_ROWS)
    for block, pieces in groupby(numbered_pieces(batches, BLOCK_ROWS), key=lambda piece: piece[0]):
        spans: list[list[Span]] = [[] for _ in groups]
        with batch_file(scratch) as file:
            for _, batch in pieces:
                for names, group_spans in zip(groups, spans, strict=True):
                    group_spans.append(file.append(batch.select(names)))
            for group, group_spans in enumerate(spans):
                yield Job(block, file.read(group_spans), group, with_targets=group == 0)


def _runs(source: Source, count: int) -> list[range]:
    """Runs of whole blocks. None starts deep in a row group, where Parquet cannot seek."""
    rows = source.rows or 0
    starts = [run.start * BLOCK_ROWS for run in even_ranges(ceil_div(rows, BLOCK_ROWS), count)]
    cheap = [row for row in starts if source.rows_skipped_to_reach(row) * 4 * count <= rows]
    return [range(start, stop) for start, stop in pairwise([*cheap, rows])]


def _read(
    source: Source, layout: Layout, run: range, group: int | None, plan: BuildPlan, scratch: Path
) -> Iterator[Job]:
    names = layout.targets.names
    if group is not None:
        label = [layout.targets.label] if layout.targets.drop_missing_labels else []
        names = layout.group_names[group] + label
    blocks = cut_within(source, names, BLOCK_ROWS, run, plan.reader_bytes, scratch)
    for block, rows in enumerate(blocks, run.start // BLOCK_ROWS):
        yield Job(block, rows, group, with_targets=group is None)
