"""A classifier's classes, and how they become a store's labels.

A store's numeric labels are float32. Classes that it cannot hold are trained as their positions.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ooc_storage import MAX_CLASS_VALUE, MAX_CLASSES, BlockStore, LabelKind, labels_of, spelled
from ooc_storage.arrays import Array
from ooc_storage.errors import ParameterError, listing

from ..ensemble.content import ModelContent


def are_large_numbers(classes: Array) -> bool:
    """Whether the classes are numbers so large that float32 could merge them."""
    if classes.dtype.kind not in "iuf":
        return False
    return bool(np.abs(classes.astype(np.float64)).max() >= MAX_CLASS_VALUE)


def stored_labels(y: Array, classes: Array) -> Array:
    """Return `y` if a store can hold the sorted `classes`, and otherwise its positions in them."""
    is_plain = classes.dtype.kind in "biuf" or isinstance(classes[0], str)
    if is_plain and not are_large_numbers(classes):
        return y
    return classes.searchsorted(y)


def stored_class_weights(weights: Mapping[Any, float], classes: Array) -> dict[Any, float]:
    """Return `weights` with each class as `stored_labels` gives it."""
    stored = dict(zip(classes.tolist(), stored_labels(classes, classes).tolist(), strict=True))
    if unknown := [name for name in weights if name not in stored]:
        raise ParameterError(
            f"class_weight names {listing(unknown)}, but the classes are {listing(stored)}."
        )
    return {stored[name]: weight for name, weight in weights.items()}


def has_other_classes(content: ModelContent, classes: Array) -> bool:
    """Whether the model has a class that is not among `classes`.

    A model whose training labels were all 0, or all 1, has both as its classes.
    """
    trained = content.label.class_values(content.objective).to_pylist()
    return not set(trained) <= set(stored_labels(classes, classes).tolist())


def with_large_classes(content: ModelContent, classes: Array) -> ModelContent:
    """Give a model that was trained on positions in `classes` those numbers as its classes."""
    positions = content.label.class_values(content.objective).to_pylist()
    kind = LabelKind.INTEGER if np.can_cast(classes.dtype, np.int64) else LabelKind.FLOAT
    names = tuple(str(int(number)) for number in classes[positions])
    return content._replace(label=replace(content.label, kind=kind, classes=names))


def with_weightless_classes(content: ModelContent, store: BlockStore) -> Array | None:
    """Return the model's classes and those that only rows of weight 0 have in `store`, sorted.

    Returns None if there are no such classes to add.
    """
    if store.manifest.weight is None:
        return None
    labels = labels_of(store)
    if labels.summary.kind is LabelKind.TEXT:
        names = labels.summary.classes
    elif labels.summary.whole or content.label.classes:
        values = labels.find_values()
        # Rows of weight 0 may hold any filler, even values that could not be classes.
        if len(values) > MAX_CLASSES or are_large_numbers(values):
            return None
        names = spelled(values)
    else:
        return None  # The fractions are probabilities, and not classes.

    trained = content.label.class_values(content.objective).to_pylist()
    stored_label = replace(content.label, kind=labels.summary.kind, classes=names)
    stored = stored_label.class_values(content.objective).to_pylist()
    return np.array(stored) if set(stored) > set(trained) else None
