"""Reading the parts of a grid, with every chunk checked against the index."""

import copy
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np

from ..arrays import Array
from ..errors import StorageError, os_errors
from ..runtime.thread_pool import end_if_stopped
from .chunks import RAW_HEADER_BYTES, Chunk, checked_payload, damaged
from .grids import Arrays, Grid, Location, PartKey, read_chunk
from .metadata import crc32c
from .packs import padded
from .spans import OpenFile, is_in_page_cache, read_span

# The name of an optional last array, from `chunks.bin_column_table`. With it, single bin columns
# of the part's first array can be read without the rest.
BIN_COLUMN_TABLE = "bin_columns"

Conversion = Callable[[int, int, Arrays], Arrays]  # Takes a part's block, group and arrays.


@dataclass
class ReadMeter:
    """Thread-safe I/O counters: the bytes read, and the time spent waiting for them."""

    bytes_read: int = 0
    scratch_bytes_read: int = 0
    seconds_waited: float = 0.0  # Summed over the threads.
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def add(self, bytes_read: int = 0, scratch_bytes_read: int = 0, waited: float = 0.0) -> None:
        """Add to the counters. `waited` is in seconds."""
        with self._lock:
            self.bytes_read += bytes_read
            self.scratch_bytes_read += scratch_bytes_read
            self.seconds_waited += waited


