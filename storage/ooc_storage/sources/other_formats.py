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
    """In these tables a log decides which files count, so the folder would revive deleted rows."""
    folders = {entry.base_name: entry for entry in entries if entry.is_folder}
    kind = next((kind for name, kind in _LOGS.items() if name in folders), None)
    digits = [len(found[2]) for name in folders if (found := _ACID_DELTA.fullmatch(name))]
    if digits and (max(digits) >= _ACID_DIGITS or any(map(_ACID_BASE.fullmatch, folders))):
        kind = _HIVE_ACID
    if "metadata" in folders and any(
        file.base_name.endswith(".metadata.json") for file in folders["metadata"].children()
    ):
        kind = _ICEBERG
    if kind is not None:
        lines = [line.format(path=folder.name) for line in _WAYS_IN[kind]]
        way = "Pass it in as an Arrow stream" if _BUILD in lines else "Export it first"
        raise InputError(
            f"{folder.name!r} is {kind}, whose files can include deleted or unfinished rows. "
            f"{way}:{_indented(lines)}"
        )


def refuse_part_of_logged_table(path: AnyPath, cleared: set[tuple[str, bool]]) -> None:
    """`cleared` remembers the folders that have been looked at."""
    below = path
    for folder in path.ancestors():
        # Only Iceberg's own `data` belongs to the `metadata` beside it.
        may_be_iceberg = below.base_name == "data"
        below = folder
        logs = []
        if (folder.identity, may_be_iceberg) in cleared:
            return
        cleared.add((folder.identity, may_be_iceberg))
        with suppress(OocBoostError):  # Access may well end above the data.
            names = [*_LOGS, *["metadata"] * may_be_iceberg]
            logs = [folder.child(name).looked_up() for name in names]
        refuse_logged_table(folder, logs)


def refuse_delimited_text(file: AnyPath) -> None:
    if not (found := _DELIMITED.fullmatch(file.base_name)):
        return
    tabs = ', parse_options=csv.ParseOptions(delimiter="\\t")' * (found[1].lower() == "tsv")
    stream = ["from pyarrow import csv", f"rows = csv.open_csv({file.name!r}{tabs})", _BUILD]
    convert = ["import duckdb", f'duckdb.read_csv({file.name!r}).write_parquet("table.parquet")']
    raise InputError(
        f"{file.name!r} is a {found[1].upper()} file, and only Parquet is read from a path. "
        f"Pass it in as an Arrow stream:{_indented(stream)}\nOr convert it:{_indented(convert)}"
    )


def _indented(lines: Sequence[str]) -> str:
    return "".join(f"\n    {line}" for line in ["import ooc_boost"] * (_BUILD in lines) + [*lines])
