"""An append, which adds rows to a store and never counts one twice."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ..errors import InputError
from ..format.manifest import FORMAT_VERSION, SourceRecord, TableRecord
from ..sources.changes import FileChanges, Suspects, refuse_doubtful_append
from ..sources.opening import is_sparse, list_paths
from ..store.block_store import BlockStore
from .building import Build, Estimate, NothingNewError
from .carryover import Carryover
from .choosing import ColumnOptions
from .fitting import fit_to_store, require_same_options
from .repeats import refuse_repeated_rows

log = logging.getLogger("ooc_boost")


def append(
    store: BlockStore, data: Any, options: ColumnOptions, build: Build
) -> BlockStore | Estimate:
    """Add the rows of `data` that `store` lacks, as one build of all the rows would store them."""
    if is_sparse(data):
        raise InputError("A sparse matrix cannot be appended. Stack the matrices, and overwrite.")
    sources = store.manifest.sources
    found = list_paths(data)
    changes = None
    if found is not None:
        require_same_options(store.manifest, options.named_roles, options)
        changes = FileChanges.between(sources, found)
        changes.refuse_changed()
        sources = changes.sources
        data = replace(found, files=changes.new)
        if not changes.new:
            return _without_new_rows(store, sources, found.table, build)
    source, roles = options.open(data, build.resources)
    if source.rows == 0:
        return _without_new_rows(store, sources, store.manifest.table, build)
    carryover = Carryover.of(store, sources, [True] * len(sources), has_new_rows=True)
    layout = fit_to_store(carryover, source, roles, options)
    suspects = Suspects(gone=set(), others={record.name for record in sources})
    if changes is not None:
        suspects = refuse_doubtful_append(changes)

    def refuse_repeats(appended: BlockStore) -> None:
        refuse_repeated_rows(store, appended, suspects)

    try:
        return build.run(source, layout, check_store=refuse_repeats)
    except NothingNewError as reason:
        log.warning("%s, so the store %r stays as it is.", reason, str(store.path))
        return store


def _without_new_rows(
    store: BlockStore, sources: Sequence[SourceRecord], table: TableRecord | None, build: Build
) -> BlockStore | Estimate:
    log.warning("There are no new rows, so the store %r stays as it is.", str(store.path))
    if store.manifest.format_version != FORMAT_VERSION:
        sources, table = store.manifest.sources, None  # Its manifest cannot be written alone.
    return build.update(store, sources, table)
