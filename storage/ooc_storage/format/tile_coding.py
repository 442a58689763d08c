"""A tile as it is stored. Each sorted column is coded by the differences between its entries.

A column with many equal values is coded as runs, and compressed. One whose values are mostly
distinct is plain: its rows and the steps between its values are close to random, and stay raw.
Steps are between keys, which are a float32's bits in a form that rises with its value.
"""

from typing import NamedTuple

import numpy as np

from ..arrays import Array, offsets_of
from ..runtime.jit import inner_kernel, kernel
from .chunks import Codec
from .grids import Arrays
from .tiles import (
    CATEGORIES,
    LAYOUT_WIDTH,
    PRESENT,
    STORED_MISSING,
    STORED_TILE_FIELDS,
    ZERO_FILLED,
    TileSummary,
)

TILE_CODECS = dict.fromkeys(STORED_TILE_FIELDS, Codec.SMALL) | {
    "plain_steps": Codec.RAW,
    "plain_rows": Codec.RAW,
    "quantiles": Codec.RAW,
}

_u = np.uint64
_SIGN = -0x80000000
_LEAP = 0xFFFF  # In place of a step that is too long. The key itself is then in `plain_leaps`.
_QUANTILES = 1024  # The most that a plain column has.
_LEAST_PLAIN_ENTRIES = 4 * _QUANTILES  # In a shorter column, too many steps would be leaps.


class _Runs(NamedTuple):
    counts: Array  # (columns,) how many runs each column has. A plain one has none.
    steps: Array  # (runs,) from the key of the run before, or from 0.
    lengths: Array  # (runs,) less 1, so that a whole block fits 16 bits.
    gaps: Array  # (entries,) from the row before in the same run, or from 0.


class _Plain(NamedTuple):
    steps: Array  # (entries,)
    leaps: Array
    rows: Array  # (entries,)


def pack_tile(arrays: Arrays) -> Arrays:
    """Return the arrays to store for a tile: its own, with `values` and `rows` coded."""
    layout = arrays["layout"].reshape(-1, LAYOUT_WIDTH)
    entry_counts = layout[:, PRESENT] + layout[:, STORED_MISSING]
    bounds = offsets_of(entry_counts)
    bits = arrays["values"].view(np.int32)
    run_counts = np.empty(len(layout), np.int32)
    _count_runs(bits, bounds, run_counts)
    is_plain = (entry_counts >= _LEAST_PLAIN_ENTRIES) & (2 * run_counts > entry_counts)
    is_plain &= layout[:, CATEGORIES] == 0  # Codes rise by one, which compresses to nothing.
    run_counts[is_plain] = 0

    plain_entries = entry_counts[is_plain].sum()
    runs = _Runs(
        counts=run_counts,
        steps=np.empty(run_counts.sum(), np.uint32),
        lengths=np.empty(run_counts.sum(), np.uint16),
        gaps=np.empty(len(bits) - plain_entries, np.uint16),
    )
    plain = _Plain(
        steps=np.empty(plain_entries, np.uint16),
        leaps=np.empty(plain_entries, np.uint32),
        rows=np.empty(plain_entries, np.uint16),
    )
    leap_count = _encode(bits, arrays["rows"], bounds, runs, plain)
    quantiles = [
        arrays["values"][start : start + present : _quantile_stride(present)]
        for start, present in zip(bounds[:-1][is_plain], layout[is_plain, PRESENT], strict=True)
    ]
    return arrays | {
        "run_counts": runs.counts,
        "run_steps": runs.steps,
        "run_lengths": runs.lengths,
        "run_gaps": runs.gaps,
        "plain_steps": plain.steps,
        "plain_leaps": plain.leaps[:leap_count],
        "plain_rows": plain.rows,
        "quantiles": np.concatenate([np.empty(0, np.float32), *quantiles]),
    }


