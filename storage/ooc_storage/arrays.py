"""The array types, numeric limits and small array helpers that both packages share."""

from typing import Any

import numpy as np
import pyarrow as pa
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


def runs_within(*limits: tuple[Any, float]) -> list[range]:
    """Cut items into runs whose sizes, of each kind, sum to at most that kind's limit.

    An item that is too large makes a run of its own.
    """
    totals = [(offsets_of(sizes), limit) for sizes, limit in limits]
    runs = []
    start = 0
    while start < len(totals[0][0]) - 1:
        fits = min(int(sums.searchsorted(sums[start] + limit, "right")) for sums, limit in totals)
        runs.append(range(start, max(fits - 1, start + 1)))
        start = runs[-1].stop
    return runs


def offsets_of(sizes: Any) -> Array:
    """Where each of consecutive runs starts, followed by the end of the last."""
    return np.concatenate([[0], np.cumsum(sizes)]).astype(np.int64)


# pyarrow's own conversions import pandas wherever it is installed, which takes 30 MiB of the limit.
def wrap_numbers(values: Array) -> pa.Array:
    values = np.ascontiguousarray(values)
    data_type = pa.from_numpy_dtype(values.dtype)
    return pa.Array.from_buffers(data_type, len(values), [None, pa.py_buffer(values)])


def unwrap_numbers(array: pa.Array) -> Array:
    """A view, or for floats with nulls a copy that has NaN in their place."""
    kind = (
        "f"
        if pa.types.is_floating(array.type)
        else "i"
        if pa.types.is_signed_integer(array.type)
        else "u"
    )
    validity, data = array.buffers()
    values = np.frombuffer(
        data or b"", f"{kind}{array.type.byte_width}", array.offset + len(array)
    )[array.offset :]
    if not array.null_count:
        return values
    bits = np.unpackbits(
        np.frombuffer(validity, np.uint8)[array.offset // 8 :],
        count=array.offset % 8 + len(array),
        bitorder="little",
    )
    return np.where(bits[array.offset % 8 :].view(bool), values, np.nan)
