"""From paths, folders, globs and URLs to a list of Parquet files in a stable order."""

import glob
import logging
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from ..errors import InputError, listing
from ..format.chunks import METADATA_FILE
from ..format.manifest import DATA_FOLDER
from ..fs.local import PathLike
from ..fs.part_folders import refuse_mixed_parts
from ..fs.paths import AnyPath
from ..fs.urls import shown, split_options
from .other_formats import refuse_delimited_text, refuse_logged_table, refuse_part_of_logged_table

log = logging.getLogger("ooc_boost")

_SUFFIXES = (".parquet", ".parq", ".pq")
_MAGIC = b"PAR1"
_FOLDER_MARKER = "_$folder$"


class Listing(NamedTuple):
    files: list[AnyPath]
    roots: list[AnyPath]  # What was given, or for a glob the folder that it starts from.
    patterns: list[list[str]]  # For each root, the parts of the glob below it.
    description: str

    def would_list(self, file: str) -> bool:
        """Whether the same paths would also give a new Parquet file at that real path or URL."""
        for root, pattern in zip(self.roots, self.patterns, strict=True):
            start = root.real_name.rstrip("/") + "/"
            if root.is_folder and file.startswith(start):
                *folders, name = file.removeprefix(start).split("/")
                is_hidden = _is_hidden(name, False) or any(_is_hidden(f, True) for f in folders)
                if not is_hidden and _starts_with_match([*folders, name], pattern):
                    return True
        return False


def list_files(paths: Sequence[PathLike]) -> Listing:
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
        if not root.is_folder:
            if not root.base_name.endswith(_SUFFIXES) and not starts_like_parquet(root):
                refuse_delimited_text(root)
            files.append(root)
            continue
        # A recursive pattern can match both a folder and the files in it.
        found = {file.path: file for match in _matches(root, pattern) for file in _walk(match)}
        if pattern and not found:
            raise InputError(f"No file matches {shown(text)!r}.")
        files += _data_files(sorted(found.values(), key=lambda f: f.path.split("/")), text)
    counts = Counter(file.identity for file in files)
    if repeated := [name for name, count in counts.items() if count > 1]:
        raise InputError(
            f"These files are given more than once, so their rows would count twice: "
            f"{listing(repeated, 3)}. Give paths that do not overlap."
        )
    return Listing(files, roots, patterns, listing(map(shown, texts), 3))


def starts_like_parquet(file: AnyPath) -> bool:
    return file.size >= len(_MAGIC) and file.read(0, len(_MAGIC)) == _MAGIC


def _split_pattern(text: str) -> tuple[AnyPath, list[str]]:
    """The longest start of the path that exists as it is written, and the wildcards after it."""
    path, options = split_options(text)
    parts = path.split("/")
    for depth in [len(parts), *(at for at in range(len(parts))[::-1] if glob.has_magic(parts[at]))]:
        start = "/".join(parts[:depth]) or ("/" if path.startswith("/") else "." * bool(path))
        root = AnyPath.find(start + options)
        if root.is_folder or (root.exists and depth == len(parts)):
            return root, [part for part in parts[depth:] if part]
    problem = "No file matches" if glob.has_magic(path) else "There is no file or folder"
    raise InputError(f"{problem} {shown(text)!r}.")


def _matches(path: AnyPath, pattern: Sequence[str]) -> Iterator[AnyPath]:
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
    """As `_matches`, for the names along one path that need not exist."""
    if not pattern:
        return True
    if not names:
        return False
    if pattern[0] == "**":
        return _starts_with_match(names, pattern[1:]) or _starts_with_match(names[1:], pattern)
    return fnmatchcase(names[0], pattern[0]) and _starts_with_match(names[1:], pattern[1:])


def _walk(path: AnyPath) -> Iterator[AnyPath]:
    if not path.is_folder:
        yield path
        return
    for entry in _visible_entries(path):
        yield from _walk(entry)


def _visible_entries(folder: AnyPath) -> list[AnyPath]:
    entries = folder.children()
    refuse_logged_table(folder, entries)
    refuse_mixed_parts(folder.name, [entry.base_name for entry in entries])
    if any(DATA_FOLDER.fullmatch(entry.base_name) for entry in entries):  # A store, or a shard.
        entries = [e for e in entries if not DATA_FOLDER.fullmatch(e.base_name)]
        entries = [e for e in entries if e.base_name != METADATA_FILE]
    visible = (entry for entry in entries if not _is_hidden(entry.base_name, entry.is_folder))
    return [entry for entry in visible if not _leads_back_up(entry)]


def _leads_back_up(entry: AnyPath) -> bool:
    if not (entry.is_folder and entry.is_local and os.path.islink(entry.path)):
        return False
    return any(os.path.samefile(entry.path, above.path) for above in entry.ancestors())


def _is_hidden(name: str, is_folder: bool) -> bool:
    is_partition = is_folder and "=" in name
    is_marker = (name.startswith("_") and not is_partition) or name.endswith(_FOLDER_MARKER)
    return name.startswith(".") or is_marker


def _data_files(candidates: Iterable[AnyPath], text: str) -> list[AnyPath]:
    """A file that only starts like Parquet counts too, so that a cut one is reported."""
    files: list[AnyPath] = []
    skipped: list[AnyPath] = []
    for file in candidates:
        is_data = file.base_name.lower().endswith(_SUFFIXES) or starts_like_parquet(file)
        (files if is_data else skipped).append(file)
    if not files:
        for file in skipped:
            refuse_delimited_text(file)
        raise InputError(f"There is no Parquet file in {shown(text)!r}.")
    if skipped:
        names = listing((file.name for file in skipped), 3)
        log.warning("Skipped files that are not Parquet: %s.", names)
    return files
