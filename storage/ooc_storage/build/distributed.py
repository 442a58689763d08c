"""Writing a store's blocks on a cluster. Workers take runs of them, and send back receipts."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ..format.grouping import GroupCheck
from ..format.part_writer import StoredPart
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
from .writing import BlockWriter, Leftover, Receipt

log = logging.getLogger("ooc_boost")

# Several, so that a slow worker holds the others up for only a short while.
_RUNS_FOR_EACH_WORKER = 4


class _BuildInputs(NamedTuple):
    """What every worker is told once."""

    source: Source
    layout: Layout
    folder: AnyPath
    shards: Sequence[Path]
    disks_to_flush: Sequence[Path]


class _Request(NamedTuple):
    """One worker's next piece of work: the tiles of some blocks, or else their targets."""

    blocks: range
    is_tiles: bool
    leftovers: list[Leftover]


class ClusterBuilder:
    """Does what a `LocalBuilder` does, on the workers. Their receipts go to the `local` writer."""

    def __init__(
        self, cluster: Executor, local: LocalBuilder, folder: AnyPath, destination: Destination
    ) -> None:
        self._cluster = cluster
        self._local = local
        self._inputs = _BuildInputs(
            source=local.source,
            layout=local.layout,
            folder=folder.absolute(),
            shards=destination.shard_dirs,
            disks_to_flush=[] if destination.is_temporary else destination.disks,
        )

    def recover(self, leftovers: Sequence[Leftover]) -> None:
        """Take over the leftovers that are in no worker's run. Workers check those in their own."""
        local = self._local
        local.recover([leftover for leftover in leftovers if leftover.block not in local.blocks])
        if leftovers:
            log.warning("Resuming a build that had begun %s parts.", f"{len(leftovers):,}")

    def write_targets(self) -> None:
        """Have the workers write each block's labels and the like, and check any groups here."""
        local = self._local
        writer = local.writer
        self._write(TARGETS_TITLE, is_tiles=False)
        if local.layout.targets.group is None:
            return

        def add_groups(part: StoredPart) -> None:
            """The ids are read back, since they are too many to go in a receipt."""
            writer.group_check.add(part.key[0], writer.targets.read_back(part)["group"])

        with ThreadPool(local.plan.threads) as pool:
            pool.map(
                add_groups, [part for part in writer.targets.parts if part.key[0] in local.blocks]
            )

    def write_tiles(self) -> None:
        """Have the workers write each block's tiles."""
        self._write(TILES_TITLE, is_tiles=True)

    def _write(self, title: str, is_tiles: bool) -> None:
        local = self._local
        cluster = self._cluster
        progress = local.resources.progress
        run_count = _RUNS_FOR_EACH_WORKER * len(cluster.workers())
        pending = block_runs(local.source, local.layout, local.blocks, run_count)

        def attempt() -> None:
            """Write the pending runs, on the workers that the cluster has now."""
            begun = [
                part for part in local.writer.leftovers() if (part.group is not None) == is_tiles
            ]
            requests = [
                _Request(run, is_tiles, leftovers=[part for part in begun if part.block in run])
                for run in pending
            ]
            rows = min(local.source.rows or 0, local.layout.block_size * sum(map(len, pending)))
            with cluster.worker_group(len(pending), progress) as group:
                group.run_on_all(_prepare, self._inputs, is_tiles)
                with progress.task(title, rows, "rows") as task:
                    for request, receipt in group.map_unordered(_write_run, requests, task):
                        local.writer.absorb(receipt)
                        pending.remove(request.blocks)

        cluster.retry_on_worker_loss(attempt, reached=lambda: len(pending))


def _prepare(worker: WorkerContext, inputs: _BuildInputs, announces: bool) -> None:
    """On a worker: check that it sees the source and the store, and plan its memory."""
    shards = [shard / inputs.folder.base_name for shard in inputs.shards]
    require_shared([inputs.folder, *shards, *inputs.source.local_files[:1]], worker.address)
    plan = plan_build(inputs.source, inputs.layout, worker.resources)
    if announces:
        activity = f"Building{on_workers(worker.communicator.size)}"
        announcement = streaming_plan(activity, plan.threads, plan.memory_bytes)
        worker.resources.progress.announce(announcement)
    worker.state = inputs, plan


def _write_run(worker: WorkerContext, request: _Request) -> Receipt:
    """On a worker: write one run of blocks. The client checks the groups."""
    inputs: _BuildInputs = worker.state[0]
    plan: BuildPlan = worker.state[1]
    with (
        GroupCheck(None, worker.resources.scratch) as no_check,
        BlockWriter(
            inputs.source,
            inputs.layout,
            folder=inputs.folder,
            shards=inputs.shards,
            group_check=no_check,
            is_flushed=bool(inputs.disks_to_flush),
        ) as writer,
    ):
        builder = LocalBuilder(
            source=inputs.source,
            layout=inputs.layout,
            blocks=request.blocks,
            writer=writer,
            plan=plan,
            resources=worker.resources,
        )
        builder.recover(request.leftovers)
        if request.is_tiles:
            builder.write_tiles()
        else:
            builder.write_targets()
    flush_disks(inputs.disks_to_flush)
    return writer.receipt()
