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
# The golden ratio less 1. Its multiples, modulo 1, are spread evenly however many there are.
_GOLDEN_FRACTION = 0.6180339887498949


def lasting_empty(shape: Sequence[int], dtype: DTypeLike) -> Array:
    """Like `np.empty`, for a long-lived array. Unless it is small, it gets pages of its own.

    On the heap, between short-lived buffers, it could waste its own size again in fragmentation.
    """
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size < _FEWEST_MAPPED_BYTES:
        return np.empty(shape, dtype)
    return np.ndarray(shape, dtype, mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE))


def lasting_copy(array: Array) -> Array:
    """Copy `array` into memory from `lasting_empty`."""
    copy = lasting_empty(array.shape, array.dtype)
    copy[...] = array
    return copy


class Allowance:
    """A memory budget for one kind of data: `granted` bytes may stay resident, and `held` do."""

    def __init__(self, granted: int = 0) -> None:
        self.granted = granted
        self.held = 0
        self.lock = threading.Lock()


class Resident(Generic[Value]):
    """A cache that pins a fixed share of the items, since LRU always misses on a cyclic scan.

    The pinned items are spread evenly over the scan, so that the reader thread can fetch the others
    while they are processed.
    """

    def __init__(self, sizes: Array, allowance: Allowance | None) -> None:
        """`sizes` has each item's bytes, and an item's key is its index into `sizes`."""
        self._sizes = sizes
        self._allowance = allowance or Allowance()
        self._items: dict[Any, Value] = {}
        # Items are pinned in this order. `needed` is the allowance from which each one is pinned.
        order = np.argsort(np.arange(sizes.size) * _GOLDEN_FRACTION % 1)
        needed = np.empty(sizes.size, np.int64)
        needed[order] = np.cumsum(sizes.ravel()[order])
        self._needed = needed.reshape(sizes.shape)

    def __contains__(self, key: Hashable) -> bool:
        return key in self._items

    def get(self, key: Hashable) -> Value | None:
        """The item, or None if it is not in memory."""
        return self._items.get(key)

    def is_pinned(self, key: Any) -> bool:
        """Whether the current allowance has room for the item, loaded or not."""
        return bool(self._needed.item(key) <= self._allowance.granted)

    def offer(self, key: Any, value: Value) -> bool:
        """Keep the item if it is pinned, or else drop any copy. Returns whether it is kept."""
        is_pinned = self.is_pinned(key)
        if is_pinned != (key in self._items):
            with self._allowance.lock:
                # Go by the change in length, since another thread may have got here first.
                count = len(self._items)
                if is_pinned:
                    self._items[key] = value
                else:
                    self._items.pop(key, None)
                self._allowance.held += (len(self._items) - count) * self._sizes.item(key)
        return is_pinned

    def clear(self) -> None:
        """Drop every item, and give its bytes back to the allowance."""
        self._allowance.held -= sum(self._sizes.item(key) for key in self._items)
        self._items.clear()
