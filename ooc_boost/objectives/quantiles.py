"""Exact weighted quantiles of many sets of rows, in four passes and 2 KiB for each set."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from ooc_storage.arrays import Array
from ooc_storage.runtime.thread_pool import ThreadPool

from ..kernels.digits import DIGIT_BITS, weigh_digits

SET_BYTES = 8 << DIGIT_BITS
_NO_WEIGHTS = np.empty(0, np.int64)


class SetRows(NamedTuple):
    values: Array
    sets: Array  # The uint32 number of each row's set.
    weights: Array | None


def weighted_quantiles(
    alpha: float,
    sets: int,
    total_weight: float,
    start_pass: Callable[[], Callable[[int], SetRows]],
    blocks: Sequence[int],
    pool: ThreadPool,
) -> Array:
    """Each set's lowest value at or below which `alpha` of its weight lies; 0 if it has none."""
    unit = 2.0 ** (math.frexp(total_weight)[1] - 61)  # Sums of whole units do not depend on order.
    prefixes = np.zeros(sets, np.uint64)
    lines = np.arange(sets)
    ranks = totals = np.zeros(sets, np.int64)

    def weigh(rows_of: Callable[[int], SetRows], shift: int, some: Iterator[int]) -> Array:
        sums = np.zeros((sets, 1 << DIGIT_BITS), np.int64)
        for values, numbers, weights in map(rows_of, some):
            units = _NO_WEIGHTS if weights is None else np.divide(weights, unit, dtype="f8")
            weigh_digits(values, numbers, units.astype(np.int64), prefixes, shift, sums)
        return sums

    for shift in range(32 - DIGIT_BITS, -1, -DIGIT_BITS):
        own = np.asarray(sum(pool.share(blocks, partial(weigh, start_pass(), shift))))
        passed = np.cumsum(pool.communicator.sum_in_place(own), axis=1)
        if shift == 32 - DIGIT_BITS:
            totals = passed[:, -1].copy()
            ranks = np.minimum(np.ceil(alpha * totals).astype(np.int64).clip(1), totals)
        digits = (passed < ranks[:, None]).sum(axis=1)
        ranks = ranks - np.where(digits, passed[lines, digits - 1], 0)
        prefixes[:] = prefixes << np.uint64(DIGIT_BITS) | digits.astype(np.uint64)
    keys = prefixes.astype(np.uint32)
    values = np.where(keys >> 31, keys ^ np.uint32(1 << 31), ~keys).view(np.float32)
    return np.where(totals > 0, values, np.float32(0))
