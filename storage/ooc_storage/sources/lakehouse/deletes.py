"""The rows that a table has deleted from a data file without rewriting it.

The classes here only say where the positions are. Those are read when their data file is, into a
Roaring bitmap, which takes at most about one bit for each row of that one file.
"""

import array
import hashlib
import zlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyroaring import BitMap64

from ...arrays import Array, offsets_of, unwrap_numbers
from ...errors import InputError
from ...fs.paths import AnyPath
from ..parquet.readers import Opener

_MAGIC = (1681511377).to_bytes(4, "little")
_WORD_BYTES = 4  # Of a vector's length, and of its checksum.
_BATCH_ROWS = 1 << 16
_DIGESTED_ROWS = 1 << 20  # At a time.
_PATH = "file_path"
_POSITION = "pos"


class InlineVector(NamedTuple):
    """A deletion vector that a Delta log holds itself. `owner` names its data file."""

    data: bytes
    owner: str

    def positions(self) -> BitMap64:
        """Return the deleted rows."""
        return _decoded(self.data, self.owner)


class StoredVector(NamedTuple):
    """A deletion vector in a file. Delta Lake and Iceberg's Puffin files lay it out alike.

    At `offset` are its length, its `size` bytes, and their CRC-32.
    """

    file: AnyPath
    offset: int
    size: int

    def positions(self) -> BitMap64:
        """Read the deleted rows."""
        framed = self.file.read(self.offset, self.size + 2 * _WORD_BYTES)
        data = framed[_WORD_BYTES:-_WORD_BYTES]
        if zlib.crc32(data) != int.from_bytes(framed[-_WORD_BYTES:], "big"):
            raise InputError(f"A deletion vector in {self.file.name!r} fails its checksum.")
        return _decoded(data, self.file.name)

    @classmethod
    def framed_at(cls, file: AnyPath, offset: int, length: int) -> "StoredVector":
        """Describe a vector whose `length` includes the words before and after it."""
        return cls(file, offset, length - 2 * _WORD_BYTES)


class PositionDeletes(NamedTuple):
    """The `rows` of an Iceberg delete file among which are all that name the data file `target`."""

    file: AnyPath
    target: str
    rows: range

    def positions(self) -> BitMap64:
        """Read the deleted rows."""
        found = BitMap64()
        for _, batch in _batches(self.file, [_PATH, _POSITION], self.rows):
            paths = batch.column(_PATH)
            is_target = np.array([path == self.target for path in paths.dictionary.to_pylist()])
            chosen = unwrap_numbers(batch.column(_POSITION))[is_target[_codes(paths)]]
            found |= BitMap64(array.array("Q", chosen.astype(np.uint64).tobytes()))
        return found


Deletes = InlineVector | StoredVector | PositionDeletes


def position_deletes_in(file: AnyPath) -> dict[str, PositionDeletes]:
    """Divide an Iceberg delete file by the data files that it names."""
    spans: dict[str, range] = {}
    for start, batch in _batches(file, [_PATH]):
        paths = batch.column(_PATH)
        codes = _codes(paths)
        used, firsts = np.unique(codes, return_index=True)
        _, from_end = np.unique(codes[::-1], return_index=True)
        for code, first, after in zip(used, firsts, len(codes) - from_end, strict=True):
            path = paths.dictionary[code].as_py()
            begin = spans[path].start if path in spans else start + int(first)
            spans[path] = range(begin, start + int(after))
    return {path: PositionDeletes(file, path, rows) for path, rows in spans.items()}


class DeletedRows:
    """The deleted rows of one data file, by their positions in it."""

    def __init__(self, deletes: Iterable[Deletes]) -> None:
        self._positions = BitMap64()
        for each in deletes:
            self._positions |= each.positions()

    @property
    def end(self) -> int:
        """One more than the last deleted position, or 0 if there is none."""
        return self._positions.max() + 1 if self._positions else 0

    def live_before(self, position: int) -> int:
        """Return how many rows are left before a position."""
        return position - self._positions.range_cardinality(0, position)

    def live_among(self, rows: range) -> Array:
        """Return the rows that are left of `rows`, counted from the first of those."""
        is_live = np.ones(len(rows), bool)
        deleted = np.asarray((self._positions & BitMap64(rows)).to_array(), np.int64)
        is_live[deleted - rows.start] = False
        return np.flatnonzero(is_live)

    def digest(self) -> str:
        """Return a digest of the positions, which does not depend on how they were stored."""
        digest = hashlib.sha256()
        for start in range(0, len(self._positions), _DIGESTED_ROWS):
            digest.update(self._positions[start : start + _DIGESTED_ROWS].to_array())
        return digest.hexdigest()


class LastDeletedRows:
    """Keeps the deleted rows of the last file, which is read again for each column group."""

    def __init__(self) -> None:
        self._last: tuple[tuple[Deletes, ...], DeletedRows] | None = None

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return LastDeletedRows, ()

    def of(self, deletes: tuple[Deletes, ...]) -> DeletedRows:
        """Return the rows that one file's `deletes` name."""
        last = self._last
        if last is None or last[0] is not deletes:
            last = (deletes, DeletedRows(deletes))
            self._last = last
        return last[1]


def _decoded(data: bytes, where: str) -> BitMap64:
    problem = f"A deletion vector of {where!r} is damaged, or in an unknown format."
    if not data.startswith(_MAGIC):
        raise InputError(problem)
    try:
        return BitMap64.deserialize(data[len(_MAGIC) :])
    except (ValueError, IndexError) as error:
        raise InputError(problem) from error


def _codes(paths: pa.DictionaryArray) -> Array:
    return unwrap_numbers(paths.indices)


def _batches(
    file: AnyPath, columns: list[str], rows: range | None = None
) -> Iterator[tuple[int, pa.RecordBatch]]:
    """Yield a delete file's `rows`, or all, in batches. Each comes with its first row's number."""
    with Opener().open(file, frozenset({_PATH})) as (reader, _):
        footer = reader.metadata
        starts = offsets_of([footer.row_group(at).num_rows for at in range(footer.num_row_groups)])
        wanted = range(footer.num_rows) if rows is None else rows
        for group in np.flatnonzero((starts[1:] > wanted.start) & (starts[:-1] < wanted.stop)):
            row = int(starts[group])
            for batch in reader.iter_batches(_BATCH_ROWS, [group], columns, use_threads=False):
                if row + batch.num_rows > wanted.start:
                    yield row, batch
                row += batch.num_rows
                if row >= wanted.stop:
                    return
