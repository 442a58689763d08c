"""Adding blocks' rows into the histograms that a pass is asked for."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ooc_storage.arrays import MAX_BLOCK_ROWS, Array

from ...binning.binned import Tile
from ...kernels import histogram, packed_sums
from ...kernels.histogram import Columns, EntryRows
from ...kernels.packed_sums import PackedSums
from ...kernels.rows import Selection, drop_zeros, select_few, select_rows
from ...rows.gradient_pairs import Exponents, scales
from .request import Request, TreeRequest
from .workspace import Workspace

# Up to this many nodes, a sweep for each is quicker than sorting the rows.
_FEW_NODES = 8
# With this share of a block's rows, it pays to interleave the bin columns.
_MANY_ROWS_SHARE = 1 / 100
_EVERY_ROW = np.arange(MAX_BLOCK_ROWS).astype(np.uint16)


class BlockRows(NamedTuple):
    """One tree's view of a block."""

    tiles: Sequence[Tile]  # One for each group of the request.
    positions: Array  # Each row's node.
    pairs: Array  # Each row's gradient pair.
    grid: Exponents | None  # The scale that the pairs were rounded to, if they were.


class _Target(NamedTuple):
    """Some columns of a bin matrix, and the histograms that they are added to."""

    group: int  # The position in the request.
    matrix: int  # The index in the group's tile.
    columns: Columns
    histograms: Array
    is_sparse: bool  # If so, the group also has entries, and its last code takes every row.


