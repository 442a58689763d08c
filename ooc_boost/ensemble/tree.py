"""A finished tree, with thresholds in the features' own units."""

from typing import NamedTuple

import numpy as np

from ooc_storage.arrays import FLOAT32_MAX, Array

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

    @property
    def splits(self) -> Array:
        return np.flatnonzero(self.nodes["left"] != NO_CHILD)

    def levels(self) -> list[Array]:
        """The nodes that the root leads to, by depth."""
        left = self.nodes["left"]
        levels = [np.zeros(1, np.intp)]
        count = 1
        while len(children := left[levels[-1]][left[levels[-1]] != NO_CHILD]):
            levels.append((children[:, None] + np.arange(2)).ravel())
            if children.min() < 1 or (count := count + len(levels[-1])) > len(left):
                raise ValueError("a tree's children are not in order")
        return levels

    def depth(self) -> int:
        return len(self.levels()) - 1

    def shifted(self, amount: np.float32) -> "Tree":
        """A copy with `amount` added to every leaf."""
        nodes = self.nodes.copy()
        nodes["value"][nodes["left"] == NO_CHILD] += amount
        return Tree(nodes, self.categories)

    def tidied(self) -> "Tree":
        """One of XGBoost's, without its deleted nodes, placeholders and infinite thresholds."""
        order = np.concatenate(self.levels())
        numbers = np.full(len(self.nodes) + 1, NO_CHILD)  # The last entry maps NO_CHILD.
        numbers[order] = np.arange(len(order))
        nodes = self.nodes[order]
        nodes["left"] = numbers[nodes["left"]]
        is_leaf = nodes["left"] == NO_CHILD
        for field in ("feature", "default_left", "gain"):
            nodes[field][is_leaf] = 0
        sets = {int(numbers[node]): codes for node, codes in self.categories.items()}
        sets = {node: codes for node, codes in sets.items() if node >= 0 and not is_leaf[node]}
        nodes["threshold"] = nodes["threshold"].clip(-FLOAT32_MAX, FLOAT32_MAX)
        nodes["threshold"][list(sets)] = 0
        return Tree(nodes, sets)
