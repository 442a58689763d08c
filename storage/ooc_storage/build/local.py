"""Writing a run of blocks on this machine's threads."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ..runtime.resources import Resources
from ..runtime.thread_pool import ThreadPool
from ..sources.base import Source
from .jobs import Job, Lanes
from .layout import Layout
from .plan import BuildPlan
from .writing import BlockWriter, Leftover

log = logging.getLogger("ooc_boost")

TARGETS_TITLE = "Checking labels"
TILES_TITLE = "Building"


@dataclass(frozen=True)
class LocalBuilder:
    """Reads the rows of `blocks` from the source, and hands them to the `writer`."""

    source: Source
    layout: Layout
    blocks: range
    writer: BlockWriter
    plan: BuildPlan
    resources: Resources

    def recover(self, leftovers: Sequence[Leftover]) -> None:
        """Take over the parts that an unfinished build left whole.

        Each is read in full, since it may not have reached the disk.
        """
        if not leftovers:
            return

        def check(leftover: Leftover) -> None:
            task.advance()
            self.writer.recover(leftover)

        progress = self.resources.progress
        with (
            ThreadPool(self.plan.threads) as pool,
            progress.task("Checking finished parts", len(leftovers), "parts") as task,
        ):
            pool.map(check, leftovers)
        finished = f"{len(self.writer.finished):,}"
        log.warning("Resuming a build that had finished %s parts.", finished)

    def write_targets(self) -> None:
        """Write each block's labels and the like."""
        self._run(TARGETS_TITLE, self._lanes.for_targets(), groups=[None])

    def write_tiles(self) -> None:
        """Write each block's tiles. A stream is read only once, so its targets are written too."""
        if self.source.seekable:
            lanes = self._lanes.for_tiles()
        else:
            lanes = [self._lanes.for_stream(self.plan.spills)]
        self._run(TILES_TITLE, lanes, groups=range(len(self.layout.groups)))

    @property
    def _lanes(self) -> Lanes:
        return Lanes(
            source=self.source,
            layout=self.layout,
            blocks=self.blocks,
            finished=self.writer.finished,
            count=self.plan.lanes,
            limits=self.plan.read_limits,
            scratch=self.resources.scratch,
        )

    def _run(self, title: str, lanes: list[Iterator[Job]], groups: Sequence[int | None]) -> None:
        def write(job: Job) -> None:
            self.writer.write(job)
            task.advance(job.rows.count / len(groups))
            # Buffers of uneven sizes, as for text, fragment the heap more with every tile.
            self.resources.memory.make_room(self.plan.working_bytes)

        rows = self.source.rows
        total = self._rows_left(rows, groups) if rows else rows
        with (
            ThreadPool(self.plan.threads) as pool,
            self.resources.progress.task(title, total, "rows") as task,
        ):
            pool.drain(lanes, write)

    def _rows_left(self, rows: int, groups: Sequence[int | None]) -> int:
        """Return the source's `rows`, less those whose parts in `groups` are finished."""
        first_row = self.layout.first_row
        finished = [block for block, group in self.writer.finished if group in groups]
        starts = np.array(finished, np.int64) * self.layout.block_size
        ends = starts + self.layout.block_size
        done = ends.clip(first_row, first_row + rows) - starts.clip(first_row, first_row + rows)
        return rows - int(done.sum()) // len(groups)
