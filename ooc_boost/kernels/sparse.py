"""Encoding and decoding the bins of sparse columns.

A column's default bin is that of its implicit rows, and is never stored. Each other bin has a code,
numbered across the columns of the group. Codes are stored in two ways:

- A bundle is a bin column that several features share. It holds each row's code relative to the
  bundle's first code, which is reserved: 0 means that no feature is set in the row.
- An entry is a uint32, `code << 16 | row`. Entries hold the features that are in no bundle, and
  the conflicts within bundles.

`bundles` is the (bundles, block rows) bin matrix. It is empty if the group has no bundles.
"""

from typing import NamedTuple

import numpy as np

from ooc_storage.arrays import Array
from ooc_storage.runtime.jit import inner_kernel, kernel

from .tiles import StoredEntries

_u = np.uint64
NOT_TAKEN = np.uint32(0xFFFFFFFF)


class Coding(NamedTuple):
    """How a group's bins map to codes. A column's codes follow its bins, skipping the default."""

    bin_starts: Array  # (columns + 1,) offsets of each column's bins in the edges and histograms.
    default_bins: Array  # (columns,) the default bin, counted within the column.
    first_codes: Array  # (columns,)
    code_counts: Array  # (columns,)
    bundle_of_column: Array  # (columns,) each column's bundle, or -1 if the group has none.
    bundle_starts: Array  # (bundles + 1,) each bundle's first code, and the end of the last.


@inner_kernel
def _count_up_to(rising: Array, limit: float) -> int:
    """Return how many of the ascending values are at most `limit`."""
    low = 0
    high = len(rising)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if rising[middle] <= limit else (low, middle)
    return low


@kernel
def code_entries(
    stored: StoredEntries,
    columns: Array,
    edges: Array,
    coding: Coding,
    bundles: Array,
    entries: Array,
) -> int:
    """Encode sparse columns' values, and return how many entries were written.

    A code goes to its bundle. It becomes an entry if there is no bundle, or if another feature is
    already set in that row.

    Args:
        stored: The stored values of `columns`, in the same order.
        columns: (columns,) indices into `coding`.
        edges: The group's lower bin edges, laid out by `coding.bin_starts`.
        coding: The group's codes.
        bundles: The bundles, zero where no feature is set yet. Written to.
        entries: Receives the entries. It needs room for every value in `stored`.
    """
    count = 0
    for index in range(len(columns)):
        column = columns[index]
        own = edges[coding.bin_starts[column] : coding.bin_starts[column + 1]]
        default_bin = coding.default_bins[column]
        bundle = coding.bundle_of_column[column]
        bin_index = 0
        for at in range(_u(stored.bounds[index]), _u(stored.bounds[index + 1])):
            value = stored.values[at]
            row = stored.rows[at]
            if value != value:
                bin_index = len(own) - 1
            elif value >= own[bin_index + 1]:
                bin_index = _count_up_to(own, value) - 1
            if bin_index == default_bin:
                continue
            code = coding.first_codes[column] + bin_index - (bin_index > default_bin)
            if len(bundles) and bundles[bundle, row] == 0:
                bundles[bundle, row] = code - coding.bundle_starts[bundle]
            else:
                entries[count] = code << 16 | row
                count += 1
    return count


@kernel
def decode_bins(bundles: Array, entries: Array, columns: Array, coding: Coding, out: Array) -> None:
    """Write every row's bin for each of `columns` to `out` (columns, block rows).

    `out` is at least as wide as `bundles`. `entries` must be sorted by code.
    """
    narrow = out.dtype.type
    for index in range(len(columns)):
        column = columns[index]
        bins = out[index]
        first = coding.first_codes[column]
        count = coding.code_counts[column]
        default_bin = narrow(coding.default_bins[column])
        bundle = coding.bundle_of_column[column]
        if len(bundles):
            codes = bundles[bundle]
            offset = narrow(first - coding.bundle_starts[bundle])
            for row in range(len(bins)):
                # Codes below this column's wrap around, so one comparison checks both ends.
                step = narrow(codes[row] - offset)
                own_bin = narrow(step + (step >= default_bin))
                bins[row] = own_bin if step < narrow(count) else default_bin
        else:
            bins[:] = default_bin
        start = _count_up_to(entries, (first << 16) - 1)
        for entry in entries[start : _count_up_to(entries, ((first + count) << 16) - 1)]:
            bin_index = (entry >> 16) - first
            bins[entry & 0xFFFF] = bin_index + (bin_index >= default_bin)


@kernel
def expand_codes(sums: Array, coding: Coding, out: Array) -> None:
    """Turn histograms by code into histograms by bin, and write them to `out` (nodes, bins, 2).

    `sums` is (nodes, codes + 1, 2), with each node's total last. A column's default bin gets that
    total less the column's other bins.
    """
    for node in range(len(sums)):
        codes = sums[node]
        for column in range(len(coding.first_codes)):
            bins = out[node, coding.bin_starts[column] : coding.bin_starts[column + 1]]
            own = codes[coding.first_codes[column] :][: coding.code_counts[column]]
            default_bin = coding.default_bins[column]
            bins[-1, 0] = bins[-1, 1] = 0  # The missing bin has no code if it is unused.
            below = _copy_sums(own[:default_bin], bins)
            above = _copy_sums(own[default_bin:], bins[default_bin + 1 :])
            bins[default_bin, 0] = codes[-1, 0] - below[0] - above[0]
            bins[default_bin, 1] = codes[-1, 1] - below[1] - above[1]


@inner_kernel
def _copy_sums(sums: Array, out: Array) -> tuple[int, int]:
    """Copy `sums` (bins, 2) to the start of `out`, and return their total."""
    g = h = 0
    for at in range(_u(len(sums))):
        bin_g = sums[at, 0]
        bin_h = sums[at, 1]
        out[at, 0] = bin_g
        out[at, 1] = bin_h
        g += bin_g
        h += bin_h
    return g, h


@kernel
def take_entries(entries: Array, new_rows: Array, out: Array) -> int:
    """Copy the entries of selected rows to `out`, renumbering the rows. Return their count.

    `new_rows` (block rows,) has each row's new number, or NOT_TAKEN. `out` must be as long as
    `entries`.
    """
    count = _u(0)
    for entry in entries:
        row = new_rows[entry & 0xFFFF]
        out[count] = entry & 0xFFFF0000 | row
        count += _u(row != NOT_TAKEN)
    return int(count)
