"""Exact weighted quantiles of many sets of rows, such as a tree's leaves, by radix selection.

Each float32 value maps to a uint32 key that sorts in the same order. Each of four passes over the
rows fixes one more byte of the quantile's key, from 2 KiB of sums for each set.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from ooc_storage.arrays import Array
from ooc_storage.runtime.thread_pool import ThreadPool

from ..kernels.digits import DIGIT_BITS, weigh_digits

_KEY_BITS = 32
_FIRST_SHIFT = _KEY_BITS - DIGIT_BITS
_SIGN_BIT = np.uint32(1 << 31)
# Weights are counted in whole units, and the total stays below 2**61 so that int64 holds it.
_TOTAL_WEIGHT_BITS = 61
_NO_WEIGHTS = np.empty(0, np.int64)


class SetRows(NamedTuple):
    """One block's float32 values, with their sets and weights."""

    values: Array  # (outputs, rows)
    sets: Array  # (outputs, rows) the uint32 number of each value's set.
    weights: Array | None  # (rows,)


def thread_bytes(sets: int) -> int:
    """Return the most that each thread takes in `weighted_quantiles`."""
    sums = sets * 8 << DIGIT_BITS  # One int64 for each set and each value of a digit.
    return 4 * sums  # With the threads' total, its running total, and that of the last pass.


def weighted_quantiles(
    alphas: Array,
    total_weight: float,
    start_pass: Callable[[], Callable[[int], SetRows]],
    blocks: Sequence[int],
    pool: ThreadPool,
) -> Array:
    """Find each set's lowest value at or below which a given share of its weight lies.

    Args:
        alphas: Each set's share, from 0 to 1.
        total_weight: The weight of all the rows, on all the workers.
        start_pass: Called before each pass. It returns a function from a block's number to its
            rows.
        blocks: The numbers of this worker's blocks.
        pool: The threads that share the blocks. Its communicator adds up the workers' sums.

    Returns:
        A float32 array of shape (sets,), with 0 for a set that has no weight.
    """
    sets = len(alphas)
    # Sums of whole units do not depend on the order of the rows.
    unit = 2.0 ** (math.frexp(total_weight)[1] - _TOTAL_WEIGHT_BITS)
    prefixes = np.zeros(sets, np.uint64)  # The digits of each quantile's key that are known.
    set_numbers = np.arange(sets)
    # A rank is the cumulative weight to reach among the values that have the set's prefix.
    ranks = totals = np.zeros(sets, np.int64)

    def weigh(rows_of: Callable[[int], SetRows], shift: int, own_blocks: Iterator[int]) -> Array:
        """Sum one thread's weights by set and by the digit at `shift`."""
        sums = np.zeros((sets, 1 << DIGIT_BITS), np.int64)
        for values, row_sets, weights in map(rows_of, own_blocks):
            units = _NO_WEIGHTS if weights is None else np.divide(weights, unit, dtype="f8")
            units = units.astype(np.int64)
            for own_values, own_sets in zip(values, row_sets, strict=True):
                weigh_digits(own_values, own_sets, units, prefixes, shift, sums)
        return sums

    for shift in range(_FIRST_SHIFT, -1, -DIGIT_BITS):
        own_sums = np.asarray(sum(pool.share(blocks, partial(weigh, start_pass(), shift))))
        cumulative = np.cumsum(pool.communicator.sum_in_place(own_sums), axis=1)
        if shift == _FIRST_SHIFT:
            totals = cumulative[:, -1].copy()
            ranks = np.ceil(alphas * totals).astype(np.int64)
            ranks = np.minimum(ranks.clip(1), totals)
        # The next digit is the first whose cumulative weight reaches the rank.
        digits = (cumulative < ranks[:, None]).sum(axis=1)
        ranks = ranks - np.where(digits, cumulative[set_numbers, digits - 1], 0)
        prefixes[:] = prefixes << np.uint64(DIGIT_BITS) | digits.astype(np.uint64)

    # A positive value's key has its sign bit flipped, and a negative value's has all bits flipped.
    keys = prefixes.astype(np.uint32)
    values = np.where(keys & _SIGN_BIT, keys ^ _SIGN_BIT, ~keys).view(np.float32)
    return np.where(totals > 0, values, np.float32(0))
