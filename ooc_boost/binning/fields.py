"""Bit fields, which say where a feature's bin is in a bin matrix.

Features with few bins share a one-byte bin column. Building their histograms then takes one
addition per row for all of them.
"""

import numpy as np

from ooc_storage.arrays import Array

# A row's bin is `matrix[line, row] >> shift & mask`.
FIELD = np.dtype([("line", "u4"), ("shift", "u2"), ("mask", "u2")])
LineType = np.dtype[np.unsignedinteger]
ONE_BYTE: LineType = np.dtype(np.uint8)
TWO_BYTES: LineType = np.dtype(np.uint16)
_BYTE_BITS = 8


def whole_lines(count: int, dtype: LineType) -> Array:
    """Return `count` fields that each take a whole bin column of type `dtype`."""
    fields = np.zeros(count, FIELD)
    fields["line"] = np.arange(count)
    fields["mask"] = np.iinfo(dtype).max
    return fields


def pack_bytes(used_bins: Array) -> Array:
    """Pack features into one-byte bin columns, and return a field for each.

    `used_bins` has each feature's number of bins, at most 256. The widest feature goes first, and
    each takes the first bin column with enough free bits.
    """
    fields = whole_lines(len(used_bins), ONE_BYTE)
    widths = [max(1, (bins - 1).bit_length()) for bins in used_bins.tolist()]
    used_bits: list[int] = []  # By bin column.
    widest_first = sorted(range(len(widths)), key=lambda feature: -widths[feature])
    for feature in widest_first:
        width = widths[feature]
        with_room = (line for line, bits in enumerate(used_bits) if bits + width <= _BYTE_BITS)
        line = next(with_room, len(used_bits))
        if line == len(used_bits):
            used_bits.append(0)
        mask = (1 << width) - 1
        fields[feature] = (line, used_bits[line], mask)
        used_bits[line] += width
    return fields


def line_count(fields: Array) -> int:
    """The number of bin columns that `fields` take up."""
    return int(fields["line"].max()) + 1
