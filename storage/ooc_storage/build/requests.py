"""What `ooc-boost build` does with the user's data: a new store, a refresh or a dry run."""

import logging
from contextlib import nullcontext
from typing import Any

from ..runtime.resources import Resources
from ..store.block_store import BlockStore
from .appending import append
from .building import Build, Estimate
from .choosing import ColumnOptions
from .destination import Destination, Mode
from .syncing import sync

log = logging.getLogger("ooc_boost")


def build_store_at(
    data: Any, destination: Destination, columns: ColumnOptions, resources: Resources, dry_run: bool
) -> BlockStore | Estimate:
    """Open `data` and write it to `destination`. A dry run only returns an estimate."""
    destination.check()
    refresh = {Mode.APPEND: append, Mode.SYNC: sync}.get(destination.mode)
    with nullcontext(destination) if dry_run else destination.claimed() as claimed:
        if refresh is not None and claimed.is_published:
            store = BlockStore(claimed.root)
            build = Build(claimed.with_shards_of(store), resources, dry_run)
            return refresh(store, data, columns, build)
        if refresh is not None:
            log.warning("There is no store %r yet, so it is built.", str(claimed.root))
        return Build(claimed, resources, dry_run).run(*columns.apply(data, resources))
