"""Which items of a cyclic scan stay in memory, under an allowance that may change."""

import math
import mmap
import threading
from collections.abc import Callable, Hashable, Sequence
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
    """The memory for one kind of data: `granted` bytes may stay resident, and `held` do.

    The buffer that holds the data sets `evict`, which must bring `held` within `granted`.
    """

    def __init__(self, granted: int = 0) -> None:
        self.granted = granted
        self.held = 0
        self.lock = threading.Lock()
        self.evict: Callable[[], None] | None = None

    def grant(self, size: int) -> None:
        """Change the allowance, and free at once what no longer fits. No pass may be running."""
        self.granted = size
        if self.evict is not None and self.held > size:
            self.evict()


class Resident(Generic[Value]):
    """A cache that pins a fixed share of the items, since LRU always misses on a cyclic scan.

    The pinned items are spread evenly over the scan, so that the reader thread can fetch the others
    while they are processed.
    """

    def __init__(
        self,
        sizes: Array,
        allowance: Allowance | None,
        on_eviction: Callable[[Any, Value], None] | None = None,
    ) -> None:
        """`sizes` has each item's bytes, and an item's key is its index into `sizes`.

        `on_eviction` is given each key and item that is dropped because the allowance has shrunk.
        """
        self._sizes = sizes
        self._allowance = allowance or Allowance()
        self._allowance.evict = self._evict
        self._on_eviction = on_eviction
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
        """Keep the item if it is pinned, and return whether it is kept."""
        if not self.is_pinned(key):
            return False
        if key not in self._items:
            with self._allowance.lock:
                if key not in self._items:  # Another thread may have got here first.
                    self._items[key] = value
                    self._allowance.held += self._sizes.item(key)
        return True

    def clear(self) -> None:
        """Drop every item, and stop using the allowance."""
        self._allowance.held -= sum(self._sizes.item(key) for key in self._items)
        self._allowance.evict = None
        self._items.clear()

    def _evict(self) -> None:
        for key in [key for key in self._items if not self.is_pinned(key)]:
            value = self._items.pop(key)
            self._allowance.held -= self._sizes.item(key)
            if self._on_eviction is not None:
                self._on_eviction(key, value)
