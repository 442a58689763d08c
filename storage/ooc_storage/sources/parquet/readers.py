"""Opening Parquet files so that they read in small buffers, and noticing when one has changed."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from ...errors import InputError
from ...fs.paths import AnyPath
from ...sizes import MIB

Version = tuple[object, ...]
FOOTER_GROWTH = 10  # A parsed footer is this many times its size in the file.
_TAIL_BYTES = 8  # The footer's length, and then the magic number.
_MOST_KINDS_OF_READER = 4  # Each idle reader holds a file open.


def buffer_bytes(file: AnyPath) -> int:
    """Return the size of an open column's buffer. On a server, each refill is a request."""
    return MIB // 4 if file.is_local else 2 * MIB


def version_of(file: AnyPath) -> Version:
    """Return what differs once the file is written or replaced, even if size and time stay."""
    with file.errors("read"):
        if file.is_local:
            found = os.stat(file.path)
            return found.st_size, found.st_mtime_ns, found.st_ctime_ns
        with file.system.open_input_file(file.path) as source:
            if tag := source.metadata().get("ETag"):
                return source.size(), tag
        found_there = file.looked_up()
        return found_there.size, found_there.modified_ns


def stored_footer_bytes(file: AnyPath) -> int:
    """Return the size of a file's footer without parsing it, or 0 if its end is not Parquet's."""
    tail = file.read(file.size - _TAIL_BYTES, _TAIL_BYTES)
    size = int.from_bytes(tail[:4], "little")
    return size if tail.endswith(b"PAR1") and size < file.size else 0


class OpenFile(NamedTuple):
    """A reader of a Parquet file, and the file's bytes."""

    reader: pq.ParquetFile
    raw: pa.NativeFile


class _LastFile(NamedTuple):
    file: AnyPath
    footer: pq.FileMetaData
    idle: dict[frozenset[str], list[OpenFile]]  # By the columns that they read as dictionaries.


class Opener:
    """Lends readers of a table's files, and keeps those of the last file for the next read.

    A wide file is read once for each column group, and making a reader takes time for every
    column. With a new reader each time, the whole would take the square of the columns.
    """

    def __init__(self) -> None:
        self._last: _LastFile | None = None

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Opener, ()

    @contextmanager
    def open(self, file: AnyPath, coded: frozenset[str] = frozenset()) -> Iterator[OpenFile]:
        """Lend a reader that no other thread is using, and that reads `coded` as dictionaries.

        One that has failed is not kept.
        """
        with file.errors("read", " as Parquet"):
            last = self._last
            if last is None or last.file is not file:
                opened = _open(file, coded, footer=None)
                last = _LastFile(file, opened.reader.metadata, {})
                self._last = last
            else:
                try:
                    opened = last.idle.get(coded, []).pop()
                except IndexError:
                    opened = _open(file, coded, last.footer)
            yield opened
            if len(last.idle) > _MOST_KINDS_OF_READER:
                last.idle.clear()
            last.idle.setdefault(coded, []).append(opened)


def _open(file: AnyPath, coded: frozenset[str], footer: pq.FileMetaData | None) -> OpenFile:
    """The file stays open until the result is dropped."""
    raw = file.system.open_input_file(file.path)
    try:
        # pyarrow's defaults read whole row groups ahead, which no memory limit survives.
        reader = pq.ParquetFile(
            raw,
            metadata=footer,
            read_dictionary=list(coded),
            buffer_size=buffer_bytes(file),
            pre_buffer=False,
            coerce_int96_timestamp_unit="us",
            page_checksum_verification=True,
        )
    except pa.ArrowNotImplementedError as error:
        raise InputError(
            f"Cannot read {file.name!r}, since pyarrow lacks one of its types: {error}. "
            "Cast that column (an Int128 to Int64 or Float64), and write the file again."
        ) from error
    return OpenFile(reader, raw)
