"""The public face of a store."""

import logging
from collections.abc import Iterable
from contextlib import nullcontext
from pathlib import Path
from typing import Any, Literal, overload

from ooc_storage.build.appending import plan_append
from ooc_storage.build.choosing import ColumnOptions
from ooc_storage.build.destination import Destination
from ooc_storage.distributed.connecting import keeps_cluster_alive, resources_with
from ooc_storage.errors import ParameterError, listing
from ooc_storage.format.manifest import FORMAT_VERSION, FeatureKind
from ooc_storage.fs.local import PathLike
from ooc_storage.runtime.interrupts import careful_interrupts
from ooc_storage.runtime.resources import Resources
from ooc_storage.sources.opening import is_sparse
from ooc_storage.sources.targets import Roles
from ooc_storage.store.block_store import BlockStore, is_store
from ooc_storage.store.conditions import comparisons
from ooc_storage.store.selection import Selection, conditions_on
from ooc_storage.verifying import verify

log = logging.getLogger("ooc_boost")


class Store:
    """Training data on disk, from `build_store` or `open_store`."""

    def __init__(self, blocks: BlockStore, /) -> None:
        if not isinstance(blocks, BlockStore):
            raise ParameterError("A Store comes from build_store or open_store, not from Store().")
        self._blocks = blocks

    @property
    def path(self) -> Path | str:
        """A URL is text, without its password and options."""
        path = self._blocks.path
        return path if isinstance(path, Path) else str(path)

    @property
    def rows(self) -> int:
        return self._blocks.rows

    @property
    def feature_names(self) -> list[str]:
        return [feature.name for feature in self._blocks.manifest.features]

    @careful_interrupts()
    def filter(self, conditions: Any) -> "Store":
        """A view of the rows that meet every condition, usable wherever a store is.

        A condition is `("day", ">=", "2025-06-24")` or `"day >= 2025-06-24"`, on a kept column.
        """
        from ooc_storage.store.views import select

        with self._blocks.in_use():
            bound = conditions_on(self._blocks, comparisons(conditions))
            return Store(select(self._blocks, Selection(bound)))

    def info(self) -> dict[str, Any]:
        """What `ooc-boost info --json` prints."""
        blocks = self._blocks
        manifest = self._blocks.manifest
        # Not drafts, which come and go while another run trains.
        cached = (f for home in blocks.cache_folders for f in home.glob("[!.]*/**/c.0"))
        return {
            "format_version": FORMAT_VERSION,
            "rows": blocks.rows,
            "blocks": len(blocks.block_rows if blocks is blocks.whole else blocks.blocks),
            "bytes": blocks.stored_bytes(),
            "cache_bytes": sum(file.stat().st_size for file in cached),
            "shard_dirs": list(manifest.shard_dirs),
            "source_files": len(manifest.sources),
            "label": manifest.label.name,
            "weight": manifest.weight,
            "base_margin": manifest.base_margin,
            "group": manifest.group,
            "kept": list(manifest.kept),
            "classes": list(manifest.label.classes) or None,
            "features": [
                {
                    "name": feature.name,
                    "kind": str(feature.kind),
                    "missing": feature.missing if blocks is blocks.whole else None,
                }
                for feature in manifest.features
            ],
        }

    @careful_interrupts()
    def verify(self, *, memory_limit: int | str | None = None, threads: int | None = None) -> None:
        """Read every chunk, and raise an error that names any that are damaged."""
        verify(self._blocks.whole, Resources.resolve(memory_limit, threads))

    def __repr__(self) -> str:
        size = f"{self.rows:,} rows, {len(self.feature_names):,} features"
        return f"<ooc_boost.Store {str(self.path)!r}: {size}>"


def is_stored(data: Any) -> bool:
    return isinstance(data, Store) or is_store(data)


def blocks_of(store: Store | PathLike) -> BlockStore:
    """For the rest of the package. It is no member, so that users' programs cannot rely on it."""
    return store._blocks if isinstance(store, Store) else BlockStore(store)


