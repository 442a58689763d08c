"""Cutting a build into jobs of one block each, read in lanes that fit the memory limit."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, groupby, pairwise
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from ..arrays import BLOCK_ROWS, ceil_div, even_ranges
from ..errors import os_errors
from ..resources import Resources
from ..sizes import MIB
from ..sources.base import Rows, Source, numbered_pieces
from .layout import Layout

# Sorted values and rows, their compressed copies, and what the allocator keeps between tiles.
_SORT_BYTES_PER_ENTRY = 14
# Importing zarr, and Arrow's own arenas.
_FIXED_BYTES = 40 * MIB


class Job(NamedTuple):
    block: int
    rows: Rows
    group: int | None
    with_targets: bool


@dataclass(frozen=True)
class BuildPlan:
    threads: int
    lanes: int
    spills: bool  # Whether a stream's blocks go through scratch, one column group at a time.


def plan_build(source: Source, layout: Layout, resources: Resources) -> BuildPlan:
    block_rows = min(BLOCK_ROWS, source.rows or BLOCK_ROWS)
    groups = [names + layout.targets.names for names in layout.group_names]
    decoded = block_rows * max(map(source.row_bytes, groups))
    thread = decoded + block_rows * max(map(len, groups)) * _SORT_BYTES_PER_ENTRY
    lane = decoded + max(map(source.reader_bytes, groups))
    spare = resources.require(_FIXED_BYTES + lane + thread, "Building this store")
    threads = 1 + min(resources.threads - 1, spare // thread)
    spare -= (threads - 1) * thread
    if source.seekable:
        return BuildPlan(threads, 1 + min(threads - 1, spare // lane), spills=False)
    other_groups = block_rows * source.row_bytes(list(layout.features)) - decoded
    return BuildPlan(threads, 1, spills=(threads + 1) * other_groups > spare)


def target_lanes(source: Source, layout: Layout, plan: BuildPlan) -> list[Iterator[Job]]:
    return [_read(source, layout, run, None) for run in _runs(source, plan.lanes)]


def tile_lanes(source: Source, layout: Layout, plan: BuildPlan) -> list[Iterator[Job]]:
    """Each lane reads one column group of one run of blocks at a time, so each is decoded once."""
    groups = range(len(layout.groups))
    runs = _runs(source, 1 if len(groups) >= 4 * plan.lanes else plan.lanes)
    readers = [_read(source, layout, run, group) for group in groups for run in runs]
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
        spans: list[list[tuple[int, int]]] = [[] for _ in groups]
        with (
            os_errors(f"use the scratch folder {str(scratch)!r}"),
            (scratch / "block").open("w+b") as file,
        ):
            for _, batch in pieces:
                for names, group_spans in zip(groups, spans, strict=True):
                    part, start = batch.select(names), file.tell()
                    with pa.ipc.new_stream(file, part.schema) as writer:
                        writer.write_batch(part)
                    group_spans.append((start, file.tell() - start))
            for group, group_spans in enumerate(spans):
                parts = []
                for start, size in group_spans:
                    file.seek(start)
                    parts.append(pa.ipc.open_stream(file.read(size)).read_next_batch())
                yield Job(block, Rows(parts), group, with_targets=group == 0)


def _runs(source: Source, count: int) -> list[range]:
    """Runs of whole blocks. None starts deep in a row group, where Parquet cannot seek."""
    rows = source.rows or 0
    starts = [run.start * BLOCK_ROWS for run in even_ranges(ceil_div(rows, BLOCK_ROWS), count)]
    cheap = [row for row in starts if source.rows_skipped_to_reach(row) * 4 * count <= rows]
    return [range(start, stop) for start, stop in pairwise([*cheap, rows])]


def _read(source: Source, layout: Layout, run: range, group: int | None) -> Iterator[Job]:
    names = layout.targets.names
    if group is not None:
        label = [layout.targets.label] if layout.targets.drop_missing_labels else []
        names = layout.group_names[group] + label
    for block, rows in enumerate(source.cut(names, BLOCK_ROWS, run), run.start // BLOCK_ROWS):
        yield Job(block, rows, group, with_targets=group is None)