class PartReader:
    """Reads some arrays of a grid's parts.

    `stored_bytes` and `decoded_bytes` have shape (blocks, groups), and count only those arrays.
    """

    def __init__(
        self,
        grid: Grid,
        meter: ReadMeter,
        failure: Callable[[str], StorageError],
        only: Iterable[str] | None = None,
    ) -> None:
        """`failure` turns the message about a damaged or unreadable file into the error to raise.

        `only` names the arrays to read, which by default are all but `BIN_COLUMN_TABLE`. Any that
        the grid does not have are left out.
        """
        self.grid = grid
        self.meter = meter
        self.disks = grid.disks
        self._failure = failure
        self._conversions: list[Conversion] = []
        names = grid.fields.keys() - {BIN_COLUMN_TABLE} if only is None else set(only)
        self._wanted = {name: dtype for name, dtype in grid.fields.items() if name in names}
        is_wanted = np.array([name in names for name in grid.fields])
        item_sizes = np.array([np.dtype(dtype).itemsize for dtype in grid.fields.values()])
        self.decoded_bytes: Array = grid.records[..., 0] @ (item_sizes * is_wanted)
        self.stored_bytes: Array = grid.records[..., 1] @ is_wanted.astype(np.int64)

    def of_fields(self, meter: ReadMeter, only: Iterable[str]) -> "PartReader":
        """A reader of other arrays of the same grid, as they are stored."""
        return PartReader(self.grid, meter, self._failure, only)

    def item_counts(self, name: str) -> Array:
        """The length of that array in each part, of shape (blocks, groups), as it is stored."""
        if name not in self.grid.fields:
            return np.zeros_like(self.stored_bytes)
        return self.grid.records[..., list(self.grid.fields).index(name), 0]

    def disk_of(self, key: PartKey) -> int:
        """The number of the disk that holds a part."""
        return self.grid.disk_of(key)

    def converted(self, convert: Conversion, decoded_bytes: Array) -> Self:
        """A reader that passes each part through `convert`, which makes that many bytes of it.

        A read of single bin columns is not converted.
        """
        other = copy.copy(self)
        other._conversions = [*self._conversions, convert]
        other.decoded_bytes = decoded_bytes
        return other

    def narrowed(self, blocks: list[int], narrow: Conversion) -> Self:
        """Do as `converted`, for a reader of `blocks` only. The sizes of all other blocks are 0."""
        is_chosen = np.isin(np.arange(len(self.stored_bytes)), blocks)[:, None]
        other = self.converted(narrow, self.decoded_bytes * is_chosen)
        other.stored_bytes = self.stored_bytes * is_chosen
        return other

    def keys(self) -> list[PartKey]:
        """Every key of the grid, block by block."""
        return [(block, group) for block, group in np.ndindex(*self.stored_bytes.shape)]

    def fetch(self, key: PartKey, bin_columns: Sequence[int] | None = None) -> Callable[[], Arrays]:
        """Read a part's bytes, and return a function that checks and decodes them on any thread.

        `bin_columns` numbers the bin columns that are needed. If the part's first array is
        uncompressed, only those are read: the rest of that array is undefined, and no other array
        is returned.
        """
        end_if_stopped()
        locations = self.grid.locate(key)
        first, first_dtype = next(iter(self.grid.fields.items()))
        if bin_columns is not None and locations[first].record.is_raw(first_dtype):
            with self._advising():
                bins = self._read_bin_columns(locations[first], locations, bin_columns)
            return lambda: {first: bins.view(first_dtype)}
        locations = {name: found for name, found in locations.items() if name in self._wanted}
        with self._advising():
            fetched = _read_together(locations)
        self.meter.add(bytes_read=self.stored_bytes.item(key))

        def decode() -> Arrays:
            arrays = {name: np.empty(0, dtype) for name, dtype in self._wanted.items()}
            with self._advising():
                for name, (file, _, record) in locations.items():
                    payload = checked_payload(file, fetched.pop(name), record)
                    arrays[name] = self.grid.decode(payload, record, self._wanted[name])
            for convert in self._conversions:
                arrays = convert(*key, arrays)
            return arrays

        return decode

    def read(self, key: PartKey) -> Arrays:
        """Read, check and decode a part. Returns its flat arrays by name."""
        return self.fetch(key)()

    def chunks(self, key: PartKey) -> dict[str, Chunk]:
        """Read and check all of a part's chunks, and return them as they are stored."""
        end_if_stopped()
        locations = self.grid.locate(key)
        with self._advising():
            fetched = _read_together(locations)
            for name, (file, _, record) in locations.items():
                checked_payload(file, fetched[name], record)
        return {name: Chunk(locations[name].record, [fetched[name].data]) for name in locations}

    def damage(self, key: PartKey) -> str | None:
        """Read a whole part, and return a message if it is damaged or unreadable."""
        try:
            self.chunks(key)
        except StorageError as error:
            if error.__cause__ is None:
                raise
            return str(error.__cause__)
        return None

    def copy_to(self, other: Grid, key: PartKey) -> None:
        """Check a part's chunks, and copy them to where `other` has them on this machine.

        The parts that are not copied leave holes in the files, which take no disk.
        """
        targets = other.locate(key)
        for name, chunk in self.chunks(key).items():
            target = Path(str(targets[name].file))
            with os_errors(f"write {str(target)!r}"):
                target.parent.mkdir(parents=True, exist_ok=True)
                with open(os.open(target, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
                    file.seek(targets[name].offset)
                    file.writelines(chunk.pieces)

    def is_in_page_cache(self, key: PartKey) -> bool:
        """Whether `fetch` would only copy memory, judging by one byte of the largest chunk."""
        wanted = [found for name, found in self.grid.locate(key).items() if name in self._wanted]
        if not wanted:
            return True
        file, offset, record = max(wanted, key=lambda found: found.record.stored_bytes)
        return is_in_page_cache(file, offset + record.stored_bytes // 2)

    def _read_bin_columns(
        self, bins: Location, locations: Mapping[str, Location], bin_columns: Sequence[int]
    ) -> Array:
        """Read and check some bin columns of a raw chunk, each to its own place in the result."""
        table = locations[BIN_COLUMN_TABLE]
        spans = read_chunk(table, "int64").reshape(-1, 3)
        out = np.empty(spans[-1, 1], np.uint8)
        bytes_read = table.record.stored_bytes
        with OpenFile(str(bins.file)) as opened:
            for start, end, checksum in spans[list(bin_columns)].tolist():
                column = out[start:end]
                count = opened.read_into(column, bins.offset + RAW_HEADER_BYTES + start)
                if count != len(column) or crc32c(column) != checksum:
                    raise damaged(bins.file)
                bytes_read += count
        self.meter.add(bytes_read=bytes_read)
        return out

    @contextmanager
    def _advising(self) -> Iterator[None]:
        """Replace a `StorageError` by the grid's own error, which may add a remedy."""
        try:
            yield
        except StorageError as error:
            raise self._failure(str(error)) from error


def _read_together(locations: Mapping[str, Location]) -> dict[str, Array]:
    """Read some chunks' bytes, with one request for each run of them that lie end to end."""
    runs: list[dict[str, Location]] = []
    next_start = None
    for name, location in locations.items():
        if (location.file, location.offset) != next_start:
            runs.append({})
        runs[-1][name] = location
        next_start = location.file, location.offset + padded(location.record.stored_bytes)
    fetched = {}
    for run in runs:
        first = next(iter(run.values()))
        last = next(reversed(run.values()))
        size = last.offset + last.record.stored_bytes - first.offset
        span = read_span(first.file, first.offset, size)
        for name, (_, offset, record) in run.items():
            fetched[name] = span[offset - first.offset :][: record.stored_bytes]
    return fetched
