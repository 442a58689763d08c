"""Paths that must be on this machine."""

import os
import re
from pathlib import Path

from ..errors import InputError, ParameterError

PathLike = str | os.PathLike[str]


def user_path(path: PathLike) -> Path:
    """Convert a user's argument to a `Path`, with `~` expanded. A URL raises `InputError`."""
    if not isinstance(path, str | os.PathLike):
        raise ParameterError(f"A path must be text or a Path, not a {type(path).__name__}.")
    # A `Path` turns `://` into `:/`. Only the scheme is shown, since the rest may hold a password.
    if url := re.match(r"([a-z][a-z0-9]+):/", os.fspath(path)):
        raise InputError(
            "Models, checkpoints, reports, pictures and scratch need a path on this machine, "
            f"and one of them is given as {url[1]}://..."
        )
    return Path(os.path.expanduser(path))
