"""A store's values in row order, for sending rows down trees."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np

from ooc_storage.arrays import Array
from ooc_storage.buffers.residency import Allowance, Resident, lasting_empty
from ooc_storage.format.parts import ReadMeter
from ooc_storage.sizes import MIB
from ooc_storage.store.block_store import BlockStore

from ..kernels.tiles import densify
from .base import Feature, find_columns, place_of, sorted_tiles

WINDOW_BYTES = 16 * MIB


class Window(NamedTuple):
    """Some rows of a block. The i-th wanted feature is `matrix[lines[i]]`."""

    first_row: int
    matrix: Array
    lines: Array


def resident_bytes(store: BlockStore, features: int) -> int:
    """What `DenseBlocks` can make use of."""
    return _sorted_bytes(store) if _pins_tiles(store, features) else store.own_rows * 4 * features


def _sorted_bytes(store: BlockStore) -> int:
    return int(store.tiles(ReadMeter()).decoded_bytes.sum())


def _pins_tiles(store: BlockStore, features: int) -> bool:
    return 2 * _sorted_bytes(store) < store.own_rows * 4 * features


class DenseBlocks:
    """A pinned block keeps all its features. Of any other, only the wanted ones are decoded.

    Of a sparse table, the sorted tiles are pinned in place of the blocks.
    """

    def __init__(
        self,
        store: BlockStore,
        features: Sequence[Feature],
        meter: ReadMeter,
        prefetch_bytes: int,
        allowance: Allowance | None = None,
    ) -> None:
        self._store = store
        self.columns = find_columns(store, {feature.name: feature.kind for feature in features})
        places = np.array([place_of(store, column) for column in self.columns])
        self._groups = places[:, 0]
        self._positions = places[:, 1]
        self._all = np.arange(len(features))
        sizes = np.array(store.block_rows) * 4 * len(features)
        for_tiles = allowance if _pins_tiles(store, len(features)) else None
        self._resident: Resident[Array] = Resident(sizes, None if for_tiles else allowance)
        self._tiles = sorted_tiles(store, features, meter, prefetch_bytes, for_tiles)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._tiles.__exit__()
        self._resident.clear()

    def schedule(self, wanted: Array) -> None:
        groups = [np.unique(self._groups[features]).tolist() for features in (wanted, self._all)]
        self._tiles.schedule(
            (block, group)
            for block in self._store.blocks
            if block not in self._resident
            for group in groups[self._resident.is_pinned(block)]
        )

    def windows(self, block: int, wanted: Array, span: range | None = None) -> Iterator[Window]:
        """Of all the block's rows, or of a span from whose start they then count."""
        rows = self._store.block_rows[block]
        span = range(rows) if span is None else span
        whole = self._resident.get(block)
        if whole is None and self._resident.is_pinned(block):
            whole = lasting_empty((len(self._all), rows), np.float32)
            self._fill(whole, block, self._all, 0)
        if whole is not None:
            self._resident.offer(block, whole)
            yield Window(0, np.ascontiguousarray(whole[:, span.start : span.stop]), wanted)
            return
        size = max(1, WINDOW_BYTES // (4 * max(1, len(wanted))))
        for first in span[::size]:
            matrix = np.empty((len(wanted), min(size, span.stop - first)), np.float32)
            self._fill(matrix, block, wanted, first)
            yield Window(first - span.start, matrix, np.arange(len(wanted)))

    def _fill(self, matrix: Array, block: int, wanted: Array, first_row: int) -> None:
        for group in np.unique(self._groups[wanted]).tolist():
            lines = np.flatnonzero(self._groups[wanted] == group)
            tile = self._tiles.get((block, group))
            densify(tile, self._positions[wanted[lines]], lines, first_row, matrix)
