"""Bins of features that are set in few rows."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from ooc_storage.arrays import Array, ceil_div, even_ranges, offsets_of

from ..features.stored_entries import listed_entries
from ..features.training_set import TrainingSet
from ..kernels import sparse
from ..kernels.histogram import Columns
from .binned import Allocate, GroupBins, Lookup, Sources, Tile, columns_of
from .bundles import code_counts
from .cuts import BYTE_CODES, Cuts
from .fields import ONE_BYTE, TWO_BYTES, whole_lines

# The columns that are decoded at one time, for routing.
_DECODED_COLUMNS = 16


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
        lines = len(bundle_sizes)
        before = offsets_of(counts)
        line_of_column = (
            np.repeat(np.arange(lines), bundle_sizes) if lines else np.full_like(counts, -1)
        )
        first_codes = before[:-1] + line_of_column + 1
        line_starts = before[offsets_of(bundle_sizes)] + np.arange(lines + 1)
        self._coding = sparse.Coding(
            self.starts, usual_bins, first_codes, counts, line_of_column, line_starts
        )
        is_broad = np.diff(line_starts).max(initial=0) > BYTE_CODES
        self.panels = [(lines, TWO_BYTES if is_broad else ONE_BYTE)]
        self.code_count = int(before[-1]) + lines + 1  # The last is for the node's total.

    def make_tile(self, sources: Sources, rows: int, allocate: Allocate) -> Array:
        lines = np.zeros((self.panels[0][0], rows), self.panels[0][1])
        pieces = []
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
            yield 0, columns_of(lines, starts[lines], starts[lines + 1])

    def lookups(self, columns: Array) -> Iterator[Lookup]:
        for run in even_ranges(len(columns), ceil_div(len(columns), _DECODED_COLUMNS)):
            some = columns[run.start : run.stop]
            yield Lookup(some, whole_lines(len(some), TWO_BYTES), partial(self._decode, some))

    def by_bin(self, sums: Array) -> Array:
        histograms = np.empty((len(sums), len(self.edges), 2), np.int64)
        sparse.expand_codes(sums, self._coding, histograms)
        return histograms

    def _decode(self, columns: Array, tile: Tile) -> Array:
        bins = np.empty((len(columns), tile.panels[0].shape[1]), np.uint16)
        sparse.decode_bins(tile.panels[0], tile.entries, columns, self._coding, bins)
        return bins
