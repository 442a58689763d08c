"""From whatever the user passed to a `Source`."""

import numbers
import os
import sys
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ..errors import InputError, ParameterError
from ..format.several_labels import as_one_name
from ..fs.local import PathLike
from ..fs.urls import shown
from ..runtime.resources import Resources
from ..store.block_store import is_store
from .base import Source
from .delimited.source import open_delimited
from .in_memory.frames import column_name, frame_source
from .in_memory.lazy_frames import is_lazy_frame, lazy_frame_source
from .in_memory.matrix import MatrixSource
from .in_memory.records import records_in, records_source
from .in_memory.streams import stream_source
from .lakehouse.finding import is_table_object, list_table_at, list_table_object
from .listing import Listing, list_files
from .parquet.source import ParquetSource
from .targets import NO_ROLES, Roles


def open_source(data: Any, resources: Resources, roles: Roles = NO_ROLES) -> tuple[Source, Roles]:
    """Open paths, a table or a matrix.

    `roles` names the label and the like, or beside a matrix has their arrays. The result has the
    source, and the names that those columns go by in it.
    """
    data = table_or_matrix(data)
    if is_pandas(data):
        roles = Roles._make(column_name(data, role) for role in roles)
    if isinstance(data, np.ndarray) or is_sparse(data):
        arrays = {role: values for role, values in roles._asdict().items() if values is not None}
        names = Roles(**{role: role for role in arrays})
        if labels := _several_labels(roles.label):
            del arrays["label"]
            names = names._replace(label=as_one_name(list(labels)))
        return _open_matrix(data, labels | arrays, resources), names
    roles = roles._replace(label=as_one_name(roles.label))
    for role, name in roles._asdict().items():
        if name is not None and not isinstance(name, str):
            several = ", or a list of names" if role == "label" else ""
            raise InputError(
                f"{role} must be the name of a column{several}, unless the data is a matrix. "
                f"Add an array to a data frame as a column, as in frame.assign({role}=values)."
            )
    return _open_table(data, resources), roles


def _several_labels(label: Any) -> dict[str, Any]:
    """Return the columns of a label array that has several, by name. Otherwise return none."""
    if np.ndim(label) != 2 or np.shape(label)[1] < 2:
        return {}
    return {f"label_{at}": column for at, column in enumerate(np.asanyarray(label).T)}


def table_or_matrix(data: Any) -> Any:
    """Convert a series to a table of one column, and nested lists or other arrays to NumPy."""
    if hasattr(data, "to_frame") and hasattr(data, "dtype"):
        return data.to_frame()
    if isinstance(data, np.matrix):
        return np.asarray(data)
    is_table = is_pandas(data) or hasattr(data, "__arrow_c_stream__") or isinstance(data, Listing)
    is_nested = isinstance(data, list | tuple) and not _are_paths(data) and not records_in(data)
    if is_nested and any(map(is_table_object, (data[0], data[-1]))):
        raise InputError("Give a Delta Lake or Iceberg table as the only source, and in no list.")
    if is_table or not (is_nested or hasattr(data, "__array__")):
        return data
    try:
        return np.asanyarray(data)
    except ValueError as error:
        raise InputError(f"Cannot read the {type(data).__name__} as a matrix: {error}") from error


def is_pandas(data: Any) -> bool:
    """Return whether it is a pandas data frame, without importing pandas."""
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(data, pandas.DataFrame)


def _are_paths(items: Iterable[Any]) -> bool:
    return all(isinstance(item, str | os.PathLike) for item in items)


def is_sparse(data: Any) -> bool:
    """Return whether it is a SciPy sparse matrix, without importing SciPy."""
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and sparse.issparse(data)


def _open_matrix(data: Any, beside: dict[str, Any], resources: Resources) -> Source:
    if isinstance(data, np.ndarray):
        return MatrixSource(data, beside)
    from .in_memory.sparse import SparseSource  # Imports numba, which opening a store does without.

    return SparseSource(data, beside, resources)


def list_paths(data: Any) -> Listing | None:
    """List the data files of paths, or of a Delta Lake or Iceberg table. Other data gives None."""
    if isinstance(data, Listing):
        return data
    if table := _list_table(data, version=None):
        return table
    paths = _paths_in(data)
    if paths is None:
        return None
    if not paths:
        raise InputError("The list of paths or rows is empty.")
    if store := next(filter(is_store, paths), None):
        raise InputError(
            f"{shown(os.fspath(store))!r} is a store, where the source's own files are expected."
        )
    return list_files(paths)


def at_version(data: Any, version: int | None) -> Any:
    """Return the listing of a version of a Delta Lake or Iceberg table, or without one `data`."""
    if version is None:
        return data
    option = "--table-version (table_version= in Python)"
    if isinstance(version, bool) or not isinstance(version, numbers.Integral):
        raise ParameterError(f"{option} must be a whole number, not {version!r}.")
    if table := _list_table(data, int(version)):
        return table
    paths = _paths_in(data)
    if paths and not any(map(is_store, paths)):
        list_files(paths)  # A wrong path is the likelier mistake, so it is reported first.
    raise ParameterError(f"{option} needs a Delta Lake or Iceberg table, and the data is neither.")


def _paths_in(data: Any) -> Sequence[PathLike] | None:
    paths = [data] if isinstance(data, str | os.PathLike) else data
    return paths if isinstance(paths, list | tuple) and _are_paths(paths) else None


def _list_table(data: Any, version: int | None) -> Listing | None:
    if is_table_object(data):
        return list_table_object(data, version)
    paths = _paths_in(data)
    if paths is None or len(paths) != 1:
        return None
    return list_table_at(os.fspath(paths[0]), version)


def _open_table(data: Any, resources: Resources) -> Source:
    found = list_paths(data)
    if found is not None and found.table is not None:
        from .lakehouse.source import open_table  # Imports pyroaring, which is in the extras.

        return open_table(found, resources)
    if found is not None and found.is_delimited:
        return open_delimited(found, resources)
    if found is not None:
        return ParquetSource(found, resources)
    if is_pandas(data):
        return frame_source(data)
    if records := records_in(data):
        return records_source(records)
    if is_lazy_frame(data):
        return lazy_frame_source(data, resources)
    if hasattr(data, "__arrow_c_stream__"):
        return stream_source(data)
    raise InputError(
        f"Cannot read rows from a {type(data).__name__}. Pass a path, a list of paths, "
        "a NumPy or SciPy matrix, a list of dicts, or a table with the Arrow stream protocol."
    )
