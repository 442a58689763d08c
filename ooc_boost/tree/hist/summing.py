"""Adding one block's rows into the histograms that a pass is asked for."""

import threading
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ooc_storage.arrays import MAX_BLOCK_ROWS, Array

from ...binning.binned import GroupBins, Tile
from ...kernels import histogram as kernels
from ...kernels.histogram import LANE_BINS, Columns
from ...kernels.rows import NO_SLOT, STRIDE, Selection, drop_zeros, select_few, select_rows
from ...rows.gradient_pairs import Exponents, scales
from ..forest import Forest

# Up to this many nodes, a sweep for each is quicker than sorting the rows.
_FEW_NODES = 8
# One thread's buffers in `Adder`: the type of each, and how many items it has for each row.
_BUFFERS = {
    "spare_rows": (np.uint16, 1),
    "selected_rows": (np.uint16, 1),
    "selected_pairs": (np.uint64, 1),
    "off_grid_rows": (np.uint16, 1),
    "off_grid_pairs": (np.uint64, 1),
    "packed": (np.int64, 1),
    "wide": (np.int64, 2),
    "words": (np.uint32, 1),
}
_EVERY_ROW = np.arange(MAX_BLOCK_ROWS).astype(np.uint16)


class TreeRequest(NamedTuple):
    """One tree's part of a `Request`. A group's position is its index in `Request.groups`."""

    tree: int
    slots: slice  # The tree's histograms among the request's.
    nodes: Array
    # A group's position, the index of one of its bin matrices, and that one's columns to sum.
    bin_matrices: list[tuple[int, int, Columns]]
    sparse: list[int]  # The positions of the sparse groups.


class Request:
    """The histograms that one pass is to build: those of some nodes, over some feature groups.

    Args:
        forest: The growing trees.
        nodes: The nodes, ordered by tree. Each gets a slot, which is its histogram's index.
        groups: Each feature group's bins, by the group's number.
        tree_features: Whether each tree uses each feature, of shape (trees, features).
        has_idle_rows: Whether sampling has made some rows' gradient pairs zero.
    """

    def __init__(
        self,
        forest: Forest,
        nodes: Array,
        groups: dict[int, GroupBins],
        tree_features: Array,
        has_idle_rows: bool,
    ) -> None:
        self.groups = groups
        self.slots = len(nodes)
        self.has_idle_rows = has_idle_rows
        is_at_roots = len(forest.nodes) == forest.tree_count
        self.takes_every_row = is_at_roots and not has_idle_rows
        self.slot_of_node = np.full(len(forest.nodes), NO_SLOT, np.uint32)
        self.trees: list[TreeRequest] = []
        for tree, span in enumerate(forest.tree_spans(nodes)):
            wanted = TreeRequest(tree, slots=span, nodes=nodes[span], bin_matrices=[], sparse=[])
            if not len(wanted.nodes):
                continue
            for position, bins in enumerate(groups.values()):
                is_used = tree_features[tree, bins.features]
                if not is_used.any():
                    continue
                for matrix, columns in bins.bin_columns_to_sum(is_used):
                    wanted.bin_matrices.append((position, matrix, columns))
                if bins.is_sparse:
                    wanted.sparse.append(position)
            if wanted.bin_matrices or wanted.sparse:
                self.slot_of_node[wanted.nodes] = np.arange(len(wanted.nodes))
                self.trees.append(wanted)

    def zeros(self) -> list[Array]:
        """Return empty histograms for each group: int64 of shape (slots, codes, 2)."""
        return [np.zeros((self.slots, b.code_count, 2), np.int64) for b in self.groups.values()]


class BlockRows(NamedTuple):
    """One tree's view of a block."""

    tiles: Sequence[Tile]  # One for each group of the request.
    positions: Array  # Each row's node.
    pairs: Array  # Each row's gradient pair.
    grid: Exponents | None  # The scale that the pairs were rounded to, if they were.


def adder_bytes(rows: int) -> int:
    """Return the memory that each thread of an `Adder(rows)` takes."""
    row_bytes = sum(np.dtype(dtype).itemsize * items for dtype, items in _BUFFERS.values())
    return (rows + STRIDE) * row_bytes


