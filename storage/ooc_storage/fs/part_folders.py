"""Writing a folder of Parquet parts, which may replace only a folder that was written this way.

The old parts stay until the new ones are all in place, and the folder has its `_SUCCESS` marker
only while it holds exactly the parts of one finished run.
"""

import logging
import os
import re
import secrets
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

from ..errors import InputError, StorageError, listing, os_errors
from .disk import sync_file, sync_folder
from .locks import temporary_folder
from .paths import AnyPath

log = logging.getLogger("ooc_boost")

# Readers of Parquet folders pass over names that start with an underscore or a dot.
_MARKER = "_SUCCESS"
_PART = re.compile(r"part-\d+(?P<run>-[0-9a-f]{12})?\.ooc-boost\.parquet")
_DRAFT = re.compile(r"_ooc-boost-[0-9a-f]{12}")


@dataclass
class Draft:
    """The folder where workers write parts. Only those that the client accepts are published."""

    folder: AnyPath
    file_names: dict[int, str] = field(default_factory=dict)  # By the part's number.

    def accept(self, number: int, file_name: str) -> None:
        """Choose the file that will be published as the part with this number."""
        self.file_names[number] = file_name


@contextmanager
def new_part(draft_folder: AnyPath) -> Iterator[tuple[str, Path | BinaryIO]]:
    """Yield the name of a new file in a draft, and the path or stream to write it to.

    Each attempt at a part has its own name. A worker that was given up for lost may go on
    writing, and must not put half a part over the whole one that another worker wrote.
    """
    file = draft_folder / secrets.token_hex(8)
    if file.is_local:
        with os_errors(f"write {str(file)!r}"):
            yield file.base_name, file.local
            sync_file(file.local)
    else:
        with file.writing() as stream:
            yield file.base_name, stream


def check_folder(folder: AnyPath) -> None:
    """Raise `InputError` unless `folder` can be created, or holds only an earlier output."""
    shown = repr(str(folder))
    if not folder.exists:
        if not folder.can_be_created:
            raise InputError(f"The folder of the output {shown} does not exist. Create it first.")
        return
    if not folder.is_folder:
        raise InputError(f"The output {shown} is a file, and a cluster writes a folder of parts.")
    names = (entry.base_name for entry in folder.iterdir())
    others = sorted(name for name in names if not _is_ours(name))
    if others:
        raise InputError(
            f"The output {shown} holds {listing(others, 3)}, so it stays. Choose another path."
        )


def refuse_mixed_parts(folder: str, names: Collection[str]) -> None:
    """Refuse to read a folder in which one run's parts have only partly replaced another's."""
    runs = {part["run"] for part in map(_PART.fullmatch, names) if part}
    if len(runs) > 1 and _MARKER not in names:
        raise InputError(
            f"{folder!r} holds the predictions of more than one run, and no {_MARKER}. "
            "Wait for the run that is writing it, or predict again."
        )


@contextmanager
def replacing_folder(folder: AnyPath) -> Iterator[Draft]:
    """Yield a draft, whose accepted parts replace the folder's if the block succeeds."""
    check_folder(folder)
    if folder.is_local:
        with os_errors(f"write {str(folder)!r}"):
            yield from _replacing_local(folder.local)
    else:
        yield from _replacing_remote(folder)


def _replacing_local(folder: Path) -> Iterator[Draft]:
    """Replace a local folder by renaming.

    A folder cannot be renamed over another, so the old one is first renamed aside.
    """
    # This must be outside the temporary folder, which is deleted after a failure or a kill.
    aside = folder.with_name(f".{folder.name}.ooc-boost.old")
    with temporary_folder(folder.parent) as temporary:
        if aside.exists() and not folder.exists():
            log.warning("Restoring %r, which a killed run was about to replace.", str(folder))
        _restore_or_discard(folder, aside, trash=temporary / "older")
        attempts = _make_folder(temporary / "attempts", like=folder)
        draft = Draft(AnyPath.from_local(attempts))
        yield draft

        new = _make_folder(temporary / "new", like=folder)
        for number, file_name in draft.file_names.items():
            (attempts / file_name).rename(new / _part_name(number))
        (new / _MARKER).touch()
        sync_folder(new)
        check_folder(AnyPath.from_local(folder))
        try:
            if folder.exists():
                folder.rename(aside)
            new.rename(folder)
            sync_folder(folder.parent)
        finally:
            _restore_or_discard(folder, aside, trash=temporary / "old")


