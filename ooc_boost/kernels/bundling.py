"""Exclusive feature bundling: grouping sparse features that are rarely set in the same row."""

import numpy as np

from ooc_storage.arrays import Array
from ooc_storage.runtime.jit import allocating_kernel, inner_kernel


@inner_kernel
def _count_conflicts(rows: Array, taken: Array, most: int) -> int:
    """How many of `rows` have their bit set in `taken`. Counting stops just past `most`."""
    count = 0
    for row in rows:
        count += taken[row >> 3] >> (row & 7) & 1
        if count > most:
            break
    return count


@allocating_kernel
def bundle_greedily(
    order: Array,
    rows: Array,
    bounds: Array,
    codes: Array,
    limits: tuple[int, int],
    taken: Array,
    bundle_of: Array,
) -> None:
    """Put each feature in the first bundle that has room for its codes and its conflicts.

    A conflict is a row in which the bundle already has a feature set. A feature never joins a
    bundle with which more than half of its rows conflict.

    Args:
        order: The features to place, in the order to try them.
        rows: Sampled row numbers. Feature `f` is set in `rows[bounds[f]:bounds[f + 1]]`.
        bounds: (features + 1,) offsets into `rows`.
        codes: (features,) how many codes each feature needs.
        limits: The most codes, and the most conflicts, that a bundle may have.
        taken: (bundles, bytes) zeroed uint8. Receives a bit for each row set in each bundle.
        bundle_of: (features,) receives each feature's bundle. Left as it is if none fits.
    """
    used_codes = np.zeros(len(taken), np.int64)
    conflicts = np.zeros(len(taken), np.int64)
    for feature in order:
        own = rows[bounds[feature] : bounds[feature + 1]]
        for bundle in range(len(taken)):
            if used_codes[bundle] + codes[feature] > limits[0]:
                continue
            most = min(limits[1] - conflicts[bundle], len(own) // 2)
            found = _count_conflicts(own, taken[bundle], most)
            if found <= most:
                used_codes[bundle] += codes[feature]
                conflicts[bundle] += found
                for row in own:
                    taken[bundle, row >> 3] |= 1 << (row & 7)
                bundle_of[feature] = bundle
                break
