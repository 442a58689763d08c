"""Adding up a few numbers from each block, in a pass."""

from collections.abc import Callable, Sequence

import numpy as np

from ooc_storage.arrays import Array
from ooc_storage.runtime.thread_pool import ThreadPool

from ..objectives.base import exact_total


def total_over_blocks(
    sums_of: Callable[[int], Array], blocks: Sequence[int], pool: ThreadPool
) -> Array:
    """Return the exact total of a vector from each of `blocks`, over all the workers.

    The vectors go into one table. Were each kept as an array of its own, it would sit in the hole
    that its block's buffers left in the heap, and every block would need a new one.
    """
    if not blocks:  # A worker may have drawn no rows of a sample.
        return exact_total([], pool.communicator)
    first = sums_of(blocks[0])
    table = np.empty((len(blocks), len(first)))
    table[0] = first

    def fill(index: int) -> None:
        table[index] = sums_of(blocks[index])

    pool.map(fill, range(1, len(blocks)))
    return exact_total(table, pool.communicator)
