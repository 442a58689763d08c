"""Arrays that change during a run, kept in memory as far as allowed and in scratch beyond."""

import os
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import DTypeLike

from .arrays import Array, offsets_of
from .errors import StorageError, os_errors
from .format.parts import ReadMeter
from .residency import Allowance, Resident, lasting_empty

# Arrays are loaded roughly in order, so the system is asked to start on the one this far ahead.
_READ_AHEAD = 8


class SpillArrays:
    """Numbered arrays of known shapes. Threads may work on different ones at the same time."""

    def __init__(
        self,
        shapes: Sequence[tuple[int, ...]],
        dtype: DTypeLike,
        allowance: Allowance,
        scratch: Path,
        meter: ReadMeter,
    ) -> None:
        self._shapes, self._meter = np.array(shapes, np.int64), meter
        self._dtype = np.dtype(dtype)
        sizes = self._shapes.prod(axis=1) * self._dtype.itemsize
        self._offsets = offsets_of(sizes)
        self._resident: Resident[Array] = Resident(sizes, allowance)
        self._action = f"use the scratch folder {str(scratch)!r}"
        with os_errors(self._action):
            # The file has no name, so it disappears however the process ends.
            self._file = tempfile.TemporaryFile(dir=scratch)  # noqa: SIM115

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._resident.clear()
        self._file.close()

    def blank(self, index: int) -> Array:
        """An array to fill completely and then `save`."""
        if (array := self._resident.get(index)) is not None:
            return array
        empty = lasting_empty if self._resident.is_pinned(index) else np.empty
        return empty(self._shapes[index].tolist(), self._dtype)

    def load(self, index: int) -> Array:
        array = self.blank(index)
        if index not in self._resident and array.size:
            began = time.perf_counter()
            with os_errors(self._action):
                self._read_ahead((index + _READ_AHEAD) % len(self._shapes))
                count = os.preadv(self._file.fileno(), [array.data], self._offsets.item(index))
            self._meter.add(scratch_bytes_read=count, waited=time.perf_counter() - began)
            if count != array.nbytes:
                raise StorageError(f"Cannot {self._action}: a file there was cut short.")
        return array

    def save(self, index: int, array: Array) -> None:
        """Keep the changes to an array that came from `blank` or `load`."""
        if not self._resident.offer(index, array) and array.size:
            data, written = array.data.cast("B"), 0
            with os_errors(self._action):
                while written < len(data):
                    position = self._offsets.item(index) + written
                    written += os.pwrite(self._file.fileno(), data[written:], position)

    def _read_ahead(self, index: int) -> None:
        start, end = self._offsets.item(index), self._offsets.item(index + 1)
        if hasattr(os, "posix_fadvise") and index not in self._resident and start < end:
            os.posix_fadvise(self._file.fileno(), start, end - start, os.POSIX_FADV_WILLNEED)