class Adder(threading.local):
    """Adds blocks to histograms. Threads may share one, since each gets buffers of its own."""

    def __init__(self, rows: int) -> None:
        """Allocate for blocks of up to that many `rows`."""
        # The kernels that select rows may write up to a stride past the last one.
        buffers = {
            name: np.empty((rows + STRIDE) * items, dtype)
            for name, (dtype, items) in _BUFFERS.items()
        }
        self._spare = buffers["spare_rows"]
        # Each of these is the rows and the gradient pairs of a `Selection`.
        self._selected = (buffers["selected_rows"], buffers["selected_pairs"])
        self._off_grid = (buffers["off_grid_rows"], buffers["off_grid_pairs"])
        self._packed = buffers["packed"]
        self._wide = buffers["wide"]
        self._words = buffers["words"]

    def add(
        self,
        request: Request,
        wanted: TreeRequest,
        rows: BlockRows,
        exponents: Exponents,
        sums: list[Array],
    ) -> None:
        """Add one block's rows to the histograms of one tree, `wanted`, at the scale `exponents`.

        `sums` has the shapes of `request.zeros()`, and is updated in place.
        """
        selection = self._select(request, wanted, rows.positions, rows.pairs)
        work = [
            (rows.tiles[at].bin_matrices[matrix], columns, sums[at][wanted.slots])
            for at, matrix, columns in wanted.bin_matrices
        ]
        self._add_bin_columns(work, selection, rows.grid, exponents)
        if not wanted.sparse:
            return
        totals = np.zeros((len(wanted.nodes), 2), np.int64)
        scale = scales(exponents)
        kernels.add_totals(selection, scale, totals)
        for at in wanted.sparse:
            target = sums[at][wanted.slots]
            target[:, -1] += totals
            entries = rows.tiles[at].entries
            if len(entries):
                slots = request.slot_of_node
                kernels.add_entries(entries, rows.positions, slots, rows.pairs, scale, target)

    def _select(
        self, request: Request, wanted: TreeRequest, positions: Array, pairs: Array
    ) -> Selection:
        """List the block's rows that are in the wanted nodes, node by node."""
        if request.takes_every_row:
            return Selection(_EVERY_ROW, pairs, np.array([len(pairs)], np.uint32))
        selection = Selection(*self._selected, np.empty(len(wanted.nodes), np.uint32))
        if len(wanted.nodes) <= _FEW_NODES:
            select_few(positions, wanted.nodes, pairs, selection)
        else:
            select_rows(positions, request.slot_of_node, pairs, self._spare, selection)
        if request.has_idle_rows:
            drop_zeros(selection)
        return selection

    def _add_bin_columns(
        self,
        work: list[tuple[Array, Columns, Array]],
        selection: Selection,
        grid: Exponents | None,
        exponents: Exponents,
    ) -> None:
        """Add the selected rows for each bin matrix, its columns and its histograms in `work`.

        Where it is both exact and quicker, a gradient and a hessian are packed into one int64.
        """
        ends = selection.slot_ends
        # From the block's grid to the common scale. A negative shift rules packing out.
        shifts = (-1, -1) if grid is None else (exponents[0] - grid[0], exponents[1] - grid[1])
        # Each node's packed sums are unpacked bin by bin, which takes enough rows to pay.
        may_pack = min(shifts) >= 0 and ends.item(-1) >= len(ends) * LANE_BINS
        packable = [item for item in work if may_pack and item[0].itemsize == 1]
        if grid and packable:
            off_grid = Selection(*self._off_grid, np.empty_like(ends))
            if kernels.pack_pairs(selection, scales(grid), self._packed, off_grid):
                self._add_wide(packable, off_grid, exponents)
            packed = Selection(selection.rows, self._packed, ends)
            for bins, columns, target in packable:
                kernels.add_packed(bins, columns, packed, shifts, self._words, target)
            work = [item for item in work if item[0].itemsize != 1]
        self._add_wide(work, selection, exponents)

    def _add_wide(
        self, work: list[tuple[Array, Columns, Array]], selection: Selection, exponents: Exponents
    ) -> None:
        """Add the selected rows at full precision: an int64 each for the gradient and hessian."""
        if not work:
            return
        count = selection.slot_ends.item(-1)
        if count:
            wide = self._wide[: 2 * count]
            kernels.widen_pairs(selection, scales(exponents), wide)
            for bins, columns, target in work:
                kernels.add_wide(bins, columns, selection, wide, target)
