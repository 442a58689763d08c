"""Numbers as the classes of a label. A class is known by its spelling, as a text class is."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ..arrays import Array
from ..errors import InputError, listing
from .manifest import LabelSummary

MAX_CLASSES = 1024
# From here on, float32 gives neighbouring whole numbers one value.
MAX_CLASS_VALUE = 2**24


class Labels(NamedTuple):
    """What is known of some rows' labels."""

    summary: LabelSummary
    # A numeric label's values in rising order; `MAX_CLASSES + 1` of them if there are more.
    # Finding them can take a pass, which only classification needs.
    find_values: Callable[[], Array]


def with_values_of(values: Array, labels: Array) -> Array:
    """The distinct values of both, until there are too many to be classes."""
    if len(values) > MAX_CLASSES:
        return values
    return np.union1d(values, labels)[: MAX_CLASSES + 1]


def spelled(values: Iterable[np.float32]) -> tuple[str, ...]:
    return tuple(str(int(value)) if value == int(value) else str(value) for value in values)


def values_of(classes: Sequence[str]) -> Array:
    return np.array([float(name) for name in classes], np.float32)


def class_positions(labels: Array, classes: Sequence[str]) -> Array:
    """Each numeric label's position among the classes, as float32."""
    values = values_of(classes)
    if np.abs(values).max() >= MAX_CLASS_VALUE:
        raise InputError(
            f"A label is float32, which cannot tell the classes {listing(classes)} apart. "
            "Give them to OOCBoostClassifier as an array."
        )
    positions = values.searchsorted(labels)
    is_unseen = values.take(positions, mode="clip") != labels
    if is_unseen.any():
        raise unseen_classes(spelled(np.unique(labels[is_unseen])), classes)
    return positions.astype(np.float32)


def unseen_classes(unseen: Sequence[str], known: Sequence[str]) -> InputError:
    return InputError(
        f"The label has classes that training did not see: {listing(unseen)}. "
        f"The model's classes are {listing(known)}."
    )
