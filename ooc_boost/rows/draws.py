"""Random draws, keyed on the seed and on what they are for, so that no order of work matters."""

from enum import IntEnum

import numpy as np

from ooc_storage.arrays import Array


class Purpose(IntEnum):
    ROWS = 0
    TREE = 1
    LEVEL = 2
    NODE = 3


def raw_draws(seed: int, purpose: Purpose, round_number: int, index: int, count: int) -> Array:
    """Raw PCG64 output, which NumPy keeps the same from version to version."""
    sequence = np.random.SeedSequence(seed % 2**64, spawn_key=(purpose, round_number, index))
    return np.random.PCG64(sequence).random_raw(count)


def row_draws(seed: int, round_number: int, block: int, rows: int) -> Array:
    """A uniform uint32 for each row of a block."""
    return raw_draws(seed, Purpose.ROWS, round_number, block, (rows + 1) // 2).view(np.uint32)[
        :rows
    ]
