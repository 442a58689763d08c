"""From whatever the user passed to a `Source`."""

import os
import sys
from collections.abc import Iterable
from typing import Any

import numpy as np

from ..errors import InputError
from ..fs.urls import shown
from ..runtime.resources import Resources
from ..store.block_store import is_store
from .base import Source
from .in_memory.frames import column_name, frame_source
from .in_memory.matrix import MatrixSource
from .in_memory.streams import stream_source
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
    given = roles._asdict()
    if isinstance(data, np.ndarray) or is_sparse(data):
        arrays = {role: values for role, values in given.items() if values is not None}
        return _open_matrix(data, arrays, resources), Roles(**{role: role for role in arrays})
    for role, name in given.items():
        if name is not None and not isinstance(name, str):
            raise InputError(f"{role} must be the name of a column, unless the data is a matrix.")
    return _open_table(data, resources), roles


def table_or_matrix(data: Any) -> Any:
    """Convert a series to a table of one column, and nested lists or other arrays to NumPy."""
    if hasattr(data, "to_frame") and hasattr(data, "dtype"):
        return data.to_frame()
    if isinstance(data, np.matrix):
        return np.asarray(data)
    is_table = is_pandas(data) or hasattr(data, "__arrow_c_stream__") or isinstance(data, Listing)
    is_nested = isinstance(data, list | tuple) and not _are_paths(data)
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
    """List the Parquet files if the data is a path or a list of paths, and else return None."""
    paths = [data] if isinstance(data, str | os.PathLike) else data
    if not isinstance(paths, list | tuple) or not _are_paths(paths):
        return None
    if not paths:
        raise InputError("The list of paths is empty.")
    if store := next(filter(is_store, paths), None):
        raise InputError(
            f"{shown(os.fspath(store))!r} is a store, where Parquet files are expected."
        )
    return list_files(paths)


def _open_table(data: Any, resources: Resources) -> Source:
    found = data if isinstance(data, Listing) else list_paths(data)
    if found is not None:
        return ParquetSource(found, resources)
    if is_pandas(data):
        return frame_source(data)
    if hasattr(data, "__arrow_c_stream__"):
        return stream_source(data)
    raise InputError(
        f"Cannot read rows from a {type(data).__name__}. Pass a path, a list of paths, "
        "a NumPy or SciPy matrix, or a table with the Arrow stream protocol."
    )
