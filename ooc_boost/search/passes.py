"""Passes over the binned blocks. Routing and gradients ride along with the histograms."""

import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ooc_storage.arrays import BLOCK_ROWS, Array
from ooc_storage.format.parts import PartKey
from ooc_storage.spill import SpillArrays
from ooc_storage.workers import Workers

from ..data.bins import BinnedTiles, GroupBins
from ..data.training_set import TrainingSet
from ..kernels import histogram as kernels
from ..kernels.histogram import LANE_BINS, Columns
from ..kernels.rows import (
    NO_SLOT,
    STRIDE,
    Selection,
    add_leaves,
    drop_zeros,
    select_few,
    select_rows,
)
from .forest import Forest
from .gradients import Exponents, Gradients, scales
from .routes import Route

# Up to this many nodes, a sweep for each is quicker than sorting the rows.
_FEW_NODES = 8
WORKSPACE_BYTES = BLOCK_ROWS * 50
_EVERY_ROW = np.arange(BLOCK_ROWS).astype(np.uint16)


@dataclass(frozen=True)
class RowStep:
    """What the rows have yet to do: follow the last splits, and perhaps start a new round."""

    routes: dict[int, list[Route]] = field(default_factory=dict)
    leaf_values: Array | None = None
    new_round: int | None = None


class _TreeRequest(NamedTuple):
    tree: int
    slots: slice
    nodes: Array
    panels: list[tuple[int, int, Columns]]  # A group's place in the request, a panel, its columns.


class Request:
    """The histograms of some nodes, which are ordered by tree, over some column groups."""

    def __init__(
        self,
        forest: Forest,
        nodes: Array,
        groups: dict[int, GroupBins],
        tree_features: Array,
        is_sampled: bool,
    ) -> None:
        self.groups, self.slots, self.is_sampled = groups, len(nodes), is_sampled
        self.takes_every_row = len(forest.nodes) == forest.tree_count and not is_sampled
        self.slot_of_node = np.full(len(forest.nodes), NO_SLOT, np.uint32)
        self.trees: list[_TreeRequest] = []
        bounds = forest.tree_bounds(nodes)
        for tree, features in enumerate(tree_features):
            start, end = bounds[tree : tree + 2]
            if start < end and (panels := list(self._panels(features))):
                self.slot_of_node[nodes[start:end]] = np.arange(end - start)
                self.trees.append(_TreeRequest(tree, slice(start, end), nodes[start:end], panels))

    def _panels(self, features: Array) -> Iterator[tuple[int, int, Columns]]:
        for place, bins in enumerate(self.groups.values()):
            for index, panel in enumerate(bins.panels):
                lines = np.flatnonzero(features[bins.features.start + panel.columns])
                starts, ends = (bins.starts[panel.columns[lines] + step] for step in (0, 1))
                if len(lines):
                    columns = (
                        values.astype(np.uint64) for values in (lines, starts, ends - starts)
                    )
                    yield place, index, Columns(*columns)

    def zeros(self) -> list[Array]:
        return [np.zeros((self.slots, len(b.edges), 2), np.int64) for b in self.groups.values()]


class _Workspace(threading.local):
    def __init__(self) -> None:
        self.spare = np.empty(BLOCK_ROWS + STRIDE, np.uint16)
        self.selected, self.off_grid = (
            (np.empty_like(self.spare), np.empty(BLOCK_ROWS, np.uint64)) for _ in range(2)
        )
        self.packed = np.empty(BLOCK_ROWS, np.int64)
        self.wide = np.empty(2 * BLOCK_ROWS, np.int64)
        self.words = np.empty(BLOCK_ROWS, np.uint32)


