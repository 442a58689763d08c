"""Where a store or an output is: a `Path`, or a `Remote`, which has a few of its methods."""

import os
import posixpath
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa

from ..errors import StorageError
from ..sizes import MIB
from .local import PathLike, user_path
from .locations import Location, is_url, split_options
from .locks import temporary_name

# A small object then takes one request, and not the three of an upload in parts.
_S3_OPTION = "allow_delayed_open"
_UPLOAD_PIECE_BYTES = 10 * MIB  # The size that pyarrow uploads in.


@dataclass(frozen=True)
class Remote:
    """In an object store, where folders are implied by their files and nothing can be locked.

    Only what is absent raises an `OSError`, so that a refusal or an outage is never taken for that.
    """

    url: str  # Without what may be secret.
    _location: Location = field(compare=False, repr=False)

    @classmethod
    def at(cls, location: Location) -> "Remote":
        return cls(location.name.rstrip("/"), location)

    def __str__(self) -> str:
        return self.url

    def __truediv__(self, name: str) -> "Remote":
        return Remote.at(self._location.child(name))

    @property
    def name(self) -> str:
        return self._location.base_name

    @property
    def parent(self) -> "Remote":
        path = posixpath.dirname(self._location.path)
        return Remote.at(Location(self._location.system, path, posixpath.dirname(self.url)))

    def absolute(self) -> "Remote":
        return self

    resolve = absolute

    def exists(self) -> bool:
        return self._location.looked_up().exists

    def is_dir(self) -> bool:
        return self._location.looked_up().is_folder

    def iterdir(self) -> Iterator["Remote"]:
        return map(Remote.at, self._location.children() if self.is_dir() else ())

    def mkdir(self, exist_ok: bool = False) -> None:
        """Writing a file makes its folders."""

    def read_bytes(self) -> bytes:
        location = self._location
        with (
            location.errors("read"),
            suppress(FileNotFoundError),
            location.system.open_input_file(location.path) as file,
        ):
            return bytes(file.read())
        raise FileNotFoundError(2, "No such file or directory")

    @contextmanager
    def writing(self) -> Iterator[pa.NativeFile]:
        """Upload a new object.

        pyarrow cannot abort an upload, so if the block fails, what it has written still becomes
        the object. To write over one that matters, use `replacing`.
        """
        location = self._location
        with location.errors("write"), location.system.open_output_stream(location.path) as file:
            yield file

    def write_text(self, text: str) -> None:
        with self.writing() as file:
            file.write(text.encode())

    @contextmanager
    def replacing(self) -> Iterator["Remote"]:
        """Yield a draft of up to 5 GiB, which takes this object's place if the block succeeds."""
        draft = self.parent / temporary_name()
        try:
            yield draft
            draft._copy_on_server(self)
        finally:
            with suppress(StorageError):
                draft.unlink()

    def copy_to(self, target: "Remote") -> None:
        """Copy an object of any size. A failure may leave a part of it at `target`."""
        try:
            self._copy_on_server(target)
        except StorageError:
            # pyarrow asks for a copy in one request, which S3 refuses above 5 GiB.
            self._copy_through_this_machine(target)

    def _copy_on_server(self, target: "Remote") -> None:
        with target._location.errors("write"):
            self._location.system.copy_file(self._location.path, target._location.path)

    def _copy_through_this_machine(self, target: "Remote") -> None:
        location = self._location
        with (
            location.errors("read"),
            location.system.open_input_file(location.path) as source,
            target.writing() as sink,
        ):
            while piece := source.read_buffer(_UPLOAD_PIECE_BYTES):
                sink.write(piece)
                sink.flush()  # Or pieces would pile up in memory behind a slow upload.

    def unlink(self) -> None:
        with self._location.errors("remove"):
            self._location.system.delete_file(self._location.path)

    def remove_tree(self) -> None:
        with self._location.errors("remove"), suppress(FileNotFoundError):
            self._location.system.delete_dir(self._location.path)


Place = Path | Remote


def place_at(path: PathLike) -> Place:
    if not isinstance(path, str | os.PathLike) or not is_url(text := os.fspath(path)):
        return user_path(path)
    if text.startswith("s3://") and _S3_OPTION not in (options := split_options(text)[1]):
        text += f"{'&' if options else '?'}{_S3_OPTION}=true"
    location = Location.named(text)
    return Path(location.path) if location.is_local else Remote.at(location)


def remove_tree(place: Place) -> None:
    """Nothing is done if it is absent."""
    if isinstance(place, Remote):
        place.remove_tree()
    elif place.exists():
        shutil.rmtree(place)


def discard(place: Place) -> None:
    """Remove as much of a folder as can be."""
    if isinstance(place, Path):
        shutil.rmtree(place, ignore_errors=True)
        return
    with suppress(StorageError):
        place.remove_tree()
