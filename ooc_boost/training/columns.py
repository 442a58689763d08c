"""A run's features: their categories, and their positions in the store and in the model."""

import hashlib
from typing import NamedTuple

import numpy as np

from ooc_storage import BlockStore, DerivedCaches, StoreView
from ooc_storage.arrays import Array
from ooc_storage.runtime.progress import Progress
from ooc_storage.runtime.thread_pool import ThreadPool

from ..ensemble.tree import Tree
from ..features.base import Feature, announce_unknown, find_columns
from ..features.vocabulary import count_unknown, training_features
from .inputs import TrainingInputs


class Columns(NamedTuple):
    """The store's features, the model's features, and the mapping between them."""

    store: BlockStore  # If it is a filtered view, its rows' values have been counted.
    features: list[Feature]  # All of the store's features, in its order.
    unknown: dict[str, int]  # How many rows have a category that a feature leaves out.
    chosen: list[Feature]  # The model's features, in its order.
    positions: Array  # For each of `features`, its index in `chosen`; 0 if it is not used.
    trees: list[Tree]  # An initial model's trees, recoded to the categories of `chosen`.

    @property
    def missing(self) -> Array:
        """For each of the store's features, how many rows are missing or of unknown category."""
        stored = self.store.manifest.features
        return np.array([f.missing + self.unknown.get(f.name, 0) for f in stored])


def choose_columns(
    inputs: TrainingInputs, caches: DerivedCaches, pool: ThreadPool, progress: Progress
) -> Columns:
    """Choose each feature's categories, and match the store's features to the model's.

    A resumed run keeps its checkpoint's categories, and an initial model's are merged with the
    data's.
    """
    store = inputs.store
    meter = caches.meter
    if isinstance(store, StoreView) and store.is_uncounted:
        store = store.counted(caches, pool, progress)
    features, unknown = training_features(store, inputs.learning.params, caches, pool, meter)
    columns = find_columns(store, inputs.kinds)

    trees: list[Tree] = []
    chosen = list(inputs.resumed_features) or [features[column] for column in columns]
    if inputs.initial is not None:
        chosen, trees = inputs.initial.extended(chosen)

    # Where the model's categories differ from the data's own, training uses the model's.
    changed = {
        column: feature
        for column, feature in zip(columns, chosen, strict=True)
        if features[column].is_category
        and not feature.categories.equals(features[column].categories)
    }
    if changed:
        features = [changed.get(column, feature) for column, feature in enumerate(features)]
        # Other categories give other codes, which need caches of their own.
        caches.variant = _vocabulary_digest(features)
        unknown |= count_unknown(store, [*changed.values()], [*changed], meter, pool.communicator)
    unknown_in_model = {name: unknown.get(name, 0) for name in inputs.kinds}
    announce_unknown(unknown_in_model, store.rows, "the training set")

    positions = np.zeros(len(features), np.int32)
    positions[columns] = np.arange(len(columns))
    return Columns(
        store=store,
        features=features,
        unknown=unknown,
        chosen=chosen,
        positions=positions,
        trees=trees,
    )


def _vocabulary_digest(features: list[Feature]) -> str:
    text = repr([feature.categories.to_pylist() for feature in features])
    return hashlib.sha256(text.encode()).hexdigest()
