"""A checksum of what a model means, which thus survives another program's way of writing JSON."""

import hashlib
import json
from collections.abc import Iterable
from typing import Any

import numpy as np

from ooc_storage.arrays import Array

from .tree import NO_CHILD, Tree


def model_checksum(facts: Any, trees: Iterable[Tree]) -> str:
    digest = hashlib.sha256(json.dumps(facts, sort_keys=True).encode())
    for tree in trees:
        for array in _meaning(tree):
            digest.update(len(array).to_bytes(4, "little") + array.tobytes())
    return digest.hexdigest()[:16]


def _meaning(tree: Tree) -> list[Array]:
    nodes, listed = tree.nodes, sorted(tree.categories)
    is_leaf = nodes["left"] == NO_CHILD
    conditions = np.where(is_leaf, nodes["value"], nodes["threshold"])
    whole = [nodes["left"], nodes["feature"], nodes["default_left"], np.array(listed)]
    floats = [conditions, nodes["weight"], nodes["gain"], nodes["cover"]]
    return [
        *(array.astype("<i4") for array in (*whole, *map(tree.categories.__getitem__, listed))),
        *((array + np.float32(0)).astype("<f4") for array in floats),
    ]
