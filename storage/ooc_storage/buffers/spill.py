"""Arrays that change during a run, kept in memory as far as allowed and in scratch beyond."""

import math
import os
import tempfile
import threading
import time
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import DTypeLike

from ..arrays import Array, ceil_div, offsets_of
from ..errors import StorageError, os_errors
from ..format.parts import ReadMeter
from ..runtime.thread_pool import end_if_stopped
from .residency import Allowance, Resident, lasting_empty

# Arrays are loaded roughly in order, so the system is asked to start on the one this far ahead.
_READ_AHEAD = 8
_CACHE_LINE = 64


class _ScratchFile:
    """A temporary file in which arrays are read and written at given byte positions."""

    def __init__(self, scratch: Path, meter: ReadMeter) -> None:
        self._meter = meter
        self._action = f"use the scratch folder {str(scratch)!r}"
        with os_errors(self._action):
            # The file has no name, so it disappears however the process ends.
            self._file = tempfile.TemporaryFile(dir=scratch)  # noqa: SIM115

    def close(self) -> None:
        self._file.close()

    def read(self, array: Array, position: int, coming: range) -> None:
        """Fill `array` from `position`, and ask the system to read the `coming` bytes ahead."""
        if not array.size:
            return
        began = time.perf_counter()
        with os_errors(self._action):
            if coming and hasattr(os, "posix_fadvise"):
                advice = os.POSIX_FADV_WILLNEED
                os.posix_fadvise(self._file.fileno(), coming.start, len(coming), advice)
            count = os.preadv(self._file.fileno(), [array.data], position)
        self._meter.add(scratch_bytes_read=count, waited=time.perf_counter() - began)
        if count != array.nbytes:
            raise StorageError(f"Cannot {self._action}: a file there was cut short.")

    def write(self, array: Array, position: int) -> None:
        data = array.reshape(-1).view(np.uint8).data
        written = 0
        with os_errors(self._action):
            while written < len(data):
                written += os.pwrite(self._file.fileno(), data[written:], position + written)


class SpillArrays:
    """Numbered arrays of known shapes, in memory up to `allowance` and in a scratch file beyond.

    Get one with `blank` or `load`, change it, and then `save` it. Threads may work on different
    arrays at the same time.
    """

    def __init__(
        self,
        shapes: Sequence[tuple[int, ...]],
        dtype: DTypeLike,
        allowance: Allowance,
        scratch: Path,
        meter: ReadMeter,
    ) -> None:
        self._shapes = np.array(shapes, np.int64)
        self._dtype = np.dtype(dtype)
        sizes = self._shapes.prod(axis=1) * self._dtype.itemsize
        self._offsets = offsets_of(sizes)
        self._resident: Resident[Array] = Resident(sizes, allowance, on_eviction=self._spill)
        self._file = _ScratchFile(scratch, meter)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._resident.clear()
        self._file.close()

    def blank(self, index: int) -> Array:
        """An array of shape `shapes[index]` with undefined contents, to fill and then `save`."""
        array = self._resident.get(index)
        if array is not None:
            return array
        empty = lasting_empty if self._resident.is_pinned(index) else np.empty
        return empty(self._shapes[index].tolist(), self._dtype)

    def load(self, index: int) -> Array:
        """The array as it was last saved. A resident one is returned itself, not as a copy."""
        array = self.blank(index)
        if index not in self._resident:
            ahead = (index + _READ_AHEAD) % len(self._shapes)
            if ahead in self._resident:
                coming = range(0)
            else:
                coming = range(self._offsets.item(ahead), self._offsets.item(ahead + 1))
            self._file.read(array, self._offsets.item(index), coming)
        return array

    def save(self, index: int, array: Array) -> None:
        """Keep the changes to an array that came from `blank` or `load`."""
        if not self._resident.offer(index, array):
            self._spill(index, array)

    def _spill(self, index: int, array: Array) -> None:
        self._file.write(array, self._offsets.item(index))


class SpillHeap:
    """Like `SpillArrays`, for arrays that each round makes anew, with shapes not known before.

    A round calls `clear`, and then `reserve` for each array. The first arrays to be reserved stay
    in memory, in one buffer that every round reuses because new pages are slow to get.
    """

    def __init__(
        self, dtype: DTypeLike, allowance: Allowance, scratch: Path, meter: ReadMeter
    ) -> None:
        self._dtype = np.dtype(dtype)
        self._allowance = allowance
        self._allowance.evict = self._spill_all
        self._file = _ScratchFile(scratch, meter)
        self._memory = np.empty(0, np.uint8)
        self._resident: dict[Hashable, Array] = {}
        self._spilled: dict[Hashable, tuple[Sequence[int], int]] = {}  # Shape and file position.
        self._memory_end = 0
        self._file_end = 0
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._allowance.evict = None
        self._resident.clear()
        self._memory = np.empty(0, np.uint8)
        self._file.close()

    def clear(self) -> None:
        """Forget every array, and resize the buffer if the allowance has changed."""
        self._resident.clear()
        self._spilled.clear()
        self._memory_end = 0
        self._file_end = 0
        if len(self._memory) != self._allowance.granted:
            self._memory = lasting_empty([self._allowance.granted], np.uint8)
            self._allowance.held = 0

    def reserve(self, key: Hashable, shape: Sequence[int]) -> None:
        """Make room for the array `key`: in memory if it fits, and otherwise in the file."""
        size = ceil_div(math.prod(shape) * self._dtype.itemsize, _CACHE_LINE) * _CACHE_LINE
        with self._lock:
            if self._memory_end + size <= len(self._memory):
                self._resident[key] = np.ndarray(shape, self._dtype, self._memory, self._memory_end)
                self._memory_end += size
                self._allowance.held = max(self._allowance.held, self._memory_end)
            else:
                self._spilled[key] = shape, self._file_end
                self._file_end += size

    def put(self, key: Hashable, array: Array) -> None:
        """Reserve room for a copy of `array`, and save it there."""
        self.reserve(key, array.shape)
        copy = self.blank(key)
        copy[...] = array
        self.save(key, copy)

    def blank(self, key: Hashable) -> Array:
        """The reserved array with undefined contents, to fill and then `save`."""
        if key in self._resident:
            return self._resident[key]
        return np.empty(self._spilled[key][0], self._dtype)

    def load(self, key: Hashable) -> Array:
        """The array as it was last saved. A resident one is returned itself, not as a copy."""
        end_if_stopped()
        array = self.blank(key)
        if key in self._spilled:
            position = self._spilled[key][1]
            ahead = position + _READ_AHEAD * array.nbytes
            self._file.read(array, position, range(ahead, ahead + array.nbytes))
        return array

    def save(self, key: Hashable, array: Array) -> None:
        """Keep the changes to an array that came from `blank` or `load`."""
        if key in self._spilled:
            self._file.write(array, self._spilled[key][1])

    def _spill_all(self) -> None:
        """Move every array to the file and free the buffer, of which no part can be freed alone."""
        resident = self._resident
        self._resident = {}
        self._memory = np.empty(0, np.uint8)
        self._allowance.held = 0
        for key, array in resident.items():
            self.reserve(key, array.shape)
            self.save(key, array)


BlockArrays = SpillArrays | SpillHeap
