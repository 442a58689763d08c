"""Sorting float32 values together with their 32-bit row numbers."""

import numpy as np

from ooc_storage.arrays import Array


def sort_keys(values: Array, rows: Array) -> Array:
    """Pack float32 `values` and their `rows` into int64 keys that sort by value, then by row.

    Sorting these takes a tenth of the time of a stable argsort.
    """
    keys = np.empty(len(values), np.int64)
    keys.view(np.uint32)[0::2] = rows  # The low half of each key, on a little-endian machine.
    # Adding zero turns -0.0 into 0.0, so that equal values have equal bits.
    _flip_negatives((values + np.float32(0)).view(np.int32), keys.view(np.int32)[1::2])
    return keys


def split_keys(keys: Array, values: Array, rows: Array) -> None:
    """Unpack keys from `sort_keys` into the output arrays `values` and `rows`."""
    rows[:] = keys.view(np.uint32)[0::2]
    _flip_negatives(keys.view(np.int32)[1::2].copy(), values.view(np.int32))


def _flip_negatives(bits: Array, out: Array) -> None:
    """Map float32 bits to int32s that sort as the floats do. The map is its own inverse."""
    mask = bits >> 31
    mask &= 0x7FFFFFFF
    mask ^= bits
    out[:] = mask
