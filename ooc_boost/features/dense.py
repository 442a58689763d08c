"""A store's values as dense matrices in row order, for sending rows down trees."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np

from ooc_storage import Allowance, BlockStore, ReadMeter, Resident, RowReader, lasting_empty
from ooc_storage.arrays import Array

from ..kernels.tiles import densify
from .base import Feature, find_columns, group_and_position, sorted_tiles
from .encoded import FeatureMap, Wanted, check_zones

# A block that is not resident is decoded in windows, each as large as this many full columns.
_WINDOW_COLUMNS = 64
_VALUE_BYTES = 4  # float32


class Window(NamedTuple):
    """Consecutive rows of a block. The i-th wanted feature's values are `matrix[columns[i]]`."""

    first_row: int
    matrix: Array  # float32, (features, rows), with NaN for missing values.
    columns: Array  # (wanted features,)


def window_bytes(block_size: int, rows: int, features: int) -> int:
    """The most memory of one `Window` on `rows` rows of a store with that block size."""
    return _VALUE_BYTES * min(_WINDOW_COLUMNS * block_size, rows * features)


def resident_bytes(store: BlockStore, features: int) -> int:
    """The memory with which `DenseBlocks` can keep this many `features` wholly resident."""
    if _pins_tiles(store, features):
        return _sorted_bytes(store)
    return _dense_bytes(store, features)


def _dense_bytes(store: BlockStore, features: int) -> int:
    return store.own_rows * _VALUE_BYTES * features


def _sorted_bytes(store: BlockStore) -> int:
    return int(store.tiles(ReadMeter()).decoded_bytes.sum())


def _pins_tiles(store: BlockStore, features: int) -> bool:
    """Whether the table is so sparse that its sorted tiles stay resident, not dense blocks."""
    return 2 * _sorted_bytes(store) < _dense_bytes(store, features)


class DenseBlocks:
    """Reads a store's blocks as dense matrices. Use it as a context manager.

    The blocks that fit `allowance` are pinned: they are decoded once, with all their features, and
    stay in memory. The others are decoded on each visit, with only the wanted features. For a
    sparse table, the sorted tiles are pinned in place of the blocks.

    `store_columns` has the position in the store of each of the model's `columns`. In the methods,
    `wanted` has the numbers of some of their features. Encoders are applied as blocks are decoded.
    """

    def __init__(
        self,
        store: BlockStore,
        columns: Sequence[Feature],
        meter: ReadMeter,
        prefetch_bytes: int,
        allowance: Allowance | None = None,
    ) -> None:
        self._store = store
        self.store_columns = find_columns(store, {column.name: column.kind for column in columns})
        check_zones(columns, store.manifest.zones, store.description)
        self._map = FeatureMap(columns)
        self._all = np.arange(self._map.count)
        has_encoders = self._map.trace(self._all).is_encoded.any()
        self._row_reader = RowReader(store, meter) if has_encoders else None
        locations = np.array([group_and_position(store, column) for column in self.store_columns])
        self._groups = locations[:, 0]
        self._positions = locations[:, 1]
        sizes = np.array(store.block_rows) * _VALUE_BYTES * len(self._all)
        tile_allowance = allowance if _pins_tiles(store, len(self._all)) else None
        block_allowance = None if tile_allowance else allowance
        self._resident: Resident[Array] = Resident(sizes, block_allowance)
        self._tiles = sorted_tiles(store, columns, meter, prefetch_bytes, allowance=tile_allowance)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._tiles.__exit__()
        self._resident.clear()

    def schedule(self, wanted: Array) -> None:
        """Start prefetching for a pass over all blocks that reads the `wanted` features."""
        wanted_groups = self._groups_to_read(self._map.trace(wanted))
        all_groups = self._groups_to_read(self._map.trace(self._all))
        self._tiles.schedule(
            (block, group)
            for block in self._store.blocks
            if block not in self._resident
            for group in (all_groups if self._resident.is_pinned(block) else wanted_groups)
        )

    def windows(self, block: int, wanted: Array, span: range | None = None) -> Iterator[Window]:
        """Yield windows that cover the block's rows in order, with the `wanted` features.

        If `span` is given, they cover only those rows, and `first_row` counts from its start.
        """
        rows = self._store.block_rows[block]
        span = range(rows) if span is None else span
        whole = self._resident.get(block)
        if whole is None and self._resident.is_pinned(block):
            whole = lasting_empty((len(self._all), rows), np.float32)
            self._fill(whole, block, self._all, first_row=0)
            self._resident.offer(block, whole)
        if whole is not None:
            yield Window(0, np.ascontiguousarray(whole[:, span.start : span.stop]), wanted)
            return
        window_values = _WINDOW_COLUMNS * self._store.manifest.block_size
        window_rows = max(1, window_values // max(1, len(wanted)))
        for first in span[::window_rows]:
            matrix = np.empty((len(wanted), min(window_rows, span.stop - first)), np.float32)
            self._fill(matrix, block, wanted, first)
            yield Window(first - span.start, matrix, np.arange(len(wanted)))

    def _fill(self, matrix: Array, block: int, wanted: Array, first_row: int) -> None:
        """Decode into `matrix`, (len(wanted), rows), the block's rows from `first_row` on."""
        traced = self._map.trace(wanted)
        for group in self._groups_to_read(traced):
            in_group = np.flatnonzero((self._groups[traced.columns] == group) & ~traced.is_encoded)
            tile = self._tiles.get((block, group))
            densify(tile, self._positions[traced.columns[in_group]], in_group, first_row, matrix)
            del tile  # Freed before the next is read.
        if self._row_reader is not None:
            rows = self._row_reader.rows(block, slice(first_row, first_row + matrix.shape[1]))
            self._map.encode(rows, traced, matrix)

    def _groups_to_read(self, wanted: Wanted) -> list[int]:
        """Return the column groups of the features that need no encoder."""
        return list(np.unique(self._groups[wanted.columns[~wanted.is_encoded]]).tolist())
