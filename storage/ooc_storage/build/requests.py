"""What `ooc-boost build` does: a new store, an append or a dry run, from the user's own data."""

import logging
from contextlib import nullcontext
from typing import Any

from ..runtime.resources import Resources
from ..store.block_store import BlockStore
from .appending import plan_append
from .building import Estimate, estimate, write_store
from .choosing import ColumnOptions
from .destination import Destination

log = logging.getLogger("ooc_boost")


def build_or_append(
    data: Any, destination: Destination, columns: ColumnOptions, resources: Resources, dry_run: bool
) -> BlockStore | Estimate:
    """Open `data` and write it to `destination`. A dry run only returns an estimate."""
    destination.check()
    with nullcontext() if dry_run else destination.claimed():
        if destination.append and destination.is_published:
            earlier = BlockStore(destination.root)
            destination = destination.with_shards_of(earlier)
            planned = plan_append(earlier, data, columns, resources)
            if planned is None:
                return _unchanged(earlier, destination, dry_run)
            source, layout = planned
        else:
            if destination.append:
                log.warning("There is no store %r yet, so it is built.", str(destination.root))
            source, layout = columns.apply(data, resources)
        if dry_run:
            return estimate(source, layout, destination, resources)
        return write_store(source, layout, destination, resources)


def _unchanged(store: BlockStore, destination: Destination, dry_run: bool) -> BlockStore | Estimate:
    log.warning("There are no new rows, so the store %r stays as it is.", str(store.path))
    if dry_run:
        return Estimate(features=len(store.manifest.features))
    destination.tidy()
    return store
