"""Writing a store's blocks on a cluster. Workers take runs of them, and send back receipts."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ..arrays import BLOCK_ROWS
from ..format.grouping import GroupCheck
from ..fs.disk import flush_disks
from ..fs.paths import AnyPath
from ..fs.sharing import require_shared
from ..runtime.executor import Executor
from ..runtime.resources import on_workers, streaming_plan
from ..runtime.thread_pool import ThreadPool
from ..runtime.worker_context import WorkerContext
from ..sources.base import Source
from .destination import Destination
from .jobs import block_runs
from .layout import Layout
from .local import TARGETS_TITLE, TILES_TITLE, LocalBuilder
from .plan import BuildPlan, plan_build
from .writing import BlockWriter, PartId, Receipt

log = logging.getLogger("ooc_boost")

# Several, so that a slow worker holds the others up for only a short while.
_RUNS_FOR_EACH_WORKER = 4


class _Site(NamedTuple):
    source: Source
    layout: Layout
    folder: AnyPath
    shards: Sequence[Path]
    disks: Sequence[Path]  # To flush.


class _Order(NamedTuple):
    blocks: range
    is_tiles: bool
    leftovers: list[PartId]


class ClusterBuilder:
    def __init__(
        self, cluster: Executor, own: LocalBuilder, folder: AnyPath, destination: Destination
    ) -> None:
        """`own` has the writer that the receipts go to."""
        self._cluster = cluster
        self._own = own
        disks = [] if destination.is_temporary else destination.disks
        self._site = _Site(own.source, own.layout, folder.absolute(), destination.shard_dirs, disks)

    def recover(self, leftovers: Sequence[PartId]) -> int:
        """Workers check those in their runs, so the bytes are the most that they can be."""
        own = self._own
        own.recover([part for part in leftovers if part[0] not in own.blocks])
        if leftovers:
            log.warning("Resuming a build that had begun %s parts.", f"{len(leftovers):,}")
        tiles = (group for _, group in leftovers if group is not None)
        return 6 * BLOCK_ROWS * sum(len(own.layout.groups[group]) for group in tiles)

    def write_targets(self) -> None:
        own = self._own
        self._write(TARGETS_TITLE, is_tiles=False)
        if own.layout.targets.group is not None:
            with ThreadPool(own.plan.threads) as pool:
                pool.map(own.writer.group_adder(), own.blocks)

    def write_tiles(self) -> None:
        self._write(TILES_TITLE, is_tiles=True)

    def _write(self, title: str, is_tiles: bool) -> None:
        own = self._own
        cluster = self._cluster
        count = _RUNS_FOR_EACH_WORKER * len(cluster.workers())
        progress = own.resources.progress
        runs = block_runs(own.source, own.layout, own.blocks, count)
        rows = own.source.rows or 0

        def attempt() -> None:
            nonlocal rows
            begun = [part for part in own.writer.leftovers() if (part[1] is not None) == is_tiles]
            orders = [_Order(run, is_tiles, [p for p in begun if p[0] in run]) for run in runs]
            with cluster.worker_group(len(runs), progress) as group:
                group.run_on_all(_prepare, self._site, is_tiles)
                with progress.task(title, rows, "rows") as task:
                    for order, receipt in group.map_unordered(_write_run, orders, task):
                        own.writer.absorb(receipt)
                        runs.remove(order.blocks)
                        rows = min(rows, BLOCK_ROWS * sum(map(len, runs)))

        cluster.retry_on_worker_loss(attempt, runs.__len__)


def _prepare(worker: WorkerContext, site: _Site, announces: bool) -> None:
    shards = (shard / site.folder.base_name for shard in site.shards)
    require_shared([site.folder, *shards, *site.source.local_files[:1]], worker.address)
    plan = plan_build(site.source, site.layout, worker.resources)
    if announces:
        activity = f"Building{on_workers(worker.communicator.size)}"
        worker.resources.progress.announce(
            streaming_plan(activity, plan.threads, plan.memory_bytes)
        )
    worker.state = site, plan


def _write_run(worker: WorkerContext, order: _Order) -> Receipt:
    site: _Site = worker.state[0]
    plan: BuildPlan = worker.state[1]
    with GroupCheck(None, worker.resources.scratch) as unchecked:
        places = site.folder, site.shards
        writer = BlockWriter(site.source, site.layout, *places, unchecked, bool(site.disks))
        builder = LocalBuilder(
            site.source, site.layout, order.blocks, writer, plan, worker.resources
        )
        builder.recover(order.leftovers)
        (builder.write_tiles if order.is_tiles else builder.write_targets)()
    flush_disks(site.disks)
    return writer.receipt()
