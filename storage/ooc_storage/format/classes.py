"""Numeric labels as classes. A class is identified by its text form, as a text class is."""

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
    """A summary of some rows' labels, with a way to find their distinct values."""

    summary: LabelSummary
    # A numeric label's values in rising order; `MAX_CLASSES + 1` of them if there are more.
    # Finding them can take a pass, which only classification needs.
    find_values: Callable[[], Array]


def with_values_of(values: Array, labels: Array) -> Array:
    """Add the distinct `labels` to the sorted `values`, and return the sorted result.

    It stops growing at `MAX_CLASSES + 1` values, which is enough to show that there are too many.
    """
    if len(values) > MAX_CLASSES:
        return values
    return np.union1d(values, labels)[: MAX_CLASSES + 1]


def spelled(values: Iterable[np.float32]) -> tuple[str, ...]:
    """The class names of numeric labels. A whole number has no decimal point: 1.0 is "1"."""
    return tuple(str(int(value)) if value == int(value) else str(value) for value in values)


def values_of(classes: Sequence[str]) -> Array:
    """The numbers that these class names stand for, as float32. The inverse of `spelled`."""
    return np.array([float(name) for name in classes], np.float32)


def class_positions(labels: Array, classes: Sequence[str]) -> Array:
    """Map numeric labels, of shape (rows,), to their positions in `classes`, as float32.

    `classes` must be in rising numeric order. Raises `InputError` if a label is not among them, or
    if they are too large for float32 to tell apart.
    """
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
    """The error to raise for labels whose classes the model was not trained on."""
    return InputError(
        f"The label has classes that training did not see: {listing(unseen)}. "
        f"The model's classes are {listing(known)}."
    )
