"""Bit fields, which say where a feature's bin is in a bin matrix.

Features with few bins share a one-byte bin column. Building their histograms then takes one
addition per row for all of them.
"""

import numpy as np

from ooc_storage.arrays import Array

# A row's bin is `matrix[bin_column, row] >> shift & mask`.
FIELD = np.dtype([("bin_column", "u4"), ("shift", "u2"), ("mask", "u2")])
BinType = np.dtype[np.unsignedinteger]
ONE_BYTE: BinType = np.dtype(np.uint8)
TWO_BYTES: BinType = np.dtype(np.uint16)
_BYTE_BITS = 8


def whole_column_fields(count: int, dtype: BinType) -> Array:
    """Return `count` fields that each take a whole bin column of type `dtype`."""
    fields = np.zeros(count, FIELD)
    fields["bin_column"] = np.arange(count)
    fields["mask"] = np.iinfo(dtype).max
    return fields


def pack_bytes(used_bins: Array) -> Array:
    """Pack features into one-byte bin columns, and return a field for each.

    `used_bins` has each feature's number of bins, at most 256. The widest feature goes first, and
    each takes the first bin column with enough free bits.
    """
    fields = whole_column_fields(len(used_bins), ONE_BYTE)
    widths = [max(1, (bins - 1).bit_length()) for bins in used_bins.tolist()]
    used_bits: list[int] = []  # By bin column.
    widest_first = sorted(range(len(widths)), key=lambda feature: -widths[feature])
    for feature in widest_first:
        width = widths[feature]
        with_room = (column for column, bits in enumerate(used_bits) if bits + width <= _BYTE_BITS)
        column = next(with_room, len(used_bits))
        if column == len(used_bits):
            used_bits.append(0)
        mask = (1 << width) - 1
        fields[feature] = (column, used_bits[column], mask)
        used_bits[column] += width
    return fields


def bin_column_count(fields: Array) -> int:
    """The number of bin columns that `fields` take up."""
    return int(fields["bin_column"].max()) + 1
