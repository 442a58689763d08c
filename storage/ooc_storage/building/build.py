"""Building a store: targets first where the source allows, then the sorted tiles."""

import gc
import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np

from ..arrays import BLOCK_ROWS, Array, ceil_div
from ..disk import require_disk, shortage, spread
from ..errors import InputError
from ..format.manifest import TARGET_FIELDS, LabelSummary, Manifest, StoredFeature
from ..format.parts import Arrays, PartWriter
from ..format.text import pack_text
from ..format.tiles import TILE_FIELDS
from ..progress import Task
from ..resources import Resources, streaming_plan
from ..sources.base import Rows, Source
from ..sources.lengths import LongerThanPlannedError
from ..sources.targets import RowTargets, TargetTally
from ..store import BlockStore
from ..workers import Workers
from . import jobs
from .destination import Destination
from .encoding import encode_rows
from .layout import Layout
from .plan import estimate_store_bytes, most_store_bytes, plan_build

log = logging.getLogger("ooc_boost")

Result = TypeVar("Result")


def build(
    source: Source,
    layout: Layout,
    destination: Destination,
    resources: Resources,
    check_label: Callable[[LabelSummary], object] = lambda label: None,
) -> BlockStore:
    """Write a store. `check_label` may refuse the labels as soon as they are known."""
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
    destination.check()
    plan, scratch = plan_build(source, layout, resources), resources.scratch
    # Sampling takes a moment, so it is done only if the worst case would not fit.
    if shortage(spread(most_store_bytes(source, layout), destination.homes)):
        needs = spread(estimate_store_bytes(source, layout, plan, scratch), destination.homes)
        require_disk(needs, "The store", "spread it with --shard-dir")
    log.info("%s", streaming_plan("Building", plan.threads, plan.memory_bytes))
    with destination.new_data_folder() as folder, Workers(plan.threads) as workers:
        writer = _BlockWriter(source, layout, folder, destination.shard_dirs)

        def write(job: jobs.Job, task: Task) -> None:
            writer.write(job, task)
            # Buffers of uneven sizes, as for text, fragment the heap more with every tile.
            resources.make_room(plan.working_bytes)

        def run(title: str, lanes: list[Iterator[jobs.Job]]) -> None:
            with resources.progress.task(title, source.rows, "rows") as task:
                workers.drain(lanes, lambda job: write(job, task))

        if source.seekable:
            run("Checking labels", jobs.target_lanes(source, layout, plan, scratch))
            check_label(writer.tally.summary())
            run("Building", jobs.tile_lanes(source, layout, plan, scratch))
        else:
            if plan.spills:
                run("Building", [jobs.spilling_stream_lane(source, layout, scratch)])
            else:
                run("Building", [jobs.stream_lane(source, layout)])
            check_label(writer.tally.summary())
        writer.tally.announce_dropped()
        writer.finish().write(destination.root)
    return BlockStore(destination.root)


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
    destination.check()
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


class _BlockWriter:
    def __init__(
        self, source: Source, layout: Layout, folder: Path, shards: Sequence[Path]
    ) -> None:
        self.tally = TargetTally(layout.targets, source)
        self._layout = layout
        self._folder, self._shards = folder, shards
        self._tiles = PartWriter(
            folder / "tiles", TILE_FIELDS, [s / folder.name / "tiles" for s in shards]
        )
        self._targets = PartWriter(folder / "targets", TARGET_FIELDS)
        self._block_rows: dict[int, int] = {}
        self._missing = np.zeros(len(layout.features), np.int64)
        self._zeros = np.zeros(len(layout.features), np.int64)
        self._lock = threading.Lock()

    def write(self, job: jobs.Job, task: Task) -> None:
        kept = None
        if job.with_targets or self._layout.targets.drop_missing_labels:
            targets = self._layout.targets.read(job.rows, with_weights=job.with_targets)
            kept = targets.kept
            if job.with_targets:
                self._write_targets(job, targets)
        if job.group is not None and not self.tally.failed:
            self._write_tile(job.block, job.group, job.rows, kept)
        task.advance(job.rows.count / (1 if job.group is None else len(self._layout.groups)))

    def _write_targets(self, job: jobs.Job, targets: RowTargets) -> None:
        self.tally.add(targets, job.rows.count)
        self._block_rows[job.block] = len(targets.labels)
        arrays: Arrays = {"label": targets.labels}
        if targets.weights is not None:
            arrays["weight"] = targets.weights
        if targets.classes is not None:
            arrays["text"], arrays["text_lengths"] = pack_text(targets.classes)
        self._targets.write((job.block, 0), arrays)

    def _write_tile(self, block: int, group: int, rows: Rows, kept: Array | None) -> None:
        names = self._layout.group_names[group]
        tile = encode_rows(rows, {name: self._layout.features[name] for name in names}, kept)
        self._tiles.write((block, group), tile.arrays)
        with self._lock:
            self._missing[self._layout.groups[group]] += tile.missing
            self._zeros[self._layout.groups[group]] += tile.zeros

    def finish(self) -> Manifest:
        counts = zip(self._missing.tolist(), self._zeros.tolist(), strict=True)
        return Manifest(
            data_folder=self._folder.name,
            shard_dirs=[str(shard) for shard in self._shards],
            block_rows=[self._block_rows[block] for block in range(len(self._block_rows))],
            features=[
                StoredFeature(name, kind, missing, zeros)
                for (name, kind), (missing, zeros) in zip(
                    self._layout.features.items(), counts, strict=True
                )
            ],
            group_starts=[group.start for group in self._layout.groups],
            label=self.tally.summary(),
            weight=self._layout.targets.weight,
            tiles=self._tiles.finish(),
            targets=self._targets.finish(),
        )
