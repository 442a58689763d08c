"""Looking text up among many values, by its hash."""

import numpy as np
import pyarrow as pa

from ooc_storage.arrays import Array
from ooc_storage.runtime.hashing import hash_text

from ..kernels.hash_table import ABSENT, find_keys, insert_keys

# A value's hash, and up to four slots.
INDEX_VALUE_BYTES = 8 + 4 * 4


class TextIndex:
    """Gives the positions of some distinct values. Any thread may call `find`.

    Arrow's own look-up builds its table anew in each call. Two values with the same 64-bit hash
    count as one, which among a million values has a chance of 3 in 100 million.
    """

    def __init__(self, hashes: Array) -> None:
        self.hashes = hashes[:0]
        self._slots = np.full(1, ABSENT, np.int32)
        self.extend(hashes)

    @classmethod
    def of(cls, values: pa.Array) -> "TextIndex":
        """Return the index of `large_string` values."""
        return cls(hash_text(values))

    def find(self, hashes: Array) -> Array:
        """Return the position of each hash, or `ABSENT`, which is -1."""
        positions = np.empty(len(hashes), np.int64)
        find_keys(self._slots, self.hashes, hashes, positions)
        return positions

    def extend(self, hashes: Array) -> None:
        """Add hashes that it does not have, after the others."""
        first = len(self.hashes)
        self.hashes = np.concatenate([self.hashes, hashes])
        if 2 * len(self.hashes) >= len(self._slots):
            self._slots = np.full(1 << (2 * len(self.hashes)).bit_length(), ABSENT, np.int32)
            first = 0
        insert_keys(self._slots, self.hashes, first)
