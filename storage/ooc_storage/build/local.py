"""Writing a run of blocks on this machine's threads."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ..arrays import BLOCK_ROWS
from ..runtime.resources import Resources
from ..runtime.thread_pool import ThreadPool
from ..sources.base import Source
from .jobs import Job, Lanes
from .layout import Layout
from .plan import BuildPlan
from .writing import BlockWriter, PartId

log = logging.getLogger("ooc_boost")

TARGETS_TITLE = "Checking labels"
TILES_TITLE = "Building"


@dataclass(frozen=True)
class LocalBuilder:
    source: Source
    layout: Layout
    blocks: range
    writer: BlockWriter
    plan: BuildPlan
    resources: Resources

    def recover(self, leftovers: Sequence[PartId]) -> int:
        """The bytes that an unfinished build left whole. They are read, as they were not synced."""

        def check(part: PartId) -> int:
            task.advance()
            return self.writer.recover(*part)

        if not leftovers:
            return 0
        with (
            ThreadPool(self.plan.threads) as pool,
            self.resources.progress.task(
                "Checking finished parts", len(leftovers), "parts"
            ) as task,
        ):
            size = sum(pool.map(check, leftovers))
        log.warning(
            "Resuming a build that had finished %s parts.", f"{len(self.writer.finished):,}"
        )
        return size

    def write_targets(self) -> None:
        self._run(TARGETS_TITLE, self._lanes.for_targets(), [None])

    def write_tiles(self) -> None:
        """Of a stream, which can be read only once, this writes the targets too."""
        lanes = self._lanes.for_tiles() if self.source.seekable else [self._lanes.for_stream()]
        self._run(TILES_TITLE, lanes, range(len(self.layout.groups)))

    @property
    def _lanes(self) -> Lanes:
        rest = self.resources.scratch, self.blocks, self.writer.finished
        return Lanes(self.source, self.layout, self.plan, *rest)

    def _run(self, title: str, lanes: list[Iterator[Job]], groups: Sequence[int | None]) -> None:
        def write(job: Job) -> None:
            self.writer.write(job)
            task.advance(job.rows.count / len(groups))
            # Buffers of uneven sizes, as for text, fragment the heap more with every tile.
            self.resources.make_room(self.plan.working_bytes)

        total = self.source.rows and self._rows_left(self.source.rows, groups)
        with (
            ThreadPool(self.plan.threads) as pool,
            self.resources.progress.task(title, total, "rows") as task,
        ):
            pool.drain(lanes, write)

    def _rows_left(self, rows: int, groups: Sequence[int | None]) -> int:
        span = self.layout.first_row, self.layout.first_row + rows
        blocks = np.array([b for b, group in self.writer.finished if group in groups], np.int64)
        done = np.clip((blocks + 1) * BLOCK_ROWS, *span) - np.clip(blocks * BLOCK_ROWS, *span)
        return rows - int(done.sum()) // len(groups)
