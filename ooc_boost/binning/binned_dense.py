"""Dense bins, which hold a bin for every row of a feature."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from ooc_storage.arrays import Array, offsets_of

from ..features.training_set import TrainingSet
from ..kernels.histogram import Columns, sum_by_field
from ..kernels.tiles import write_bins
from .binned import Allocate, GroupBins, Lookup, Sources, Tile, columns_of
from .bundles import code_counts
from .cuts import BYTE_CODES, Cuts
from .fields import FIELD, ONE_BYTE, TWO_BYTES, bin_column_count, pack_bytes, whole_column_fields


class DenseBins(GroupBins):
    """A group of features that each have a bin column, or a bit field in a shared one.

    Features with more than 256 bins in use go in a uint16 bin matrix, and the others in a uint8
    one that follows it. There are no sparse entries.
    """

    is_sparse = False

    def __init__(self, data: TrainingSet, features: Array, cuts: Cuts) -> None:
        super().__init__(data, features, cuts)
        has_missing = data.missing[features] > 0
        used_bins = 1 + code_counts(Cuts(self.edges, self.starts), has_missing)
        needs_two_bytes = used_bins > BYTE_CODES
        wide = np.flatnonzero(needs_two_bytes)
        narrow = np.flatnonzero(~needs_two_bytes)
        narrow_fields = whole_column_fields(len(narrow), ONE_BYTE)
        # A shared bin column has more codes than its features have bins, so it pays only with
        # many rows.
        if data.store.rows >= data.store.manifest.block_size:
            narrow_fields = pack_bytes(used_bins[narrow])
        matrices = [
            (wide, whole_column_fields(len(wide), TWO_BYTES), TWO_BYTES),
            (narrow, narrow_fields, ONE_BYTE),
        ]
        self.matrix_layouts = []
        self._lookups = list[Lookup]()
        # One field for each feature. Here, bin columns are numbered across both matrices.
        self._fields = np.empty(len(features), FIELD)
        for columns, fields, dtype in matrices:
            if not len(columns):
                continue
            self._fields[columns] = fields
            self._fields["bin_column"][columns] += len(self.bin_column_widths)
            read_matrix = partial(_bin_matrix, len(self.matrix_layouts))
            self._lookups.append(Lookup(columns, fields, read_matrix))
            self.matrix_layouts.append((bin_column_count(fields), dtype))
        self._lay_out_codes()

    def _lay_out_codes(self) -> None:
        """Give each bin column its range in a node's sums by code.

        The ranges are in the order of each bin column's first feature. If no bin column is shared,
        the sums by code thus have the layout of a histogram already.
        """
        bin_columns = self._fields["bin_column"]
        fields = self._fields
        bins = np.diff(self.starts)
        _, firsts, self._feature_counts = np.unique(
            bin_columns, return_index=True, return_counts=True
        )
        # A shared bin column's largest code has all the bits of all its fields set.
        largest_codes = np.bincount(bin_columns, fields["mask"] << fields["shift"]).astype(np.int64)
        self._code_counts = np.where(self._feature_counts > 1, largest_codes + 1, bins[firsts])
        # Each bin column's size stands at the position of its first feature.
        sizes_by_feature = np.zeros_like(bins)
        sizes_by_feature[firsts] = self._code_counts
        self._code_starts = offsets_of(sizes_by_feature)[firsts]
        self.code_count = int(sizes_by_feature.sum())

    def bin_columns_of(self, is_used: Array) -> Array:
        """Turn a mask over the group's features into a mask over the tile's bin columns."""
        is_wanted = np.zeros(len(self._code_counts), bool)
        is_wanted[self._fields["bin_column"][is_used]] = True
        return is_wanted

    def make_tile(self, sources: Sources, rows: int, allocate: Allocate) -> Array:
        raw = allocate(self.tile_bytes(rows, 0))
        bin_matrices = self.split_tile(raw, rows).bin_matrices
        spans = np.column_stack([self.starts[:-1], self.starts[1:]])
        is_shared = self._feature_counts[self._fields["bin_column"]] > 1
        bin_ends = np.empty(np.diff(self.starts).max(), np.uint64)
        if is_shared.any():
            bin_matrices[-1][:] = 0  # The kernel needs shared bin columns to start as zeros.
        for group, positions, members in self.origins:
            source = sources(group)
            for (columns, fields, _), matrix in zip(self._lookups, bin_matrices, strict=True):
                # Find the features that are both in this sorted tile and in this bin matrix.
                in_source, in_matrix = np.nonzero(members[:, None] == columns)
                own = members[in_source]
                write_bins(
                    tile=source,
                    columns=positions[in_source],
                    edges=self.edges,
                    edge_spans=spans[own],
                    fields=fields[in_matrix],
                    is_shared=is_shared[own],
                    bin_matrix=matrix,
                    unshifted=np.empty(rows, matrix.dtype),
                    bin_ends=bin_ends,
                )
        return raw

    def bin_columns_to_sum(self, is_used: Array) -> Iterator[tuple[int, Columns]]:
        is_wanted = self.bin_columns_of(is_used)
        first = 0
        for index, (count, _) in enumerate(self.matrix_layouts):
            bin_columns = is_wanted[first : first + count].nonzero()[0]
            if len(bin_columns):
                yield index, columns_of(bin_columns, self._code_starts[first + bin_columns])
            first += count

    def lookups(self, columns: Array) -> Iterator[Lookup]:
        return iter(self._lookups)

    def by_bin(self, sums: Array) -> Array:
        if len(self._feature_counts) == len(self.features):
            return sums  # No bin column is shared, so the codes are the bins.
        histograms = np.empty((len(sums), len(self.edges), 2), np.int64)
        sum_by_field(
            sums=sums,
            fields=self._fields,
            code_starts=self._code_starts,
            code_counts=self._code_counts,
            starts=self.starts,
            out=histograms,
        )
        return histograms


def _bin_matrix(index: int, tile: Tile) -> Array:
    return tile.bin_matrices[index]
