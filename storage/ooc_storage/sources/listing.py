"""From paths, folders, globs and URLs to a list of Parquet or CSV files in a stable order."""

import glob
import logging
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from ..errors import InputError, listing
from ..format.manifest import DATA_FOLDER, TableRecord
from ..format.metadata import METADATA_FILE
from ..fs.local import PathLike
from ..fs.part_folders import refuse_mixed_parts
from ..fs.paths import AnyPath
from ..fs.urls import shown, split_options
from .other_formats import refuse_logged_table, refuse_part_of_logged_table

log = logging.getLogger("ooc_boost")

_SUFFIXES = (".parquet", ".parq", ".pq")
_DELIMITED_NAME = re.compile(r"\.[ct]sv(\.gz|\.bz2|\.zst)?$", re.IGNORECASE)
_MAGIC = b"PAR1"
_FOLDER_MARKER = "_$folder$"


@dataclass(frozen=True, kw_only=True)
class Listing:
    """The data files that a user's paths or table name.

    A refresh opens a copy that has only the new `files`.

    Attributes:
        files: The files, looked up, in the order in which they are read.
        roots: Each path that was given, or for a glob the folder that it starts from.
        patterns: For each root, the components of the glob below it.
        description: The paths as messages show them.
        is_delimited: Whether the files are CSV or TSV, and not Parquet.
        table: The version of the table whose log lists the files, if they have one.
    """

    files: list[AnyPath]
    roots: list[AnyPath]
    patterns: list[list[str]]
    description: str
    is_delimited: bool = False
    table: TableRecord | None = None

    def state_of(self, file: AnyPath) -> str:
        """A digest of all that decides a file's rows beside its bytes, such as a table's deletes.

        A sync reads the file again if this changes.
        """
        return ""

    def would_list(self, file: str) -> bool:
        """Whether the same paths would also give a new Parquet file at that real path or URL.

        Among CSV files, it would be read in their place.
        """
        for root, pattern in zip(self.roots, self.patterns, strict=True):
            start = root.real_name.rstrip("/") + "/"
            if not root.is_folder or not file.startswith(start):
                continue
            *folders, name = file.removeprefix(start).split("/")
            if _is_hidden(name, is_folder=False):
                continue
            if any(_is_hidden(folder, is_folder=True) for folder in folders):
                continue
            if _starts_with_match([*folders, name], pattern):
                return True
        return False


def list_files(paths: Sequence[PathLike]) -> Listing:
    """List the Parquet or CSV files that files, folders, globs and URLs name.

    The paths keep their order, and each one's files are sorted. Raises `InputError` if a path
    names no such file, is a table of another format, or overlaps another path, or if some paths
    name Parquet files and others CSV files.
    """
    texts = [os.fspath(path) for path in paths]
    files = []
    roots = []
    patterns = []
    cleared: set[tuple[str, bool]] = set()
    for text in texts:
        root, pattern = _split_pattern(text)
        refuse_part_of_logged_table(root, cleared)
        roots.append(root)
        patterns.append(pattern)
        files += _files_of(root, pattern, text)
    _refuse_repeats(files)
    description = listing(map(shown, texts), 3)
    return Listing(
        files=files,
        roots=roots,
        patterns=patterns,
        description=description,
        is_delimited=_are_delimited(files),
    )


def _files_of(root: AnyPath, pattern: Sequence[str], text: str) -> list[AnyPath]:
    """The data files of one given path, `text`, which was split into `root` and `pattern`."""
    if not root.is_folder:
        return [root]
    # Keyed by path, since a recursive pattern can match both a folder and the files in it.
    found = {file.path: file for match in _matches(root, pattern) for file in _walk(match)}
    if pattern and not found:
        raise InputError(f"No file matches {shown(text)!r}.")
    candidates = sorted(found.values(), key=lambda file: file.path.split("/"))
    return _data_files(candidates, text)


def _refuse_repeats(files: Iterable[AnyPath]) -> None:
    counts = Counter(file.identity for file in files)
    repeated = [name for name, count in counts.items() if count > 1]
    if repeated:
        raise InputError(
            f"These files are given more than once, so their rows would count twice: "
            f"{listing(repeated, 3)}. Give paths that do not overlap."
        )


def _are_delimited(files: Sequence[AnyPath]) -> bool:
    """Whether the files are CSV or TSV. Raises `InputError` if only some of them are."""
    delimited = next(filter(_is_delimited, files), None)
    other = next((file for file in files if not _is_delimited(file)), None)
    if delimited and other:
        raise InputError(
            f"The paths mix CSV files, such as {delimited.name!r}, with others, such as "
            f"{other.name!r}. Give only CSV files, or only Parquet files."
        )
    return delimited is not None


def _is_delimited(file: AnyPath) -> bool:
    return _DELIMITED_NAME.search(file.base_name) is not None


