"""`AnyPath`: the path of a source, a store or an output folder, on this machine or at a URL."""

import errno
import os
import posixpath
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa
from pyarrow import fs

from ..errors import InputError, OocBoostError, StorageError
from ..sizes import MIB
from . import files
from .local import PathLike, user_path
from .locks import temporary_name
from .urls import is_url, open_url, shown, shown_error, split_options

_LOCAL = fs.LocalFileSystem()
_SECOND_NS = 1_000_000_000
# With this option a small object takes one request, and not the three of an upload in parts.
_S3_OPTION = "allow_delayed_open"
_UPLOAD_PIECE_BYTES = 10 * MIB  # The size that pyarrow uploads in.


@dataclass(frozen=True, slots=True)
class AnyPath:
    """A file or folder, on this machine or at a URL.

    Make a source's path with `find`, and a store's or an output's with `of`. Two paths are equal
    if they have the same `name`.

    At a URL, folders are implied by their files and nothing can be locked. A server's refusal or
    outage raises `StorageError`, never `OSError`, so that it cannot be taken for an absent file.
    On this machine, the methods that are named as in `pathlib` and those that write let `OSError`
    through, for the caller to say what it was doing.

    Attributes:
        system: pyarrow's file system.
        path: The path in `system`. It is relative only if `of` or `from_local` was given it so.
        name: The whole path as messages show it, without a URL's credentials or options.
            Unlike in `pathlib`, the last component is `base_name`.
        type: What a lookup or a listing found, or None if the path has not been looked up.
        size: The size in bytes, as of that lookup.
        modified_ns: The modification time, as of that lookup.
    """

    system: fs.FileSystem = field(compare=False, repr=False)
    path: str = field(compare=False, repr=False)
    name: str
    type: fs.FileType | None = field(default=None, compare=False)
    size: int = field(default=0, compare=False)
    modified_ns: int = field(default=0, compare=False)

    # Making a path

    @classmethod
    def named(cls, text: str) -> "AnyPath":
        """Parse a source's path or URL. Its `name` keeps the user's spelling."""
        if is_url(text):
            system, path = open_url(text)
            return cls(system, path, shown(text))
        name = os.path.expanduser(text)
        if not name:
            path = ""  # `abspath` would make it the working folder.
        elif ".." in name.split("/"):
            path = os.path.realpath(name)  # Only the system knows where `..` leads from a link.
        else:
            path = os.path.abspath(name)
        return cls(_LOCAL, path, name)

    @classmethod
    def find(cls, text: str) -> "AnyPath":
        """Parse a source's path or URL, and look it up."""
        return cls.named(text).looked_up()

    @classmethod
    def of(cls, path: "PathLike | AnyPath") -> "AnyPath":
        """Parse the path or URL of a store or an output. A local one is spelled as by `pathlib`."""
        if isinstance(path, AnyPath):
            return path
        if not isinstance(path, str | os.PathLike) or not is_url(os.fspath(path)):
            return cls.from_local(user_path(path))
        parsed = cls.named(_with_upload_option(os.fspath(path)))
        if parsed.is_local:  # A file:// URL.
            return cls.from_local(parsed.local)
        return replace(parsed, name=parsed.name.rstrip("/"))

    @classmethod
    def from_local(cls, path: Path) -> "AnyPath":
        """Wrap a path on this machine, exactly as it is."""
        return cls(_LOCAL, str(path), str(path))

    # Names

    def __str__(self) -> str:
        return self.name

    @property
    def is_local(self) -> bool:
        """Whether the path is on this machine."""
        return isinstance(self.system, fs.LocalFileSystem)

    @property
    def local(self) -> Path:
        """The path as a `pathlib.Path`, for what only a local disk can do. Check `is_local`."""
        if not self.is_local:
            raise ValueError(f"{self.name!r} is not on this machine.")
        return Path(self.path)

    @property
    def base_name(self) -> str:
        """The last component of the path."""
        return posixpath.basename(self.path)

    @property
    def identity(self) -> str:
        """The absolute path or the URL. It is the same from any working folder."""
        return self.absolute().path if self.is_local else self.name

    @property
    def real_name(self) -> str:
        """The absolute path with its links resolved, or the URL."""
        return os.path.realpath(self.path) if self.is_local else self.name.rstrip("/")

    # Related paths

    def child(self, base_name: str) -> "AnyPath":
        """The path of an entry in this folder. `folder / base_name` gives the same."""
        return AnyPath(self.system, _join(self.path, base_name), _join(self.name, base_name))

    __truediv__ = child

    @property
    def parent(self) -> "AnyPath":
        """The folder that holds this path."""
        if self.is_local:
            return AnyPath.from_local(self.local.parent)
        return AnyPath(self.system, posixpath.dirname(self.path), posixpath.dirname(self.real_name))

    def ancestors(self) -> Iterator["AnyPath"]:
        """Yield the folders above this path, nearest first, up to the root or the bucket."""
        path = self.absolute().path
        name = self.identity.rstrip("/")
        while (above := posixpath.dirname(path)) not in ("", path):
            path = above
            name = posixpath.dirname(name)
            yield AnyPath(self.system, path, name, fs.FileType.Directory)

    def absolute(self) -> "AnyPath":
        """The same file, by a `path` that does not depend on the working folder."""
        if self.is_local and not os.path.isabs(self.path):
            return AnyPath.from_local(self.local.absolute())
        return self

    def resolve(self) -> "AnyPath":
        """The same file, by an absolute path without links."""
        return AnyPath.from_local(self.local.resolve()) if self.is_local else self

    # Looking up and listing

    def looked_up(self) -> "AnyPath":
        """Return the path with its present `type`, `size` and `modified_ns`."""
        if not self.path:
            return replace(self, type=fs.FileType.NotFound)
        with self.errors("look for"):
            return self._with_info(self.system.get_file_info(self.path), self.name)

    @property
    def exists(self) -> bool:
        """Whether anything is there. A path that was not looked up asks anew each time."""
        if self.type is not None:
            return bool(self.type != fs.FileType.NotFound)
        return self.local.exists() if self.is_local else self.looked_up().exists

    @property
    def is_folder(self) -> bool:
        """Whether a folder is there. A path that was not looked up asks anew each time."""
        if self.type is not None:
            return bool(self.type == fs.FileType.Directory)
        return self.local.is_dir() if self.is_local else self.looked_up().is_folder

    @property
    def can_be_created(self) -> bool:
        """Whether the folder to hold this path exists. At a URL, none is needed."""
        return not self.is_local or self.absolute().parent.is_folder

    def has_time(self, modified_ns: int) -> bool:
        """Whether it was last modified at that time, to the precision of the coarser of the two.

        A server gives whole seconds for a single object, and may give milliseconds in a listing.
        """
        is_coarse = self.modified_ns % _SECOND_NS == 0 or modified_ns % _SECOND_NS == 0
        if is_coarse and not self.is_local:
            return self.modified_ns // _SECOND_NS == modified_ns // _SECOND_NS
        return self.modified_ns == modified_ns

    def children(self) -> list["AnyPath"]:
        """List this folder's entries, looked up and sorted by name."""
        with self.errors("list"):
            if self.is_local:
                # A selector would pass over a broken link, and so hide that a file is missing.
                paths = [_join(self.path, name) for name in os.listdir(self.path)]
                entries = self.system.get_file_info(paths)
            else:
                entries = self.system.get_file_info(fs.FileSelector(self.path))
            entries.sort(key=lambda entry: entry.base_name)
        return [self._with_info(entry, _join(self.name, entry.base_name)) for entry in entries]

    def iterdir(self) -> Iterator["AnyPath"]:
        """Yield this folder's entries in any order, not looked up. An absent URL has none."""
        if self.is_local:
            names = os.listdir(self.path)
        elif self.is_folder:
            names = [entry.base_name for entry in self.children()]
        else:
            names = []
        return map(self.child, names)

    def _with_info(self, info: fs.FileInfo, name: str) -> "AnyPath":
        return AnyPath(
            system=self.system,
            path=info.path,
            name=name,
            type=info.type,
            size=info.size or 0,
            modified_ns=info.mtime_ns or 0,
        )

    # Reading

    def read(self, start: int, count: int) -> bytes:
        """Read up to `count` bytes, from the offset `start`."""
        with self.errors("read"), self.system.open_input_file(self.path) as file:
            file.seek(start)
            return bytes(file.read(count))

    def read_bytes(self) -> bytes:
        """Read the whole file. Raises `FileNotFoundError` if it is absent, at a URL too."""
        if self.is_local:
            return self.local.read_bytes()
        with (
            self.errors("read"),
            suppress(FileNotFoundError),
            self.system.open_input_file(self.path) as file,
        ):
            return bytes(file.read())
        raise FileNotFoundError(errno.ENOENT, "No such file or directory")

    @contextmanager
    def errors(self, action: str, manner: str = "") -> Iterator[None]:
        """Report a failure in the block as "Cannot <action> <name><manner>: <reason>."

        A refusal by the system or a server may pass, and becomes a `StorageError`. Anything else
        is a fault of the file, and becomes an `InputError`.
        """
        try:
            yield
        except OocBoostError:
            raise
        except (OSError, UnicodeError, pa.ArrowException) as error:
            is_refusal = isinstance(error, OSError) and (error.errno or not self.is_local)
            kind = StorageError if is_refusal else InputError
            raise kind(f"Cannot {action} {self.name!r}{manner}: {shown_error(error)}.") from error

    # Writing

    def mkdir(self, exist_ok: bool = False) -> None:
        """Create the folder. At a URL this does nothing, since writing a file makes its folders."""
        if self.is_local:
            self.local.mkdir(exist_ok=exist_ok)

    @contextmanager
    def writing(self) -> Iterator[BinaryIO]:
        """Yield a stream that writes the file from its start.

        If the block fails, what it has written still becomes the file: pyarrow cannot abort an
        upload. To write over a file that matters, use `replacing`.
        """
        if self.is_local:
            with open(self.path, "wb") as file:
                yield file
        else:
            with self.errors("write"), self.system.open_output_stream(self.path) as file:
                yield file

    def write_text(self, text: str) -> None:
        """Write `text` as the whole file, in UTF-8."""
        with self.writing() as file:
            file.write(text.encode())

    @contextmanager
    def replacing(self) -> Iterator["AnyPath"]:
        """Yield the path of a draft, which replaces this file atomically if the block succeeds.

        At a URL, the draft may have up to 5 GiB.
        """
        if self.is_local:
            with files.replacing(self.local) as local_draft:
                yield AnyPath.from_local(local_draft)
            return
        draft = self.parent / temporary_name()
        try:
            yield draft
            draft._copy_in_one_request(self)
        finally:
            with suppress(StorageError):
                draft.unlink()

    def copy_to(self, target: "AnyPath") -> None:
        """Copy a file of any size within its file system. A failure may leave a part of it."""
        try:
            self._copy_in_one_request(target)
        except StorageError:
            self._copy_in_pieces(target)  # S3 refuses to copy more than 5 GiB in one request.

    def _copy_in_one_request(self, target: "AnyPath") -> None:
        with target.errors("write"):
            self.system.copy_file(self.path, target.path)

    def _copy_in_pieces(self, target: "AnyPath") -> None:
        with (
            self.errors("read"),
            self.system.open_input_file(self.path) as source,
            target.writing() as sink,
        ):
            while piece := source.read_buffer(_UPLOAD_PIECE_BYTES):
                sink.write(piece)
                sink.flush()  # Or pieces would pile up in memory behind a slow upload.

    # Removing

    def unlink(self) -> None:
        """Remove the file."""
        if self.is_local:
            self.local.unlink()
        else:
            with self.errors("remove"):
                self.system.delete_file(self.path)

    def remove_tree(self, ignore_errors: bool = False) -> None:
        """Remove the folder and all that it holds, if it exists.

        With `ignore_errors`, remove as much as can be, and raise nothing.
        """
        if self.is_local:
            if ignore_errors or self.exists:
                shutil.rmtree(self.path, ignore_errors=ignore_errors)
            return
        try:
            with self.errors("remove"), suppress(FileNotFoundError):
                self.system.delete_dir(self.path)
        except StorageError:
            if not ignore_errors:
                raise


def _join(folder: str, name: str) -> str:
    """Join as `pathlib` does, which writes no `./` before a name."""
    return name if folder == "." else posixpath.join(folder, name)


def _with_upload_option(url: str) -> str:
    """Add `_S3_OPTION` to an S3 URL, unless the user has set it."""
    _, options = split_options(url)
    if not url.startswith("s3://") or _S3_OPTION in options:
        return url
    separator = "&" if options else "?"
    return f"{url}{separator}{_S3_OPTION}=true"
