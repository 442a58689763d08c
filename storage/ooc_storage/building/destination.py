"""The folder that a build writes into, so that a failed build leaves it as it was."""

import fcntl
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..errors import InputError, os_errors
from ..format.chunks import METADATA_FILE, create_group, read_attributes
from ..format.manifest import MANIFEST_KEY, data_folders


def check_destination(root: Path, overwrite: bool) -> None:
    shown = repr(str(root))
    if not root.exists():
        if not root.absolute().parent.is_dir():
            raise InputError(f"The folder that would hold {shown} does not exist. Create it first.")
    elif data_folders(root) or MANIFEST_KEY in read_attributes(root):
        if (root / METADATA_FILE).exists() and not overwrite:
            raise InputError(
                f"The store {shown} already exists. "
                "To replace it, pass --overwrite (overwrite=True in Python)."
            )
    elif not root.is_dir() or any(root.iterdir()):
        raise InputError(f"{shown} exists and is not a store, so it stays. Choose another path.")


@contextmanager
def new_data_folder(root: Path, overwrite: bool) -> Iterator[Path]:
    """A fresh folder inside `root`. It replaces the old data once the manifest points to it."""
    created = not root.exists()
    with os_errors(f"create the store {str(root)!r}"):
        root.mkdir(exist_ok=True)
    with _locked(root):
        check_destination(root, overwrite)
        _remove_unpublished(root)
        folder = root / f"data-{secrets.token_hex(6)}"
        try:
            with os_errors(f"write to the store {str(root)!r}"):
                create_group(folder, {MANIFEST_KEY: "data"})
            yield folder
        finally:
            _remove_unpublished(root)
            if created:
                with suppress(OSError):
                    root.rmdir()  # Succeeds only if the build left nothing.


def _remove_unpublished(root: Path) -> None:
    manifest = read_attributes(root).get(MANIFEST_KEY)
    published = manifest.get("data_folder") if isinstance(manifest, dict) else None
    if published is None and (root / METADATA_FILE).exists():
        return  # A damaged manifest: its data stays until a new one is in place.
    for folder in data_folders(root):
        if folder.name != published:
            shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def _locked(root: Path) -> Iterator[None]:
    with os_errors(f"open {str(root)!r}"):
        handle = os.open(root, os.O_RDONLY)
    try:
        try:
            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"Another build is writing {str(root)!r}. Wait for it.") from None
        yield
    finally:
        os.close(handle)