def _restore_or_discard(folder: Path, aside: Path, trash: Path) -> None:
    """Rename `aside` back to `folder`, or to `trash` if a new output is there by now."""
    if not aside.exists():
        return
    check_folder(AnyPath.from_local(aside))
    with os_errors(f"move the old predictions, which stay in {str(aside)!r}"):
        is_replaced = (folder / _MARKER).exists()
        aside.rename(trash if is_replaced else folder)


def _make_folder(path: Path, like: Path) -> Path:
    """Create a folder with the group and permissions of `like`, if that exists."""
    path.mkdir()
    if like.exists():
        with suppress(PermissionError):
            os.chown(path, -1, like.stat().st_gid)
        shutil.copymode(like, path)
    return path


def _replacing_remote(folder: AnyPath) -> Iterator[Draft]:
    """Replace a folder at a URL, where nothing can be renamed.

    The new parts are copied beside the old ones under other names, and then the old are removed.
    """
    run = secrets.token_hex(6)
    attempts = folder / f"_ooc-boost-{run}"
    draft = Draft(attempts)
    try:
        yield draft
        copies = {
            _part_name(number, f"-{run}"): attempts / file_name
            for number, file_name in draft.file_names.items()
        }
        for entry in folder.iterdir():  # Killed runs leave their drafts behind.
            if _DRAFT.fullmatch(entry.base_name) and entry != attempts:
                entry.remove_tree()
        _copy_beside_old_parts(folder, copies)
        _remove_old_parts(folder, copies.keys())
    finally:
        attempts.remove_tree(ignore_errors=True)


def _copy_beside_old_parts(folder: AnyPath, copies: dict[str, AnyPath]) -> None:
    """Remove the marker and add the new parts. A failure undoes both, if the server allows."""
    old = _part_names(folder)
    was_finished = (folder / _MARKER).exists
    try:
        if was_finished:
            (folder / _MARKER).unlink()
        for name, source in copies.items():
            source.copy_to(folder / name)
    except BaseException:
        try:
            for name in _part_names(folder) & copies.keys():
                (folder / name).unlink()
            if was_finished:
                _mark_finished(folder, old)
        except StorageError:
            _warn_unfinished(folder, "old")
        raise


def _remove_old_parts(folder: AnyPath, new: Collection[str]) -> None:
    """Remove every part that is not named in `new`, and write the marker."""
    if not _part_names(folder).issuperset(new):
        raise _rival_error(folder)
    try:
        for name in _part_names(folder).difference(new):
            (folder / name).unlink()
        _mark_finished(folder, new)
    except BaseException:
        _warn_unfinished(folder, "new")
        raise


def _mark_finished(folder: AnyPath, parts: Collection[str]) -> None:
    """Write the marker, provided that the folder holds exactly `parts`."""
    if _part_names(folder) != set(parts):
        raise _rival_error(folder)
    (folder / _MARKER).write_text("")


def _warn_unfinished(folder: AnyPath, whole: str) -> None:
    """Warn that the folder has no marker. `whole` says which parts are complete: old or new."""
    message = "%r has all the %s parts, but may have others too, so it has no %s. Predict again."
    log.warning(message, str(folder), whole, _MARKER)


def _rival_error(folder: AnyPath) -> StorageError:
    return StorageError(f"Another run has written {str(folder)!r} meanwhile.")


def _part_names(folder: AnyPath) -> set[str]:
    return {entry.base_name for entry in folder.iterdir() if _PART.fullmatch(entry.base_name)}


def _part_name(number: int, run_suffix: str = "") -> str:
    return f"part-{number:05}{run_suffix}.ooc-boost.parquet"


def _is_ours(name: str) -> bool:
    return name == _MARKER or bool(_PART.fullmatch(name) or _DRAFT.fullmatch(name))
