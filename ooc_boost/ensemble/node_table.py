"""A model's nodes as a table, with a row for each."""

import numpy as np
import pyarrow as pa

from ooc_storage.arrays import Array, offsets_of
from ooc_storage.text import text_array

from .content import ModelContent
from .tree import NO_CHILD, NODE


def node_table(content: ModelContent) -> pa.Table:
    """Return the table that `Model.trees_to_table` describes."""
    trees = content.trees
    features = content.features
    nodes = np.concatenate([np.empty(0, NODE), *(tree.nodes for tree in trees)])
    sizes = np.array([len(tree.nodes) for tree in trees], np.int64)
    roots = offsets_of(sizes)[:-1]
    tree_numbers = np.repeat(np.arange(len(trees)), sizes)

    depths = np.zeros(len(nodes), np.int32)
    categories: list[list[str] | None] = [None] * len(nodes)
    for root, tree in zip(roots.tolist(), trees, strict=True):
        for depth, level in enumerate(tree.levels()):
            depths[root + level] = depth
        for node, codes in tree.categories.items():
            known = features[tree.nodes["feature"][node]].categories
            categories[root + node] = known.take(codes).to_pylist()

    is_leaf = nodes["left"] == NO_CHILD
    is_categorical = np.array([own is not None for own in categories], bool)
    rounds, outputs = np.divmod(tree_numbers, content.objective.outputs)

    def of_splits(values: Array) -> pa.Array:
        return pa.array(values, mask=is_leaf)

    names = text_array([feature.name for feature in features]).cast(pa.string())
    return pa.table(
        {
            "tree": tree_numbers,
            "round": rounds,
            "output": outputs,
            "node": np.arange(len(nodes)) - roots[tree_numbers],
            "depth": depths,
            "feature": names.take(of_splits(nodes["feature"])),
            "threshold": pa.array(nodes["threshold"], mask=is_leaf | is_categorical),
            "categories": pa.array(categories, pa.list_(pa.string())),
            "left": of_splits(nodes["left"]),
            "right": of_splits(nodes["left"] + 1),
            "missing": of_splits(nodes["left"] + ~nodes["default_left"]),
            "gain": of_splits(nodes["gain"]),
            "cover": nodes["cover"],
            "value": pa.array(nodes["value"], mask=~is_leaf),
        }
    )
