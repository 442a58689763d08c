"""Several labels for each row, such as two targets or the bounds of a survival time.

Together they go by one name, which is their own names as a JSON list: `["low", "high"]`. In memory
they have the shape (rows, labels), and a single label has the shape (rows,). They are stored row by
row, in the array that holds a single label.
"""

import json
from contextlib import suppress
from typing import Any

import numpy as np

from ..arrays import FLOAT32_MAX, Array
from ..errors import InputError

MAX_LABELS = 1000


def as_one_name(label: Any) -> Any:
    """Return the name that stands for a list of names. Anything else is returned as it is."""
    if not isinstance(label, list) or not label or not all(isinstance(n, str) for n in label):
        return label
    if len(label) > MAX_LABELS or len(set(label)) < len(label):
        raise InputError(f"A list of labels must name up to {MAX_LABELS:,} columns, each once.")
    return label[0] if len(label) == 1 else json.dumps(label, ensure_ascii=False)


def label_names(name: str) -> list[str]:
    """Return the names that a label's `name` stands for. For a single label, that is itself."""
    if name.startswith('["'):
        with suppress(ValueError):
            names = json.loads(name)
            if as_one_name(names) == name:
                return list(names)
    return [name]


def side_by_side(columns: list[Array]) -> Array:
    """Join float32 labels into the shape (rows, labels).

    An infinity becomes the largest float32, since a bound may be infinite and is not missing.
    """
    return np.column_stack(columns).clip(-FLOAT32_MAX, FLOAT32_MAX)


def shaped_labels(stored: Array, name: str) -> Array:
    """Give the flat array of the label `name` its shape in memory."""
    count = len(label_names(name))
    return stored if count == 1 else stored.reshape(-1, count)


def is_labelled(labels: Array) -> Array:
    """Return whether each row has all its labels."""
    is_finite = np.isfinite(labels)
    return is_finite if labels.ndim == 1 else np.asarray(is_finite.all(axis=1))
