"""The options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer


def _column_option(flag: str, text: str) -> Any:
    """Declare an option that names a column, in the help's panel "Columns"."""
    return typer.Option(flag, metavar="COL", help=text, rich_help_panel="Columns")


def _resource_option(flag: str, metavar: str, text: str, **more: Any) -> Any:
    """Declare an option in the help's panel "Resources"."""
    return typer.Option(flag, metavar=metavar, help=text, rich_help_panel="Resources", **more)


def _row_option(flag: str, metavar: str, text: str) -> Any:
    """Declare an option in the help's panel "Rows"."""
    return typer.Option(flag, metavar=metavar, help=text, rich_help_panel="Rows")


_SOURCES = "Parquet or CSV files, folders, globs or URLs, or a Delta Lake or Iceberg table"
Sources = Annotated[list[str], typer.Argument(metavar="SOURCE...", help=f"{_SOURCES}.")]
StoreOrSources = Annotated[
    list[str],
    typer.Argument(metavar="STORE|SOURCE...", help=f"A store, or {_SOURCES}."),
]
ModelFile = Annotated[Path, typer.Argument(metavar="MODEL.json", help="A trained model.")]

_LABEL = _column_option(
    "--label", "The column to predict, or a condition such as 'delay>15'. Repeat for several."
)
Label = Annotated[list[str], _LABEL]
OptionalLabel = Annotated[list[str] | None, _LABEL]
Weight = Annotated[str | None, _column_option("--weight", "A column of row weights.")]
Group = Annotated[
    str | None, _column_option("--group", "A column of query ids. A query's rows must be together.")
]
BaseMargin = Annotated[
    str | None, _column_option("--base-margin", "A column of offsets to each row's margin.")
]
Exposure = Annotated[
    str | None, _column_option("--exposure", "A column whose logarithm is the base margin.")
]
StartingMargin = Annotated[
    str | None,
    _column_option(
        "--base-margin", "A column of offsets, or a number. Default: the column of training."
    ),
]
Keep = Annotated[
    list[str] | None,
    _column_option(
        "--keep", "Store a column for --where or another --label, and not as a feature. Repeatable."
    ),
]
KeepFeature = Annotated[
    list[str] | None,
    _column_option("--keep-feature", "The same, for a column that is also a feature. Repeatable."),
]
Features = Annotated[
    list[str] | None, _column_option("--feature", "Use only these features. Repeat for each.")
]
Exclude = Annotated[
    list[str] | None, _column_option("--exclude", "Leave a column out. Repeatable.")
]
Categorical = Annotated[
    list[str] | None,
    _column_option("--categorical", "Treat a column's numbers as categories. Repeatable."),
]
DropMissingLabels = Annotated[
    bool,
    typer.Option(
        "--drop-missing-labels",
        help="Leave out rows whose label is null or not finite.",
        rich_help_panel="Columns",
    ),
]

TableVersion = Annotated[
    int | None,
    _row_option(
        "--table-version", "N", "A Delta Lake version or an Iceberg snapshot id. Default: current."
    ),
]
Where = Annotated[
    list[str] | None,
    _row_option("--where", "CONDITION", "Use only such rows, as in 'day<2025-06-24'. Repeatable."),
]
ValidWhere = Annotated[
    list[str] | None,
    _row_option("--valid-where", "CONDITION", "Validate on such rows, and do not train on them."),
]
ValidFraction = Annotated[
    float | None,
    _row_option(
        "--valid-fraction", "X", "Validate on a seeded share of the rows, or of the groups."
    ),
]

Metrics = Annotated[
    list[str] | None,
    typer.Option(
        "--metric",
        metavar="NAME",
        help="One of XGBoost's, such as rmse, logloss, auc or ndcg@10. Repeatable.",
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]

MemoryLimit = Annotated[
    str | None,
    _resource_option(
        "--memory-limit",
        "SIZE",
        "Peak memory of the whole process, such as 512MiB or 2GB. Default: half of what is free.",
    ),
]
Threads = Annotated[
    int | None, _resource_option("--threads", "N", "Default: every usable core.", min=1)
]
Scratch = Annotated[
    Path | None,
    _resource_option("--scratch", "DIR", "Where to spill. Default: a temporary folder on a disk."),
]
Quiet = Annotated[
    bool, typer.Option("--quiet", help="Show no progress.", rich_help_panel="Resources")
]
Scheduler = Annotated[
    str | None,
    _resource_option(
        "--scheduler", "ADDRESS", "Run on a Dask cluster. The limits are then each worker's."
    ),
]
