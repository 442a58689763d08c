"""A finished tree, with thresholds in the features' own units."""

from typing import NamedTuple

import numpy as np

from ooc_storage.arrays import Array

NO_CHILD = -1
NODE = np.dtype(
    [
        ("left", "i4"),  # The right child comes next. Children follow their parent.
        ("feature", "i4"),
        ("threshold", "f4"),  # Smaller values go left.
        ("default_left", "?"),
        ("value", "f4"),  # What a leaf adds to the margin.
        ("weight", "f4"),  # The node's weight before shrinkage.
        ("gain", "f4"),
        ("cover", "f4"),  # The sum of hessians.
    ]
)


class Tree(NamedTuple):
    nodes: Array
    categories: dict[int, Array]  # For each categorical split, the rising codes that go right.

    @property
    def nbytes(self) -> int:
        """With Python's overhead for each array."""
        return sum(array.nbytes + 256 for array in (self.nodes, *self.categories.values()))

    def depth(self) -> int:
        left = self.nodes["left"]
        level, depth = np.zeros(1, np.intp), 0
        while len(children := left[level][left[level] != NO_CHILD]):
            level, depth = np.concatenate([children, children + 1]), depth + 1
        return depth
