"""Which items of a cyclic scan stay in memory, under an allowance that may change."""

import math
import mmap
import threading
from collections.abc import Hashable, Sequence
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from ..arrays import Array

Value = TypeVar("Value")

_FEWEST_MAPPED_BYTES = 1 << 15


def lasting_empty(shape: Sequence[int], dtype: DTypeLike) -> Array:
    """An array to pin, in pages of its own.

    On the heap, between buffers that come and go, it could strand as much again as it holds.
    """
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size < _FEWEST_MAPPED_BYTES:
        return np.empty(shape, dtype)
    return np.ndarray(shape, dtype, mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE))


def lasting_copy(array: Array) -> Array:
    copy = lasting_empty(array.shape, array.dtype)
    copy[...] = array
    return copy


class Allowance:
    """The bytes that one kind of data may keep resident, and those that it does keep."""

    def __init__(self, granted: int = 0) -> None:
        self.granted = granted
        self.held = 0
        self.lock = threading.Lock()


class Resident(Generic[Value]):
    """Pins a fixed share of the items, since LRU would miss every time on a cyclic scan.

    Any share is spread evenly, so that the reader works while pinned items are processed.
    """

    def __init__(self, sizes: Array, allowance: Allowance | None) -> None:
        """Items are keyed by their index into `sizes`."""
        self._sizes = sizes
        self._allowance = allowance or Allowance()
        self._items: dict[Any, Value] = {}
        # Multiples of the golden ratio, modulo 1, fill the line evenly at every length.
        order = np.argsort(np.arange(sizes.size) * 0.6180339887498949 % 1)
        needed = np.empty(sizes.size, np.int64)
        needed[order] = np.cumsum(sizes.ravel()[order])
        self._needed = needed.reshape(sizes.shape)

    def __contains__(self, key: Hashable) -> bool:
        return key in self._items

    def get(self, key: Hashable) -> Value | None:
        return self._items.get(key)

    def is_pinned(self, key: Any) -> bool:
        return bool(self._needed.item(key) <= self._allowance.granted)

    def offer(self, key: Any, value: Value) -> bool:
        """Keep the item if it is pinned, and otherwise let go of any copy. True if it is kept."""
        is_pinned = self.is_pinned(key)
        if is_pinned != (key in self._items):
            with self._allowance.lock:
                count = len(self._items)
                if is_pinned:
                    self._items[key] = value
                else:
                    self._items.pop(key, None)
                self._allowance.held += (len(self._items) - count) * self._sizes.item(key)
        return is_pinned

    def clear(self) -> None:
        self._allowance.held -= sum(self._sizes.item(key) for key in self._items)
        self._items.clear()
