"""The text of `ooc-boost info`."""

from typing import Any

from rich.cells import cell_len

from ooc_storage.errors import InputError, listing, printable
from ooc_storage.fs.paths import AnyPath
from ooc_storage.sizes import format_size


def facts_about(path: str) -> dict[str, Any]:
    target = AnyPath.of(path)
    if not target.exists:
        raise InputError(f"There is no store or model {str(target)!r}.")
    if target.is_folder or not target.is_local:
        from ..store import open_store

        return open_store(path).info()
    from ..api import load_model

    return load_model(path).info()


def describe(facts: dict[str, Any]) -> str:
    features = facts["features"]
    summary = [
        [key.replace("_", " "), _spell(key, value)]
        for key, value in (facts | {"features": len(features)}).items()
        if value not in (None, [])
    ]
    keys = list(dict.fromkeys(key for feature in features for key in feature))
    rows = [[_spell(key, feature.get(key, "")) for key in keys] for feature in features]
    return f"{_table(summary)}\n\n{_table([keys, *rows])}"


def describe_estimate(estimate: dict[str, int]) -> str:
    titles = {
        "rows": "rows",
        "features": "features",
        "store_bytes": "disk for the store, about",
        "hist_cache_bytes": "disk for hist's bins, up to",
        "threads": "threads",
        "memory_bytes": "memory, up to",
        "least_memory_bytes": "lowest memory limit, about",
    }
    return _table([[title, _spell(key, estimate[key])] for key, title in titles.items()])


def _spell(key: str, value: Any) -> str:
    if key.endswith("bytes"):
        return format_size(value)
    if isinstance(value, list):
        return listing(value, 30)
    return f"{value:,}" if isinstance(value, int) else printable(str(value))


def _table(rows: list[list[str]]) -> str:
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    padded = (
        [c + " " * (w - cell_len(c)) for c, w in zip(row, widths, strict=True)] for row in rows
    )
    return "\n".join("  ".join(cells).rstrip() for cells in padded)
