"""Which splits a tree of at most `max_leaves` leaves makes."""

from collections.abc import Iterator
from heapq import heappop, heappush
from itertools import count, islice

import numpy as np

from ooc_storage.arrays import Array

from ..ensemble.tree import NO_CHILD
from ..params import Params
from .forest import Forest


class LeafLimit:
    """Replays growth one split at a time, over the nodes that have been searched so far.

    Deeper nodes can only push a split later in that order, so one that is left out stays out.
    """

    def __init__(self, forest: Forest, params: Params) -> None:
        self._forest = forest
        self._params = params
        self._gains: list[float] = []
        self._is_chosen = np.empty(0, bool)

    def admit(self, gains: Array) -> Array:
        """Which of the newest nodes to split, given their gains: zero where there is no split."""
        self._gains += gains.tolist()
        self._is_chosen = np.zeros(len(self._gains), bool)
        left = self._forest.nodes["left"].tolist()
        for root in range(self._forest.tree_count):
            self._is_chosen[[*islice(self._order(root, left), self._params.max_leaves - 1)]] = True
        return self._is_chosen[-len(gains) :]

    def displaced(self) -> Array:
        """The splits that were made, and are no longer among the chosen."""
        return self._forest.splits_among(np.flatnonzero(~self._is_chosen))

    def _order(self, root: int, left: list[int]) -> Iterator[int]:
        """As in XGBoost: by gain for `lossguide`, and otherwise or on a tie the oldest first."""
        is_by_gain = self._params.grow_policy == "lossguide"
        ages = count()
        waiting: list[tuple[float, int, int]] = []
        newest = [root]
        while True:
            for node in newest:
                if gain := self._gains[node]:
                    heappush(waiting, (-gain * is_by_gain, next(ages), node))
            if not waiting:
                return
            yield (node := heappop(waiting)[-1])
            newest = [] if left[node] == NO_CHILD else [left[node], left[node] + 1]
