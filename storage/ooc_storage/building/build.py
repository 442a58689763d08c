"""Building a store: targets first where the source allows, then the sorted tiles."""

import gc
import hashlib
import json
import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import astuple
from typing import TypeVar

import numpy as np

from ..arrays import BLOCK_ROWS, ceil_div
from ..disk import require_disk, shortage, spread
from ..errors import InputError
from ..format.manifest import FORMAT_VERSION, LabelSummary, SourceRecord
from ..grouping import GroupCheck
from ..progress import Task
from ..resources import Resources, streaming_plan
from ..sources.base import Source
from ..sources.lengths import LongerThanPlannedError
from ..sources.records import record_of
from ..store import BlockStore
from ..workers import Workers
from .destination import Destination
from .jobs import Job, Lanes
from .layout import Layout
from .plan import estimate_store_bytes, most_store_bytes, plan_build
from .writing import BlockWriter

log = logging.getLogger("ooc_boost")

Result = TypeVar("Result")


def build(
    source: Source,
    layout: Layout,
    destination: Destination,
    resources: Resources,
    check_label: Callable[[LabelSummary], object] = lambda label: None,
) -> BlockStore:
    """Write to a claimed destination. `check_label` may refuse the labels once they are known."""
    return _replanning(
        lambda: _build(source, layout, destination, resources, check_label), source, layout
    )


def _replanning(attempt: Callable[[], Result], source: Source, layout: Layout) -> Result:
    try:
        return attempt()
    except LongerThanPlannedError:
        log.warning("Some text is longer than its sample. Measuring it, and starting again.")
    gc.collect()  # The failed attempt's readers are held by its traceback.
    source.measure_lengths([*layout.features, *layout.targets.names], BLOCK_ROWS)
    return attempt()


def _build(
    source: Source,
    layout: Layout,
    destination: Destination,
    resources: Resources,
    check_label: Callable[[LabelSummary], object],
) -> BlockStore:
    sources = [] if destination.is_temporary else [*map(record_of, source.locations)]
    plan, scratch = plan_build(source, layout, resources), resources.scratch
    recipe = _recipe(sources, layout, destination)
    with (
        destination.data_folder(recipe) as folder,
        GroupCheck(layout.targets.group, scratch) as group_check,
        Workers(plan.threads) as workers,
    ):
        writer = BlockWriter(source, layout, folder, destination.shard_dirs, group_check)
        if layout.earlier is not None:
            writer.take_over(layout.earlier)
        written = _recover(writer, workers, resources)
        # Sampling takes a moment, so it is done only if the worst case would not fit.
        if shortage(spread(most_store_bytes(source, layout) - written, destination.homes)):
            size = estimate_store_bytes(source, layout, plan, scratch) - written
            require_disk(spread(size, destination.homes), "The store", "spread it with --shard-dir")
        log.info("%s", streaming_plan("Building", plan.threads, plan.memory_bytes))

        def run(title: str, lanes: list[Iterator[Job]], groups: Sequence[int | None]) -> None:
            def write(job: Job, task: Task) -> None:
                writer.write(job)
                task.advance(job.rows.count / len(groups))
                # Buffers of uneven sizes, as for text, fragment the heap more with every tile.
                resources.make_room(plan.working_bytes)

            total = source.rows and _rows_left(source.rows, layout, writer, groups)
            with resources.progress.task(title, total, "rows") as task:
                workers.drain(lanes, lambda job: write(job, task))

        lanes = Lanes(source, layout, plan, scratch, writer.finished)
        groups = range(len(layout.groups))
        if source.seekable:
            run("Checking labels", lanes.for_targets(), [None])
            check_label(writer.checked_label())
            run("Building", lanes.for_tiles(), groups)
        else:
            run("Building", [lanes.for_stream()], groups)
            check_label(writer.checked_label())
        if layout.earlier is not None:
            writer.write_new_columns(layout.earlier)
        destination.publish(writer.finish(sources))
    return BlockStore(destination.root)


def _recipe(sources: list[SourceRecord], layout: Layout, destination: Destination) -> str | None:
    """Equal for builds that write the same parts. Only files can be recognised."""
    earlier = layout.earlier and layout.earlier.manifest.data_folders
    columns = [[*layout.features.items()], sorted(layout.texts), astuple(layout.targets)]
    places = [[group.start for group in layout.groups], [*map(str, destination.shard_dirs)]]
    inputs = json.dumps([FORMAT_VERSION, sources, earlier, columns, places])
    return hashlib.sha256(inputs.encode()).hexdigest() if sources else None


def _recover(writer: BlockWriter, workers: Workers, resources: Resources) -> int:
    """The bytes that an unfinished build left whole. They are read, since they were not synced."""

    def check(key: tuple[int, int | None]) -> int:
        task.advance()
        return writer.recover(*key)

    if not (leftovers := writer.leftovers()):
        return 0
    with resources.progress.task("Checking finished parts", len(leftovers), "parts") as task:
        size = sum(workers.map(check, leftovers))
    log.warning("Resuming a build that had finished %s parts.", f"{len(writer.finished):,}")
    return size


def _rows_left(rows: int, layout: Layout, writer: BlockWriter, groups: Sequence[int | None]) -> int:
    first, end = layout.first_row, layout.first_row + rows
    blocks = np.array([block for block, group in writer.finished if group in groups], np.int64)
    done = np.clip((blocks + 1) * BLOCK_ROWS, first, end) - np.clip(blocks * BLOCK_ROWS, first, end)
    return rows - int(done.sum()) // len(groups)


def estimate(
    source: Source, layout: Layout, destination: Destination, resources: Resources
) -> dict[str, int]:
    """What `build` would need, without writing anything."""
    if source.rows is None:
        raise InputError("A dry run would use up an Arrow stream. It takes files or a matrix.")
    return _replanning(lambda: _estimate(source, layout, destination, resources), source, layout)


def _estimate(
    source: Source, layout: Layout, destination: Destination, resources: Resources
) -> dict[str, int]:
    plan = plan_build(source, layout, resources)
    size = estimate_store_bytes(source, layout, plan, resources.scratch)
    require_disk(spread(size, destination.homes), "The store", "spread it with --shard-dir")
    return {
        "rows": source.rows or 0,
        "features": len(layout.features),
        "store_bytes": size,
        "hist_cache_bytes": _bin_bytes(source.rows or 0, layout),
        "threads": plan.threads,
        "memory_bytes": plan.memory_bytes,
        "least_memory_bytes": plan.least_memory_bytes,
    }


def _bin_bytes(rows: int, layout: Layout) -> int:
    """A byte for each row of a column, or less if its few entries are listed."""
    return int(np.minimum(ceil_div(rows, BLOCK_ROWS) * layout.most_listed * 5, rows).sum())
