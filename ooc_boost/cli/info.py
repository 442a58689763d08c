"""The text of `ooc-boost info`."""

from typing import Any

from rich.cells import cell_len

from ooc_storage.errors import InputError, listing, printable
from ooc_storage.fs.paths import AnyPath
from ooc_storage.sizes import format_size


def facts_about(path: str) -> dict[str, Any]:
    """Return the `info()` of the store or the model at `path`."""
    target = AnyPath.of(path)
    if not target.exists:
        raise InputError(f"There is no store or model {str(target)!r}.")
    if target.is_folder or not target.is_local:
        from ..store import open_store

        return open_store(path).info()
    from ..api import load_model

    return load_model(path).info()


def describe(facts: dict[str, Any]) -> str:
    """Format a store's or a model's `info()` as a summary and a table of its features."""
    features = facts["features"]
    summary = []
    for key, value in facts.items():
        if key == "features":
            value = len(features)
        if value not in (None, []):
            summary.append([key.replace("_", " "), _format_value(key, value)])

    # Not every feature has every key.
    header = list(dict.fromkeys(key for feature in features for key in feature))
    rows = [header]
    for feature in features:
        rows.append([_format_value(key, feature.get(key, "")) for key in header])
    return f"{_format_table(summary)}\n\n{_format_table(rows)}"


def describe_estimate(estimate: dict[str, int]) -> str:
    """Format the estimate of `build --dry-run` as a table."""
    titles = {
        "rows": "rows",
        "features": "features",
        "store_bytes": "disk for the store, about",
        "hist_cache_bytes": "disk for hist's bins, up to",
        "threads": "threads",
        "memory_bytes": "memory, up to",
        "least_memory_bytes": "lowest memory limit, about",
    }
    return _format_table(
        [[title, _format_value(key, estimate[key])] for key, title in titles.items()]
    )


def _format_value(key: str, value: Any) -> str:
    if key.endswith("bytes"):
        return format_size(value)
    if isinstance(value, list):
        return listing(value, 30)
    is_count = isinstance(value, int) and not key.endswith("version")
    return f"{value:,}" if is_count else printable(str(value))


def _format_table(rows: list[list[str]]) -> str:
    """Align the cells in columns, by their width on a terminal."""
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    lines = []
    for row in rows:
        cells = []
        for cell, width in zip(row, widths, strict=True):
            cells.append(cell + " " * (width - cell_len(cell)))
        lines.append("  ".join(cells).rstrip())
    return "\n".join(lines)
