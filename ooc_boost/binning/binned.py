"""A block's bins for a group of features, and what every form of such a group can do."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ooc_storage.arrays import Array
from ooc_storage.format.tiles import SortedTile

from ..features.stored_entries import origins_of
from ..features.training_set import TrainingSet
from ..kernels import sparse
from ..kernels.histogram import Columns
from ..kernels.rows import take_rows
from .cuts import Cuts
from .fields import LineType

ENTRY_BYTES = 4
_NO_ENTRIES = np.empty(0, np.uint32)

Sources = Callable[[int], SortedTile]  # A block's sorted tiles, by the store's column group.
Allocate = Callable[[int], Array]  # So many bytes.


class Tile(NamedTuple):
    """A block's bins: panels of lines by rows, and entries in order of code."""

    panels: list[Array]
    entries: Array


class Lookup(NamedTuple):
    """How to get a panel with the bins of some rising `columns`, and their fields in it."""

    columns: Array
    fields: Array
    read: Callable[[Tile], Array]


class GroupBins(ABC):
    """A tile's bytes are its entries, and then its panels. A pass sums it by code."""

    is_sparse: bool
    panels: list[tuple[int, LineType]]  # Each one's lines, and their type.
    code_count: int

    def __init__(self, data: TrainingSet, features: Array, cuts: Cuts) -> None:
        self.features = features
        self.edges, self.starts = cuts.take(features)
        self.origins = origins_of(data.store, features)

    @abstractmethod
    def make_tile(self, sources: Sources, rows: int, allocate: Allocate) -> Array:
        """Bin a block, and return the tile's bytes."""

    @abstractmethod
    def summed_lines(self, is_used: Array) -> Iterator[tuple[int, Columns]]:
        """For each panel, the lines to sum in order to search the marked columns."""

    @abstractmethod
    def lookups(self, columns: Array) -> Iterator[Lookup]:
        """Together they cover at least `columns`."""

    def by_bin(self, sums: Array) -> Array:
        """Histograms with the layout of `edges`, from those that a pass summed."""
        return sums

    @property
    def histogram_bins(self) -> int:
        """The most that a node's sums take, by code or by bin."""
        return max(self.code_count, len(self.edges))

    @property
    def line_widths(self) -> list[int]:
        return [dtype.itemsize for lines, dtype in self.panels for _ in range(lines)]

    def tile_bytes(self, rows: int, entries: int) -> int:
        return entries * ENTRY_BYTES + rows * sum(n * dtype.itemsize for n, dtype in self.panels)

    def split_tile(self, raw: Array, rows: int) -> Tile:
        start = len(raw) - self.tile_bytes(rows, 0)
        entries = raw[:start].view(np.uint32)
        views = []
        for lines, dtype in self.panels:
            views.append(np.ndarray((lines, rows), dtype, raw, start))
            start += views[-1].nbytes
        return Tile(views, entries)

    def take(self, tile: Tile, rows: Array, first_row: int) -> Tile:
        """Some rising rows of a tile, for a place from `first_row` on in another."""
        panels = [np.empty((len(panel), len(rows)), panel.dtype) for panel in tile.panels]
        for panel, out in zip(tile.panels, panels, strict=True):
            take_rows(panel, rows, out)
        if not len(tile.entries):
            return Tile(panels, _NO_ENTRIES)
        new_rows = np.full(tile.panels[0].shape[1], sparse.NOT_TAKEN)
        new_rows[rows] = np.arange(first_row, first_row + len(rows))
        entries = np.empty_like(tile.entries)
        return Tile(panels, entries[: sparse.take_entries(tile.entries, new_rows, entries)].copy())

    def join(self, pieces: Sequence[Tile], allocate: Allocate) -> Array:
        """The bytes of one tile with the rows of all the pieces."""
        rows = sum(piece.panels[0].shape[1] for piece in pieces)
        raw = allocate(self.tile_bytes(rows, sum(len(piece.entries) for piece in pieces)))
        tile = self.split_tile(raw, rows)
        for at, panel in enumerate(tile.panels):
            np.concatenate([piece.panels[at] for piece in pieces], axis=1, out=panel)
        np.concatenate([piece.entries for piece in pieces], out=tile.entries)
        if len(pieces) > 1:
            tile.entries.sort()
        return raw


def columns_of(lines: Array, starts: Array, ends: Array) -> Columns:
    return Columns(*(values.astype(np.uint64) for values in (lines, starts, ends - starts)))
