"""The array types and numeric limits that both packages share."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

# A row's offset in its block fits 16 bits, and a block's gradients fit the L2 cache.
BLOCK_ROWS = 1 << 16
FLOAT32_MAX = float(np.finfo(np.float32).max)


def ceil_div(numerator: int, denominator: int) -> int:
    return -(-numerator // denominator)


def even_ranges(count: int, parts: int) -> list[range]:
    """Cut `range(count)` into at most `parts` runs of nearly equal length."""
    parts = min(parts, count)
    return [range(count * part // parts, count * (part + 1) // parts) for part in range(parts)]


def offsets_of(sizes: Any) -> Array:
    """Where each of consecutive runs starts, followed by the end of the last."""
    return np.concatenate([[0], np.cumsum(sizes)]).astype(np.int64)
