"""From the paths and URIs in a table's log to files."""

import posixpath
import re
from collections.abc import Callable
from functools import cache

from ...errors import InputError
from ...fs.paths import AnyPath
from ...fs.urls import shown

# The groups are the scheme, the bucket or host, and the path. Hadoop writes `file:/a` too.
_URI = re.compile(r"(?:(\w[\w+.-]*):(?://([^/?]*))?)?(/.*)?", re.DOTALL)
_SAME_SCHEMES = {None: "file", "s3a": "s3", "s3n": "s3", "gcs": "gs"}

# Gives the top folder of a bucket, from its scheme and its name.
BucketOpener = Callable[[str, str], AnyPath]


def _split(location: str) -> tuple[str, str, str] | None:
    """Return the scheme, the bucket and the path of an absolute location, or else None."""
    uri = _URI.fullmatch(location)
    if not uri:
        return None
    scheme = _SAME_SCHEMES.get(uri[1], uri[1])
    return scheme, "" if scheme == "file" else uri[2] or "", uri[3] or "/"


def _with_usual_credentials(scheme: str, bucket: str) -> AnyPath:
    return AnyPath.named(f"{scheme}://{bucket}")


class Locations:
    """Finds the files that a table's log names.

    Args:
        root: The table's folder, with the credentials and options that the user gave.
        recorded_root: What the log calls that folder. Files below it are looked for below `root`,
            so that a copy of a table reads its own files.
        open_bucket: Reaches the buckets that `root`'s file system does not.
    """

    def __init__(
        self,
        root: AnyPath,
        recorded_root: str | None = None,
        open_bucket: BucketOpener = _with_usual_credentials,
    ) -> None:
        self.root = root
        self._own = _split(root.path if root.is_local else root.name)
        self._recorded = None if recorded_root is None else _split(recorded_root)
        self._open_bucket = cache(open_bucket)

    def find(self, location: str) -> AnyPath:
        """Return the file at a path within the table, or at an absolute path or URI."""
        parts = _split(location)
        if parts is None:
            return self.root / location
        scheme, bucket, path = parts
        for known in (self._recorded, self._own):
            if known is not None and known[:2] == (scheme, bucket):
                start = known[2].rstrip("/") + "/"
                if path.startswith(start):
                    return self.root / path.removeprefix(start).lstrip("/")
        if scheme != "file":
            return self._bucket(scheme, bucket) / path.lstrip("/")
        if not self.root.is_local:
            raise InputError(
                f"{self.root.name!r} is at a URL, but names the local file {shown(location)!r}."
            )
        return AnyPath.named(posixpath.normpath(path))

    def _bucket(self, scheme: str, bucket: str) -> AnyPath:
        if scheme == self.root.system.type_name == "s3":  # The user's endpoint and keys apply.
            return AnyPath(self.root.system, bucket, f"s3://{bucket}")
        return self._open_bucket(scheme, bucket)


def folder_at(location: str, open_bucket: BucketOpener = _with_usual_credentials) -> AnyPath:
    """Return the folder at a path or URI that a library gave."""
    parts = _split(location)
    if parts is None:
        return AnyPath.named(location.removeprefix("file:"))
    scheme, bucket, path = parts
    if scheme == "file":
        return AnyPath.named(posixpath.normpath(path))
    return open_bucket(scheme, bucket) / path.strip("/")