class TreeAdder:
    """Adds blocks to one tree's histograms, on one thread. Call `finish` after the last block.

    Args:
        request: The pass's request.
        wanted: The tree's part of it.
        exponents: The scale of the histograms.
        sums: The thread's histograms for each group of the request, added to.
        workspace: The buffers.
    """

    def __init__(
        self,
        request: Request,
        wanted: TreeRequest,
        exponents: Exponents,
        sums: list[Array],
        workspace: Workspace,
    ) -> None:
        self._request = request
        self._wanted = wanted
        self._exponents = exponents
        self._workspace = workspace
        self._sparse: list[_Target] = []
        self._packable: list[_Target] = []
        self._unpackable: list[_Target] = []
        groups = list(request.groups.values())
        for group, matrix, columns in wanted.bin_matrices:
            _, dtype = groups[group].matrix_layouts[matrix]
            target = _Target(
                group, matrix, columns, sums[group][wanted.slots], groups[group].is_sparse
            )
            # Without columns, packed sums would be made and unpacked only for the total.
            may_pack = workspace.packs and dtype.itemsize == 1 and len(columns.indices) > 0
            (self._packable if may_pack else self._unpackable).append(target)
            if target.is_sparse:
                self._sparse.append(target)

        slots = len(wanted.nodes)
        self._selection = Selection(*workspace.selected, np.empty(slots, np.uint32))
        self._magnitudes = np.empty((slots, 2), np.int64)
        # One for each packable target, once a block is packed, and the shifts that unpack them.
        self._packed: list[PackedSums] = []
        self._shifts = (0, 0)

    def add(self, rows: BlockRows) -> None:
        """Add the block's rows that are in the wanted nodes."""
        selection = self._select(rows)
        if not selection.slot_ends.item(-1):
            return
        if rows.grid is not None and self._packable and min(self._shifts_from(rows.grid)) >= 0:
            self._add_packed(rows.tiles, selection, rows.grid)
        else:
            self._add_wide(rows.tiles, selection, self._packable)
        self._add_wide(rows.tiles, selection, self._unpackable)
        if self._sparse:
            self._add_entries(rows, selection)

    def finish(self) -> None:
        """Move the packed sums into the histograms."""
        if not self._packed:
            return
        for packed, target in zip(self._packed, self._packable, strict=True):
            packed_sums.unpack_all(packed, self._shifts, target.histograms)

    def _shifts_from(self, grid: Exponents) -> tuple[int, int]:
        """Return the left shifts from a grid to the histograms' scale. They may be negative."""
        return self._exponents[0] - grid[0], self._exponents[1] - grid[1]

    def _select(self, rows: BlockRows) -> Selection:
        """List the block's rows that are in the wanted nodes, node by node."""
        request = self._request
        selection = self._selection
        if request.takes_every_row:
            selection.slot_ends[0] = len(rows.pairs)
            return Selection(_EVERY_ROW, rows.pairs, selection.slot_ends)
        nodes = self._wanted.nodes
        if len(nodes) <= _FEW_NODES:
            select_few(rows.positions, nodes, rows.pairs, selection)
        else:
            spare = self._workspace.spare
            select_rows(rows.positions, request.slot_of_node, rows.pairs, spare, selection)
        if request.has_idle_rows:
            drop_zeros(selection)
        return selection

    def _add_packed(self, tiles: Sequence[Tile], selection: Selection, grid: Exponents) -> None:
        """Add the selected rows of the one-byte columns, with one int64 for each pair."""
        workspace = self._workspace
        ends = selection.slot_ends
        pairs = workspace.packed
        shifts = self._shifts_from(grid)
        if shifts != self._shifts:
            self.finish()  # Sums on different grids cannot be mixed.
            self._shifts = shifts
        if not self._packed:
            self._packed = [_no_sums(target.histograms) for target in self._packable]
        floats = selection.pairs.view(np.float32)
        halves = workspace.packed_halves
        if packed_sums.pack_pairs(floats, ends, scales(grid), halves, self._magnitudes):
            off_grid = Selection(*workspace.off_grid, np.empty_like(ends))
            packed_sums.select_off_grid(selection, pairs, off_grid)
            self._add_wide(tiles, off_grid, self._packable)

        selection = Selection(selection.rows, pairs, ends)
        for packed, (group, matrix, columns, histograms, is_sparse) in zip(
            self._packed, self._packable, strict=True
        ):
            bins = tiles[group].bin_matrices[matrix]
            share = ends.item(-1) / bins.shape[1]
            packed_sums.unpack_full(packed, self._magnitudes, shifts, histograms)
            if is_sparse:
                packed_sums.add_totals(selection, packed.sums)
            if self._request.takes_every_row and bins.shape[1] % 4 == 0:
                packed_sums.add_every_row(bins.view(np.uint32), columns, pairs, packed.sums[0])
            elif share >= _MANY_ROWS_SHARE:
                packed_sums.add_many_rows(bins, columns, selection, workspace.words, packed.sums)
            else:
                packed_sums.add_few_rows(bins, columns, selection, packed.sums)

    def _add_wide(
        self, tiles: Sequence[Tile], selection: Selection, targets: list[_Target]
    ) -> None:
        """Add the selected rows at full precision: an int64 each for the gradient and hessian."""
        if not targets:
            return
        wide = self._workspace.wide[: 2 * selection.slot_ends.item(-1)]
        histogram.widen_pairs(selection, scales(self._exponents), wide)
        for group, matrix, columns, histograms, is_sparse in targets:
            bins = tiles[group].bin_matrices[matrix]
            histogram.add_wide(bins, columns, selection, wide, histograms)
            if is_sparse:
                histogram.add_totals(wide, selection.slot_ends, histograms)

    def _add_entries(self, rows: BlockRows, selection: Selection) -> None:
        """Add the selected rows' entries in the sparse groups."""
        work = [(rows.tiles[target.group].entries, target.histograms) for target in self._sparse]
        if not any(len(entries) for entries, _ in work):
            return
        is_selected = self._workspace.is_selected[: len(rows.pairs)]
        histogram.mark_rows(selection, is_selected)
        entry_rows = EntryRows(is_selected, rows.positions, self._request.slot_of_node, rows.pairs)
        spare = self._workspace.entries
        for entries, histograms in work:
            histogram.add_entries(entries, entry_rows, scales(self._exponents), spare, histograms)


def _no_sums(histograms: Array) -> PackedSums:
    slots, codes, _ = histograms.shape
    return PackedSums(np.zeros((slots, codes), np.int64), magnitudes=np.zeros((slots, 2), np.int64))
