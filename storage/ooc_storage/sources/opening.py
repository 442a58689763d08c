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
from .frames import FrameSource, column_name
from .listing import Listing, list_files
from .memory import MatrixSource, StreamSource
from .parquet import ParquetSource
from .targets import NO_ROLES, Roles


def open_source(
    data: Any, roles: Roles = NO_ROLES, resources: Resources | None = None
) -> tuple[Source, Roles]:
    """The source, and the names that the columns with those roles go by."""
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
    return _open_table(data), roles


def table_or_matrix(data: Any) -> Any:
    """A series is a table of one column. Nested lists, and other arrays, are a NumPy matrix."""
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
    return (pandas := sys.modules.get("pandas")) is not None and isinstance(data, pandas.DataFrame)


def _are_paths(items: Iterable[Any]) -> bool:
    return all(isinstance(item, str | os.PathLike) for item in items)


def is_sparse(data: Any) -> bool:
    return (sparse := sys.modules.get("scipy.sparse")) is not None and sparse.issparse(data)


def _open_matrix(data: Any, beside: dict[str, Any], resources: Resources | None) -> Source:
    if isinstance(data, np.ndarray):
        return MatrixSource(data, beside)
    from .sparse import SparseSource  # Imports numba, which opening a store does without.

    return SparseSource(data, beside, resources or Resources.resolve())


def list_paths(data: Any) -> Listing | None:
    """The files, if the data is a path or a list of them."""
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


def _open_table(data: Any) -> Source:
    if found := data if isinstance(data, Listing) else list_paths(data):
        return ParquetSource(found)
    if is_pandas(data):
        return FrameSource(data)
    if hasattr(data, "__arrow_c_stream__"):
        return StreamSource(data)
    raise InputError(
        f"Cannot read rows from a {type(data).__name__}. Pass a path, a list of paths, "
        "a NumPy or SciPy matrix, or a table with the Arrow stream protocol."
    )
