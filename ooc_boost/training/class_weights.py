"""The parameter `class_weight`, as a factor for each of the model's classes."""

from dataclasses import replace

import numpy as np

from ooc_storage import BlockStore, LabelKind, ReadMeter
from ooc_storage.arrays import Array
from ooc_storage.errors import ParameterError, listing

from ..objectives.base import exact_total
from .config import Learning

_TRUTH_VALUES = {"true": "1", "false": "0"}


def with_class_weights(learning: Learning, store: BlockStore) -> Learning:
    """Return `learning` with an objective that weighs the classes of the training `store`."""
    asked = learning.params.class_weight
    if asked is None:
        return learning
    _check(learning, store)
    weights = (
        _by_position(asked, learning) if isinstance(asked, dict) else _balanced(learning, store)
    )
    objective = replace(learning.objective, class_weights=tuple(weights.tolist()))
    return learning._replace(objective=objective, loss=objective)


def _check(learning: Learning, store: BlockStore) -> None:
    objective = learning.objective
    if learning.loss is not objective:
        raise ParameterError("class_weight does not act on obj, which does the weighting.")
    if objective.settings.scale_pos_weight != 1:
        raise ParameterError("class_weight and scale_pos_weight do the same. Give only one.")
    has_classes = bool(learning.label.classes) or store.manifest.label.whole
    if not (objective.is_classifier and has_classes and objective.label_count == 1):
        raise ParameterError(
            f"class_weight needs one label of classes, and {objective.name} has none in "
            f"{learning.label.name!r}. Use a weight column."
        )


def _balanced(learning: Learning, store: BlockStore) -> Array:
    """Return the factors that give each class the same weight, and leave the total as it is."""
    parts = store.targets(ReadMeter())
    count = learning.objective.class_count

    def class_totals(block: int) -> Array:
        targets = store.unpack_targets(parts.read((block, 0)), learning.label.classes)
        return np.bincount(targets.labels.astype(np.intp), targets.weights, count)

    totals = exact_total(map(class_totals, store.blocks))
    is_present = totals > 0
    share = totals.sum() / np.count_nonzero(is_present)
    return np.divide(share, totals, out=np.ones(count), where=is_present)


def _by_position(asked: dict[str, float], learning: Learning) -> Array:
    """Return the factors of the classes that are named, and 1 for the others."""
    label = learning.label
    classes = label.class_values(learning.objective).to_pylist()
    weights = np.ones(len(classes))
    for name, weight in asked.items():
        try:
            if label.kind is LabelKind.TEXT:
                position = classes.index(name)
            else:
                position = classes.index(float(_TRUTH_VALUES.get(name.lower(), name)))
        except ValueError:
            raise ParameterError(
                f"class_weight names {name!r}, but the classes are {listing(classes)}."
            ) from None
        weights[position] = weight
    return weights
