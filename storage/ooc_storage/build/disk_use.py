"""Estimating how much disk a store will take, before it is built."""

from pathlib import Path

import numpy as np

from ..arrays import ceil_div
from ..format.chunks import encode_chunk
from ..sources.base import Source
from ..sources.spilling import cut_within
from .encoding import encode_rows
from .layout import Layout
from .plan import BuildPlan

_PART_DISK_BYTES = 48 << 10  # A part's folders and small files.
ENTRY_DISK_BYTES = 6  # A float32 value and a uint16 row, if they do not compress.
_TARGET_BYTES = 4
_SPARSE_BIN_BYTES = 5  # The most that a stored entry of a sparse column takes once it is binned.
_SAMPLED_TILES = 4


def most_store_bytes(source: Source, layout: Layout) -> int:
    """Return the store's size if nothing were to compress. This reads no rows."""
    row_bytes = source.sizes.written_row_bytes(layout.names) + ENTRY_DISK_BYTES * len(layout.names)
    return (source.rows or 0) * row_bytes + _overhead_bytes(source, layout)


def estimate_store_bytes(source: Source, layout: Layout, plan: BuildPlan, scratch: Path) -> int:
    """Estimate the store's size from a few tiles, spread over its rows and column groups."""
    rows = source.rows or 0
    block_size = layout.block_size
    groups = len(layout.groups)
    sampled_bytes = 0
    sampled_rows = 0
    for sample in range(min(_SAMPLED_TILES, groups * ceil_div(rows, block_size))):
        group = sample * groups // _SAMPLED_TILES
        features = layout.features_of(group)
        start = sample * rows // _SAMPLED_TILES
        start -= source.rows_skipped_to_reach(start)
        run = range(start, min(start + block_size, rows))
        for block in cut_within(source, [*features], block_size, run, plan.read_limits, scratch):
            arrays = encode_rows(block, features).arrays.values()
            sampled_bytes += sum(len(encode_chunk(array)[0]) for array in arrays if array.size)
            sampled_rows += block.count
    row_bytes = groups * sampled_bytes / max(sampled_rows, 1)
    row_bytes += _TARGET_BYTES * len(layout.targets.names)
    return int(rows * row_bytes) + _overhead_bytes(source, layout)


def estimate_bin_bytes(rows: int, layout: Layout) -> int:
    """Estimate the cache of `hist`: a byte for each value, or less for a sparse column."""
    entries = ceil_div(rows, layout.block_size) * layout.most_entries
    return int(np.minimum(entries * _SPARSE_BIN_BYTES, rows).sum())


def _overhead_bytes(source: Source, layout: Layout) -> int:
    parts = len(layout.blocks(source.rows or 0)) * (len(layout.groups) + 1)
    return parts * _PART_DISK_BYTES