class BinnedRows:
    def __init__(
        self, data: TrainingSet, tiles: BinnedTiles, gradients: Gradients, positions: SpillArrays
    ) -> None:
        self._data, self._tiles = data, tiles
        self._gradients, self._positions = gradients, positions
        self._workspace = _Workspace()

    def schedule(self, groups: Sequence[int], features: Array, step: RowStep | None) -> None:
        features = features.copy()
        for routes in step.routes.values() if step else ():
            for route in routes:
                features[route.features] = True
        self._tiles.schedule(self.keys(groups, step), features)
        if step and step.new_round is not None:
            self._gradients.schedule()

    def keys(self, groups: Sequence[int], step: RowStep | None = None) -> list[PartKey]:
        visited = dict.fromkeys([*groups, *(step.routes if step else ())])
        return [(block, group) for block in self._data.store.blocks for group in visited]

    def advance(self, step: RowStep) -> None:
        """Take the step in a pass of its own."""
        self.schedule([], np.zeros(len(self._data.features), bool), step)

        def take(block: int) -> None:
            self._step(block, step, {})

        self._data.workers.map(take, self._blocks)
        self._data.passes += bool(step.routes)

    def histograms(
        self, request: Request, exponents: Exponents, workers: Workers, step: RowStep | None = None
    ) -> list[Array]:
        """One array of nodes by bins for each requested group, after taking `step`."""

        def add_blocks(blocks: Iterator[int]) -> list[Array]:
            sums = request.zeros()
            for block in blocks:
                self._visit(block, request, exponents, step, sums)
            return sums

        totals, *others = workers.share(self._blocks, add_blocks)
        for other in others:
            for total, part in zip(totals, other, strict=True):
                total += part
        return totals

    @property
    def _blocks(self) -> list[int]:
        return self._data.store.blocks

    def _visit(
        self,
        block: int,
        request: Request,
        exponents: Exponents,
        step: RowStep | None,
        sums: list[Array],
    ) -> None:
        tiles = {group: self._tiles.get((block, group)) for group in request.groups}
        positions, pairs = self._step(block, step, tiles)
        if pairs is None:
            pairs = self._gradients.pairs.load(block)
        for wanted in request.trees:
            tree = wanted.tree
            selection = self._select(request, wanted, positions[tree], pairs[tree])
            grid = self._gradients.grid(block, tree)
            self._add(wanted, [*tiles.values()], selection, grid, exponents, sums)

    def _select(
        self, request: Request, wanted: _TreeRequest, positions: Array, pairs: Array
    ) -> Selection:
        if request.takes_every_row:
            return Selection(_EVERY_ROW, pairs, np.array([len(pairs)], np.uint32))
        space = self._workspace
        selection = Selection(*space.selected, np.empty(len(wanted.nodes), np.uint32))
        if len(wanted.nodes) <= _FEW_NODES:
            select_few(positions, wanted.nodes, pairs, selection)
        else:
            select_rows(positions, request.slot_of_node, pairs, space.spare, selection)
        if request.is_sampled:
            drop_zeros(selection)
        return selection

    def _step(
        self, block: int, step: RowStep | None, at_hand: dict[int, list[Array]]
    ) -> tuple[Array, Array | None]:
        """The rows' nodes, and their gradient pairs if new."""
        is_first = step is not None and step.new_round is not None and step.leaf_values is None
        positions = self._positions.blank(block) if is_first else self._positions.load(block)
        if step is None:
            return positions, None
        for group, routes in step.routes.items():
            tile = at_hand.get(group) or self._tiles.get((block, group))
            for route in routes:
                route.follow(tile, positions)
        pairs = None
        if step.new_round is not None:
            margins = self._gradients.margins(block)
            for tree in range(len(positions)):
                if step.leaf_values is not None:
                    add_leaves(positions[tree], step.leaf_values, margins[tree])
                positions[tree] = tree
            pairs = self._gradients.refresh(block, margins, step.new_round, may_round=True)
        self._positions.save(block, positions)
        return positions, pairs

    def _add(
        self,
        wanted: _TreeRequest,
        tiles: list[list[Array]],
        selection: Selection,
        grid: Exponents | None,
        exponents: Exponents,
        sums: list[Array],
    ) -> None:
        """Add the selected rows, packed where that is both exact and quicker."""
        space, ends = self._workspace, selection.slot_ends
        shifts = (-1, -1) if grid is None else (exponents[0] - grid[0], exponents[1] - grid[1])
        # Each node's packed sums are unpacked bin by bin, which takes enough rows to pay.
        may_pack = min(shifts) >= 0 and ends.item(-1) >= len(ends) * LANE_BINS
        work = [
            (tiles[at][panel], columns, sums[at][wanted.slots])
            for at, panel, columns in wanted.panels
        ]
        packable = [item for item in work if may_pack and item[0].itemsize == 1]
        if grid and packable:
            off_grid = Selection(*space.off_grid, np.empty_like(ends))
            if kernels.pack_pairs(selection, scales(grid), space.packed, off_grid):
                self._add_wide(packable, off_grid, exponents)
            packed = Selection(selection.rows, space.packed, ends)
            for bins, columns, target in packable:
                kernels.add_packed(bins, columns, packed, shifts, space.words, target)
            work = [item for item in work if item[0].itemsize != 1]
        self._add_wide(work, selection, exponents)

    def _add_wide(
        self, work: list[tuple[Array, Columns, Array]], selection: Selection, exponents: Exponents
    ) -> None:
        if work and (count := selection.slot_ends.item(-1)):
            wide = self._workspace.wide[: 2 * count]
            kernels.widen_pairs(selection, scales(exponents), wide)
            for bins, columns, target in work:
                kernels.add_wide(bins, columns, selection, wide, target)
