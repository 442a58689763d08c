"""Building a store: the targets first where the source allows, and then the sorted tiles."""

import hashlib
import json
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeVar

from ..errors import InputError, MemoryLimitError
from ..format.classes import Labels
from ..format.grouping import GroupCheck
from ..format.manifest import FORMAT_VERSION, SourceRecord, TableRecord
from ..fs.disk import require_disk, shortage
from ..fs.paths import AnyPath
from ..runtime.resources import Resources, streaming_plan
from ..runtime.retrying import retry
from ..sizes import format_size
from ..sources.base import Source
from ..sources.fragment import LargerThanPlannedError
from ..sources.records import record_of
from ..store.block_store import BlockStore
from .carrying import Carrier
from .destination import Destination
from .disk_use import estimate_bin_bytes, estimate_store_bytes, most_store_bytes
from .distributed import ClusterBuilder
from .layout import Layout
from .local import LocalBuilder
from .plan import measure_text, open_budget, plan_build
from .tidying import tidy
from .writing import BlockWriter

log = logging.getLogger("ooc_boost")

Result = TypeVar("Result")


class Estimate(NamedTuple):
    """What a build would need. The names are the keys of a dry run's result.

    The defaults are for a refresh that has no new rows.
    """

    rows: int = 0
    features: int = 0
    store_bytes: int = 0
    hist_cache_bytes: int = 0
    threads: int = 0
    memory_bytes: int = 0
    least_memory_bytes: int = 0


class NothingNewError(InputError):
    """An append turns out to have no rows that the store lacks. It never reaches the user."""


@dataclass(frozen=True)
class Build:
    """Carries out what has been planned for a `destination`. A dry run only estimates it."""

    destination: Destination
    resources: Resources
    is_dry_run: bool

    def run(
        self,
        source: Source,
        layout: Layout,
        check_store: Callable[[BlockStore], None] = lambda store: None,
    ) -> BlockStore | Estimate:
        """Write the source's rows, as `write_store` does."""
        if self.is_dry_run:
            return estimate(source, layout, self.destination, self.resources)
        return write_store(
            source, layout, self.destination, self.resources, check_store=check_store
        )

    def update(
        self, store: BlockStore, sources: Sequence[SourceRecord], table: TableRecord | None
    ) -> BlockStore | Estimate:
        """Record where the rows of a store come from now, when the rows themselves stay."""
        if self.is_dry_run:
            return Estimate(features=len(store.manifest.features))
        manifest = replace(store.manifest, sources=list(sources), table=table)
        if manifest != store.manifest:
            self.destination.publish(manifest)
        tidy(self.destination.root)
        return BlockStore(self.destination.root)


def write_store(
    source: Source,
    layout: Layout,
    destination: Destination,
    resources: Resources,
    check_labels: Callable[[Labels], object] = lambda labels: None,
    check_store: Callable[[BlockStore], None] = lambda store: None,
) -> BlockStore:
    """Write the source's rows to a destination that the caller has claimed, and open the store.

    `check_labels` is called as soon as the labels are known, and `check_store` just before the
    store is published. Either may raise to refuse it.
    """

    def attempt() -> BlockStore:
        return _build(source, layout, destination, resources, check_labels, check_store)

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
    check_store: Callable[[BlockStore], None],
) -> BlockStore:
    """Make one attempt, which goes on from the parts that an earlier one has finished."""
    records = [] if destination.is_temporary else _records_of(source)
    plan = plan_build(source, layout, resources)
    with (
        destination.data_folder(_recipe(source, records, layout, destination)) as folder,
        GroupCheck(layout.targets.group, resources.scratch) as group_check,
        BlockWriter(
            source,
            layout,
            folder=folder,
            shards=destination.shard_dirs,
            group_check=group_check,
            is_flushed=not destination.is_temporary,
        ) as writer,
    ):
        writer.begin()
        local = LocalBuilder(
            source=source,
            layout=layout,
            blocks=layout.blocks(source.rows or 0),
            writer=writer,
            plan=plan,
            resources=resources,
        )
        _write_parts(local, _builder(local, folder, destination), destination, check_labels)
        manifest = writer.finish(records)
        check_store(BlockStore(destination.root, manifest))
        destination.publish(manifest)
    return BlockStore(destination.root, manifest)


def _write_parts(
    local: LocalBuilder,
    builder: LocalBuilder | ClusterBuilder,
    destination: Destination,
    check_labels: Callable[[Labels], object],
) -> None:
    """Write every part. The targets come first if they can, since a bad one ends the build."""
    source = local.source
    layout = local.layout
    writer = local.writer
    carrier = None if layout.carryover is None else Carrier(layout.carryover, local)
    leftovers = writer.leftovers()
    other_bytes = -sum(leftover.part.stored_bytes for leftover in leftovers)
    other_bytes += 0 if carrier is None else carrier.copied_bytes
    # Sampling takes a moment, so it is done only if the worst case would not fit.
    if shortage(destination.disk_needs(most_store_bytes(source, layout) + other_bytes)):
        store_bytes = estimate_store_bytes(source, layout, local.plan, local.resources.scratch)
        _require_disk(destination, store_bytes + other_bytes)
    builder.recover(leftovers)
    if builder is local:
        log.info("%s", streaming_plan("Building", local.plan.threads, local.plan.memory_bytes))

    if source.seekable:
        builder.write_targets()
    else:
        builder.write_tiles()
        if carrier is not None and not writer.counts.block_rows:
            raise NothingNewError("There are no new rows")
    if carrier is not None:
        carrier.write_targets()
    writer.check_targets(check_labels)
    if carrier is not None:
        carrier.write_tiles()
    if source.seekable:
        builder.write_tiles()


def _records_of(source: Source) -> list[SourceRecord]:
    found = source.listing
    if found is None:
        return []
    return [record_of(file)._replace(state=found.state_of(file)) for file in found.files]


def _builder(
    local: LocalBuilder, folder: AnyPath, destination: Destination
) -> LocalBuilder | ClusterBuilder:
    cluster = local.resources.cluster
    if cluster is None or local.source.rows == 0:
        return local
    local.source.require_files()
    return ClusterBuilder(cluster, local, folder, destination)


def _require_disk(destination: Destination, size: int) -> None:
    require_disk(destination.disk_needs(size), "The store", "spread it with --shard-dir")


def _recipe(
    source: Source, records: list[SourceRecord], layout: Layout, destination: Destination
) -> str | None:
    """Return a digest that is equal for builds that write the same parts, so that one can resume.

    Only files can be recognised, so any other source has None.
    """
    if source.listing is None or destination.is_temporary:
        return None
    targets = layout.targets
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
        destination.base,
        None if layout.carryover is None else layout.carryover.sources,
        records,
        [list(layout.features.items()), sorted(layout.texts), target_columns],
        [[group.start for group in layout.groups], [str(path) for path in destination.shard_dirs]],
        layout.block_size,
    ]
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()
