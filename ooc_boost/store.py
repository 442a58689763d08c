"""The public face of a store."""

import logging
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal, overload

from ooc_storage import (
    BlockStore,
    ColumnOptions,
    Destination,
    FeatureKind,
    Mode,
    Roles,
    Selection,
    at_version,
    base_margin_from,
    comparisons,
    conditions_on,
    is_sparse,
    is_store,
    keeps_cluster_alive,
    resources_with,
    verify,
)
from ooc_storage.errors import ParameterError, listing
from ooc_storage.fs.local import PathLike
from ooc_storage.runtime.interrupts import careful_interrupts
from ooc_storage.runtime.resources import Resources

log = logging.getLogger("ooc_boost")


class Store:
    """Training data on disk. It takes the place of XGBoost's `DMatrix`.

    Get one from `build_store` or `open_store`, and do not call the class itself. A store is built
    once, and serves any number of trainings with any parameters.

    Examples
    --------
    >>> import ooc_boost as ob
    >>> store = ob.open_store("events.store")
    >>> store.rows, store.feature_names
    (6000, ['price', 'age', 'city'])
    """

    def __init__(self, blocks: BlockStore, /) -> None:
        if not isinstance(blocks, BlockStore):
            raise ParameterError("A Store comes from build_store or open_store, not from Store().")
        self._blocks = blocks

    @property
    def path(self) -> Path | str:
        """Where the store is: a `Path`, or a URL as text without its password and options."""
        path = self._blocks.path
        return path.local if path.is_local else str(path)

    @property
    def rows(self) -> int:
        """The number of rows. A filtered store counts only those that meet its conditions."""
        return self._blocks.rows

    @property
    def feature_names(self) -> list[str]:
        """The names of the features, in the store's order."""
        return [feature.name for feature in self._blocks.manifest.features]

    @careful_interrupts()
    def filter(self, conditions: Any) -> "Store":
        """Choose the rows that meet every condition, without copying them.

        Parameters
        ----------
        conditions : str, tuple, or list of those
            Each is written as `"day >= 2025-06-24"` or `("day", ">=", "2025-06-24")`. The operators
            are `==`, `!=`, `<`, `<=`, `>` and `>=`. The column must be one that `build_store` was
            given in `keep` or `keep_features`. A null meets no condition.

        Returns
        -------
        Store
            A view of those rows, which can be used wherever a store can.

        Examples
        --------
        >>> import ooc_boost as ob
        >>> store = ob.open_store("events.store")
        >>> store.filter("day >= 2025-06-24").rows
        1400
        >>> store.filter([("day", ">=", "2025-06-10"), ("day", "<", "2025-06-12")]).rows
        400
        """
        from ooc_storage import select

        with self._blocks.in_use():
            bound = conditions_on(self._blocks, comparisons(conditions))
            return Store(select(self._blocks, Selection(bound)))

    def info(self) -> dict[str, Any]:
        """Describe the store, as `ooc-boost info --json` does.

        Returns
        -------
        dict
            The sizes are under `rows`, `blocks`, `bytes`, `cache_bytes` and `source_files`. The
            columns' names are under `label`, `weight`, `base_margin`, `group` and `kept`.
            `features` gives each feature's `name`, `kind` and count of `missing` values, which is
            None for a filtered store. `classes` is None unless the label is text or a categorical.
            `table` and `table_version` name the Delta Lake or Iceberg table that the rows came
            from, or are None. There are also `shard_dirs` and `format_version`.

        Examples
        --------
        >>> import ooc_boost as ob
        >>> info = ob.open_store("events.store").info()
        >>> info["label"], info["kept"], info["source_files"]
        ('clicked', ['day'], 30)
        >>> info["features"][2]
        {'name': 'city', 'kind': 'category', 'missing': 0}
        """
        blocks = self._blocks
        manifest = blocks.manifest
        is_whole = blocks is blocks.whole
        return {
            "format_version": manifest.format_version,
            "rows": blocks.rows,
            "blocks": len(blocks.block_rows if is_whole else blocks.blocks),
            "bytes": blocks.stored_bytes(),
            "cache_bytes": _cache_bytes(blocks),
            "shard_dirs": list(manifest.shard_dirs),
            "source_files": len(manifest.files),
            "table": None if manifest.table is None else manifest.table.name,
            "table_version": None if manifest.table is None else manifest.table.version,
            "label": manifest.label.name,
            "weight": manifest.weight,
            "base_margin": manifest.base_margin,
            "group": manifest.group,
            "kept": list(manifest.filter_columns),
            "classes": list(manifest.label.classes) or None,
            "features": [
                {
                    "name": feature.name,
                    "kind": str(feature.kind),
                    "missing": feature.missing if is_whole else None,
                }
                for feature in manifest.features
            ],
        }

    @careful_interrupts()
    def verify(self, *, memory_limit: int | str | None = None, threads: int | None = None) -> None:
        """Read every chunk of the store, and check its size and checksum.

        On a filtered store, this checks the whole store. A damaged cache only logs a warning, since
        training builds it again.

        Parameters
        ----------
        memory_limit : int or str, optional
            The most memory that the call may add to the process, in bytes or as a size such as
            "2GiB". The default is half of the available memory.
        threads : int, optional
            The most threads to use. The default is every core that the process may use.

        Raises
        ------
        OocBoostError
            If chunks are missing or damaged. The message names them.

        Examples
        --------
        >>> import ooc_boost as ob
        >>> ob.open_store("events.store").verify()
        """
        verify(self._blocks.whole, Resources.resolve(memory_limit, threads))

    def __repr__(self) -> str:
        size = f"{self.rows:,} rows, {len(self.feature_names):,} features"
        return f"<ooc_boost.Store {str(self.path)!r}: {size}>"