def unpack_tile(stored: Arrays) -> Arrays:
    """Undo `pack_tile`, given the arrays that `ENTRY_FIELDS` names and any others."""
    arrays = dict(stored)
    layout = arrays["layout"].reshape(-1, LAYOUT_WIDTH)
    bounds = offsets_of(layout[:, PRESENT] + layout[:, STORED_MISSING])
    runs = _Runs._make(arrays.pop(f"run_{name}") for name in _Runs._fields)
    plain = _Plain._make(arrays.pop(f"plain_{name}") for name in _Plain._fields)
    values = np.empty(bounds[-1], np.float32)
    rows = np.empty(bounds[-1], np.uint16)
    _decode(runs, plain, bounds, values.view(np.int32), rows)
    # A raw array is a view, and would keep all the stored bytes alive.
    arrays = {name: array.copy() for name, array in arrays.items()}
    return arrays | {"values": values, "rows": rows}


def summary_of(stored: Arrays, row_count: int) -> TileSummary:
    """Summarise a tile of `row_count` rows, from the arrays that `SUMMARY_FIELDS` names.

    Zeros count, whether or not they are stored. Missing values do not.
    """
    layout = stored["layout"].reshape(-1, LAYOUT_WIDTH)
    implicit_rows = row_count - layout[:, PRESENT] - layout[:, STORED_MISSING]
    zeros = np.where(layout[:, ZERO_FILLED], implicit_rows, 0)
    runs = _Runs(
        counts=stored["run_counts"],
        steps=stored["run_steps"],
        lengths=stored["run_lengths"],
        gaps=np.empty(0, np.uint16),
    )
    size = len(runs.steps) + len(stored["quantiles"]) + len(layout)
    out = TileSummary(np.empty(size, np.float32), np.empty(size), np.zeros(len(layout) + 1, int))
    _summarise(runs, stored["quantiles"], layout[:, PRESENT].copy(), zeros, out)
    return out


