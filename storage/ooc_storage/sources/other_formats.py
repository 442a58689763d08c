"""Recognising tables that have a log, whose files must not be read as a plain folder's."""

import re
from collections.abc import Sequence
from contextlib import suppress

from ..errors import InputError, OocBoostError
from ..fs.paths import AnyPath

DELTA_LOG = "_delta_log"
_DELTA = "a Delta Lake table"
_ICEBERG = "an Iceberg table"
_HIVE_ACID = "a Hive ACID table"
_HUDI = "a Hudi table"
_SPARK_STREAM = "the output of a Spark stream"
_LOGS = {DELTA_LOG: _DELTA, ".hoodie": _HUDI, "_spark_metadata": _SPARK_STREAM}
_EXPORT = '.write.parquet("export/")'
_EXPORTS = {
    _HUDI: 'spark.read.format("hudi").load({path!r})' + _EXPORT,
    _SPARK_STREAM: "spark.read.parquet({path!r})" + _EXPORT,
    _HIVE_ACID: "INSERT OVERWRITE DIRECTORY 'export/' STORED AS PARQUET SELECT * FROM db.table;",
}
# Hive pads its transaction numbers. Shorter ones count only beside a base, unlike `delta_2025_01`.
_ACID_DELTA = re.compile(r"(delete_)?delta_(\d+)_\d+(_v?\d+)*")
_ACID_BASE = re.compile(r"base_\d+(_v\d+)?")
_ACID_DIGITS = 7


def refuse_logged_table(folder: AnyPath, entries: Sequence[AnyPath]) -> None:
    """Raise `InputError` if `folder`, whose `entries` are given, is a table with a log.

    The log decides which files count, so reading the folder would bring deleted rows back.
    """
    kind = _table_kind(entries)
    if kind is None:
        return
    way = "Give the table itself, as the only source."
    if kind in _EXPORTS:
        way = f"Export it first:\n    {_EXPORTS[kind].format(path=folder.name)}"
    raise InputError(
        f"{folder.name!r} is {kind}, whose files can include deleted or unfinished rows. {way}"
    )


def is_iceberg_metadata(base_name: str) -> bool:
    """Whether a file of that name describes a version of an Iceberg table."""
    return base_name.endswith((".metadata.json", ".metadata.json.gz"))


def has_iceberg_metadata(folder: AnyPath) -> bool:
    """Whether it is the `metadata` folder of an Iceberg table."""
    files = folder.children() if folder.is_folder else []
    return any(is_iceberg_metadata(file.base_name) for file in files)


def _table_kind(entries: Sequence[AnyPath]) -> str | None:
    """The kind of logged table that a folder with these entries is, or None."""
    folders = {entry.base_name: entry for entry in entries if entry.is_folder}
    if "metadata" in folders and has_iceberg_metadata(folders["metadata"]):
        return _ICEBERG
    has_base = any(map(_ACID_BASE.fullmatch, folders))
    for delta in map(_ACID_DELTA.fullmatch, folders):
        if delta and (has_base or len(delta[2]) >= _ACID_DIGITS):
            return _HIVE_ACID
    return next((kind for name, kind in _LOGS.items() if name in folders), None)


def refuse_part_of_logged_table(path: AnyPath, cleared: set[tuple[str, bool]]) -> None:
    """Raise `InputError` if a folder above `path` is a table with a log.

    `cleared` collects the folders that have been checked, so that later calls can skip them.
    """
    below = path
    for folder in path.ancestors():
        # Only Iceberg's own folders belong to the `metadata` beside them.
        may_be_iceberg = below.base_name in ("data", "metadata")
        below = folder
        if (folder.identity, may_be_iceberg) in cleared:
            return
        cleared.add((folder.identity, may_be_iceberg))
        names = list(_LOGS)
        if may_be_iceberg:
            names.append("metadata")
        logs = []
        with suppress(OocBoostError):  # The user may have no access to the folders above the data.
            logs = [folder.child(name).looked_up() for name in names]
        refuse_logged_table(folder, logs)
