"""Bins of features that are set in most rows."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from ooc_storage.arrays import Array, offsets_of

from ..features.training_set import TrainingSet
from ..kernels.histogram import Columns, sum_by_field
from ..kernels.tiles import bin_columns
from .binned import Allocate, GroupBins, Lookup, Sources, Tile, columns_of
from .bundles import code_counts
from .cuts import BYTE_CODES, Cuts
from .fields import FIELD, ONE_BYTE, TWO_BYTES, line_count, pack_bytes, whole_lines


class DenseBins(GroupBins):
    """Each feature has a field, with every row's bin."""

    is_sparse = False

    def __init__(self, data: TrainingSet, features: Array, cuts: Cuts) -> None:
        super().__init__(data, features, cuts)
        used_bins = 1 + code_counts(Cuts(self.edges, self.starts), data.missing[features] > 0)
        is_broad = used_bins > BYTE_CODES
        broad = np.flatnonzero(is_broad)
        narrow = np.flatnonzero(~is_broad)
        kinds = [
            (broad, whole_lines(len(broad), TWO_BYTES), TWO_BYTES),
            (narrow, pack_bytes(used_bins[narrow], data.store.rows), ONE_BYTE),
        ]
        self.panels = []
        self._lookups = list[Lookup]()
        # By column. Lines count on from panel to panel.
        self._fields = np.empty(len(features), FIELD)
        for columns, fields, dtype in (kind for kind in kinds if len(kind[0])):
            self._fields[columns] = fields
            self._fields["line"][columns] += len(self.line_widths)
            self._lookups.append(Lookup(columns, fields, partial(_panel, len(self.panels))))
            self.panels.append((line_count(fields), dtype))
        self._lay_out_codes()

    def _lay_out_codes(self) -> None:
        """A line's codes take the place of its first feature's bins."""
        lines = self._fields["line"]
        fields = self._fields
        bins = np.diff(self.starts)
        _, firsts, self._members = np.unique(lines, return_index=True, return_counts=True)
        all_ones = np.bincount(lines, fields["mask"] << fields["shift"]).astype(np.int64)
        self._line_sizes = np.where(self._members > 1, all_ones + 1, bins[firsts])
        sizes_in_place = np.zeros_like(bins)
        sizes_in_place[firsts] = self._line_sizes
        self._line_starts = offsets_of(sizes_in_place)[firsts]
        self.code_count = int(sizes_in_place.sum())

    def lines_of(self, is_used: Array) -> Array:
        """A mask of the tile's lines that hold the marked columns."""
        is_wanted = np.zeros(len(self._line_sizes), bool)
        is_wanted[self._fields["line"][is_used]] = True
        return is_wanted

    def make_tile(self, sources: Sources, rows: int, allocate: Allocate) -> Array:
        raw = allocate(self.tile_bytes(rows, 0))
        panels = self.split_tile(raw, rows).panels
        spans = np.column_stack([self.starts[:-1], self.starts[1:]])
        is_shared = self._members[self._fields["line"]] > 1
        if is_shared.any():
            panels[-1][:] = 0
        for group, positions, members in self.origins:
            source = sources(group)
            for (columns, fields, _), panel in zip(self._lookups, panels, strict=True):
                here, at = np.nonzero(members[:, None] == columns)
                own = members[here]
                places = fields[at], is_shared[own]
                bin_columns(source, positions[here], self.edges, spans[own], places, panel)
        return raw

    def summed_lines(self, is_used: Array) -> Iterator[tuple[int, Columns]]:
        is_wanted = self.lines_of(is_used)
        first = 0
        for panel, (count, _) in enumerate(self.panels):
            if len(lines := is_wanted[first : first + count].nonzero()[0]):
                starts = self._line_starts[first + lines]
                yield panel, columns_of(lines, starts, starts + self._line_sizes[first + lines])
            first += count

    def lookups(self, columns: Array) -> Iterator[Lookup]:
        return iter(self._lookups)

    def by_bin(self, sums: Array) -> Array:
        if len(self._members) == len(self.features):
            return sums
        histograms = np.zeros((len(sums), len(self.edges), 2), np.int64)
        sum_by_field(
            sums, self._fields, self._line_starts, self._line_sizes, self.starts, histograms
        )
        return histograms


def _panel(index: int, tile: Tile) -> Array:
    return tile.panels[index]
