"""A finished tree, with thresholds in the features' own units."""

from typing import NamedTuple

import numpy as np

from ooc_storage.arrays import FLOAT32_MAX, Array

ARRAY_OVERHEAD_BYTES = 256  # What Python takes for a NumPy array, beside its data.

NO_CHILD = -1  # A leaf's `left`.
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
    """One tree, as an array of `NODE` records with the root first."""

    nodes: Array
    categories: dict[int, Array]  # For each categorical split, the rising codes that go right.

    @property
    def nbytes(self) -> int:
        """The tree's size in memory, including Python's overhead for each array."""
        arrays = (self.nodes, *self.categories.values())
        return sum(array.nbytes + ARRAY_OVERHEAD_BYTES for array in arrays)

    @property
    def splits(self) -> Array:
        """The numbers of the nodes that are not leaves."""
        return np.flatnonzero(self.nodes["left"] != NO_CHILD)

    def levels(self) -> list[Array]:
        """Return the numbers of the nodes that the root leads to, in one array for each depth.

        Raises `ValueError` if the links form a cycle or are negative, as in a damaged file.
        """
        left = self.nodes["left"]
        levels = [np.zeros(1, np.intp)]
        reached = 1
        while True:
            left_children = left[levels[-1]]
            left_children = left_children[left_children != NO_CHILD]
            if not len(left_children):
                return levels
            children = (left_children[:, None] + np.arange(2)).ravel()
            levels.append(children)
            reached += len(children)
            if left_children.min() < 1 or reached > len(left):
                raise ValueError("a tree's children are not in order")

    def depth(self) -> int:
        """Return the number of splits on the longest path from the root to a leaf."""
        return len(self.levels()) - 1

    def renumber_features(self, new_numbers: Array) -> None:
        """Replace each split's feature `f` by `new_numbers[f]`, in place."""
        features = self.nodes["feature"]
        features[self.splits] = new_numbers[features[self.splits]]

    def send_missing_to_heavier_child(self, features: Array) -> None:
        """In place, point the default direction of the splits on `features` to the larger cover."""
        splits = self.splits[np.isin(self.nodes["feature"][self.splits], features)]
        left = self.nodes["left"][splits]
        covers = self.nodes["cover"]
        self.nodes["default_left"][splits] = covers[left] > covers[left + 1]

    def shifted(self, amount: np.float32) -> "Tree":
        """Return a copy with `amount` added to every leaf's value."""
        nodes = self.nodes.copy()
        nodes["value"][nodes["left"] == NO_CHILD] += amount
        return Tree(nodes, self.categories)

    def tidied(self) -> "Tree":
        """Return a copy of a tree that XGBoost grew, in the form that ooc-boost's own trees have.

        Deleted nodes are dropped and the rest are numbered level by level. Placeholders in unused
        fields become 0, and infinite thresholds become finite.
        """
        order = np.concatenate(self.levels())
        numbers = np.full(len(self.nodes) + 1, NO_CHILD)  # The last entry maps NO_CHILD.
        numbers[order] = np.arange(len(order))
        nodes = self.nodes[order]
        nodes["left"] = numbers[nodes["left"]]
        is_leaf = nodes["left"] == NO_CHILD
        for field in ("feature", "default_left", "gain"):
            nodes[field][is_leaf] = 0
        categories = {}
        for old_number, codes in self.categories.items():
            node = int(numbers[old_number])
            if node >= 0 and not is_leaf[node]:
                categories[node] = codes
        nodes["threshold"] = nodes["threshold"].clip(-FLOAT32_MAX, FLOAT32_MAX)
        nodes["threshold"][list(categories)] = 0
        return Tree(nodes, categories)
