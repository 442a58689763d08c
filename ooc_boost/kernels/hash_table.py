"""A hash table with linear probing. Its slots hold positions in an array of uint64 keys.

The keys are hashes already. The number of slots is a power of two, and some slot is always free.
"""

import numpy as np

from ooc_storage.arrays import Array
from ooc_storage.runtime.jit import kernel

_u = np.uint64
ABSENT = -1


@kernel
def insert_keys(slots: Array, keys: Array, first: int) -> None:
    """Give each of `keys[first:]` a slot."""
    mask = _u(len(slots) - 1)
    for position in range(first, len(keys)):
        slot = keys[position] & mask
        while slots[slot] != ABSENT:
            slot = (slot + _u(1)) & mask
        slots[slot] = position


@kernel
def find_keys(slots: Array, keys: Array, wanted: Array, out: Array) -> None:
    """Write the position in `keys` of each of `wanted` to `out`, or `ABSENT`."""
    mask = _u(len(slots) - 1)
    # The first probes have a loop of their own, in which their cache misses overlap.
    for at in range(len(wanted)):
        out[at] = slots[wanted[at] & mask]
    for at in range(len(wanted)):
        slot = wanted[at] & mask
        while out[at] != ABSENT and keys[_u(out[at])] != wanted[at]:
            slot = (slot + _u(1)) & mask
            out[at] = slots[slot]