@inner_kernel
def _quantile_stride(present: int) -> int:
    return max(1, (present + _QUANTILES - 1) // _QUANTILES)


@inner_kernel
def _key_of(bits: np.int32) -> np.uint32:
    """Flip every bit of a negative float, and the sign of any other."""
    return np.uint32(bits ^ (bits >> 31 | _SIGN))


@inner_kernel
def _bits_of(key: np.uint32) -> np.int32:
    signed = np.int32(key)
    return np.int32(signed ^ (~signed >> 31 | _SIGN))


@kernel
def _count_runs(bits: Array, bounds: Array, counts: Array) -> None:
    for column in range(len(counts)):
        own = bits[bounds[column] : bounds[column + 1]]
        count = min(1, len(own))
        for at in range(len(own) - 1):
            count += own[at] != own[at + 1]
        counts[column] = count


@kernel
def _encode(bits: Array, rows: Array, bounds: Array, runs: _Runs, plain: _Plain) -> int:
    """Fill `runs` and `plain`, of which only `runs.counts` is set. Returns the number of leaps."""
    run = gap = entry = leap = 0
    for column in range(len(runs.counts)):
        own_bits = bits[bounds[column] : bounds[column + 1]]
        own_rows = rows[bounds[column] : bounds[column + 1]]
        if runs.counts[column]:
            _encode_runs(own_bits, own_rows, runs.steps[run:], runs.lengths[run:], runs.gaps[gap:])
            run += runs.counts[column]
            gap += len(own_rows)
        else:
            leap += _encode_plain(own_bits, plain.steps[entry:], plain.leaps[leap:])
            _copy(own_rows, plain.rows[entry:])
            entry += len(own_rows)
    return leap


@inner_kernel
def _encode_runs(bits: Array, rows: Array, steps: Array, lengths: Array, gaps: Array) -> None:
    last_key = np.uint32(0)
    run = start = _u(0)
    while start < _u(len(bits)):
        gaps[start] = rows[start]
        end = start + _u(1)
        while end < _u(len(bits)) and bits[end] == bits[start]:
            gaps[end] = rows[end] - rows[end - _u(1)]
            end += _u(1)
        key = _key_of(bits[start])
        steps[run] = key - last_key
        lengths[run] = end - start - _u(1)
        last_key = key
        start = end
        run += _u(1)


@inner_kernel
def _encode_plain(bits: Array, steps: Array, leaps: Array) -> int:
    """Write a column's steps, and return how many are leaps. The first always is one."""
    if len(bits):
        steps[0] = _LEAP
    # The leaps have a loop of their own, so that this one has no branch and is vectorised.
    for at in range(len(bits) - 1):
        step = np.uint32(_key_of(bits[at + 1]) - _key_of(bits[at]))
        steps[at + 1] = min(step, np.uint32(_LEAP))
    count = 0
    for at in range(len(bits)):
        if steps[at] == _LEAP:
            leaps[count] = _key_of(bits[at])
            count += 1
    return count


@inner_kernel
def _copy(source: Array, out: Array) -> None:
    for at in range(len(source)):
        out[at] = source[at]


@kernel
def _decode(runs: _Runs, plain: _Plain, bounds: Array, bits: Array, rows: Array) -> None:
    run = gap = entry = leap = 0
    for column in range(len(runs.counts)):
        own_bits = bits[bounds[column] : bounds[column + 1]]
        own_rows = rows[bounds[column] : bounds[column + 1]]
        if runs.counts[column]:
            steps = runs.steps[run : run + runs.counts[column]]
            _decode_runs(steps, runs.lengths[run:], runs.gaps[gap:], own_bits, own_rows)
            run += len(steps)
            gap += len(own_rows)
        else:
            leap += _decode_plain(plain.steps[entry:], plain.leaps[leap:], own_bits)
            _copy(plain.rows[entry : entry + len(own_rows)], own_rows)
            entry += len(own_rows)


@inner_kernel
def _decode_runs(steps: Array, lengths: Array, gaps: Array, bits: Array, rows: Array) -> None:
    key = np.uint32(0)
    start = _u(0)
    for run in range(len(steps)):
        key = np.uint32(key + steps[run])
        value = _bits_of(key)
        end = start + _u(lengths[run]) + _u(1)
        row = _u(0)
        for at in range(start, end):
            row += gaps[at]
            rows[at] = row
            bits[at] = value
        start = end


@inner_kernel
def _decode_plain(steps: Array, leaps: Array, bits: Array) -> int:
    """Write a column's values to `bits`, and return how many leaps that took."""
    key = _u(0)
    count = 0
    for at in range(len(bits)):
        key += steps[at]
        if steps[at] == _LEAP:
            key = _u(leaps[count])
            count += 1
        bits[at] = key
    for at in range(len(bits)):
        bits[at] = _bits_of(np.uint32(bits[at]))
    return count


@kernel
def _summarise(
    runs: _Runs, quantiles: Array, present: Array, zeros: Array, out: TileSummary
) -> None:
    """Fill `out`, from how many values each column stores and how many zeros it does not."""
    bits = out.values.view(np.int32)
    run = quantile = end = 0
    for column in range(len(present)):
        start = end
        if runs.counts[column]:
            key = np.uint32(0)
            for _ in range(runs.counts[column]):
                key = np.uint32(key + runs.steps[run])
                bits[end] = _bits_of(key)
                out.counts[end] = runs.lengths[run] + 1
                end += not np.isnan(out.values[end])
                run += 1
        else:
            stride = _quantile_stride(present[column])
            for first in range(0, present[column], stride):
                out.values[end] = quantiles[quantile]
                out.counts[end] = min(stride, present[column] - first)
                end += 1
                quantile += 1
        if zeros[column]:
            at = end
            while at > start and out.values[at - 1] > 0:
                out.values[at] = out.values[at - 1]
                out.counts[at] = out.counts[at - 1]
                at -= 1
            out.values[at] = 0.0
            out.counts[at] = zeros[column]
            end += 1
        out.bounds[column + 1] = end
