"""The binned tile, and the base class of dense and sparse feature groups.

A binned tile holds one block's bins for one group of features. It has up to two bin matrices, each
made of bin columns with one code for each row. A code is a feature's bin, the packed bins of
several features, or a bin of one member of a bundle. Bins that are in no bin column are stored as
sparse entries.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ooc_storage import SortedTile
from ooc_storage.arrays import Array

from ..features.stored_entries import origins_of
from ..features.training_set import TrainingSet
from ..kernels import sparse
from ..kernels.histogram import Columns
from ..kernels.rows import take_rows
from .cuts import Cuts
from .fields import BinType

# A sparse entry is a uint32, with a code in its upper half and a row in its lower half.
ENTRY_BYTES = 4
_NO_ENTRIES = np.empty(0, np.uint32)

# Returns one block's sorted tile, given the number of a column group in the store.
Sources = Callable[[int], SortedTile]
# Returns a uint8 array of the given length.
Allocate = Callable[[int], Array]


class Tile(NamedTuple):
    """One block's bins for one group of features."""

    bin_matrices: list[Array]  # Each is (bin columns, rows) of uint8 or uint16.
    entries: Array  # Sparse entries, in order of code.


class Lookup(NamedTuple):
    """How to read the bins of some of a group's features, in order to route rows."""

    columns: Array  # The features' positions in the group, ascending.
    fields: Array  # Where each of them is in the bin matrix, as `fields.FIELD` records.
    read: Callable[[Tile], Array]  # Returns that bin matrix.


class GroupBins(ABC):
    """The layout of the binned tiles of one group of features, which is the same in every block.

    A tile's bytes are its sparse entries followed by its bin matrices. A pass sums gradient pairs
    by code, and `by_bin` turns those sums into histograms. In the methods, a "column" is a
    position in `features`.
    """

    is_sparse: bool
    matrix_layouts: list[tuple[int, BinType]]  # Each bin matrix's number of columns, and its dtype.
    code_count: int  # The length of one node's sums by code.

    def __init__(self, data: TrainingSet, features: Array, cuts: Cuts) -> None:
        """`features` are the numbers of the group's features. `cuts` covers all features."""
        self.features = features
        self.edges, self.starts = cuts.take(features)
        self.origins = origins_of(data.store, features)

    @abstractmethod
    def make_tile(self, sources: Sources, rows: int, allocate: Allocate) -> Array:
        """Bin a block of `rows` rows, and return the tile's bytes in an array from `allocate`."""

    @abstractmethod
    def bin_columns_to_sum(self, is_used: Array) -> Iterator[tuple[int, Columns]]:
        """Yield the index of a bin matrix, and those of its bin columns that a pass must sum.

        `is_used` is a mask over the group's features. Matrices that hold none of them are skipped.
        """

    @abstractmethod
    def lookups(self, columns: Array) -> Iterator[Lookup]:
        """Yield lookups that together cover `columns`, and possibly other columns too."""

    def by_bin(self, sums: Array) -> Array:
        """Turn sums by code, (nodes, code_count, 2), into histograms, (nodes, len(edges), 2)."""
        return sums

    @property
    def histogram_bins(self) -> int:
        """The length of one node's sums, by code or by bin, whichever is longer."""
        return max(self.code_count, len(self.edges))

    @property
    def bin_column_widths(self) -> list[int]:
        """The bytes per row of each bin column, in stored order."""
        return [dtype.itemsize for count, dtype in self.matrix_layouts for _ in range(count)]

    def tile_bytes(self, rows: int, entries: int) -> int:
        """The size of a tile with this many rows and sparse entries."""
        row_bytes = sum(count * dtype.itemsize for count, dtype in self.matrix_layouts)
        return entries * ENTRY_BYTES + rows * row_bytes

    def split_tile(self, raw: Array, rows: int) -> Tile:
        """View the bytes of a tile of `rows` rows as a `Tile`, without copying them."""
        start = len(raw) - self.tile_bytes(rows, 0)
        entries = raw[:start].view(np.uint32)
        views = []
        for count, dtype in self.matrix_layouts:
            views.append(np.ndarray((count, rows), dtype, raw, start))
            start += views[-1].nbytes
        return Tile(views, entries)

    def take(self, tile: Tile, rows: Array, first_row: int) -> Tile:
        """Copy the ascending `rows` of a tile, as a piece for `join`.

        The copy's sparse entries number their rows from `first_row`, which is where the piece will
        start in the joined tile.
        """
        bin_matrices = [
            np.empty((len(matrix), len(rows)), matrix.dtype) for matrix in tile.bin_matrices
        ]
        for matrix, out in zip(tile.bin_matrices, bin_matrices, strict=True):
            take_rows(matrix, rows, out)
        if not len(tile.entries):
            return Tile(bin_matrices, _NO_ENTRIES)
        new_rows = np.full(tile.bin_matrices[0].shape[1], sparse.NOT_TAKEN)
        new_rows[rows] = np.arange(first_row, first_row + len(rows))
        entries = np.empty_like(tile.entries)
        count = sparse.take_entries(tile.entries, new_rows, entries)
        return Tile(bin_matrices, entries[:count].copy())

    def join(self, pieces: Sequence[Tile], allocate: Allocate) -> Array:
        """Concatenate the pieces' rows into one tile, and return its bytes."""
        rows = sum(piece.bin_matrices[0].shape[1] for piece in pieces)
        entry_count = sum(len(piece.entries) for piece in pieces)
        raw = allocate(self.tile_bytes(rows, entry_count))
        tile = self.split_tile(raw, rows)
        for at, matrix in enumerate(tile.bin_matrices):
            np.concatenate([piece.bin_matrices[at] for piece in pieces], axis=1, out=matrix)
        np.concatenate([piece.entries for piece in pieces], out=tile.entries)
        if len(pieces) > 1:
            tile.entries.sort()  # Each piece is in order of code, but their concatenation is not.
        return raw


def columns_of(indices: Array, starts: Array) -> Columns:
    """Tell the histogram kernels that bin column `indices[i]` sums into `starts[i]` and on."""
    return Columns(indices.astype(np.uint64), starts.astype(np.uint64))
