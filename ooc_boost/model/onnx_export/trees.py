"""A model's trees as ONNX's TreeEnsemble operator, which numbers splits and leaves apart."""

from collections.abc import Sequence

import numpy as np

from ooc_storage.arrays import Array, offsets_of

from ...ensemble.tree import NO_CHILD, NODE, Tree
from .graph import Graph

# The operator's tests. A row goes to the "true" child if it passes.
_IS_BELOW = 1
_IS_MEMBER = 6


def add_trees(graph: Graph, matrix: str, trees: Sequence[Tree], outputs: int) -> str:
    """Return the sums of the trees' leaves, as float64 of shape (rows, outputs).

    `matrix` is float64 of shape (rows, features).
    """
    trees = [_with_a_split(tree) for tree in trees or [Tree(_leaf(), {})]]
    nodes = np.concatenate([tree.nodes for tree in trees])
    sizes = [len(tree.nodes) for tree in trees]
    roots = offsets_of(sizes)[:-1]
    is_leaf = nodes["left"] == NO_CHILD
    numbers = np.where(is_leaf, np.cumsum(is_leaf), np.cumsum(~is_leaf)) - 1

    sets = {
        root + node: codes
        for root, tree in zip(roots.tolist(), trees, strict=True)
        for node, codes in sorted(tree.categories.items())
    }
    splits = np.flatnonzero(~is_leaf)
    is_categorical = np.isin(splits, list(sets))
    left = (nodes["left"] + np.repeat(roots, sizes))[splits]
    # A value below the threshold goes left, but a member of the set goes right.
    passing = left + is_categorical
    failing = left + ~is_categorical
    members = [np.append(codes, np.nan) for codes in sets.values()]  # NaN ends each set.
    of_sets = {"membership_values": np.concatenate(members)} if members else {}
    output_of_node = np.repeat(np.arange(len(trees)) % outputs, sizes)
    return graph.apply(
        "TreeEnsemble",
        matrix,
        n_targets=outputs,
        tree_roots=numbers[roots].tolist(),
        nodes_featureids=nodes["feature"][splits].tolist(),
        nodes_modes=np.where(is_categorical, _IS_MEMBER, _IS_BELOW).astype(np.uint8),
        nodes_splits=nodes["threshold"][splits].astype(np.float64),
        nodes_missing_value_tracks_true=_flags(nodes["default_left"][splits] != is_categorical),
        nodes_truenodeids=numbers[passing].tolist(),
        nodes_trueleafs=_flags(is_leaf[passing]),
        nodes_falsenodeids=numbers[failing].tolist(),
        nodes_falseleafs=_flags(is_leaf[failing]),
        leaf_targetids=output_of_node[is_leaf].tolist(),
        leaf_weights=nodes["value"][is_leaf].astype(np.float64),
        **of_sets,  # type: ignore[arg-type]
    )


def _flags(mask: Array) -> list[int]:
    return list(mask.astype(int).tolist())


def _leaf() -> Array:
    nodes = np.zeros(1, NODE)
    nodes["left"] = NO_CHILD
    return nodes


def _with_a_split(tree: Tree) -> Tree:
    """Return the tree, or for a lone leaf a split into two such leaves. A root must be a split."""
    if len(tree.nodes) > 1:
        return tree
    nodes = tree.nodes.repeat(3)
    nodes["left"][0] = 1
    return Tree(nodes, {})
