"""From the sums that a pass has built to each node's best split.

The sums become histograms, get their siblings, and are searched, a few nodes at a time. Those stay
in the processor's cache from the first step to the last.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from ooc_storage.arrays import Array, ceil_div, even_ranges
from ooc_storage.runtime.thread_pool import ThreadPool

from ...binning.binned import GroupBins
from ...binning.cuts import Cuts
from ...features.training_set import TrainingSet
from ...kernels.histogram import add_siblings
from ...kernels.splits import Best, Scoring
from ...params import Params
from ..forest import Level
from ..splitter import BIN_BYTES, part_of, search_bins

# The bounds of the sums that are taken together. Smaller slices would spend their time in Python.
_SMALLEST_SLICE_BYTES = 1 << 19
_LARGEST_SLICE_BYTES = 1 << 22
_SLICE_COPIES = 3  # A slice is held as histograms, and then with its siblings, at twice that size.
# The pass has freed each thread's packed sums, which were half the size of the sums. The copies of
# a larger slice fit there. Those of the smallest slice are reserved apart.
_FEWEST_SLICES = 2 * _SLICE_COPIES
SLICE_BYTES = _SLICE_COPIES * _SMALLEST_SLICE_BYTES


class Siblings(NamedTuple):
    """What gives the sibling of each node that was built, by subtraction."""

    sides: Array  # 0 where the built node is the left child, and 1 where it is the right.
    parents: Array  # The histograms of the level above.
    parent_rows: Array  # The index in `parents` of each node's parent.


class Built(NamedTuple):
    """One group's sums for consecutive open nodes, or with `siblings` for one of each pair."""

    bins: GroupBins
    first_node: int  # The position in the level at which those nodes start.
    sums: Array  # (built nodes, codes, 2)
    siblings: Siblings | None = None


class LevelScan:
    """Searches one level's histograms.

    Attributes:
        totals: Each open node's fixed-point sums, of shape (nodes, 2), once it has been searched.
    """

    def __init__(self, data: TrainingSet, params: Params, level: Level) -> None:
        self._data = data
        self._params = params
        self._level = level
        self.totals = np.zeros((len(level.nodes), 2), np.int64)

    def search(
        self, built: Built, kept: Array | None, scoring: Scoring, best: Best, pool: ThreadPool
    ) -> None:
        """Update `best`, and write the histograms to any `kept`. Both cover the whole level."""
        count = len(built.sums)
        size = count * built.bins.histogram_bins * BIN_BYTES
        slice_bytes = min(max(size // _FEWEST_SLICES, _SMALLEST_SLICE_BYTES), _LARGEST_SLICE_BYTES)
        slices = even_ranges(count, min(count, ceil_div(size, slice_bytes)))
        pool.map(partial(self._search_slice, built, kept, scoring, best), slices)

    def _search_slice(
        self,
        built: Built,
        kept: Array | None,
        scoring: Scoring,
        best: Best,
        span: range,
    ) -> None:
        bins = built.bins
        own = slice(span.start, span.stop)
        width = 1 if built.siblings is None else 2
        nodes = slice(built.first_node + width * span.start, built.first_node + width * span.stop)
        histograms = bins.by_bin(built.sums[own])
        if built.siblings is not None:
            sides, parents, parent_rows = built.siblings
            shape = (2 * len(span), *histograms.shape[1:])
            both = np.empty(shape, np.int64) if kept is None else kept[nodes]
            add_siblings(
                _flat(histograms), sides[own], _flat(parents), parent_rows[own], _flat(both)
            )
            histograms = both
        elif kept is not None:
            kept[nodes] = histograms
        search_bins(
            histograms=histograms,
            features=bins.features,
            cuts=Cuts(bins.edges, bins.starts),
            allowed=self._level.allowed(nodes, bins.features),
            data=self._data,
            params=self._params,
            scoring=scoring,
            best=part_of(best, nodes),
            totals=self.totals[nodes],
        )


def _flat(histograms: Array) -> Array:
    return histograms.reshape(len(histograms), -1)
