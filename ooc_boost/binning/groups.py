"""Groups of features whose bins share a tile. They need not be the store's column groups."""

from collections.abc import Iterator

import numpy as np

from ooc_storage.arrays import MAX_BLOCK_ROWS, Array, ceil_div, even_ranges, offsets_of, runs_within

from ..features.training_set import TrainingSet
from .binned import ENTRY_BYTES, GroupBins, Lookup
from .binned_dense import DenseBins
from .binned_sparse import SparseBins
from .bundles import DENSE, LOOSE, Arrangement
from .cuts import Cuts

# The most dense features, or bundles, in a group.
GROUP_BIN_COLUMNS = 32
# The most bins in a sparse group. Its codes, which are fewer than its bins, then fit 16 bits.
GROUP_BINS = 1 << 16
# The most entries that a sparse group has in one block.
GROUP_ENTRIES = 1 << 21
FULLEST_TILE_BYTES = GROUP_ENTRIES * ENTRY_BYTES + GROUP_BIN_COLUMNS * 2 * MAX_BLOCK_ROWS


class Groups(list[GroupBins]):
    """All the feature groups: first the dense ones, then the bundled, then the unbundled sparse.

    Feature `f` is at position `column_of[f]` in group number `group_of[f]`.
    """

    def __init__(self, data: TrainingSet, cuts: Cuts, arrangement: Arrangement) -> None:
        bundle_of = arrangement.bundle_of.copy()
        bins = np.diff(cuts.starts)

        dense = np.flatnonzero(bundle_of == DENSE)
        for run in even_ranges(len(dense), ceil_div(len(dense), GROUP_BIN_COLUMNS)):
            self.append(DenseBins(data, dense[run.start : run.stop], cuts))

        # These are indexed by `bundle - DENSE`, since bincount takes no negative numbers.
        bundle_bins = np.bincount(bundle_of - DENSE, weights=bins)
        # Under `approx`, a bundle's members may have gained bins since it was formed.
        is_overfull = (bundle_of > LOOSE) & (bundle_bins[bundle_of - DENSE] > GROUP_BINS)
        bundle_of[is_overfull] = LOOSE
        unbundled_count = np.count_nonzero(bundle_of <= LOOSE)
        bundled = np.argsort(bundle_of, kind="stable")[unbundled_count:]
        bundles, sizes = np.unique(bundle_of[bundled], return_counts=True)
        bounds = offsets_of(sizes)
        for run in runs_within(
            (bundle_bins[bundles - DENSE], GROUP_BINS),
            (arrangement.bundle_entries[bundles], GROUP_ENTRIES),
            (np.ones_like(bundles), GROUP_BIN_COLUMNS),
        ):
            features = bundled[bounds[run.start] : bounds[run.stop]]
            self.append(SparseBins(data, features, cuts, bundle_sizes=sizes[run.start : run.stop]))

        loose = np.flatnonzero(bundle_of == LOOSE)
        for run in runs_within(
            (bins[loose], GROUP_BINS), (arrangement.feature_entries[loose], GROUP_ENTRIES)
        ):
            self.append(SparseBins(data, loose[run.start : run.stop], cuts, bundle_sizes=sizes[:0]))

        self.group_of = np.empty(len(bins), np.intp)
        self.column_of = np.empty(len(bins), np.intp)
        for index, group in enumerate(self):
            self.group_of[group.features] = index
            self.column_of[group.features] = np.arange(len(group.features))

    def locate(self, features: Array) -> Iterator[tuple[int, Lookup, Array, Array]]:
        """Yield a group, one of its lookups, the indices of the `features` in it, and their fields.

        A field locates a feature's bins in the lookup's matrix: a bin column, a shift and a mask.
        """
        group_of = self.group_of[features]
        for group in distinct(group_of):
            in_group = np.flatnonzero(group_of == group)
            columns = self.column_of[features[in_group]]
            for lookup in self[group].lookups(np.array(distinct(columns))):
                indices = lookup.columns.searchsorted(columns)
                is_here = lookup.columns.take(indices, mode="clip") == columns
                if is_here.any():
                    yield group, lookup, in_group[is_here], lookup.fields[indices[is_here]]

    def edges_of(self, feature: int) -> Array:
        """The lower edges of a feature's bins, without the NaN that stands for missing values."""
        group = self[self.group_of.item(feature)]
        column = self.column_of.item(feature)
        return group.edges[group.starts.item(column) : group.starts.item(column + 1) - 1]


def distinct(values: Array) -> list[int]:
    """Return the sorted distinct values. For a level's few, this is quicker than `np.unique`."""
    return sorted(set(values.tolist()))
