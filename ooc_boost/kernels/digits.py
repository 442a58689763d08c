"""One step of a radix selection among float32 values."""

import numpy as np

from ooc_storage.arrays import Array
from ooc_storage.runtime.jit import kernel

DIGIT_BITS = 8
_u = np.uint64


@kernel
def weigh_digits(
    values: Array, sets: Array, weights: Array, prefixes: Array, shift: int, sums: Array
) -> None:
    """Add up weights by the digit at `shift`, of the values whose higher digits match their set's.

    The digits are of a key that orders as the value does. Without weights, each value counts 1.
    """
    bits = values.view(np.uint32)
    for row in range(len(bits)):
        key = _u(bits[row]) ^ (_u(bits[row] >> 31) * _u(0x7FFFFFFF) | _u(0x80000000))
        top = key >> _u(shift)
        own = sets[row]
        if top >> _u(DIGIT_BITS) == prefixes[own]:
            sums[own, top & _u((1 << DIGIT_BITS) - 1)] += weights[row] if len(weights) else 1
