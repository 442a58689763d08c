"""The trees of one round while they grow. They share their passes, and so their node numbers."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ooc_storage.arrays import FLOAT32_MAX, Array

from ..ensemble.tree import NO_CHILD, NODE, Tree
from ..kernels.splits import Best

_NO_TREE = -1  # Marks the nodes below an undone split.


# A node's record in a `Forest`, with its tree, its parent, its two sums and its two bounds.
FOREST_NODE_BYTES = NODE.itemsize + 6 * 8


class ForestSize(NamedTuple):
    """How many nodes a round's trees have while a level is searched."""

    open_nodes: int
    nodes: int  # On all levels, with the children that the open nodes may get.

    def covering(self, other: "ForestSize") -> "ForestSize":
        """Return the least size that is at least as large as both, in each count."""
        return ForestSize(max(self.open_nodes, other.open_nodes), max(self.nodes, other.nodes))


class Level(NamedTuple):
    """The open nodes at one depth, which are searched for splits together.

    Attributes:
        depth: 0 for the roots.
        nodes: Their numbers in the forest. They are ordered by tree, and below the roots they are
            sibling pairs.
        tree_masks: The features that each tree may use at this level, of shape (trees, features).
        feature_masks: Sets of allowed features, of shape (masks, features). Nodes may share one.
        mask_of_node: Each node's index into `feature_masks`.
        weight_bounds: Each node's lowest and highest allowed weight, of shape (nodes, 2).
    """

    depth: int
    nodes: Array
    tree_masks: Array
    feature_masks: Array
    mask_of_node: Array
    weight_bounds: Array

    @property
    def used_features(self) -> Array:
        """A mask of the features that the level may split on, of shape (features,)."""
        return np.asarray(self.feature_masks.any(axis=0))

    def allowed(self, positions: slice, features: Array) -> Array:
        """Return whether each of `nodes[positions]` may use each of `features`, as a 2-D mask."""
        return self.feature_masks[self.mask_of_node[positions, None], features]


class Forest:
    """One round's trees, in shared arrays. Nodes are numbered level by level, the roots first.

    Attributes:
        nodes: A `NODE` record for each node. A right child comes straight after the left one.
        tree_of: Each node's tree.
        parent_of: Each node's parent, or -1 for a root.
        sums: Each node's sums of gradients and of hessians, of shape (nodes, 2).
        weight_bounds: Each node's lowest and highest weight under the monotone constraints, of
            shape (nodes, 2).
        categories: For each categorical split, the sorted codes that go right.
    """

    def __init__(self, trees: int) -> None:
        self.tree_count = trees
        self.nodes = _leaves(trees)
        self.tree_of = np.arange(trees)
        self.parent_of = np.full(trees, -1)
        self.sums = np.zeros((trees, 2))
        self.weight_bounds = np.tile([-np.inf, np.inf], (trees, 1))
        self.categories: dict[int, Array] = {}
        self._split_by_level: list[Array] = []

    def split(self, parents: Array, best: Best) -> Array:
        """Split each of `parents` by its entry in `best`. Return the children, in sibling pairs."""
        splits = best.splits
        first = len(self.nodes)
        self._split_by_level.append(parents)
        self.nodes["left"][parents] = first + 2 * np.arange(len(parents))
        self.nodes["gain"][parents] = np.minimum(splits["gain"], FLOAT32_MAX)
        for field in ("feature", "threshold", "default_left"):
            self.nodes[field][parents] = splits[field]
        counts = splits["category_count"]
        for at in counts.nonzero()[0].tolist():
            self.categories[parents.item(at)] = np.sort(best.categories[at, : counts.item(at)])
        sums = np.column_stack([splits[f] for f in ("left_g", "left_h", "right_g", "right_h")])
        # Not by `np.concatenate`, which takes long to compare the fields of records.
        above = self.nodes
        self.nodes = _leaves(first + 2 * len(parents))
        self.nodes[:first] = above
        self.tree_of = np.concatenate([self.tree_of, self.tree_of[parents].repeat(2)])
        self.parent_of = np.concatenate([self.parent_of, parents.repeat(2)])
        self.sums = np.concatenate([self.sums, sums.reshape(-1, 2)])
        inherited = self.weight_bounds[parents].repeat(2, axis=0)
        self.weight_bounds = np.concatenate([self.weight_bounds, inherited])
        return np.arange(first, len(self.nodes))

    def splits_among(self, nodes: Array) -> Array:
        """Return those of `nodes` that have children."""
        return nodes[self.nodes["left"][nodes] != NO_CHILD]

    def splits_by_level(self) -> list[Array]:
        """Return the nodes that have children, in one array for each depth."""
        return [*map(self.splits_among, self._split_by_level)]

    def undo(self, parents: Array) -> None:
        """Make leaves of `parents`, which must include every split below them."""
        left = self.nodes["left"][parents]
        self.tree_of[left] = self.tree_of[left + 1] = _NO_TREE
        self.nodes[parents] = _leaves(len(parents))
        for node in parents.tolist():
            self.categories.pop(node, None)

    def prune(self, min_gain: float) -> None:
        """From the bottom up, undo each split into two leaves that gains less than `min_gain`."""
        left = self.nodes["left"]
        for parents in reversed(self.splits_by_level()):
            children = left[parents]
            has_two_leaves = (left[children] == NO_CHILD) & (left[children + 1] == NO_CHILD)
            gains_too_little = self.nodes["gain"][parents] < min_gain
            self.undo(parents[has_two_leaves & gains_too_little])

    def owners(self) -> Array:
        """Return, for each node, the node whose value its rows get.

        That is the node itself, unless it is below an undone split. Its rows then belong to the
        leaf that replaced the split.
        """
        leaves = np.arange(len(self.nodes))
        while (is_gone := self.tree_of[leaves] == _NO_TREE).any():
            leaves[is_gone] = self.parent_of[leaves[is_gone]]
        return leaves

    def members(self, tree: int) -> Array:
        """Return the forest's numbers for the nodes of one tree, in rising order."""
        return np.flatnonzero(self.tree_of == tree)

    def tree_spans(self, nodes: Array) -> list[slice]:
        """Return each tree's slice of `nodes`, which must be ordered by tree."""
        bounds = self.tree_of[nodes].searchsorted(np.arange(self.tree_count + 1)).tolist()
        return [slice(start, end) for start, end in pairwise(bounds)]

    def trees(self) -> list[Tree]:
        """Return the trees as they stand, each with its nodes renumbered from 0."""
        own_number = np.full(len(self.nodes) + 1, NO_CHILD)  # The last entry maps NO_CHILD.
        trees = []
        for tree in range(self.tree_count):
            members = self.members(tree)
            own_number[members] = np.arange(len(members))
            nodes = self.nodes[members]
            nodes["left"] = own_number[nodes["left"]]
            trees.append(Tree(nodes, {}))
        for node, codes in self.categories.items():
            trees[self.tree_of[node]].categories[int(own_number[node])] = codes
        return trees


def _leaves(count: int) -> Array:
    nodes = np.zeros(count, NODE)
    nodes["left"] = NO_CHILD
    return nodes
