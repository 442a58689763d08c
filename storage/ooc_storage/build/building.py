"""Building a store: targets first where the source allows, then the sorted tiles."""

import gc
import hashlib
import json
import logging
from collections.abc import Callable
from dataclasses import astuple
from typing import NamedTuple, TypeVar

import numpy as np

from ..arrays import BLOCK_ROWS, ceil_div
from ..errors import InputError
from ..format.classes import Labels
from ..format.grouping import GroupCheck
from ..format.manifest import FORMAT_VERSION, SourceRecord
from ..fs.disk import require_disk, shortage
from ..fs.paths import AnyPath
from ..runtime.resources import Resources, streaming_plan
from ..sources.base import Source
from ..sources.lengths import LongerThanPlannedError
from ..sources.records import record_of
from ..store.block_store import BlockStore
from .destination import Destination
from .distributed import ClusterBuilder
from .layout import Layout
from .local import LocalBuilder
from .plan import estimate_store_bytes, most_store_bytes, plan_build
from .writing import BlockWriter

log = logging.getLogger("ooc_boost")

Result = TypeVar("Result")


def build(
    source: Source,
    layout: Layout,
    destination: Destination,
    resources: Resources,
    check_labels: Callable[[Labels], object] = lambda labels: None,
) -> BlockStore:
    """Write to a claimed destination. `check_labels` may refuse the labels once they are known."""
    return _replanning(
        lambda: _build(source, layout, destination, resources, check_labels), source, layout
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
    check_labels: Callable[[Labels], object],
) -> BlockStore:
    sources = [] if destination.is_temporary else [*map(record_of, source.locations)]
    plan = plan_build(source, layout, resources)
    scratch = resources.scratch
    recipe = _recipe(sources, layout, destination)
    with (
        destination.data_folder(recipe) as folder,
        GroupCheck(layout.targets.group, scratch) as group_check,
    ):
        shards = destination.shard_dirs
        is_flushed = not destination.is_temporary
        writer = BlockWriter(source, layout, folder, shards, group_check, is_flushed)
        writer.begin()
        own = LocalBuilder(source, layout, layout.blocks(source.rows or 0), writer, plan, resources)
        builder = _builder(own, folder, destination)
        written = builder.recover(writer.leftovers())
        # Sampling takes a moment, so it is done only if the worst case would not fit.
        if shortage(destination.disk_needs(most_store_bytes(source, layout) - written)):
            _require_disk(
                destination, estimate_store_bytes(source, layout, plan, scratch) - written
            )
        if builder is own:
            log.info("%s", streaming_plan("Building", plan.threads, plan.memory_bytes))
        if source.seekable:
            builder.write_targets()
            writer.check_targets(check_labels)
        builder.write_tiles()
        if not source.seekable:
            writer.check_targets(check_labels)
        if layout.earlier is not None:
            writer.write_new_columns(layout.earlier)
        destination.publish(writer.finish(sources))
    return BlockStore(destination.root)


def _builder(
    own: LocalBuilder, folder: AnyPath, destination: Destination
) -> LocalBuilder | ClusterBuilder:
    if own.resources.cluster is None:
        return own
    own.source.require_files()
    return ClusterBuilder(own.resources.cluster, own, folder, destination) if own.blocks else own


def _require_disk(destination: Destination, size: int) -> None:
    require_disk(destination.disk_needs(size), "The store", "spread it with --shard-dir")


def _recipe(sources: list[SourceRecord], layout: Layout, destination: Destination) -> str | None:
    """Equal for builds that write the same parts. Only files can be recognised."""
    earlier = layout.earlier and layout.earlier.manifest.data_folders
    columns = [[*layout.features.items()], sorted(layout.texts), astuple(layout.targets)]
    places = [[group.start for group in layout.groups], [*map(str, destination.shard_dirs)]]
    inputs = json.dumps([FORMAT_VERSION, sources, earlier, columns, places])
    return hashlib.sha256(inputs.encode()).hexdigest() if sources else None


class Estimate(NamedTuple):
    """Its names are the keys of a dry run's result. The defaults are for no new rows."""

    rows: int = 0
    features: int = 0
    store_bytes: int = 0
    hist_cache_bytes: int = 0
    threads: int = 0
    memory_bytes: int = 0
    least_memory_bytes: int = 0


def estimate(
    source: Source, layout: Layout, destination: Destination, resources: Resources
) -> Estimate:
    """What `build` would need, without writing anything."""
    if source.rows is None:
        raise InputError("A dry run would use up an Arrow stream. It takes files or a matrix.")
    return _replanning(lambda: _estimate(source, layout, destination, resources), source, layout)


def _estimate(
    source: Source, layout: Layout, destination: Destination, resources: Resources
) -> Estimate:
    plan = plan_build(source, layout, resources)
    size = estimate_store_bytes(source, layout, plan, resources.scratch)
    _require_disk(destination, size)
    return Estimate(
        rows=source.rows or 0,
        features=len(layout.features),
        store_bytes=size,
        hist_cache_bytes=_bin_bytes(source.rows or 0, layout),
        threads=plan.threads,
        memory_bytes=plan.memory_bytes,
        least_memory_bytes=plan.least_memory_bytes,
    )


def _bin_bytes(rows: int, layout: Layout) -> int:
    """A byte for each row of a column, or less if its few entries are listed."""
    return int(np.minimum(ceil_div(rows, BLOCK_ROWS) * layout.most_listed * 5, rows).sum())