def _is_parquet(file: AnyPath) -> bool:
    """The suffix or the first bytes decide, so that a truncated file is reported, not skipped."""
    if _is_delimited(file):
        return False
    return file.base_name.lower().endswith(_SUFFIXES) or _starts_like_parquet(file)


def holds_rows(file: AnyPath) -> bool:
    """Whether a file that has been looked up exists, and is Parquet, CSV or TSV."""
    return _starts_like_parquet(file) or (file.exists and _is_delimited(file))


def _starts_like_parquet(file: AnyPath) -> bool:
    """Whether a file, which must have been looked up, starts with Parquet's magic bytes."""
    return file.size >= len(_MAGIC) and file.read(0, len(_MAGIC)) == _MAGIC


def _split_pattern(text: str) -> tuple[AnyPath, list[str]]:
    """Split a path into its longest start that exists, and the glob's components after that."""
    path, options = split_options(text)
    parts = path.split("/")
    wildcards = [at for at, part in enumerate(parts) if glob.has_magic(part)]
    # A real name may hold `*` or `[`, so the longest literal reading is tried first.
    for depth in [len(parts), *reversed(wildcards)]:
        start = "/".join(parts[:depth])
        if path and not start:
            start = "/" if path.startswith("/") else "."
        root = AnyPath.find(start + options)
        if root.is_folder or (root.exists and depth == len(parts)):
            return root, [part for part in parts[depth:] if part]
    problem = "No file matches" if glob.has_magic(path) else "There is no file or folder"
    raise InputError(f"{problem} {shown(text)!r}.")


def _matches(path: AnyPath, pattern: Sequence[str]) -> Iterator[AnyPath]:
    """Yield the files and folders at or below `path` that match the components of a glob."""
    if not pattern:
        yield path
    elif path.is_folder:
        is_recursive = pattern[0] == "**"
        if is_recursive:
            yield from _matches(path, pattern[1:])
        for entry in _visible_entries(path):
            if fnmatchcase(entry.base_name, pattern[0]):
                yield from _matches(entry, pattern if is_recursive else pattern[1:])


def _starts_with_match(names: Sequence[str], pattern: Sequence[str]) -> bool:
    """Whether a glob matches the start of a path, which need not exist. Both are components."""
    if not pattern:
        return True
    if not names:
        return False
    if pattern[0] == "**":
        return _starts_with_match(names, pattern[1:]) or _starts_with_match(names[1:], pattern)
    return fnmatchcase(names[0], pattern[0]) and _starts_with_match(names[1:], pattern[1:])


def _walk(path: AnyPath) -> Iterator[AnyPath]:
    """Yield `path` if it is a file, or else every visible file below it."""
    if not path.is_folder:
        yield path
        return
    for entry in _visible_entries(path):
        yield from _walk(entry)


def _visible_entries(folder: AnyPath) -> list[AnyPath]:
    """List a folder without hidden entries, a store's own files, and links that form a cycle."""
    entries = folder.children()
    refuse_logged_table(folder, entries)
    refuse_mixed_parts(folder.name, [entry.base_name for entry in entries])
    if any(DATA_FOLDER.fullmatch(entry.base_name) for entry in entries):  # A store, or a shard.
        entries = [entry for entry in entries if not DATA_FOLDER.fullmatch(entry.base_name)]
        entries = [entry for entry in entries if entry.base_name != METADATA_FILE]
    visible = (entry for entry in entries if not _is_hidden(entry.base_name, entry.is_folder))
    return [entry for entry in visible if not _leads_back_up(entry)]


def _leads_back_up(entry: AnyPath) -> bool:
    """Whether `entry` is a link to a folder above it."""
    if not (entry.is_folder and entry.is_local and os.path.islink(entry.path)):
        return False
    return any(os.path.samefile(entry.path, above.path) for above in entry.ancestors())


def _is_hidden(name: str, is_folder: bool) -> bool:
    """Whether Parquet readers pass over this name. A partition's key may start with `_`."""
    is_partition = is_folder and "=" in name
    is_marker = (name.startswith("_") and not is_partition) or name.endswith(_FOLDER_MARKER)
    return name.startswith(".") or is_marker


def _data_files(candidates: Sequence[AnyPath], text: str) -> list[AnyPath]:
    """Keep the Parquet files among `candidates`, or else the CSV files. Warn of the others."""
    parquet = list(filter(_is_parquet, candidates))
    files = parquet or list(filter(_is_delimited, candidates))
    if not files:
        raise InputError(f"There is no Parquet file in {shown(text)!r}, and no .csv or .tsv file.")
    kept = set(files)
    skipped = [file.name for file in candidates if file not in kept]
    if skipped:
        kind = "Parquet" if parquet else "CSV or TSV"
        log.warning("Skipped files that are not %s: %s.", kind, listing(skipped, 3))
    return files
