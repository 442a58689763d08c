"""From paths, folders and globs to a list of Parquet files in a stable order."""

import glob
import logging
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from ..errors import InputError, listing, os_errors
from ..resources import PathLike
from ..store import is_store

log = logging.getLogger("ooc_boost")

_SUFFIXES = (".parquet", ".parq", ".pq")
_MAGIC = b"PAR1"
# In these tables a log decides which files count, so reading the folder would revive deleted rows.
_TABLE_LOGS = {"_delta_log": "Delta Lake", ".hoodie": "Hudi", "metadata/*.metadata.json": "Iceberg"}


def list_files(paths: Sequence[PathLike]) -> list[Path]:
    files: list[Path] = []
    for path in paths:
        text = os.fspath(path)
        if "://" in text:
            raise InputError(f"{text!r} is a URL. Only local files can be read.")
        with os_errors(f"list {text!r}"):
            found = list(_expand(os.path.expanduser(text)))
        if not found:
            raise InputError(f"There is no Parquet file in {text!r}.")
        files += found
    if repeated := [
        str(file) for file, count in Counter(map(Path.absolute, files)).items() if count > 1
    ]:
        log.warning(
            "These files are given more than once, and read each time: %s.", listing(repeated, 3)
        )
    return files


def _expand(path: str) -> Iterator[Path]:
    if os.path.isfile(path):
        yield Path(path)
    elif os.path.isdir(path):
        yield from _data_files(_walk(Path(path)))
    elif matches := sorted(map(Path, glob.glob(path, recursive=True))):
        depth = next(at for at, part in enumerate(Path(path).parts) if glob.has_magic(part))
        visible = [match for match in matches if not any(map(_hidden, match.parts[depth:]))]
        # A recursive pattern can match both a folder and the files in it.
        files = (
            file for match in visible for file in (_walk(match) if match.is_dir() else [match])
        )
        yield from _data_files(iter(dict.fromkeys(files)))
    else:
        problem = "No file matches" if glob.has_magic(path) else "There is no file or folder"
        raise InputError(f"{problem} {path!r}.")


def _walk(folder: Path) -> Iterator[Path]:
    for pattern, table_format in _TABLE_LOGS.items():
        if any(folder.glob(pattern)):
            raise InputError(
                f"{str(folder)!r} is a {table_format} table, whose files include deleted rows. "
                "Read it with its own library and pass the Arrow stream to build_store."
            )
    if is_store(folder):
        return
    for entry in sorted(folder.iterdir()):
        if not _hidden(entry.name):
            yield from _walk(entry) if entry.is_dir() else [entry]


def _hidden(name: str) -> bool:
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def _data_files(candidates: Iterator[Path]) -> Iterator[Path]:
    skipped = []
    partition_keys: dict[str, None] = {}
    for file in candidates:
        if file.suffix.lower() in _SUFFIXES or starts_like_parquet(file):
            partition_keys |= {p.partition("=")[0]: None for p in file.parent.parts if "=" in p}
            yield file
        else:
            skipped.append(str(file))
    if skipped:
        log.warning("Skipped files that are not Parquet: %s.", listing(skipped, 3))
    if partition_keys:
        log.warning("Keys in folder names are not read as columns: %s.", listing(partition_keys))


def starts_like_parquet(file: Path) -> bool:
    with file.open("rb") as opened:
        return opened.read(len(_MAGIC)) == _MAGIC
