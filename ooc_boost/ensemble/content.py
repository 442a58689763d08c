"""What a model is made of, and a checksum of its meaning that survives any way of writing JSON."""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ooc_storage.arrays import Array

from ..features.base import Feature
from ..objectives.base import Objective
from .labels import LabelSpec
from .tree import NO_CHILD, Tree

FORMAT_VERSION = 2
ATTRIBUTE = "ooc_boost"
# XGBoost refuses the brackets in a name, and its parser does not decode control characters.
_REFUSED = re.compile(r"[\[\]<\x00-\x1f]")


class ModelContent(NamedTuple):
    features: Sequence[Feature]
    label: LabelSpec
    objective: Objective
    base_score: Array
    trees: list[Tree]
    params: Mapping[str, Any] | None  # Those that carry on in further training; None if unknown.
    list_lengths: Mapping[str, int]  # Of the list columns whose elements are features.


def with_intercepts_in_leaves(content: ModelContent) -> ModelContent:
    """The same predictions from a `base_score` of one number, which every XGBoost reads.

    A softmax has an intercept for each class. Each is added to the leaves of that class's first
    tree, which is the first addition that a prediction makes anyway.
    """
    if has_one_intercept(content) or not content.trees:
        return content
    trees = list(content.trees)
    for output, intercept in enumerate(content.base_score):
        trees[output] = trees[output].shifted(intercept)
    return content._replace(base_score=np.zeros_like(content.base_score), trees=trees)


def has_one_intercept(content: ModelContent) -> bool:
    return bool((content.base_score == content.base_score[0]).all())


def xgboost_names(features: Sequence[Feature]) -> list[str]:
    """The features' names, with what XGBoost refuses percent-encoded."""
    taken = {feature.name for feature in features}
    names = []
    for feature in features:
        name = _REFUSED.sub(lambda match: f"%{ord(match[0]):02X}", feature.name)
        while name != feature.name and name in taken:
            name += "_"
        taken.add(name)
        names.append(name)
    return names


def own_entry(content: ModelContent) -> dict[str, Any]:
    """What XGBoost has no place for."""
    return _format_1_entry(content) | {
        "format_version": FORMAT_VERSION,
        "params": content.params,
        "list_lengths": content.list_lengths,
    }


def fingerprint(content: ModelContent) -> str:
    """Identifies a model in a checkpoint, and so must be the same in every release."""
    return checksum(content, _format_1_entry(content))


def _format_1_entry(content: ModelContent) -> dict[str, Any]:
    label = content.label
    return {
        "format_version": 1,
        "features": [{"name": f.name, "kind": f.kind, "text": f.is_text} for f in content.features],
        "label": {"name": label.name, "kind": label.kind, "classes": label.classes},
        "weight": label.weight,
        "base_margin": label.base_margin,
        "group": label.group,
        "trees": len(content.trees),
    }


def checksum(content: ModelContent, entry: dict[str, Any]) -> str:
    objective = content.objective
    categories = [feature.categories.to_pylist() for feature in content.features]
    settings = [getattr(objective.settings, name) for name in objective.setting_names]
    numbers = np.append(content.base_score, np.array(settings, np.float32)) + np.float32(0)
    facts = [entry, categories, objective.name, numbers.tolist()]
    digest = hashlib.sha256(json.dumps(facts, sort_keys=True).encode())
    for tree in content.trees:
        for array in _meaning(tree):
            digest.update(len(array).to_bytes(4, "little") + array.tobytes())
    return digest.hexdigest()[:16]


def _meaning(tree: Tree) -> list[Array]:
    nodes = tree.nodes
    listed = sorted(tree.categories)
    is_leaf = nodes["left"] == NO_CHILD
    conditions = np.where(is_leaf, nodes["value"], nodes["threshold"])
    whole = [nodes["left"], nodes["feature"], nodes["default_left"], np.array(listed)]
    floats = [conditions, nodes["weight"], nodes["gain"], nodes["cover"]]
    return [
        *(array.astype("<i4") for array in (*whole, *map(tree.categories.__getitem__, listed))),
        *((array + np.float32(0)).astype("<f4") for array in floats),
    ]
