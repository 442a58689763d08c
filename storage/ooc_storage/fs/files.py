"""Writing a file so that readers see the old one or the new one, never a part."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from ..errors import InputError, os_errors
from .disk import sync_file, sync_folder
from .local import PathLike, user_path
from .locks import temporary_folder


def check_output(path: PathLike, inputs: Iterable[PathLike] = ()) -> Path:
    """Return the real path of an output file, having checked it before any work is done.

    Raises `InputError` if it cannot be written, or if it is one of `inputs` or inside one.
    """
    target = Path(os.path.realpath(user_path(path)))
    shown = repr(os.fspath(path))
    if target.exists() and not target.is_file():
        raise InputError(f"The output {shown} is not a regular file. Give the path of a file.")
    if not target.parent.is_dir():
        raise InputError(f"The folder of the output {shown} does not exist. Create it first.")
    if not os.access(target.parent, os.W_OK):
        raise InputError(f"The folder of the output {shown} is not writable.")
    for given in inputs:
        source = Path(os.path.realpath(user_path(given)))
        if _is_same_file(source, target):
            raise InputError(f"The output {shown} is also an input. Choose another path.")
        if source in target.parents:
            raise InputError(f"The output {shown} is among a store's data. Choose another path.")
    return target


def _is_same_file(first: Path, second: Path) -> bool:
    """Whether two resolved paths are equal, or are hard links to one file."""
    if first == second:
        return True
    return first.exists() and second.exists() and first.samefile(second)


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield the path of a draft, which is synced and renamed to `path` if the block succeeds."""
    target = check_output(path)
    with os_errors(f"write {os.fspath(path)!r}"), temporary_folder(target.parent) as folder:
        draft = folder / "draft"
        yield draft
        sync_file(draft)
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
        sync_folder(target.parent)