def _cache_bytes(blocks: BlockStore) -> int:
    """Return the size of the chunks in a store's finished caches."""
    total = 0
    for folder in blocks.cache_folders:
        # Drafts start with a dot. They are left out, since they come and go as another run trains.
        total += sum(chunk.stat().st_size for chunk in folder.glob("[!.]*/**/c.0"))
    return total


def is_stored(data: Any) -> bool:
    """Whether `data` is a `Store`, or the path of one."""
    return isinstance(data, Store) or is_store(data)


def blocks_of(store: Store | PathLike) -> BlockStore:
    """Return the `BlockStore` behind a `Store`, or open the one at a path.

    This is not a method of `Store`, so that it stays out of the public interface.
    """
    return store._blocks if isinstance(store, Store) else BlockStore(store)


def only_store(data: Any) -> BlockStore | None:
    """Return the store that `data` is, alone or as the one item of a list. A source gives None."""
    if isinstance(data, list | tuple) and len(data) == 1:
        data = data[0]
    return blocks_of(data) if is_stored(data) else None


@careful_interrupts()
def build_with(
    data: Any, destination: Destination, columns: ColumnOptions, resources: Resources, dry_run: bool
) -> Store | dict[str, int]:
    """Do what `build_store` does, with its arguments already resolved."""
    from ooc_storage import build_store_at  # Imports numba, which opening a store does without.

    result = build_store_at(data, destination, columns, resources, dry_run)
    if not isinstance(result, BlockStore):
        return result._asdict()
    if is_sparse(data):
        announce_zeros_unlike_missing(result)
    return Store(result)


