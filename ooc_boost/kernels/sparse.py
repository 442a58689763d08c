"""Sparse columns as codes: one for each bin but the usual one, which most rows have.

An entry is a uint32, with a code in its upper half and a row in its lower. A bundle is a line with
each row's code, counted from the bundle's first, which stands for none.
"""

from typing import NamedTuple

import numpy as np

from ooc_storage.arrays import Array
from ooc_storage.runtime.jit import kernel

from .tiles import Listed

_u = np.uint64
NOT_TAKEN = np.uint32(0xFFFFFFFF)


class Coding(NamedTuple):
    """A column's codes are its bins in order, less the usual one."""

    bin_starts: Array
    usual_bins: Array
    first_codes: Array
    code_counts: Array
    line_of_column: Array
    line_starts: Array  # The first code of each line, and the end of the last.


@kernel
def _count_up_to(rising: Array, limit: float) -> int:
    low = 0
    high = len(rising)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if rising[middle] <= limit else (low, middle)
    return low


@kernel
def code_entries(
    listed: Listed, columns: Array, edges: Array, coding: Coding, lines: Array, entries: Array
) -> int:
    """Write each code to its bundle's line. With no line, or a taken place, it is an entry."""
    count = 0
    for index in range(len(columns)):
        column = columns[index]
        own = edges[coding.bin_starts[column] : coding.bin_starts[column + 1]]
        usual = coding.usual_bins[column]
        line = coding.line_of_column[column]
        place = 0
        for at in range(_u(listed.bounds[index]), _u(listed.bounds[index + 1])):
            value = listed.values[at]
            row = listed.rows[at]
            if value != value:
                place = len(own) - 1
            elif value >= own[place + 1]:
                place = _count_up_to(own, value) - 1
            if place == usual:
                continue
            code = coding.first_codes[column] + place - (place > usual)
            if len(lines) and lines[line, row] == 0:
                lines[line, row] = code - coding.line_starts[line]
            else:
                entries[count] = code << 16 | row
                count += 1
    return count


@kernel
def decode_bins(lines: Array, entries: Array, columns: Array, coding: Coding, out: Array) -> None:
    """Write every row's bin, for each of `columns`. The entries are in order of code."""
    half = np.uint16
    for index in range(len(columns)):
        column = columns[index]
        bins = out[index]
        first = coding.first_codes[column]
        count = coding.code_counts[column]
        usual = half(coding.usual_bins[column])
        line = coding.line_of_column[column]
        if len(lines):
            codes = lines[line]
            offset = half(first - coding.line_starts[line])
            for row in range(len(bins)):
                step = half(codes[row] - offset)
                bins[row] = half(step + (step >= usual)) if step < half(count) else usual
        else:
            bins[:] = usual
        start = _count_up_to(entries, (first << 16) - 1)
        for entry in entries[start : _count_up_to(entries, ((first + count) << 16) - 1)]:
            place = (entry >> 16) - first
            bins[entry & 0xFFFF] = place + (place >= usual)


@kernel
def expand_codes(sums: Array, coding: Coding, out: Array) -> None:
    """Sums by code, followed by their node's total, become sums by bin.

    A column's usual bin is what the others leave of the total.
    """
    for node in range(len(sums)):
        codes = sums[node]
        bins = out[node]
        total_g = codes[-1, 0]
        total_h = codes[-1, 1]
        for column in range(len(coding.first_codes)):
            start = coding.bin_starts[column]
            usual = coding.usual_bins[column]
            last = coding.bin_starts[column + 1] - 1
            bins[last, 0] = bins[last, 1] = 0  # No code stands for missing if no value is.
            g = total_g
            h = total_h
            for step in range(coding.code_counts[column]):
                code = _u(coding.first_codes[column] + step)
                place = _u(start + step + (step >= usual))
                bins[place, 0] = codes[code, 0]
                bins[place, 1] = codes[code, 1]
                g = g - codes[code, 0]
                h = h - codes[code, 1]
            bins[start + usual, 0] = g
            bins[start + usual, 1] = h


@kernel
def take_entries(entries: Array, new_rows: Array, out: Array) -> int:
    """Keep the entries whose row has a new number."""
    count = _u(0)
    for entry in entries:
        row = new_rows[entry & 0xFFFF]
        out[count] = entry & 0xFFFF0000 | row
        count += _u(row != NOT_TAKEN)
    return int(count)
