"""Groups of features whose bins share a tile. They need not be the store's column groups."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from ooc_storage.arrays import BLOCK_ROWS, Array, ceil_div, even_ranges, offsets_of, runs_within
from ooc_storage.format.tiles import SortedTile

from ..kernels import sparse
from ..kernels.histogram import Columns
from ..kernels.rows import take_rows
from ..kernels.tiles import bin_columns
from .bundles import DENSE, LOOSE, Arrangement, code_counts
from .cuts import BYTE_CODES, Cuts
from .listing import listed_entries, origins_of
from .training_set import TrainingSet

GROUP_LINES = 32
# A sparse group's codes, which are fewer than its bins, fit 16 bits.
GROUP_BINS, GROUP_ENTRIES = 1 << 16, 1 << 21
ENTRY_BYTES = 4
FULLEST_TILE_BYTES = GROUP_ENTRIES * ENTRY_BYTES + GROUP_LINES * 2 * BLOCK_ROWS
# The sparse columns that are decoded at one time, for routing.
_DECODED_COLUMNS = 16
_NO_ENTRIES = np.empty(0, np.uint32)

Sources = Callable[[int], SortedTile]  # A block's sorted tiles, by the store's column group.
Allocate = Callable[[int], Array]  # So many bytes.


class Tile(NamedTuple):
    """A block's bins: panels of lines by rows, and entries in order of code."""

    panels: list[Array]
    entries: Array


class Lookup(NamedTuple):
    """How to get the bins of some rising `columns`, as one line for each."""

    columns: Array
    dtype: np.dtype[np.unsignedinteger]
    read: Callable[[Tile], Array]


class GroupBins(ABC):
    """A tile's bytes are its entries, and then its panels. A pass sums it by code."""

    is_sparse: bool
    panels: list[tuple[int, np.dtype[np.unsignedinteger]]]  # Each one's lines, and their type.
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
    def line_widths(self) -> list[int]:
        return [dtype.itemsize for lines, dtype in self.panels for _ in range(lines)]

    def tile_bytes(self, rows: int, entries: int) -> int:
        return entries * ENTRY_BYTES + rows * sum(n * dtype.itemsize for n, dtype in self.panels)

    def split_tile(self, raw: Array, rows: int) -> Tile:
        start = len(raw) - self.tile_bytes(rows, 0)
        entries, views = raw[:start].view(np.uint32), []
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


class DenseBins(GroupBins):
    """A line for each feature, in which the code is the bin."""

    is_sparse = False

    def __init__(self, data: TrainingSet, features: Array, cuts: Cuts) -> None:
        super().__init__(data, features, cuts)
        is_broad = np.diff(self.starts) - 1 + (data.missing[features] > 0) > BYTE_CODES
        kinds = (is_broad, np.dtype(np.uint16)), (~is_broad, np.dtype(np.uint8))
        self._columns = [np.flatnonzero(is_here) for is_here, _ in kinds if is_here.any()]
        self.panels = [(int(is_here.sum()), dtype) for is_here, dtype in kinds if is_here.any()]
        self.code_count = len(self.edges)
        self.line_features = features[np.concatenate(self._columns)]

    def make_tile(self, sources: Sources, rows: int, allocate: Allocate) -> Array:
        raw = allocate(self.tile_bytes(rows, 0))
        panels = self.split_tile(raw, rows).panels
        spans = np.column_stack([self.starts[:-1], self.starts[1:]])
        for group, positions, members in self.origins:
            source = sources(group)
            for columns, panel in zip(self._columns, panels, strict=True):
                here, lines = np.nonzero(members[:, None] == columns)
                bin_columns(
                    source, positions[here], self.edges, spans[members[here]], lines.copy(), panel
                )
        return raw

    def summed_lines(self, is_used: Array) -> Iterator[tuple[int, Columns]]:
        for panel, columns in enumerate(self._columns):
            if len(lines := np.flatnonzero(is_used[columns])):
                starts, ends = (self.starts[columns[lines] + step] for step in (0, 1))
                yield panel, _columns(lines, starts, ends)

    def lookups(self, columns: Array) -> Iterator[Lookup]:
        for at, (own, (_, dtype)) in enumerate(zip(self._columns, self.panels, strict=True)):
            yield Lookup(own, dtype, partial(_panel, at))