def announce_zeros_unlike_missing(blocks: BlockStore) -> None:
    """Warn of a sparse matrix's features in which XGBoost would misread an absent entry."""
    names = [
        feature.name
        for feature in blocks.manifest.features
        if feature.missing or feature.kind is FeatureKind.CATEGORY
    ]
    if names:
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
    exposure: Any = None,
    features: Iterable[str] | None = None,
    exclude: Iterable[str] | None = None,
    categorical: Iterable[str] | None = None,
    keep: Iterable[str] | None = None,
    keep_features: Iterable[str] | None = None,
    drop_missing_labels: bool = False,
    table_version: int | None = None,
    shard_dirs: Iterable[PathLike] | None = None,
    sync: bool = False,
    append: bool = False,
    overwrite: bool = False,
    dry_run: bool = False,
    memory_limit: int | str | None = None,
    threads: int | None = None,
    scratch: PathLike | None = None,
    client: Any = None,
) -> Store | dict[str, int]:
    """Stream a table into a store on disk, for `train` and `cv` to read.

    By default, every supported column that has no other role is a feature. Text is categorical, and
    nulls and NaN are missing values. docs/input.md has the rules for each type.

    Parameters
    ----------
    source : path, list of paths, table or matrix
        A Parquet or CSV file, folder, glob or URL, or a list of those; a Polars LazyFrame; a Delta
        Lake or Iceberg table, by its folder, URL or metadata file, or as deltalake's or pyiceberg's
        object; a pandas data frame; a table with the Arrow stream protocol, as from pyarrow, Polars
        or DuckDB; or a NumPy or SciPy matrix. A matrix's features are named `f0`, `f1` and so on.
        An absent entry of a sparse matrix is zero, and not missing.
    path : str or path
        The folder to write the store to, or an `s3://` URL.
    label : str, list of str or array
        The column to predict, which holds numbers, booleans or text. It may also be a condition on
        a column, such as "delay>15", and that column is then no feature. A list names several
        targets, or the two bounds of a survival time. If `source` is a matrix, this and the next
        four are arrays with one value for each row, and several labels are a matrix too.
    weight : str or array, optional
        The column of row weights. Rows of weight 0 are stored, but not trained on.
    group : str or array, optional
        The column of query ids, for ranking. A query's rows must be consecutive.
    base_margin : str or array, optional
        The column of offsets that are added to each row's margin.
    exposure : str or array, optional
        A column whose logarithm is the base margin, as for counts over periods of unequal length.
    features : list of str, optional
        Use only these columns, and any `keep_features`, as features.
    exclude : list of str, optional
        Columns that are not to be features.
    categorical : list of str, optional
        Features to treat as categories although they are not text, such as numeric codes.
    keep : list of str, optional
        Columns to store exactly, for `Store.filter` and `valid_where`, or to serve as another label
        or weight in `train`. They are not features by default.
    keep_features : list of str, optional
        Columns to store for filtering, and as features too.
    drop_missing_labels : bool, default False
        Skip the rows whose label is null or not finite. Otherwise such a row is an error.
    table_version : int, optional
        The version of a Delta Lake table to read, or the id of an Iceberg table's snapshot. The
        default is the current one, or the one that a table object has loaded.
    shard_dirs : list of str or path, optional
        Local folders, usually on different disks, to spread the blocks over. The store records
        their absolute paths, so they must not move.
    sync : bool, default False
        Make the store at `path` hold exactly the source's present rows, or build it if there is
        none. New and changed files are read, and the rows of files that are gone are dropped.
    append : bool, default False
        Add to the store at `path`, or build it if there is none. Only files that the store does not
        have yet are added, and none that seem to repeat its rows. Any other source is added whole,
        unless exactly those rows were added before. A sparse matrix is refused.
    overwrite : bool, default False
        Replace the store at `path`, once the new one is complete. Nothing but a store is ever
        replaced.
    dry_run : bool, default False
        Build nothing, and return an estimate of the disk space and memory that the build needs. It
        takes files, a pandas data frame or a matrix, and refuses an Arrow table or stream.
    memory_limit : int or str, optional
        The most memory that the call may add to the process, in bytes or as a size such as "2GiB".
        The default is half of the available memory.
    threads : int, optional
        The most threads to use. The default is every core that the process may use.
    scratch : str or path, optional
        An existing folder for temporary files. The default is the system's temporary folder, or
        another one if that is a RAM disk or is read-only.
    client : distributed.Client, optional
        Build on this Dask cluster. The source must be in files, and the workers must be able to
        reach it and `path`. `memory_limit`, `threads` and `scratch` then apply to each worker.

    Returns
    -------
    Store or dict
        The store. With `dry_run`, a dict with the keys `rows`, `features`, `store_bytes`,
        `hist_cache_bytes`, `threads`, `memory_bytes` and `least_memory_bytes`.

    Examples
    --------
    Here `events/` has Parquet files with the columns `id`, `price`, `age`, `city` and `clicked`, in
    folders such as `day=2025-06-01/`. The other examples use this store.

    >>> import ooc_boost as ob
    >>> store = ob.build_store(
    ...     "events/", "events.store", label="clicked", exclude=["id"], keep=["day"]
    ... )
    >>> store.rows, store.feature_names
    (6000, ['price', 'age', 'city'])

    With a matrix, the label is an array:

    >>> import numpy as np
    >>> X = np.arange(200.0).reshape(100, 2)
    >>> ob.build_store(X, "matrix.store", label=X.sum(axis=1)).feature_names
    ['f0', 'f1']
    """
    resources = resources_with(client, memory_limit, threads, scratch)
    columns = ColumnOptions(
        roles=Roles(label, weight, base_margin_from(base_margin, exposure), group),
        features=features,
        exclude=exclude,
        categorical=categorical,
        keep=keep,
        keep_features=keep_features,
        drop_missing_labels=drop_missing_labels,
    )
    destination = Destination.resolve(path, Mode.of(overwrite, append, sync), shard_dirs)
    data = at_version(source, table_version)
    return build_with(data, destination, columns, resources, dry_run)


def open_store(path: PathLike) -> Store:
    """Open a store that was built earlier, without reading its rows.

    Parameters
    ----------
    path : str or path
        The store's folder, or its `s3://` URL.

    Returns
    -------
    Store
        The store.

    Examples
    --------
    >>> import ooc_boost as ob
    >>> ob.open_store("events.store").rows
    6000
    """
    return Store(BlockStore(path))
