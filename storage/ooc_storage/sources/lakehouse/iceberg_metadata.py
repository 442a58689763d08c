"""Telling which of the metadata files in an Iceberg table's folder is the current one."""

import gzip
import json
import posixpath
import re
from collections import Counter
from typing import Any

from ...errors import InputError, listing
from ...fs.paths import AnyPath
from ..other_formats import is_iceberg_metadata

# Tables without a catalog have `v3.metadata.json`, and the others `00003-<uuid>.metadata.json`.
_NUMBER = re.compile(r"v(\d+)\.|(\d+)-[0-9a-f]{8}-")
_HINT = "version-hint.text"
_GZIP_MAGIC = b"\x1f\x8b"


def current_metadata(root: AnyPath) -> AnyPath:
    """Return the file that the table's version hint names, or else that with the highest number.

    Raises:
        InputError: Several files could be the current one.
    """
    entries = (root / "metadata").children()
    files = [file for file in entries if is_iceberg_metadata(file.base_name)]
    hint = next((file for file in entries if file.base_name == _HINT), None)
    # A `v` file commits by being there, and its hint is written afterwards and may lag.
    if hint is not None and not all(file.base_name.startswith("v") for file in files):
        text = hint.read_bytes().decode(errors="replace").strip()
        files = [file for file in files if _is_hinted(file, text)] or files
    candidates = _candidates(files)
    if len(candidates) > 1:
        raise InputError(
            f"Cannot tell which metadata file of the Iceberg table {root.name!r} is current: "
            f"{listing((file.base_name for file in candidates), 4)}. "
            "Give the one that its catalog names, or in Python the catalog's table."
        )
    return candidates[0]


def read_metadata(file: AnyPath) -> bytes:
    """Return a metadata file's JSON, which may be stored compressed."""
    with file.errors("read"):
        data = file.read_bytes()
        return gzip.decompress(data) if data.startswith(_GZIP_MAGIC) else data


def _candidates(files: list[AnyPath]) -> list[AnyPath]:
    """Return those of the files that may be the current one."""
    numbers = {file: number for file in files if (number := _number(file)) is not None}
    if len(files) == 1 or len(numbers) < len(files):
        return files
    counts = Counter(numbers.values())
    highest = max(counts)
    latest = [file for file in files if numbers[file] == highest]
    if len(latest) > 1:
        return latest

    # A table that is dropped and made again in the same folder numbers its files from 0 again.
    content = _parsed(latest[0])
    history = content.get("metadata-log", ())
    logged = {posixpath.basename(entry["metadata-file"]) for entry in history}
    lowest = min(counts)
    for file, number in numbers.items():
        is_suspect = (counts[number] > 1 or number == lowest) and file.base_name not in logged
        if is_suspect and _parsed(file).get("table-uuid") != content.get("table-uuid"):
            latest.append(file)
    return latest


def _parsed(file: AnyPath) -> dict[str, Any]:
    return json.loads(read_metadata(file))


def _number(file: AnyPath) -> int | None:
    found = _NUMBER.match(file.base_name)
    return int(found[1] or found[2]) if found else None


def _is_hinted(file: AnyPath, hint: str) -> bool:
    """A hint is a file's number, or its name with or without the suffix."""
    if hint.isdecimal():
        return _number(file) == int(hint)
    return hint in (file.base_name, file.base_name.partition(".")[0])
