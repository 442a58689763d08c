"""Passes over the binned blocks. Routing and gradients ride along with the histograms."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from ooc_storage import BlockArrays, PartKey
from ooc_storage.arrays import Array, even_ranges
from ooc_storage.runtime.thread_pool import ThreadPool

from ...binning.binned import Tile
from ...binning.bins import BinnedTiles
from ...kernels.rows import add_leaves
from ...rows.gradient_pairs import Exponents, Pairs
from ...rows.gradients import Gradients
from .request import Request
from .routes import Route
from .summing import BlockRows, TreeAdder
from .workspace import Workspace

# The most feature groups whose histograms one visit to a block builds.
FEATURE_BATCH_GROUPS = 4
# Adding up smaller sums is quicker than handing them to another thread.
_SHARED_MERGE_BYTES = 1 << 20


@dataclass(frozen=True)
class RowStep:
    """Work on the rows that is put off until the next pass.

    Attributes:
        routes: The splits to follow, in order.
        from_roots: Whether the rows start at the roots, and not at their saved nodes.
        leaf_values: If the trees are finished, what each node adds to the margins of its rows.
        new_round: The round whose gradients to compute afterwards, if any.
    """

    routes: Sequence[Route] = ()
    from_roots: bool = False
    leaf_values: Array | None = None
    new_round: int | None = None

    def with_split_features(self, features: Array) -> Array:
        """Return a copy of the mask `features`, with the features of the routes marked too."""
        features = features.copy()
        for route in self.routes:
            features[route.features] = True
        return features


@dataclass(frozen=True)
class BinnedRows:
    """The passes over some binned blocks: all the training rows, or a round's sample of them.

    `positions` has each row's node, in an array of shape (trees, rows) for each block.
    """

    blocks: list[int]
    tiles: BinnedTiles
    pairs: Pairs
    positions: BlockArrays
    gradients: Gradients
    workspace: Workspace

    def schedule(self, groups: Sequence[int], features: Array, step: RowStep | None) -> None:
        """Have the readers prefetch for a pass that takes `step` and sums `groups`.

        `features` is a mask of the features to sum. Those that `step` splits on are read as well.
        """
        step = step or RowStep()
        visited = dict.fromkeys([*groups, *(route.group for route in step.routes)])
        self.tiles.schedule(self.keys([*visited]), step.with_split_features(features))
        if step.new_round is not None:
            self.gradients.schedule(self.blocks)

    def keys(self, groups: Sequence[int]) -> list[PartKey]:
        """Return the keys of the tiles of `groups`, block by block."""
        return [(block, group) for block in self.blocks for group in groups]

    def advance(self, step: RowStep, features: int, pool: ThreadPool) -> None:
        """Take `step` in a pass of its own. `features` is the number of features in the store."""
        self.schedule([], np.zeros(features, bool), step)

        def take(block: int) -> None:
            if step.leaf_values is not None and step.new_round is None:
                self.finish_trees(block, step, {})
            else:
                self._step(block, step, {})

        pool.map(take, self.blocks)

    def histograms(
        self, request: Request, exponents: Exponents, pool: ThreadPool, step: RowStep | None = None
    ) -> list[Array]:
        """Take any `step` and build the requested histograms, in one pass.

        Returns:
            An int64 array of shape (nodes, codes, 2) for each group, summed over all workers.
        """

        def add_blocks(blocks: Iterator[int]) -> list[Array]:
            sums = request.zeros()
            adders = {
                wanted.tree: TreeAdder(request, wanted, exponents, sums, self.workspace)
                for wanted in request.trees
            }
            for block in blocks:
                self._visit(block, request, step, adders)
            for adder in adders.values():
                adder.finish()
            return sums

        totals, *others = pool.share(self.blocks, add_blocks)
        while others:  # Popping frees each thread's sums once they are added.
            for total, part in zip(totals, others.pop(), strict=True):
                _add_into(total, part, pool)
        return [pool.communicator.sum_in_place(total) for total in totals]

    def finish_trees(self, block: int, step: RowStep, at_hand: dict[int, Tile]) -> Array:
        """Add any leaf values of `step` to the block's margins, and save and return the margins.

        `at_hand` has the block's tiles that are already loaded, by group.
        """
        margins = self.gradients.margins(block)
        if step.leaf_values is not None:
            for tree, positions in enumerate(self._follow(block, step, at_hand)):
                add_leaves(positions, step.leaf_values, margins[tree])
        self.gradients.keep(block, margins)
        return margins

    def at_roots(self, block: int) -> Array:
        """Return positions for the block with every row at its tree's root, without saving them."""
        positions = self.positions.blank(block)
        positions[:] = np.arange(len(positions), dtype=positions.dtype)[:, None]
        return positions

    def _visit(
        self, block: int, request: Request, step: RowStep | None, adders: dict[int, TreeAdder]
    ) -> None:
        """Take any `step` on one block, and give its rows to each tree's adder."""
        at_hand = {group: self.tiles.get((block, group)) for group in request.groups}
        positions, pairs = self._step(block, step, at_hand)
        if pairs is None:
            pairs = self.pairs.load(block)
        tiles = list(at_hand.values())
        for tree, adder in adders.items():
            adder.add(BlockRows(tiles, positions[tree], pairs[tree], self.pairs.grid(block, tree)))

    def _step(
        self, block: int, step: RowStep | None, at_hand: dict[int, Tile]
    ) -> tuple[Array, Array | None]:
        """Take any `step` on a block. Return its positions, and its gradient pairs if new."""
        if step is None:
            return self.positions.load(block), None
        if step.new_round is None:
            positions = self._follow(block, step, at_hand)
            pairs = None
        else:
            margins = self.finish_trees(block, step, at_hand)
            pairs = self.gradients.refresh(block, margins, step.new_round, may_round=True)
            positions = self.at_roots(block)
        self.positions.save(block, positions)
        return positions, pairs

    def _follow(self, block: int, step: RowStep, at_hand: dict[int, Tile]) -> Array:
        """Return the block's positions after the routes of `step`, without saving them."""
        positions = self.at_roots(block) if step.from_roots else self.positions.load(block)
        for group, routes in groupby(step.routes, lambda route: route.group):
            tile = at_hand.get(group) or self.tiles.get((block, group))
            for route in routes:
                route.follow(tile, positions)
        return positions


def _add_into(total: Array, part: Array, pool: ThreadPool) -> None:
    """Add one thread's sums to `total`, with each thread of the pool taking some nodes."""

    def add(nodes: range) -> None:
        total[nodes.start : nodes.stop] += part[nodes.start : nodes.stop]

    threads = min(pool.count, len(total), 1 + total.nbytes // _SHARED_MERGE_BYTES)
    pool.map(add, even_ranges(len(total), threads))
