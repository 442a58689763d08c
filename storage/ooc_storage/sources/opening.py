"""From whatever the user passed to a `Source`."""

import os
import sys
from typing import Any

import numpy as np

from ..errors import InputError
from ..locations import shown
from ..resources import Resources
from ..store import is_store
from .base import Source
from .listing import Listing, list_files
from .memory import FrameSource, MatrixSource, StreamSource
from .parquet import ParquetSource
from .targets import NO_ROLES, Roles


def open_source(
    data: Any, roles: Roles = NO_ROLES, resources: Resources | None = None
) -> tuple[Source, Roles]:
    """The source, and the names that the columns with those roles go by."""
    given = roles._asdict()
    if isinstance(data, np.ndarray) or is_sparse(data):
        arrays = {role: values for role, values in given.items() if values is not None}
        return _open_matrix(data, arrays, resources), Roles(**{role: role for role in arrays})
    for role, name in given.items():
        if name is not None and not isinstance(name, str):
            raise InputError(f"{role} must be the name of a column, unless the data is a matrix.")
    return _open_table(data), roles


def is_sparse(data: Any) -> bool:
    return (sparse := sys.modules.get("scipy.sparse")) is not None and sparse.issparse(data)


def _open_matrix(data: Any, beside: dict[str, Any], resources: Resources | None) -> Source:
    if isinstance(data, np.ndarray):
        return MatrixSource(data.view(np.ndarray) if type(data) is np.matrix else data, beside)
    from .sparse import SparseSource  # Imports numba, which opening a store does without.

    return SparseSource(data, beside, resources or Resources.resolve())


def list_paths(data: Any) -> Listing | None:
    """The files, if the data is a path or a list of them."""
    paths = [data] if isinstance(data, str | os.PathLike) else data
    if not isinstance(paths, list | tuple) or not all(
        isinstance(p, str | os.PathLike) for p in paths
    ):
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
    if (pandas := sys.modules.get("pandas")) and isinstance(data, pandas.DataFrame):
        return FrameSource(data)
    if hasattr(data, "__arrow_c_stream__"):
        return StreamSource(data)
    raise InputError(
        f"Cannot read rows from a {type(data).__name__}. Pass a path, a list of paths, "
        "a NumPy or SciPy matrix, or a table with the Arrow stream protocol."
    )
