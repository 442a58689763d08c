"""A sync, which makes a store hold exactly its source's present rows."""

import logging
from dataclasses import replace
from typing import Any

from ..errors import InputError, listing
from ..format.grouping import ScatteredGroupError
from ..format.manifest import SourceRecord
from ..sources.base import Source
from ..sources.changes import FileChanges
from ..sources.convert import ColumnType
from ..sources.listing import Listing
from ..sources.opening import list_paths
from ..sources.schema import Schema
from ..store.block_store import BlockStore
from .building import Build, Estimate
from .carryover import Carryover
from .choosing import ColumnOptions
from .fitting import (
    MisfitError,
    OptionsError,
    fit_to_store,
    layout_without_new_rows,
    options_of,
    require_same_options,
)
from .layout import Layout
from .stale_columns import doubtful_texts, empty_features

log = logging.getLogger("ooc_boost")


class _MustReadAllError(InputError):
    """The rows that a sync would keep do not go with the others. The message says why."""


def sync(
    store: BlockStore, data: Any, options: ColumnOptions, build: Build
) -> BlockStore | Estimate:
    """Make `store` hold exactly the rows of `data`, reading only the files that it lacks."""
    found = list_paths(data)
    if found is None:  # Nothing tells which rows in memory are those that the store has.
        result = _rebuild(store, data, options, build)
        _announce(store, result, kept=[], changes=None)
        return result
    require_same_options(store.manifest, options.named_roles, options)
    changes = FileChanges.between(store.manifest.sources, found)
    kept = [record for record, stays in zip(changes.sources, changes.is_kept, strict=True) if stays]
    if any(record.rows for record in kept):
        try:
            result = _sync_changes(store, changes, kept, options, build)
        except _MustReadAllError as reason:
            log.warning("%s All the files are read again.", reason)
        except ScatteredGroupError:
            log.warning("A group has both kept and new rows. All the files are read again.")
        else:
            _announce(store, result, kept, changes)
            return result
    result = _rebuild(store, found, options, build)
    _announce(store, result, kept=[], changes=changes)
    return result


def _sync_changes(
    store: BlockStore,
    changes: FileChanges,
    kept: list[SourceRecord],
    options: ColumnOptions,
    build: Build,
) -> BlockStore | Estimate:
    """Drop the rows of the files that are not `kept`, and add those of the ones that are unread."""
    found = changes.listing
    unread = replace(found, files=changes.unread)
    source = Source(Schema({}, found.description), [], unread)
    if unread.files:
        source, _ = options.open(unread, build.resources)
    drops_rows = sum(record.rows for record in kept) < store.rows
    if not source.rows and not drops_rows:
        return build.update(store, kept, found.table)
    new_columns = set(source.columns)
    carryover = Carryover.of(store, changes.sources, changes.is_kept, bool(source.rows))
    layout = _layout_of_sync(carryover, source, options)

    def require_columns_of_a_fresh_build(synced: BlockStore) -> None:
        """The files that were dropped may have been the only ones to give a column, or its type."""
        if not drops_rows:
            return
        empty = empty_features(synced) - new_columns
        texts = doubtful_texts(synced) if found.is_delimited else set()
        if empty or texts:
            _require_columns(found, empty, texts, options, build)

    return build.run(source, layout, check_store=require_columns_of_a_fresh_build)


def _layout_of_sync(carryover: Carryover, source: Source, options: ColumnOptions) -> Layout:
    if not source.rows:
        return layout_without_new_rows(carryover, source)
    store = carryover.store
    # An append would read such values as numbers, as they are spelled `007`, say.
    numbers = {feature.name for feature in store.manifest.features if not feature.is_text}
    for name in numbers.intersection(source.columns) - empty_features(store):
        source.schema.forget_type_if_blank(name)
        if source.columns[name].type is ColumnType.TEXT:
            raise _MustReadAllError(f"The new files have no plain numbers in {name!r}.")
    try:
        return fit_to_store(carryover, source, options.named_roles, options)
    except OptionsError:
        raise
    except MisfitError as error:
        raise _MustReadAllError(error.fact) from error
    except InputError as error:
        raise _MustReadAllError(f"The new files do not fit the store alone: {error}") from error


def _require_columns(
    found: Listing, present: set[str], texts: set[str], options: ColumnOptions, build: Build
) -> None:
    """Open all the files, to see that they have the columns `present`, and text in `texts`."""
    columns = options.open(found, build.resources)[0].columns
    if lost := sorted(present - columns.keys()):
        raise _MustReadAllError(f"No file has {listing(lost)} any more.")
    if others := sorted(name for name in texts if columns[name].type is not ColumnType.TEXT):
        raise _MustReadAllError(f"No file has text in {listing(others)} any more.")


def _rebuild(
    store: BlockStore, data: Any, options: ColumnOptions, build: Build
) -> BlockStore | Estimate:
    """Replace the store by one of all the rows, with the options that it was built with."""
    manifest = store.manifest
    source, roles = options.open(data, build.resources)
    require_same_options(manifest, roles, options)
    options = options_of(manifest, source, options)
    layout = options.layout(source, options.named_roles)
    if added := [name for name in layout.features if name not in manifest.kinds]:
        log.warning("New columns become features: %s.", listing(added))
    if lost := [name for name in manifest.kinds if name not in layout.features]:
        log.warning("The store loses the features %s.", listing(lost))
    # The options also hold for a column that is absent now, and comes back.
    layout = replace(
        layout,
        ignored=list(dict.fromkeys([*manifest.ignored, *layout.ignored])),
        categorical=list(dict.fromkeys([*manifest.categorical, *layout.categorical])),
    )
    return build.run(source, layout)


def _announce(
    before: BlockStore,
    result: BlockStore | Estimate,
    kept: list[SourceRecord],
    changes: FileChanges | None,
) -> None:
    kept_rows = sum(record.rows for record in kept)
    dropped_rows = before.rows - kept_rows
    if isinstance(result, BlockStore):
        added_rows = result.rows - kept_rows
        message = f"The sync added {added_rows:,} rows and dropped {dropped_rows:,}."
    else:
        added_rows = result.rows
        message = f"A sync would add {added_rows:,} rows and drop {dropped_rows:,}."
    if not added_rows and not dropped_rows:
        message = f"The store {str(before.path)!r} is up to date."
    elif changes is not None:
        read_again = len(changes.listing.files) - len(changes.new) - len(kept)
        message += (
            f" Files: {len(changes.new):,} new, {read_again:,} read again, "
            f"{len(changes.unlisted):,} gone, {len(kept):,} kept."
        )
    log.warning("%s", message)
