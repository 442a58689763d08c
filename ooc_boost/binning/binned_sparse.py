"""Sparse bins, which leave out the rows that are in a feature's default bin."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from ooc_storage.arrays import Array, ceil_div, even_ranges, offsets_of

from ..features.stored_entries import stored_entries
from ..features.training_set import TrainingSet
from ..kernels import sparse
from ..kernels.histogram import Columns
from .binned import Allocate, GroupBins, Lookup, Sources, Tile, columns_of
from .bundles import code_counts
from .cuts import BYTE_CODES, Cuts
from .fields import ONE_BYTE, TWO_BYTES, whole_column_fields

# Routing expands at most this many features to dense bins at a time.
_DECODED_COLUMNS = 16
DECODED_ROW_BYTES = _DECODED_COLUMNS * TWO_BYTES.itemsize


class SparseBins(GroupBins):
    """A group of sparse features, which are either all in bundles or all unbundled.

    A feature's default bin is that of zero or of missing, whichever is more common. Each of its
    other bins has a code. A bundle has one bin column, and a row's code becomes a sparse entry if
    another member has taken that row. Unbundled features have only sparse entries.
    """

    is_sparse = True

    def __init__(self, data: TrainingSet, features: Array, cuts: Cuts, bundle_sizes: Array) -> None:
        """`features` are ordered by bundle, and `bundle_sizes` counts each bundle's members.

        For unbundled features, `bundle_sizes` is empty.
        """
        super().__init__(data, features, cuts)
        self._zero_filled = data.store.zero_filled[features]
        has_missing = data.missing[features] > 0
        counts = code_counts(Cuts(self.edges, self.starts), has_missing)
        zero_bins = np.add.reduceat(self.edges <= 0, self.starts[:-1], dtype=np.int64) - 1
        missing_bins = np.diff(self.starts) - 1
        default_bins = np.where(self._zero_filled, zero_bins, missing_bins)

        bundle_count = len(bundle_sizes)
        if bundle_count:
            bundle_of_column = np.repeat(np.arange(bundle_count), bundle_sizes)
        else:
            bundle_of_column = np.full_like(counts, -1)
        # Each bundle starts with an extra code, for rows where every member is in its default bin.
        codes_before = offsets_of(counts)
        first_codes = codes_before[:-1] + bundle_of_column + 1
        bundle_starts = codes_before[offsets_of(bundle_sizes)] + np.arange(bundle_count + 1)
        self._coding = sparse.Coding(
            bin_starts=self.starts,
            default_bins=default_bins,
            first_codes=first_codes,
            code_counts=counts,
            bundle_of_column=bundle_of_column,
            bundle_starts=bundle_starts,
        )
        needs_two_bytes = np.diff(bundle_starts).max(initial=0) > BYTE_CODES
        self.matrix_layouts = [(bundle_count, TWO_BYTES if needs_two_bytes else ONE_BYTE)]
        fits_one_byte = not needs_two_bytes and np.diff(self.starts).max() <= BYTE_CODES
        self._decoded_type = ONE_BYTE if fits_one_byte else TWO_BYTES
        # The last code is for the node's total.
        self.code_count = int(codes_before[-1]) + bundle_count + 1

    def make_tile(self, sources: Sources, rows: int, allocate: Allocate) -> Array:
        bundle_count, dtype = self.matrix_layouts[0]
        bundles = np.zeros((bundle_count, rows), dtype)
        pieces = []
        for group, positions, members in self.origins:
            stored = stored_entries(sources(group), positions, self._zero_filled[members])
            entries = np.empty(len(stored.rows), np.uint32)
            count = sparse.code_entries(stored, members, self.edges, self._coding, bundles, entries)
            pieces.append(entries[:count].copy())
        entries = np.concatenate(pieces)
        # Unbundled features are in the store's order, so their codes ascend already.
        if len(bundles):
            entries.sort()
        return self.join([Tile([bundles], entries)], allocate)

    def bin_columns_to_sum(self, is_used: Array) -> Iterator[tuple[int, Columns]]:
        starts = self._coding.bundle_starts
        bundles = np.unique(self._coding.bundle_of_column[is_used])
        bundles = bundles[bundles >= 0]
        # Even without bundles, the pass must sum each node's total.
        yield 0, columns_of(bundles, starts[bundles])

    def lookups(self, columns: Array) -> Iterator[Lookup]:
        for run in even_ranges(len(columns), ceil_div(len(columns), _DECODED_COLUMNS)):
            batch = columns[run.start : run.stop]
            fields = whole_column_fields(len(batch), self._decoded_type)
            yield Lookup(batch, fields, partial(self._decode, batch))

    def by_bin(self, sums: Array) -> Array:
        histograms = np.empty((len(sums), len(self.edges), 2), np.int64)
        sparse.expand_codes(sums, self._coding, histograms)
        return histograms

    def _decode(self, columns: Array, tile: Tile) -> Array:
        """Expand some features to a dense bin matrix, (len(columns), rows)."""
        bins = np.empty((len(columns), tile.bin_matrices[0].shape[1]), self._decoded_type)
        sparse.decode_bins(tile.bin_matrices[0], tile.entries, columns, self._coding, bins)
        return bins
