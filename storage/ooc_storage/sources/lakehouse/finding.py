"""Recognising a Delta Lake or Iceberg table. Its library is imported only once one is found."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ...errors import missing_extra
from ...fs.paths import AnyPath
from ..listing import Listing
from ..other_formats import DELTA_LOG, has_iceberg_metadata, is_iceberg_metadata


def is_table_object(data: Any) -> bool:
    """Whether it is deltalake's `DeltaTable` or pyiceberg's `Table`, without importing either."""
    return _is_a(data, "deltalake", "DeltaTable") or _is_a(data, "pyiceberg.table", "Table")


def list_table_object(table: Any, version: int | None) -> Listing:
    """List a version of a library's table, by default the one that it has loaded."""
    if _is_a(table, "deltalake", "DeltaTable"):
        with _extra("delta"):
            from . import delta
        return delta.list_object(table, version)
    with _extra("iceberg"):
        from . import iceberg
    return iceberg.list_object(table, version)


def list_table_at(text: str, version: int | None) -> Listing | None:
    """List a version of the table at a path or URL, or return None if no table is there."""
    path = AnyPath.find(text)
    # A Delta table may keep Iceberg metadata for other readers, which can lag behind its log.
    if path.is_folder and (path / DELTA_LOG).is_folder:
        with _extra("delta"):
            from . import delta
        return delta.list_folder(path, text, version)
    is_metadata = path.exists and not path.is_folder and is_iceberg_metadata(path.base_name)
    if is_metadata or (path.is_folder and has_iceberg_metadata(path / "metadata")):
        with _extra("iceberg"):
            from . import iceberg
        return iceberg.list_path(path, version)
    return None


def _is_a(data: Any, module_name: str, class_name: str) -> bool:
    module = sys.modules.get(module_name)
    return module is not None and isinstance(data, getattr(module, class_name))


@contextmanager
def _extra(name: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        if name == "delta":
            raise missing_extra("A Delta Lake table", "deltalake pyroaring", name) from error
        raise missing_extra("An Iceberg table", "pyiceberg", name) from error
