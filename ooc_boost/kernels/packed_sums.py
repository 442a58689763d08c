"""Summing gradient pairs with one int64 addition each, for one-byte bin columns.

A pair that is rounded to its block's grid (see `fixed_point`) is two small integers. Packed, the
gradient is the upper half of an int64, and the hessian the lower. A node's packed sums grow from
block to block, and are unpacked into its histogram before either half could overflow.

The kernels that add take a few columns and one node at a time. That shares each row's reads, and
keeps the running sums in the L1 cache.

Indices are unsigned throughout, since numba checks every signed one for wrap-around.
"""

from typing import Any, NamedTuple

import numpy as np

from ooc_storage.arrays import Array
from ooc_storage.runtime.jit import inner_kernel, kernel

from .histogram import LANES, Columns
from .intrinsics import VECTOR_BYTES, interleave, prefetch
from .rows import Selection

_u = np.uint64
_CACHE_LINE = 64
_LARGEST_HALF = 2**31 - 1

Lanes = tuple[Array, Array, Array, Array]


class PackedSums(NamedTuple):
    """Some nodes' packed sums over one group's codes."""

    sums: Array  # (slots, codes) int64.
    magnitudes: Array  # (slots, 2) the sums of |gradient| and of |hessian| over the rows in `sums`.


@kernel
def pack_pairs(
    pairs: Array,
    slot_ends: Array,
    scales: tuple[float, float],
    halves: Array,
    magnitudes: Array,
) -> int:
    """Pack the selected pairs, and return how many are off the grid. Those pack as zero.

    Args:
        pairs: Those of a `Selection`, viewed as float32.
        slot_ends: The selection's.
        scales: Those of the block's grid.
        halves: Receives the packed pairs, in the same order. It is int64, viewed as int32.
        magnitudes: (slots, 2) overwritten with each slot's sums of |gradient| and of |hessian|.
    """
    gradient_scale = np.float32(scales[0])
    hessian_scale = np.float32(scales[1])
    off_grid = np.int32(0)
    start = _u(0)
    for slot in range(len(magnitudes)):
        end = _u(slot_ends[slot])
        gradient_size = hessian_size = np.int32(0)
        for at in range(start, end):
            gradient = pairs[at + at] * gradient_scale
            hessian = pairs[at + at + _u(1)] * hessian_scale
            is_on_grid = (gradient == np.floor(gradient)) & (hessian == np.floor(hessian))
            upper = np.int32(gradient) if is_on_grid else np.int32(0)
            lower = np.int32(hessian) if is_on_grid else np.int32(0)
            halves[at + at] = lower
            halves[at + at + _u(1)] = upper - (lower < 0)  # A negative hessian borrows.
            gradient_size = np.int32(gradient_size + abs(upper))
            hessian_size = np.int32(hessian_size + abs(lower))
            off_grid = np.int32(off_grid + (not is_on_grid))
        magnitudes[slot, 0] = gradient_size
        magnitudes[slot, 1] = hessian_size
        start = end
    return int(off_grid)


@kernel
def select_off_grid(selection: Selection, packed: Array, out: Selection) -> None:
    """Write the selected rows that `pack_pairs` could not pack to `out`."""
    rows, pairs, ends = selection
    start = count = _u(0)
    for slot in range(len(ends)):
        for at in range(start, _u(ends[slot])):
            if packed[at] == 0 and pairs[at] != 0:
                out.rows[count] = rows[at]
                out.pairs[count] = pairs[at]
                count += _u(1)
        start = _u(ends[slot])
        out.slot_ends[slot] = count


@kernel
def unpack_full(
    packed: PackedSums,
    coming: Array,
    shifts: tuple[int, int],
    histograms: Array,
) -> None:
    """Unpack each slot that cannot take its `coming` rows, and then count those in.

    Args:
        packed: The sums. Those of an unpacked slot become zeros.
        coming: (slots, 2) the magnitudes of the rows that are about to be added.
        shifts: The left shifts that take a gradient and a hessian from the grid of `packed` to the
            histograms' scale.
        histograms: (slots, codes, 2), added to.
    """
    sums, magnitudes = packed
    for slot in range(len(magnitudes)):
        gradient_size = magnitudes[slot, 0] + coming[slot, 0]
        hessian_size = magnitudes[slot, 1] + coming[slot, 1]
        if gradient_size > _LARGEST_HALF or hessian_size > _LARGEST_HALF:
            _unpack(sums[slot], shifts, histograms[slot])
            gradient_size = coming[slot, 0]
            hessian_size = coming[slot, 1]
        magnitudes[slot, 0] = gradient_size
        magnitudes[slot, 1] = hessian_size


def unpack_all(packed: PackedSums, shifts: tuple[int, int], histograms: Array) -> None:
    """Unpack every slot that holds any rows, as `unpack_full` does."""
    # No slot with any rows could take this much more.
    unpack_full(packed, np.full_like(packed.magnitudes, _LARGEST_HALF), shifts, histograms)
    packed.magnitudes[:] = 0


@inner_kernel
def _unpack(sums: Array, shifts: tuple[int, int], histogram: Array) -> None:
    for code in range(_u(len(sums))):
        pair = sums[code]
        hessian = np.int64(np.int32(pair))
        # A negative hessian borrows from the upper half, so it is subtracted first.
        histogram[code, 0] += np.int64(np.int32((pair - hessian) >> 32)) << shifts[0]
        histogram[code, 1] += hessian << shifts[1]
        sums[code] = 0


