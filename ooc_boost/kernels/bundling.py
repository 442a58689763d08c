"""Greedy bundling of the features that are seldom set in the same row."""

import numpy as np

from ooc_storage.arrays import Array
from ooc_storage.runtime.jit import kernel


@kernel
def _conflicts(rows: Array, taken: Array, most: int) -> int:
    """How many of `rows` have their bit set in `taken`. Counting stops just past `most`."""
    count = 0
    for row in rows:
        count += taken[row >> 3] >> (row & 7) & 1
        if count > most:
            break
    return count


@kernel
def bundle_greedily(
    order: Array,
    rows: Array,
    bounds: Array,
    codes: Array,
    limits: tuple[int, int],
    taken: Array,
    bundle_of: Array,
) -> None:
    """Put each feature in the first bundle that stays within `limits` of codes and conflicts.

    Feature `f` is set in `rows[bounds[f]:bounds[f + 1]]`. `taken` has each bundle's rows as bits.
    """
    used_codes = np.zeros(len(taken), np.int64)
    conflicts = np.zeros(len(taken), np.int64)
    for feature in order:
        own = rows[bounds[feature] : bounds[feature + 1]]
        for bundle in range(len(taken)):
            if used_codes[bundle] + codes[feature] > limits[0]:
                continue
            most = min(limits[1] - conflicts[bundle], len(own) // 2)
            found = _conflicts(own, taken[bundle], most)
            if found <= most:
                used_codes[bundle] += codes[feature]
                conflicts[bundle] += found
                for row in own:
                    taken[bundle, row >> 3] |= 1 << (row & 7)
                bundle_of[feature] = bundle
                break