@careful_interrupts()
def build_with(
    data: Any, destination: Destination, columns: ColumnOptions, resources: Resources, dry_run: bool
) -> Store | dict[str, int]:
    from ooc_storage.build import building as build

    destination.check()
    with nullcontext() if dry_run else destination.claimed():
        if destination.append and destination.is_published:
            store = BlockStore(destination.root)
            destination = destination.with_shards_of(store)
            if (work := plan_append(store, data, columns, resources)) is None:
                return _unchanged(store, destination, dry_run)
        else:
            if destination.append:
                log.warning("There is no store %r yet, so it is built.", str(destination.root))
            work = columns.apply(data, resources)
        if dry_run:
            return build.estimate(*work, destination, resources)._asdict()
        blocks = build.build(*work, destination, resources)
    if is_sparse(data):
        _announce_zeros_unlike_missing(blocks)
    return Store(blocks)


def _unchanged(
    store: BlockStore, destination: Destination, dry_run: bool
) -> Store | dict[str, int]:
    from ooc_storage.build.building import Estimate

    log.warning("There are no new rows, so the store %r stays as it is.", str(store.path))
    if dry_run:
        return Estimate(features=len(store.manifest.features))._asdict()
    destination.tidy()
    return Store(store)


def _announce_zeros_unlike_missing(blocks: BlockStore) -> None:
    features = blocks.manifest.features
    if names := [f.name for f in features if f.missing or f.kind is FeatureKind.CATEGORY]:
        log.warning(
            "The sparse matrix has NaN or categories in %s. XGBoost reads an absent entry as "
            "missing and not as zero, so it can score the model only on `transform`'s dense rows.",
            listing(names),
        )


@overload
def build_store(
    source: Any, path: PathLike, *, dry_run: Literal[True], **options: Any
) -> dict[str, int]: ...
@overload
def build_store(
    source: Any, path: PathLike, *, dry_run: Literal[False] = False, **options: Any
) -> Store: ...
@keeps_cluster_alive  # type: ignore[misc]
def build_store(
    source: Any,
    path: PathLike,
    *,
    label: Any,
    weight: Any = None,
    group: Any = None,
    base_margin: Any = None,
    features: Iterable[str] | None = None,
    exclude: Iterable[str] | None = None,
    categorical: Iterable[str] | None = None,
    keep: Iterable[str] | None = None,
    keep_features: Iterable[str] | None = None,
    drop_missing_labels: bool = False,
    shard_dirs: Iterable[PathLike] | None = None,
    append: bool = False,
    overwrite: bool = False,
    dry_run: bool = False,
    memory_limit: int | str | None = None,
    threads: int | None = None,
    scratch: PathLike | None = None,
    client: Any = None,
) -> Store | dict[str, int]:
    """Stream `source` into a store at `path`, which may be an `s3://` URL.

    A source is a Parquet file, folder, glob or URL, a list of those, a table with the Arrow stream
    protocol, or a NumPy or SciPy matrix. `label`, `weight`, `group` and `base_margin` name columns;
    with a matrix they are arrays, of one value for each row. `keep` stores columns to filter by,
    and `keep_features` those that are features as well.
    `append` adds the files that the store does not have yet, or all of any other source.
    With `dry_run`, nothing is written, and the result is an estimate of disk and memory.
    With a Dask `client`, its workers build the blocks of Parquet files.
    """
    resources = resources_with(client, memory_limit, threads, scratch)
    columns = ColumnOptions(
        roles=Roles(label, weight, base_margin, group),
        features=features,
        exclude=exclude,
        categorical=categorical,
        keep=keep,
        keep_features=keep_features,
        drop_missing_labels=drop_missing_labels,
    )
    destination = Destination.resolve(path, overwrite, append, shard_dirs)
    return build_with(source, destination, columns, resources, dry_run)


def open_store(path: PathLike) -> Store:
    return Store(BlockStore(path))
