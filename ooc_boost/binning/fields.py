"""Where a feature's bin lies in a panel. Features of few bins share a byte, and so one addition."""

import numpy as np

from ooc_storage.arrays import BLOCK_ROWS, Array

# The bin is `code >> shift & mask`.
FIELD = np.dtype([("line", "u4"), ("shift", "u2"), ("mask", "u2")])
LineType = np.dtype[np.unsignedinteger]
ONE_BYTE: LineType = np.dtype(np.uint8)
TWO_BYTES: LineType = np.dtype(np.uint16)
_BYTE_BITS = 8
# A shared line has more codes than its members have bins, which it takes rows to repay.
_FEWEST_ROWS = BLOCK_ROWS


def whole_lines(count: int, dtype: LineType) -> Array:
    fields = np.zeros(count, FIELD)
    fields["line"] = np.arange(count)
    fields["mask"] = np.iinfo(dtype).max
    return fields


def pack_bytes(used_bins: Array, rows: int) -> Array:
    """Give each feature, the widest first, bits in the first line that has them to spare."""
    fields = whole_lines(len(used_bins), ONE_BYTE)
    if rows < _FEWEST_ROWS:
        return fields
    widths = [max(1, (bins - 1).bit_length()) for bins in used_bins.tolist()]
    taken = list[int]()
    for at in sorted(range(len(widths)), key=lambda at: -widths[at]):
        roomy = (line for line, bits in enumerate(taken) if bits + widths[at] <= _BYTE_BITS)
        if (line := next(roomy, len(taken))) == len(taken):
            taken.append(0)
        fields[at] = line, taken[line], (1 << widths[at]) - 1
        taken[line] += widths[at]
    return fields


def line_count(fields: Array) -> int:
    return int(fields["line"].max()) + 1
