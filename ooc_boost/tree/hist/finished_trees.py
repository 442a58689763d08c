"""Adding many finished trees to a block's margins at once: by its bins, or else by its values."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, Protocol

import numpy as np

from ooc_storage.arrays import Array, ceil_div
from ooc_storage.runtime.progress import Task

from ...binning.binned import Tile
from ...binning.bins import BinnedTiles, RoundBins
from ...ensemble.predictor import Predictor
from ...ensemble.tree import Tree
from ...features.base import Feature
from ...features.dense import DenseBlocks
from ...features.training_set import TrainingSet
from ...kernels import binned_traversal as kernels
from ...kernels.binned_traversal import STRIP_ROWS
from ...rows.gradients import Gradients
from .passes import FEATURE_BATCH_GROUPS
from .tree_layout import lay_out, splits_on_edges

# Trees are taken together while they split on no more than this many features in all.
_BATCH_FEATURES = 128
# A batch's bins are unpacked in windows of rows, each as large as this many one-byte columns.
_WINDOW_COLUMNS = 2 * _BATCH_FEATURES


class FinishedTrees(Protocol):
    """Some whole rounds of trees, whose features are numbered as in the store."""

    def schedule(self) -> None:
        """Have the readers prefetch for a pass over all the blocks that only calls `add_to`."""

    def add_to(self, block: int, margins: Array, at_hand: dict[int, Tile]) -> None:
        """Add the trees, in order, to the block's `margins`, of shape (outputs, rows).

        `at_hand` has the block's binned tiles that are already loaded, by group.
        """


@contextmanager
def finished_trees(
    trees: Sequence[Tree], outputs: int, data: TrainingSet, tiles: BinnedTiles
) -> Iterator[FinishedTrees]:
    """Lay `trees` out for the bins, or for the values if some threshold lies inside a bin.

    Both ways give the same margins. The bins are several times as quick, and less to read.
    """
    has_bins = not isinstance(tiles, RoundBins) or tiles.has_bins
    if has_bins and splits_on_edges(trees, data, tiles.groups):
        yield TreesOnBins(trees, outputs, data, tiles)
        return
    with trees_on_values(trees, outputs, data, data.features) as on_values:
        yield on_values


@contextmanager
def trees_on_values(
    trees: Sequence[Tree], outputs: int, data: TrainingSet, features: Sequence[Feature]
) -> Iterator[FinishedTrees]:
    """Lay out `trees`, which split on `features`, for the values in the sorted tiles."""
    with DenseBlocks(data.store, features, data.meter, data.prefetch_bytes) as dense:
        yield _TreesOnValues(Predictor(trees, outputs), dense)


def add_to_all_rows(
    trees: FinishedTrees, data: TrainingSet, gradients: Gradients, task: Task
) -> None:
    """Add the trees to every row's margins, in a pass over the columns that they split on."""

    def add(block: int) -> None:
        margins = gradients.margins(block)
        trees.add_to(block, margins, {})
        gradients.keep(block, margins)
        task.advance(data.store.block_rows[block])

    trees.schedule()
    data.pool.map(add, data.store.blocks)


def window_bytes(block_size: int, rows: int, features: int) -> int:
    """Return what a thread of `TreesOnBins` takes to unpack blocks of up to `rows` rows."""
    padded_rows = ceil_div(rows, STRIP_ROWS) * STRIP_ROWS
    return min(_WINDOW_COLUMNS * max(block_size, STRIP_ROWS), 4 * features * padded_rows)


class _TreesOnValues(NamedTuple):
    predictor: Predictor
    dense: DenseBlocks

    def schedule(self) -> None:
        self.dense.schedule(self.predictor.features)

    def add_to(self, block: int, margins: Array, at_hand: dict[int, Tile]) -> None:
        self.predictor.add_to(margins, self.dense.windows(block, self.predictor.features))


class TreesOnBins:
    """`FinishedTrees` whose thresholds are all edges of the bins."""

    def __init__(
        self, trees: Sequence[Tree], outputs: int, data: TrainingSet, tiles: BinnedTiles
    ) -> None:
        self._tiles = tiles
        self._store = data.store
        self._batches = [
            lay_out(trees[run.start : run.stop], np.array(run) % outputs, data, tiles.groups)
            for run in _batch_ranges(trees)
        ]
        self._is_split_on = np.zeros(len(data.features), bool)
        for batch in self._batches:
            self._is_split_on[batch.features] = True
        self._groups = sorted({group for batch in self._batches for group in batch.sources})

    def schedule(self) -> None:
        keys = [(block, group) for block in self._store.blocks for group in self._groups]
        self._tiles.schedule(keys, self._is_split_on)

    def add_to(self, block: int, margins: Array, at_hand: dict[int, Tile]) -> None:
        if not at_hand and len(self._groups) <= FEATURE_BATCH_GROUPS:
            at_hand = {group: self._tiles.get((block, group)) for group in self._groups}
        strips = ceil_div(margins.shape[1], STRIP_ROWS)
        for batch in self._batches:
            # A leaf reads the first column, so there is one even if no tree has a split.
            columns = max(1, len(batch.features))
            strip_bytes = columns * STRIP_ROWS * batch.code_type.itemsize
            window = max(1, _WINDOW_COLUMNS * self._store.manifest.block_size // strip_bytes)
            for first in range(0, strips, window):
                shape = (min(window, strips - first), columns, STRIP_ROWS)
                codes = np.empty(shape, batch.code_type)
                codes[-1] = 0  # It may go past the last row.
                first_row = first * STRIP_ROWS
                for group, sources in batch.sources.items():
                    tile = at_hand.get(group) or self._tiles.get((block, group))
                    for lookup, fields, targets in sources:
                        kernels.copy_bins(lookup.read(tile), fields, targets, first_row, codes)
                kernels.add_binned_tree_values(batch.flat, codes, first_row, margins)
                del codes  # Freed before the next window is made.


def _batch_ranges(trees: Sequence[Tree]) -> Iterator[range]:
    """Cut the trees into runs of up to `_BATCH_FEATURES` features, or else of one tree."""
    start = 0
    features: set[int] = set()
    for index, tree in enumerate(trees):
        own = set(tree.nodes["feature"][tree.splits].tolist())
        if index > start and len(features | own) > _BATCH_FEATURES:
            yield range(start, index)
            start = index
            features = set()
        features |= own
    if trees:
        yield range(start, len(trees))
