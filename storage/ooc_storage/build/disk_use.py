"""Estimating how much disk a store will take, before it is built."""

from pathlib import Path

import numpy as np

from ..arrays import ceil_div
from ..format.chunks import encode_chunks
from ..format.tile_coding import TILE_CODECS, pack_tile
from ..format.tiles import STORED_TILE_FIELDS
from ..sources.base import Source
from ..sources.spilling import cut_within
from .encoding import encode_rows
from .layout import Layout
from .plan import BuildPlan

_FOLDERS_DISK_BYTES = 80 << 10  # The store's folders and small files.
_PART_DISK_BYTES = 1 << 10  # A part's headers, and its entries in the indexes.
_ENTRY_DISK_BYTES = 8  # A value, its row and its run's length, if they do not compress.
_TARGET_BYTES = 4
_SPARSE_BIN_BYTES = 5  # The most that a stored entry of a sparse column takes once it is binned.
_SAMPLED_TILES = 4


def most_store_bytes(source: Source, layout: Layout) -> int:
    """Return the store's size if nothing were to compress. This reads no rows."""
    row_bytes = source.sizes.written_row_bytes(layout.names) + _ENTRY_DISK_BYTES * len(layout.names)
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
            arrays = pack_tile(encode_rows(block, features))
            chunks = encode_chunks(arrays, STORED_TILE_FIELDS, TILE_CODECS)
            sampled_bytes += sum(chunk.record.stored_bytes for chunk in chunks.values())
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
    return _FOLDERS_DISK_BYTES + parts * _PART_DISK_BYTES
