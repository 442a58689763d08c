"""A file or folder, on this machine or at a URL, as pyarrow's file systems reach it."""

import os
import posixpath
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from urllib.parse import quote

import pyarrow as pa
from pyarrow import fs

from ..errors import InputError, OocBoostError, StorageError

_LOCAL = fs.LocalFileSystem()
_SECOND_NS = 1_000_000_000
_URL = re.compile(r"(\w[\w+.-]*://)([^/]*)([^?]*)(.*)", re.DOTALL)
_PASSWORD = re.compile(r"(?<=://)[^/@:]*:(?!\d+/)[^@]*@")


@dataclass(frozen=True, slots=True)
class Location:
    system: fs.FileSystem
    path: str  # In `system`; absolute if that is local.
    name: str  # As the user would write it, and so without a URL's password or options.
    type: fs.FileType = fs.FileType.Unknown
    size: int = 0
    modified_ns: int = 0

    @classmethod
    def find(cls, text: str) -> "Location":
        return cls.named(text).looked_up()

    @classmethod
    def named(cls, text: str) -> "Location":
        if not (url := _URL.fullmatch(text)):
            name = os.path.expanduser(text)
            # Only the system knows where `..` leads from a link.
            path = os.path.realpath(name) if ".." in name.split("/") else os.path.abspath(name)
            return cls(_LOCAL, path if name else "", name)
        scheme, host, path, options = url.groups()
        name = shown(text)
        try:
            # The path is taken literally, so that `%2F` in a partition's name stays as it is.
            system, path = fs.FileSystem.from_uri(scheme + host + quote(path, safe="/@") + options)
            if system.type_name == "s3":
                from .s3 import with_retries  # Some builds of pyarrow have no S3.

                system = with_retries(system, options)
        except (OSError, ValueError, ImportError, pa.ArrowException) as error:
            raise InputError(f"Cannot open the URL {name!r}: {_reason(error)}.") from None
        return cls(system, path.rstrip("/") or "/", name)

    @property
    def is_local(self) -> bool:
        return isinstance(self.system, fs.LocalFileSystem)

    @property
    def is_folder(self) -> bool:
        return bool(self.type == fs.FileType.Directory)

    @property
    def exists(self) -> bool:
        return bool(self.type != fs.FileType.NotFound)

    @property
    def base_name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def identity(self) -> str:
        """The same from any working folder."""
        return self.path if self.is_local else self.name

    @property
    def real_name(self) -> str:
        """The same through any link."""
        return os.path.realpath(self.path) if self.is_local else self.name.rstrip("/")

    def has_time(self, modified_ns: int) -> bool:
        """Whether it was last modified at that time, to the precision of the coarser of the two.

        A server gives whole seconds for a single object, and may give milliseconds in a listing.
        """
        is_coarse = self.modified_ns % _SECOND_NS == 0 or modified_ns % _SECOND_NS == 0
        if is_coarse and not self.is_local:
            return self.modified_ns // _SECOND_NS == modified_ns // _SECOND_NS
        return self.modified_ns == modified_ns

    def looked_up(self) -> "Location":
        if not self.path:
            return replace(self, type=fs.FileType.NotFound)
        with self.errors("look for"):
            return self._described(self.system.get_file_info(self.path), self.name)

    def child(self, base_name: str) -> "Location":
        path = posixpath.join(self.path, base_name)
        name = posixpath.join(self.name, base_name)
        return Location(self.system, path, name)

    def children(self) -> list["Location"]:
        with self.errors("list"):
            # A selector would pass over a broken link, and so hide that a file is missing.
            local = (
                [self.child(name).path for name in os.listdir(self.path)] if self.is_local else None
            )
            entries = self.system.get_file_info(
                fs.FileSelector(self.path) if local is None else local
            )
            entries.sort(key=lambda entry: entry.base_name)
        prefix = "" if self.name == "." else self.name
        return [self._described(e, posixpath.join(prefix, e.base_name)) for e in entries]

    def ancestors(self) -> Iterator["Location"]:
        path = self.path
        name = self.identity.rstrip("/")
        while (above := posixpath.dirname(path)) not in ("", path):
            path = above
            name = posixpath.dirname(name)
            yield Location(self.system, path, name, fs.FileType.Directory)

    def read(self, start: int, count: int) -> bytes:
        with self.errors("read"), self.system.open_input_file(self.path) as file:
            file.seek(start)
            return bytes(file.read(count))

    @contextmanager
    def errors(self, action: str, manner: str = "") -> Iterator[None]:
        try:
            yield
        except OocBoostError:
            raise
        except (OSError, UnicodeError, pa.ArrowException) as error:
            # What a server or the system refuses may pass, and so is no fault of the input.
            is_passing = isinstance(error, OSError) and (error.errno or not self.is_local)
            kind = StorageError if is_passing else InputError
            raise kind(f"Cannot {action} {self.name!r}{manner}: {_reason(error)}.") from error

    def _described(self, info: fs.FileInfo, name: str) -> "Location":
        return Location(self.system, info.path, name, info.type, info.size or 0, info.mtime_ns or 0)


def shown(text: str) -> str:
    """A path as it is, and a URL without what may be secret."""
    url = _URL.fullmatch(text)
    return _PASSWORD.sub("", "".join(url.groups()[:3])) if url else text


def is_url(text: str) -> bool:
    return bool(_URL.fullmatch(text))


def split_options(text: str) -> tuple[str, str]:
    """In a URL, `?` starts the options, and is no wildcard."""
    url = _URL.fullmatch(text)
    return ("".join(url.groups()[:3]), url[4]) if url else (text, "")


def _reason(error: Exception) -> str:
    words = (re.sub(r"\w+://.*", lambda url: shown(url[0]), word) for word in str(error).split())
    return " ".join(words).rstrip(".")
