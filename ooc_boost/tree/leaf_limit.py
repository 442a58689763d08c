"""Which splits a tree of at most `max_leaves` leaves makes."""

from collections.abc import Iterator
from heapq import heappop, heappush
from itertools import count, islice

import numpy as np

from ooc_storage.arrays import Array

from ..ensemble.tree import NO_CHILD
from ..params import Params
from .forest import Forest

# Python's objects for a node: its gain, its child's number, and its entry in the heap.
LEAF_LIMIT_NODE_BYTES = 160


class LeafLimit:
    """Chooses the splits under `max_leaves`, for trees that grow level by level.

    It replays growth one split at a time, over the nodes that have been searched so far. Deeper
    nodes can only push a split later in that order, so one that is left out stays out.
    """

    def __init__(self, forest: Forest, params: Params) -> None:
        self._forest = forest
        self._params = params
        self._gains: list[float] = []
        self._is_chosen = np.empty(0, bool)

    def admit(self, gains: Array) -> Array:
        """Return a mask of the newest level's nodes to split. `gains` is 0 where there is none."""
        self._gains += gains.tolist()
        self._is_chosen = np.zeros(len(self._gains), bool)
        left = self._forest.nodes["left"].tolist()
        max_splits = self._params.max_leaves - 1
        for root in range(self._forest.tree_count):
            chosen = list(islice(self._order(root, left), max_splits))
            self._is_chosen[chosen] = True
        return self._is_chosen[-len(gains) :]

    def displaced(self) -> Array:
        """Return the nodes that were split, but that deeper splits have pushed past the limit."""
        return self._forest.splits_among(np.flatnonzero(~self._is_chosen))

    def _order(self, root: int, left: list[int]) -> Iterator[int]:
        """Yield a tree's splittable nodes in the order in which XGBoost would split them.

        That is by gain for `lossguide`, and otherwise, or on a tie, the oldest first.
        """
        is_by_gain = self._params.grow_policy == "lossguide"
        ages = count()
        waiting: list[tuple[float, int, int]] = []
        newest = [root]
        while True:
            for node in newest:
                gain = self._gains[node]
                if gain:
                    priority = -gain if is_by_gain else 0.0
                    heappush(waiting, (priority, next(ages), node))
            if not waiting:
                return
            _, _, node = heappop(waiting)
            yield node
            newest = [] if left[node] == NO_CHILD else [left[node], left[node] + 1]
