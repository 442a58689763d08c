"""The array types, numeric limits and small array helpers that both packages share."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Array = NDArray[Any]

# A row's offset in its block fits 16 bits, and a block's gradients fit the L2 cache.
MAX_BLOCK_ROWS = 1 << 16
FLOAT32_MAX = float(np.finfo(np.float32).max)


def ceil_div(numerator: int, denominator: int) -> int:
    """Divide, and round up."""
    return -(-numerator // denominator)


def even_ranges(count: int, parts: int) -> list[range]:
    """Cut `range(count)` into at most `parts` runs of nearly equal length."""
    parts = min(parts, count)
    return [range(count * part // parts, count * (part + 1) // parts) for part in range(parts)]


def runs_within(*limits: tuple[Any, float]) -> list[range]:
    """Cut consecutive items into runs that stay within every limit.

    Each argument is a pair: the items' sizes by some measure, and the most that a run's sizes may
    sum to. An item that is too large makes a run of its own.
    """
    totals = [(offsets_of(sizes), limit) for sizes, limit in limits]
    first_offsets, _ = totals[0]
    count = len(first_offsets) - 1
    runs = []
    start = 0
    while start < count:
        stop = min(
            int(offsets.searchsorted(offsets[start] + limit, "right")) - 1
            for offsets, limit in totals
        )
        stop = max(stop, start + 1)
        runs.append(range(start, stop))
        start = stop
    return runs


def offsets_of(sizes: Any) -> Array:
    """The start of each run of these sizes, and then the end of the last. Shape (runs + 1,)."""
    return np.concatenate([[0], np.cumsum(sizes)]).astype(np.int64)


def wrap_numbers(values: Array) -> pa.Array:
    """View a one-dimensional NumPy array of numbers as an Arrow array.

    pyarrow's own conversions import pandas if it is installed, which takes 30 MiB of the limit.
    """
    values = np.ascontiguousarray(values)
    data_type = pa.from_numpy_dtype(values.dtype)
    return pa.Array.from_buffers(data_type, len(values), [None, pa.py_buffer(values)])


def unwrap_numbers(array: pa.Array) -> Array:
    """View an Arrow array of numbers as a NumPy array. With nulls, it is a copy that has NaN."""
    if pa.types.is_floating(array.type):
        kind = "f"
    elif pa.types.is_signed_integer(array.type):
        kind = "i"
    else:
        kind = "u"
    validity, data = array.buffers()
    dtype = f"{kind}{array.type.byte_width}"
    values = np.frombuffer(data or b"", dtype, array.offset + len(array))[array.offset :]
    if not array.null_count:
        return values
    first_byte, first_bit = divmod(array.offset, 8)
    bitmap = np.frombuffer(validity, np.uint8)[first_byte:]
    bits = np.unpackbits(bitmap, count=first_bit + len(array), bitorder="little")
    is_valid = bits[first_bit:].view(bool)
    return np.where(is_valid, values, np.nan)