class SparseBins(GroupBins):
    """A line for each bundle, if the features are in any, and entries for the rest."""

    is_sparse = True

    def __init__(self, data: TrainingSet, features: Array, cuts: Cuts, bundle_sizes: Array) -> None:
        """The features come bundle by bundle."""
        super().__init__(data, features, cuts)
        self._zero_filled = data.store.zero_filled[features]
        counts = code_counts(Cuts(self.edges, self.starts), data.missing[features] > 0)
        zero_bins = np.add.reduceat(self.edges <= 0, self.starts[:-1], dtype=np.int64) - 1
        usual_bins = np.where(self._zero_filled, zero_bins, np.diff(self.starts) - 1)
        lines, before = len(bundle_sizes), offsets_of(counts)
        line_of_column = (
            np.repeat(np.arange(lines), bundle_sizes) if lines else np.full_like(counts, -1)
        )
        first_codes = before[:-1] + line_of_column + 1
        line_starts = before[offsets_of(bundle_sizes)] + np.arange(lines + 1)
        self._coding = sparse.Coding(
            self.starts, usual_bins, first_codes, counts, line_of_column, line_starts
        )
        is_broad = np.diff(line_starts).max(initial=0) > BYTE_CODES
        self.panels = [(lines, np.dtype(np.uint16 if is_broad else np.uint8))]
        self.code_count = int(before[-1]) + lines + 1  # The last is for the node's total.

    def make_tile(self, sources: Sources, rows: int, allocate: Allocate) -> Array:
        lines, pieces = np.zeros((self.panels[0][0], rows), self.panels[0][1]), []
        for group, positions, members in self.origins:
            listed = listed_entries(sources(group), positions, self._zero_filled[members])
            entries = np.empty(len(listed.rows), np.uint32)
            count = sparse.code_entries(listed, members, self.edges, self._coding, lines, entries)
            pieces.append(entries[:count].copy())
        entries = np.concatenate(pieces)
        if len(lines):  # Only a bundle's members are out of the store's order.
            entries.sort()
        return self.join([Tile([lines], entries)], allocate)

    def summed_lines(self, is_used: Array) -> Iterator[tuple[int, Columns]]:
        starts = self._coding.line_starts
        if len(starts) > 1 and len(lines := np.unique(self._coding.line_of_column[is_used])):
            yield 0, _columns(lines, starts[lines], starts[lines + 1])

    def lookups(self, columns: Array) -> Iterator[Lookup]:
        for run in even_ranges(len(columns), ceil_div(len(columns), _DECODED_COLUMNS)):
            some = columns[run.start : run.stop]
            yield Lookup(some, np.dtype(np.uint16), partial(self._decode, some))

    def by_bin(self, sums: Array) -> Array:
        histograms = np.empty((len(sums), len(self.edges), 2), np.int64)
        sparse.expand_codes(sums, self._coding, histograms)
        return histograms

    def _decode(self, columns: Array, tile: Tile) -> Array:
        bins = np.empty((len(columns), tile.panels[0].shape[1]), np.uint16)
        sparse.decode_bins(tile.panels[0], tile.entries, columns, self._coding, bins)
        return bins


class Groups(list[GroupBins]):
    """All the features' groups: the dense ones, the bundled ones, and then the loose ones."""

    def __init__(self, data: TrainingSet, cuts: Cuts, arrangement: Arrangement) -> None:
        bundle_of, bins = arrangement.bundle_of.copy(), np.diff(cuts.starts)
        dense = np.flatnonzero(bundle_of == DENSE)
        for run in even_ranges(len(dense), ceil_div(len(dense), GROUP_LINES)):
            self.append(DenseBins(data, dense[run.start : run.stop], cuts))
        # Under `approx`, a bundle's members may have gained bins since it was formed.
        bundle_bins = np.bincount(bundle_of - DENSE, bins)
        bundle_of[(bundle_of > LOOSE) & (bundle_bins[bundle_of - DENSE] > GROUP_BINS)] = LOOSE
        bundled = np.argsort(bundle_of, kind="stable")[np.count_nonzero(bundle_of <= LOOSE) :]
        bundles, sizes = np.unique(bundle_of[bundled], return_counts=True)
        bounds = offsets_of(sizes)
        for run in runs_within(
            (bundle_bins[bundles - DENSE], GROUP_BINS),
            (arrangement.bundle_entries[bundles], GROUP_ENTRIES),
            (np.ones_like(bundles), GROUP_LINES),
        ):
            features = bundled[bounds[run.start] : bounds[run.stop]]
            self.append(SparseBins(data, features, cuts, sizes[run.start : run.stop]))
        loose = np.flatnonzero(bundle_of == LOOSE)
        for run in runs_within(
            (bins[loose], GROUP_BINS), (arrangement.feature_entries[loose], GROUP_ENTRIES)
        ):
            self.append(SparseBins(data, loose[run.start : run.stop], cuts, sizes[:0]))
        self.group_of, self.column_of = np.empty((2, len(bins)), np.intp)
        for at, group in enumerate(self):
            self.group_of[group.features] = at
            self.column_of[group.features] = np.arange(len(group.features))

    def edges_of(self, feature: int) -> Array:
        """Without that of the bin for missing values."""
        group, column = self[self.group_of.item(feature)], self.column_of.item(feature)
        return group.edges[group.starts.item(column) : group.starts.item(column + 1) - 1]


def _panel(index: int, tile: Tile) -> Array:
    return tile.panels[index]


def _columns(lines: Array, starts: Array, ends: Array) -> Columns:
    return Columns(*(values.astype(np.uint64) for values in (lines, starts, ends - starts)))
