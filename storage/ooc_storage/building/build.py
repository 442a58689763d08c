"""Building a store: targets first where the source allows, then the sorted tiles."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from ..arrays import Array, wrap_numbers
from ..format.manifest import TARGET_FIELDS, FeatureKind, LabelSummary, Manifest, StoredFeature
from ..format.parts import Arrays, PartWriter
from ..format.text import CodedText, encode_text, pack_text
from ..format.tiles import TILE_FIELDS
from ..progress import Task
from ..resources import Resources
from ..sources.base import Rows, Source
from ..sources.convert import to_numbers, to_text
from ..sources.targets import RowTargets, TargetTally
from ..store import BlockStore
from ..workers import Workers
from . import jobs
from .destination import check_destination, new_data_folder
from .layout import Layout
from .sorting import encode_tile, load_kernels


def build(
    source: Source,
    layout: Layout,
    root: Path,
    resources: Resources,
    overwrite: bool = False,
    check_label: Callable[[LabelSummary], object] = lambda label: None,
) -> BlockStore:
    """Write a store at `root`. `check_label` may refuse the labels as soon as they are known."""
    check_destination(root, overwrite)
    load_kernels()
    plan = jobs.plan_build(source, layout, resources)
    with ExitStack() as stack:
        folder = stack.enter_context(new_data_folder(root, overwrite))
        workers = stack.enter_context(Workers(plan.threads))
        writer = _BlockWriter(source, layout, folder)

        def run(title: str, lanes: list[Iterator[jobs.Job]]) -> None:
            with resources.progress.task(title, source.rows, "rows") as task:
                workers.drain(lanes, lambda job: writer.write(job, task))

        if source.seekable:
            run("Checking labels", jobs.target_lanes(source, layout, plan))
            check_label(writer.tally.summary())
            run("Building", jobs.tile_lanes(source, layout, plan))
        elif plan.spills:
            scratch = stack.enter_context(resources.scratch_folder())
            run("Building", [jobs.spilling_stream_lane(source, layout, scratch)])
        else:
            run("Building", [jobs.stream_lane(source, layout)])
        check_label(writer.tally.summary())
        writer.tally.announce_dropped()
        writer.finish().write(root)
    return BlockStore(root)


class _BlockWriter:
    def __init__(self, source: Source, layout: Layout, folder: Path) -> None:
        self.tally = TargetTally(layout.targets, source)
        self._layout = layout
        self._folder = folder
        self._tiles = PartWriter(folder / "tiles", TILE_FIELDS)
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
        columns = (self._column(name, rows, kept) for name in names)
        tile = encode_tile(columns, len(names), rows.count if kept is None else len(kept))
        self._tiles.write((block, group), tile.arrays)
        with self._lock:
            self._missing[self._layout.groups[group]] += tile.missing
            self._zeros[self._layout.groups[group]] += tile.zeros

    def _column(self, name: str, rows: Rows, kept: Array | None) -> Array | CodedText:
        if self._layout.features[name] is FeatureKind.CATEGORY:
            text = to_text(rows.column(name), name)
            return encode_text(text if kept is None else text.take(wrap_numbers(kept)))
        numbers = to_numbers(rows.column(name))
        return numbers if kept is None else numbers[kept]

    def finish(self) -> Manifest:
        counts = zip(self._missing.tolist(), self._zeros.tolist(), strict=True)
        return Manifest(
            data_folder=self._folder.name,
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
