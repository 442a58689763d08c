"""Stratified folds, in which every class is spread as evenly as its number of rows allows."""

import numpy as np

from ..arrays import Array
from ..errors import InputError
from ..format.classes import MAX_CLASSES
from ..format.several_labels import label_names
from .block_store import BlockStore
from .selection import Deal, RowChooser, Selection
from .views import selection_of


def deal_folds(store: BlockStore, folds: int, seed: int) -> list[Deal]:
    """Deal the rows of a store or a view into `folds` folds, in one pass over its labels."""
    label = store.manifest.label.name
    if store.manifest.group is not None:
        raise InputError("Stratified folds would cut the groups apart. Leave stratified out.")
    if len(label_names(label)) > 1:
        raise InputError(f"Stratified folds need one label, and there are several: {label}.")
    selection = selection_of(store)
    chooser = RowChooser(store.whole, Selection(selection.conditions))
    next_folds: dict[float, int] = {}
    first_folds: dict[int, Array] = {}
    for block in store.whole.blocks:
        _, labels = chooser.labels_among(selection.conditions, block)
        classes, counts = (found.tolist() for found in np.unique(labels, return_counts=True))
        # New classes start at different folds, so that no fold gets all their odd rows.
        firsts = [next_folds.setdefault(value, len(next_folds) % folds) for value in classes]
        if len(next_folds) > MAX_CLASSES:
            raise InputError(
                f"Stratified folds need classes, and the label {label!r} has more than "
                f"{MAX_CLASSES:,} values. Leave stratified out."
            )
        for value, first, count in zip(classes, firsts, counts, strict=True):
            next_folds[value] = (first + count) % folds
        first_folds[block] = np.array(firsts, np.min_scalar_type(folds))
    return [
        Deal(seed, fold, folds, label, selection.conditions, first_folds) for fold in range(folds)
    ]
