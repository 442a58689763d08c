"""A folder of Parquet parts as an output. It replaces only one that was written in this way."""

import os
import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from .errors import InputError, listing, os_errors
from .locks import TEMPORARY, temporary_folder
from .places import Place, Remote, discard

# Readers of Parquet folders pass over names that start with an underscore.
_MARKER = "_SUCCESS"
_PART = re.compile(r"part-\d+\.ooc-boost\.parquet")
_DRAFT = re.compile(r"_ooc-boost-[0-9a-f]{12}")


def part_name(number: int) -> str:
    return f"part-{number:05}.ooc-boost.parquet"


def check_folder(folder: Place) -> None:
    shown = repr(str(folder))
    if not folder.exists():
        if not isinstance(folder, Remote) and not folder.parent.is_dir():
            raise InputError(f"The folder of the output {shown} does not exist. Create it first.")
    elif not folder.is_dir():
        raise InputError(f"The output {shown} is a file, and a cluster writes a folder of parts.")
    elif others := sorted(entry.name for entry in folder.iterdir() if not _is_ours(entry.name)):
        raise InputError(
            f"The output {shown} holds {listing(others, 3)}, so it stays. Choose another path."
        )


@contextmanager
def replacing_folder(folder: Place) -> Iterator[Place]:
    """Yield a draft, whose parts take the place of the folder's if the block succeeds."""
    check_folder(folder)
    if isinstance(folder, Remote):
        yield from _replacing_objects(folder)
        return
    with os_errors(f"write {str(folder)!r}"), temporary_folder(folder.parent) as temporary:
        (draft := temporary / "new").mkdir()
        if folder.exists():
            with suppress(PermissionError):
                os.chown(draft, -1, folder.stat().st_gid)
            shutil.copymode(folder, draft)
        yield draft
        for left_by_lost_worker in (e for e in draft.iterdir() if TEMPORARY.fullmatch(e.name)):
            discard(left_by_lost_worker)
        (draft / _MARKER).touch()
        check_folder(folder)
        if folder.exists():
            folder.rename(temporary / "old")
        draft.rename(folder)


def _replacing_objects(folder: Remote) -> Iterator[Remote]:
    """Objects move one by one, so the marker is absent for as long as some are."""
    draft = folder / f"_ooc-boost-{secrets.token_hex(6)}"
    try:
        yield draft
        for old in sorted(folder.iterdir(), key=lambda entry: entry.name != _MARKER):
            if _DRAFT.fullmatch(old.name) and old != draft:
                old.remove_tree()
            elif old != draft and _is_ours(old.name):
                old.unlink()
        for part in draft.iterdir():
            part.rename(folder / part.name)
        (folder / _MARKER).write_text("")
    finally:
        discard(draft)


def _is_ours(name: str) -> bool:
    return name == _MARKER or bool(_PART.fullmatch(name) or _DRAFT.fullmatch(name))
