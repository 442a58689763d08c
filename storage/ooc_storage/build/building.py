"""Building a store: the targets first where the source allows, and then the sorted tiles."""

import hashlib
import json
import logging
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from ..arrays import MAX_BLOCK_ROWS
from ..errors import InputError, MemoryLimitError
from ..format.classes import Labels
from ..format.grouping import GroupCheck
from ..format.manifest import FORMAT_VERSION, SourceRecord
from ..fs.disk import require_disk, shortage
from ..fs.paths import AnyPath
from ..runtime.resources import Resources, streaming_plan
from ..runtime.retrying import retry
from ..sizes import format_size
from ..sources.base import Source
from ..sources.fragment import LargerThanPlannedError
from ..sources.records import record_of
from ..store.block_store import BlockStore
from .destination import Destination
from .disk_use import estimate_bin_bytes, estimate_store_bytes, most_store_bytes
from .distributed import ClusterBuilder
from .layout import Layout
from .local import LocalBuilder
from .plan import measure_text, open_budget, plan_build
from .writing import BlockWriter

log = logging.getLogger("ooc_boost")

Result = TypeVar("Result")


class Estimate(NamedTuple):
    """What a build would need. The names are the keys of a dry run's result.

    The defaults are for an append that has no new rows.
    """

    rows: int = 0
    features: int = 0
    store_bytes: int = 0
    hist_cache_bytes: int = 0
    threads: int = 0
    memory_bytes: int = 0
    least_memory_bytes: int = 0


def write_store(
    source: Source,
    layout: Layout,
    destination: Destination,
    resources: Resources,
    check_labels: Callable[[Labels], object] = lambda labels: None,
) -> BlockStore:
    """Write the source's rows to a destination that the caller has claimed, and open the store.

    `check_labels` is called as soon as the labels are known, and may raise to refuse them.
    """

    def attempt() -> BlockStore:
        return _build(source, layout, destination, resources, check_labels)

    return _despite_long_text(attempt, source, layout, resources)


def estimate(
    source: Source, layout: Layout, destination: Destination, resources: Resources
) -> Estimate:
    """Return what `write_store` would need, without writing anything."""
    rows = source.rows
    if rows is None:
        raise InputError("A dry run would use up an Arrow stream. It takes files or a matrix.")

    def attempt() -> Estimate:
        plan = plan_build(source, layout, resources)
        store_bytes = estimate_store_bytes(source, layout, plan, resources.scratch)
        _require_disk(destination, store_bytes)
        return Estimate(
            rows=rows,
            features=len(layout.features),
            store_bytes=store_bytes,
            hist_cache_bytes=estimate_bin_bytes(rows, layout),
            threads=plan.threads,
            memory_bytes=plan.memory_bytes,
            least_memory_bytes=plan.least_memory_bytes,
        )

    return _despite_long_text(attempt, source, layout, resources)


def _despite_long_text(
    attempt: Callable[[], Result], source: Source, layout: Layout, resources: Resources
) -> Result:
    """Call `attempt`, and once more with the text measured if that was beyond its estimate."""

    def measure(_: LargerThanPlannedError) -> None:
        if not source.seekable:
            raise MemoryLimitError(
                f"The text in {source.description} is longer than in its first rows, and does not "
                f"fit the memory limit of {format_size(resources.memory.size)}. Raise the limit, "
                "exclude the long text, or write the rows to Parquet, where it can be measured."
            )
        assert not source.sizes.is_surveyed, "A fragment has gone past its own sizes."
        log.warning("Some text is longer than its estimate. Measuring it, and starting again.")
        measure_text(source, layout, open_budget(resources))

    return retry(attempt, on=LargerThanPlannedError, recover=measure)


def _build(
    source: Source,
    layout: Layout,
    destination: Destination,
    resources: Resources,
    check_labels: Callable[[Labels], object],
) -> BlockStore:
    """Make one attempt, which goes on from the parts that an earlier one has finished."""
    records = [] if destination.is_temporary else [record_of(file) for file in source.files]
    plan = plan_build(source, layout, resources)
    with (
        destination.data_folder(_recipe(records, layout, destination)) as folder,
        GroupCheck(layout.targets.group, resources.scratch) as group_check,
    ):
        writer = BlockWriter(
            source,
            layout,
            folder=folder,
            shards=destination.shard_dirs,
            group_check=group_check,
            is_flushed=not destination.is_temporary,
        )
        writer.begin()
        local = LocalBuilder(
            source=source,
            layout=layout,
            blocks=layout.blocks(source.rows or 0),
            writer=writer,
            plan=plan,
            resources=resources,
        )
        builder = _builder(local, folder, destination)
        written = builder.recover(writer.leftovers())
        # Sampling takes a moment, so it is done only if the worst case would not fit.
        if shortage(destination.disk_needs(most_store_bytes(source, layout) - written)):
            store_bytes = estimate_store_bytes(source, layout, plan, resources.scratch)
            _require_disk(destination, store_bytes - written)
        if builder is local:
            log.info("%s", streaming_plan("Building", plan.threads, plan.memory_bytes))

        if source.seekable:
            builder.write_targets()
            writer.check_targets(check_labels)
            builder.write_tiles()
        else:
            builder.write_tiles()
            writer.check_targets(check_labels)
        if layout.earlier is not None:
            writer.write_new_columns(layout.earlier)
        destination.publish(writer.finish(records))
    return BlockStore(destination.root)


def _builder(
    local: LocalBuilder, folder: AnyPath, destination: Destination
) -> LocalBuilder | ClusterBuilder:
    cluster = local.resources.cluster
    if cluster is None:
        return local
    local.source.require_files()
    return ClusterBuilder(cluster, local, folder, destination) if local.blocks else local


def _require_disk(destination: Destination, size: int) -> None:
    require_disk(destination.disk_needs(size), "The store", "spread it with --shard-dir")


def _recipe(records: list[SourceRecord], layout: Layout, destination: Destination) -> str | None:
    """Return a digest that is equal for builds that write the same parts, so that one can resume.

    Only files can be recognised, so any other source has None.
    """
    if not records:
        return None
    targets = layout.targets
    # The order of these is part of an unfinished store, which a later release may resume.
    target_columns = [
        targets.label,
        targets.kind,
        targets.weight,
        targets.base_margin,
        targets.group,
        targets.filter_columns,
        targets.drop_missing_labels,
        targets.is_categorical,
    ]
    facts = [
        FORMAT_VERSION,
        [[file.name, file.size, file.modified_ns, file.digest] for file in records],
        None if layout.earlier is None else layout.earlier.manifest.data_folders,
        [list(layout.features.items()), sorted(layout.texts), target_columns],
        [[group.start for group in layout.groups], [str(path) for path in destination.shard_dirs]],
    ]
    if layout.block_size != MAX_BLOCK_ROWS:
        facts.append(layout.block_size)
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()
