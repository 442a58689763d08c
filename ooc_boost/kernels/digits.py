"""One pass of the radix selection that finds weighted quantiles of float32 values."""

import numpy as np

from ooc_storage.arrays import Array
from ooc_storage.runtime.jit import kernel

DIGIT_BITS = 8
_u = np.uint64


@kernel
def weigh_digits(
    values: Array, sets: Array, weights: Array, prefixes: Array, shift: int, sums: Array
) -> None:
    """Build a weighted histogram of one digit of the values, for each set of rows.

    The digits are those of a 32-bit key that sorts in the same order as the value. A row counts
    only if its higher digits equal the prefix that earlier passes chose for its set.

    Args:
        values: (rows,) float32.
        sets: (rows,) each row's set, such as its leaf.
        weights: (rows,) int64, or empty to count each row as 1.
        prefixes: (sets,) the key's bits above this digit.
        shift: The position of the digit's lowest bit.
        sums: (sets, 2 ** DIGIT_BITS) int64, added to.
    """
    bits = values.view(np.uint32)
    for row in range(len(bits)):
        # Flipping all bits of a negative float, and only the sign of others, makes them sort.
        key = _u(bits[row]) ^ (_u(bits[row] >> 31) * _u(0x7FFFFFFF) | _u(0x80000000))
        top = key >> _u(shift)
        own = sets[row]
        if top >> _u(DIGIT_BITS) == prefixes[own]:
            sums[own, top & _u((1 << DIGIT_BITS) - 1)] += weights[row] if len(weights) else 1
