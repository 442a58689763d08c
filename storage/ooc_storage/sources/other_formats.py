"""Tables that are not plain Parquet, each refused with the few lines that bring it in."""

import re
from collections.abc import Sequence
from contextlib import suppress

from ..errors import InputError, OocBoostError
from ..fs.paths import AnyPath

_BUILD = 'ooc_boost.build_store(rows, "table.store", label=...)'
_DELTA = "a Delta Lake table"
_ICEBERG = "an Iceberg table"
_HIVE_ACID = "a Hive ACID table"
_HUDI = "a Hudi table"
_SPARK_STREAM = "the output of a Spark stream"
_LOGS = {"_delta_log": _DELTA, ".hoodie": _HUDI, "_spark_metadata": _SPARK_STREAM}
_EXPORT = '.write.parquet("export/")'
_WAYS_IN = {
    _DELTA: [
        "from deltalake import DeltaTable",
        "rows = DeltaTable({path!r}).to_pyarrow_dataset().scanner().to_reader()",
        _BUILD,
    ],
    _ICEBERG: [
        "from pyiceberg.catalog import load_catalog",
        'rows = load_catalog("default").load_table("db.table").scan().to_arrow_batch_reader()',
        _BUILD,
    ],
    _HUDI: ['spark.read.format("hudi").load({path!r})' + _EXPORT],
    _SPARK_STREAM: ["spark.read.parquet({path!r})" + _EXPORT],
    _HIVE_ACID: ["INSERT OVERWRITE DIRECTORY 'export/' STORED AS PARQUET SELECT * FROM db.table;"],
}
# Hive pads its transaction numbers. Shorter ones count only beside a base, unlike `delta_2025_01`.
_ACID_DELTA = re.compile(r"(delete_)?delta_(\d+)_\d+(_v?\d+)*")
_ACID_BASE = re.compile(r"base_\d+(_v\d+)?")
_ACID_DIGITS = 7
_DELIMITED = re.compile(r".*\.(csv|tsv)(\.(gz|bz2|zst))?", re.IGNORECASE)


def refuse_logged_table(folder: AnyPath, entries: Sequence[AnyPath]) -> None:
    """Raise `InputError` if `folder`, whose `entries` are given, is a table with a log.

    The log decides which files count, so reading the folder would bring deleted rows back.
    """
    kind = _table_kind(entries)
    if kind is None:
        return
    lines = [line.format(path=folder.name) for line in _WAYS_IN[kind]]
    way = "Pass it in as an Arrow stream" if _BUILD in lines else "Export it first"
    raise InputError(
        f"{folder.name!r} is {kind}, whose files can include deleted or unfinished rows. "
        f"{way}:{_indented(lines)}"
    )


def _table_kind(entries: Sequence[AnyPath]) -> str | None:
    """The kind of logged table that a folder with these entries is, or None."""
    folders = {entry.base_name: entry for entry in entries if entry.is_folder}
    if "metadata" in folders:
        files = folders["metadata"].children()
        if any(file.base_name.endswith(".metadata.json") for file in files):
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
        # Only Iceberg's own `data` belongs to the `metadata` beside it.
        may_be_iceberg = below.base_name == "data"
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


def refuse_delimited_text(file: AnyPath) -> None:
    """Raise `InputError`, with code that reads the file, if its name says CSV or TSV."""
    found = _DELIMITED.fullmatch(file.base_name)
    if not found:
        return
    kind = found[1].upper()
    tabs = ', parse_options=csv.ParseOptions(delimiter="\\t")' if kind == "TSV" else ""
    stream = ["from pyarrow import csv", f"rows = csv.open_csv({file.name!r}{tabs})", _BUILD]
    convert = ["import duckdb", f'duckdb.read_csv({file.name!r}).write_parquet("table.parquet")']
    raise InputError(
        f"{file.name!r} is a {kind} file, and only Parquet is read from a path. "
        f"Pass it in as an Arrow stream:{_indented(stream)}\nOr convert it:{_indented(convert)}"
    )


def _indented(lines: Sequence[str]) -> str:
    """Format lines of code for the end of a message."""
    if _BUILD in lines:
        lines = ["import ooc_boost", *lines]
    return "".join(f"\n    {line}" for line in lines)
