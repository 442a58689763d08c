"""The parts of a model, and a checksum of them that does not depend on how JSON is formatted."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ooc_storage import label_names
from ooc_storage.arrays import Array

from ..encoders.entries import with_arrays_hashed
from ..encoders.registry import encoder_to_json
from ..features.base import Feature
from ..features.encoded import features_of
from ..objectives.base import Objective
from .labels import LabelSpec
from .tree import NO_CHILD, Tree

FORMAT_VERSION = 2
ATTRIBUTE = "ooc_boost"  # The attribute in XGBoost's model file that holds `own_entry`.
_CHECKSUM_HEX_DIGITS = 16
# XGBoost refuses the brackets in a name, and its parser does not decode control characters.
_REFUSED = re.compile(r"[\[\]<\x00-\x1f]")


class ModelContent(NamedTuple):
    """Everything that a trained model consists of."""

    columns: Sequence[Feature]  # What it reads of the user's data.
    label: LabelSpec
    objective: Objective
    base_score: Array  # float32, of shape (outputs,).
    trees: list[Tree]  # Round by round. Tree `i` adds to output `i % outputs`.
    params: Mapping[str, Any] | None  # Those that carry on in further training; None if unknown.
    list_lengths: Mapping[str, int]  # Of the list columns whose elements are features.

    @property
    def features(self) -> Sequence[Feature]:
        """What the trees split on, and XGBoost sees. Each use makes the list anew."""
        return features_of(self.columns)

    @property
    def output_names(self) -> list[str]:
        """What each output is for: a class, a quantile or a label."""
        objective = self.objective
        if objective.is_multiclass:
            return [str(name) for name in self.label.classes or range(objective.outputs)]
        if objective.sorts_predictions:
            return [str(objective.of_output(at).quantile) for at in range(objective.outputs)]
        return label_names(self.label.name) if objective.outputs > 1 else [self.label.name]


def with_intercepts_in_leaves(content: ModelContent) -> ModelContent:
    """Return an equivalent model whose `base_score` is one number, which every XGBoost reads.

    Each of several outputs has an intercept, which is added to the leaves of that output's first
    tree. That is the first addition that a prediction makes anyway. A model without trees is
    returned as it is.
    """
    if has_one_intercept(content) or not content.trees:
        return content
    trees = list(content.trees)
    objective = content.objective
    for output, intercept in enumerate(objective.start_margins(content.base_score)):
        trees[output] = trees[output].shifted(intercept)
    base_score = objective.as_base_score(np.zeros_like(content.base_score))
    return content._replace(base_score=base_score, trees=trees)


def has_one_intercept(content: ModelContent) -> bool:
    """Whether all the outputs have the same `base_score`."""
    return bool((content.base_score == content.base_score[0]).all())


def xgboost_names(features: Sequence[Feature]) -> list[str]:
    """Return the features' names, with the characters that XGBoost refuses percent-encoded.

    If an encoded name clashes with another name, underscores are appended until it is unique.
    """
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
    """Return the metadata that XGBoost's format has no place for, to be saved under `ATTRIBUTE`."""
    return _format_1_entry(content) | {
        "format_version": FORMAT_VERSION,
        "params": content.params,
        "list_lengths": content.list_lengths,
        **encoders_entry(content),
    }


def fingerprint(content: ModelContent) -> str:
    """Return the hash that identifies a model in a checkpoint. It must not vary by release."""
    return checksum(content, _format_1_entry(content) | encoders_entry(content))


def encoders_entry(content: ModelContent) -> dict[str, Any]:
    """Return the encoders by column. A model without any has no such entry."""
    entries = {c.name: encoder_to_json(c.encoder) for c in content.columns if c.encoder is not None}
    return {"encoders": entries} if entries else {}


def _format_1_entry(content: ModelContent) -> dict[str, Any]:
    """Return the metadata of format version 1. `fingerprint` hashes it, so it must not change."""
    label = content.label
    return {
        "format_version": 1,
        "features": [{"name": f.name, "kind": f.kind, "text": f.is_text} for f in content.columns],
        "label": {"name": label.name, "kind": label.kind, "classes": label.classes},
        "weight": label.weight,
        "base_margin": label.base_margin,
        "group": label.group,
        "trees": len(content.trees),
    }


def checksum(content: ModelContent, entry: dict[str, Any]) -> str:
    """Hash the metadata `entry` with the model's categories, objective, intercept and trees.

    The hash is of values and not of their text, so it still holds after XGBoost has loaded the
    model and saved it again.
    """
    objective = content.objective
    categories = [feature.categories.to_pylist() for feature in content.features]
    settings = [getattr(objective.settings, name) for name in objective.setting_names]
    words = [setting for setting in settings if isinstance(setting, str)]
    values = [setting for setting in settings if not isinstance(setting, str)]
    # Adding 0 turns -0.0 into 0.0.
    numbers = np.hstack([content.base_score, *values], dtype=np.float32) + np.float32(0)
    facts = [entry, categories, objective.name, numbers.tolist(), *words]
    digest = hashlib.sha256(with_arrays_hashed(facts).encode())
    for tree in content.trees:
        for array in _canonical_arrays(tree):
            digest.update(len(array).to_bytes(4, "little") + array.tobytes())
    return digest.hexdigest()[:_CHECKSUM_HEX_DIGITS]


def _canonical_arrays(tree: Tree) -> list[Array]:
    """Return a tree's values as little-endian int32 and float32 arrays, with -0.0 as 0.0."""
    nodes = tree.nodes
    category_nodes = sorted(tree.categories)
    is_leaf = nodes["left"] == NO_CHILD
    conditions = np.where(is_leaf, nodes["value"], nodes["threshold"])
    integers = [nodes["left"], nodes["feature"], nodes["default_left"], np.array(category_nodes)]
    integers += [tree.categories[node] for node in category_nodes]
    floats = [conditions, nodes["weight"], nodes["gain"], nodes["cover"]]
    return [
        *(array.astype("<i4") for array in integers),
        *((array + np.float32(0)).astype("<f4") for array in floats),
    ]
