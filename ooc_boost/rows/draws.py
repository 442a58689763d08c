"""Random draws, keyed on the seed and on their purpose, so that the order of work has no effect."""

from enum import IntEnum

import numpy as np

from ooc_storage.arrays import Array


class Purpose(IntEnum):
    """What a draw samples: a round's rows, some features, or the rows of a lasting sample."""

    ROWS = 0
    TREE = 1
    LEVEL = 2
    NODE = 3
    SAMPLE_ROWS = 4
    SAMPLE_GROUP = 5


def raw_draws(seed: int, purpose: Purpose, round_number: int, index: int, count: int) -> Array:
    """Return `count` random uint64s from the stream that the other arguments identify.

    `index` tells apart the streams of one purpose in a round, such as those of the blocks. The
    values are raw PCG64 output, which NumPy keeps the same from version to version.
    """
    sequence = np.random.SeedSequence(seed % 2**64, spawn_key=(purpose, round_number, index))
    return np.random.PCG64(sequence).random_raw(count)


def row_draws(
    seed: int, round_number: int, block: int, rows: int, purpose: Purpose = Purpose.ROWS
) -> Array:
    """Return a uniform uint32 for each of the block's `rows` rows."""
    words = raw_draws(seed, purpose, round_number, block, count=(rows + 1) // 2)
    return words.view(np.uint32)[:rows]