@kernel
def add_every_row(words: Array, columns: Columns, pairs: Array, sums: Array) -> None:
    """Add a whole block's packed `pairs` (block rows,) to one node's `sums` (codes,).

    `words` is the bin matrix viewed as uint32, so that one load gives four rows' codes. That
    leaves registers for only two columns at a time.
    """
    count = len(columns.indices)
    for first in range(0, count - 1, 2):
        a = words[columns.indices[first]]
        b = words[columns.indices[first + 1]]
        sums_a = sums[columns.starts[first] :]
        sums_b = sums[columns.starts[first + 1] :]
        for at in range(_u(len(a))):
            codes_a = _bytes_of(a[at])
            codes_b = _bytes_of(b[at])
            for step in range(4):
                pair = pairs[at * _u(4) + _u(step)]
                sums_a[codes_a[step]] += pair
                sums_b[codes_b[step]] += pair
    if count % 2:
        a = words[columns.indices[count - 1]]
        sums_a = sums[columns.starts[count - 1] :]
        for at in range(_u(len(a))):
            codes_a = _bytes_of(a[at])
            for step in range(4):
                sums_a[codes_a[step]] += pairs[at * _u(4) + _u(step)]


@kernel
def add_few_rows(bins: Array, columns: Columns, selection: Selection, sums: Array) -> None:
    """Add the selected rows, whose pairs are packed, to `sums` (slots, codes)."""
    whole = len(columns.indices) // LANES * LANES
    for first in range(0, whole, LANES):
        a, b, c, d = _lane_codes(bins, columns, first)
        for slot in range(len(sums)):
            lanes = _lane_sums(sums[slot], columns, first)
            rows, pairs = _rows_of(selection, slot)
            for at in range(_u(len(rows))):
                row = rows[at]
                _add_to_lanes(lanes, (a[row], b[row], c[row], d[row]), pairs[at])
    _add_last_columns(bins, columns, whole, selection, sums)


@kernel
def add_many_rows(
    bins: Array, columns: Columns, selection: Selection, words: Array, sums: Array
) -> None:
    """Do as `add_few_rows`, but first interleave the four columns, so that a row is one load.

    That reads every row of the block, whether selected or not. `words` is (block rows,) uint32
    scratch.
    """
    whole = len(columns.indices) // LANES * LANES
    for first in range(0, whole, LANES):
        _interleave(_lane_codes(bins, columns, first), words)
        # The next four columns come from memory meanwhile, a cache line for every four rows.
        ahead = (columns.indices[first + LANES - 1] + _u(1)) * _u(bins.shape[1])
        stop = min(ahead + _u(LANES * bins.shape[1]), _u(bins.size))
        for slot in range(len(sums)):
            lanes = _lane_sums(sums[slot], columns, first)
            rows, pairs = _rows_of(selection, slot)
            done = _u(0)
            while done + _u(4) <= _u(len(rows)) and ahead < stop:
                prefetch(bins, ahead)
                ahead += _u(_CACHE_LINE)
                for step in range(4):
                    index = done + _u(step)
                    _add_to_lanes(lanes, _bytes_of(words[rows[index]]), pairs[index])
                done += _u(4)
            for at in range(done, _u(len(rows))):
                _add_to_lanes(lanes, _bytes_of(words[rows[at]]), pairs[at])
    _add_last_columns(bins, columns, whole, selection, sums)


@kernel
def add_totals(selection: Selection, sums: Array) -> None:
    """Add all of each slot's packed pairs to the last code of `sums` (slots, codes)."""
    for slot in range(len(sums)):
        _, pairs = _rows_of(selection, slot)
        total = 0
        for at in range(_u(len(pairs))):
            total += pairs[at]
        sums[slot, -1] += total


@inner_kernel
def _bytes_of(word: np.uint32) -> tuple[Any, ...]:
    return np.uint8(word), np.uint8(word >> 8), np.uint8(word >> 16), np.uint8(word >> 24)


@inner_kernel
def _interleave(codes: Lanes, words: Array) -> None:
    a, b, c, d = codes
    vectors = _u(len(a) // VECTOR_BYTES)
    for vector in range(vectors):
        interleave(codes, vector * _u(VECTOR_BYTES), words)
    for row in range(vectors * _u(VECTOR_BYTES), _u(len(a))):
        words[row] = a[row] | b[row] << 8 | c[row] << 16 | d[row] << 24


@inner_kernel
def _add_last_columns(
    bins: Array, columns: Columns, first: int, selection: Selection, sums: Array
) -> None:
    """Add the columns from `first` on, which are too few to fill the lanes, one at a time."""
    for column in range(first, len(columns.indices)):
        codes = bins[columns.indices[column]]
        for slot in range(len(sums)):
            own = sums[slot][columns.starts[column] :]
            rows, pairs = _rows_of(selection, slot)
            for at in range(_u(len(rows))):
                own[codes[rows[at]]] += pairs[at]


@inner_kernel
def _rows_of(selection: Selection, slot: int) -> tuple[Array, Array]:
    start = _u(selection.slot_ends[slot - 1]) if slot else _u(0)
    end = _u(selection.slot_ends[slot])
    return selection.rows[start:end], selection.pairs[start:end]


@inner_kernel
def _lane_codes(bins: Array, columns: Columns, first: int) -> Lanes:
    at = columns.indices
    return bins[at[first]], bins[at[first + 1]], bins[at[first + 2]], bins[at[first + 3]]


@inner_kernel
def _lane_sums(sums: Array, columns: Columns, first: int) -> Lanes:
    at = columns.starts
    return sums[at[first] :], sums[at[first + 1] :], sums[at[first + 2] :], sums[at[first + 3] :]


@inner_kernel
def _add_to_lanes(lanes: Lanes, codes: tuple[Any, ...], pair: int) -> None:
    lanes[0][codes[0]] += pair
    lanes[1][codes[1]] += pair
    lanes[2][codes[2]] += pair
    lanes[3][codes[3]] += pair
