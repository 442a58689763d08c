"""Filtering a block's tiles and targets down to some of their rows, or of their columns."""

import numpy as np

from ..arrays import Array, offsets_of
from ..runtime.jit import kernel
from .grids import Arrays
from .manifest import TARGET_FIELDS
from .tiles import (
    CATEGORIES,
    LAYOUT_WIDTH,
    PRESENT,
    STORED_MISSING,
    ZERO_FILLED,
    TileSummary,
    decode_tile,
)

_u = np.uint64
# In place of a dropped row's new offset. No row of a block has this one.
_LEFT_OUT = 1 << 16


def narrow_targets(arrays: Arrays, mask: Array) -> Arrays:
    """Return a block's targets with only the rows where `mask`, of shape (rows,), is true.

    A text label's dictionary and any filter columns are left whole.
    """
    by_row = (name for name in TARGET_FIELDS if not name.startswith("text"))
    # A row may have several labels.
    present = {name: arrays[name].reshape(len(mask), -1) for name in by_row if arrays[name].size}
    return arrays | {name: rows.compress(mask, axis=0).ravel() for name, rows in present.items()}


def narrow_tile(arrays: Arrays, mask: Array) -> Arrays:
    """Return a tile with only the rows where `mask`, of shape (rows,), is true, renumbered from 0.

    The given arrays are overwritten. A dictionary stays whole, with a count of zero for the values
    that are gone.
    """
    layout = arrays["layout"].reshape(-1, LAYOUT_WIDTH)
    values = arrays["values"]
    rows = arrays["rows"]
    new_rows = np.where(mask, np.cumsum(mask, dtype=np.uint32) - 1, _LEFT_OUT).astype(np.uint32)
    # Each column has two runs of entries: its values, and then its missing rows.
    lengths = layout[:, [PRESENT, STORED_MISSING]].ravel()
    count = _renumber(new_rows, lengths, values, rows)
    layout[:, [PRESENT, STORED_MISSING]] = lengths.reshape(-1, 2)
    starts = offsets_of(lengths)[::2]
    dictionary_starts = offsets_of(layout[:, CATEGORIES])
    for column in np.flatnonzero(layout[:, CATEGORIES]).tolist():
        codes = values[starts[column] : starts[column + 1]].astype(np.intp)
        counts = arrays["text_counts"][dictionary_starts[column] : dictionary_starts[column + 1]]
        counts[:] = np.bincount(codes, minlength=len(counts))
    return arrays | {"values": values[:count], "rows": rows[:count]}


def tile_of_columns(arrays: Arrays, columns: Array) -> Arrays:
    """Return some `columns` of a tile, of which any arrays but the layout may be absent."""
    layout = arrays["layout"].reshape(-1, LAYOUT_WIDTH)
    entries = offsets_of(layout[:, PRESENT] + layout[:, STORED_MISSING])
    categories = offsets_of(layout[:, CATEGORIES])
    bounds = {"values": entries, "rows": entries}
    if "text_lengths" in arrays:
        text = offsets_of(arrays["text_lengths"])[categories]
        bounds |= {"text": text, "text_lengths": categories, "text_counts": categories}
    kept = {name: _runs(arrays[name], bounds[name], columns) for name in bounds.keys() & arrays}
    return kept | {"layout": layout[columns].ravel()}


def summary_of_columns(summary: TileSummary, columns: Array) -> TileSummary:
    """Return the summary of some of a tile's `columns`."""
    return TileSummary(
        values=_runs(summary.values, summary.bounds, columns),
        counts=_runs(summary.counts, summary.bounds, columns),
        bounds=offsets_of(np.diff(summary.bounds)[columns]),
    )


def _runs(array: Array, bounds: Array, chosen: Array) -> Array:
    """Join the `chosen` runs of `array`. Run `i` is `array[bounds[i]:bounds[i + 1]]`."""
    return np.concatenate([array[bounds[run] : bounds[run + 1]] for run in chosen.tolist()])


def count_missing_and_zeros(arrays: Arrays, row_count: int) -> Array:
    """Count each column's missing values and zeros in a tile, as a build does.

    Returns shape (2, columns): the missing values, and then the zeros.
    """
    tile = decode_tile(arrays, row_count)
    layout = arrays["layout"].reshape(-1, LAYOUT_WIDTH)
    implicit = row_count - (tile.ends - tile.starts)
    zeros = np.where(layout[:, ZERO_FILLED], implicit, 0)
    # In a text column, a stored 0 is a dictionary position and does not count as a zero.
    stores_zeros = ~tile.zero_filled & (layout[:, CATEGORIES] == 0)
    for column in np.flatnonzero(stores_zeros).tolist():
        present = tile.values[tile.starts[column] : tile.ends[column]]
        zero = np.float32(0)
        zeros[column] = present.searchsorted(zero, "right") - present.searchsorted(zero)
    missing = np.where(tile.zero_filled, layout[:, STORED_MISSING], implicit)
    return np.array([missing, zeros])


@kernel
def _renumber(new_rows: Array, lengths: Array, values: Array, rows: Array) -> int:
    """Close the gaps in consecutive runs of entries, and note their new lengths."""
    start = count = _u(0)
    for run in range(len(lengths)):
        end = start + _u(lengths[run])
        first = count
        for at in range(start, end):
            row = new_rows[rows[at]]
            # Written whether wanted or not, because a branch here would be unpredictable.
            values[count] = values[at]
            rows[count] = row
            count += _u(row != _LEFT_OUT)
        lengths[run] = count - first
        start = end
    return int(count)
