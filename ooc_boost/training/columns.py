"""A run's features: their categories, and their places in the store and in the model."""

import hashlib
from typing import NamedTuple

import numpy as np

from ooc_storage.arrays import Array
from ooc_storage.runtime.progress import Progress
from ooc_storage.runtime.thread_pool import ThreadPool
from ooc_storage.store.block_store import BlockStore
from ooc_storage.store.caches import DerivedCaches
from ooc_storage.store.views import StoreView

from ..ensemble.tree import Tree
from ..features.base import Feature, announce_unknown, find_columns
from ..features.vocabulary import count_unknown, training_features
from .inputs import TrainingInputs


class Columns(NamedTuple):
    store: BlockStore  # With counts of its own, if it is a choice of rows.
    features: list[Feature]  # The store's.
    unknown: dict[str, int]  # How many rows have a category that a feature leaves out.
    chosen: list[Feature]  # The model's.
    positions: Array  # Of the store's features in the model.
    trees: list[Tree]  # Any initial model's, with the codes of `chosen`.

    @property
    def missing(self) -> Array:
        stored = self.store.manifest.features
        return np.array([f.missing + self.unknown.get(f.name, 0) for f in stored])


def choose_columns(
    inputs: TrainingInputs, caches: DerivedCaches, pool: ThreadPool, progress: Progress
) -> Columns:
    store = inputs.store
    meter = caches.meter
    if isinstance(store, StoreView) and store.is_uncounted:
        store = store.counted(caches, pool, progress)
    features, unknown = training_features(store, inputs.learning.params, caches, pool, meter)
    columns = find_columns(store, inputs.kinds)
    trees = list[Tree]()
    chosen = list(inputs.resumed_features) or [features[column] for column in columns]
    if inputs.initial is not None:
        chosen, trees = inputs.initial.extended(chosen)
    changed = {
        column: feature
        for column, feature in zip(columns, chosen, strict=True)
        if features[column].is_category
        and not feature.categories.equals(features[column].categories)
    }
    if changed:
        features = [changed.get(column, feature) for column, feature in enumerate(features)]
        caches.variant = _vocabulary_digest(features)
        unknown |= count_unknown(store, [*changed.values()], [*changed], meter, pool.communicator)
    announce_unknown({n: unknown.get(n, 0) for n in inputs.kinds}, store.rows, "the training set")
    positions = np.zeros(len(features), np.int32)
    positions[columns] = np.arange(len(columns))
    return Columns(store, features, unknown, chosen, positions, trees)


def _vocabulary_digest(features: list[Feature]) -> str:
    return hashlib.sha256(repr([f.categories.to_pylist() for f in features]).encode()).hexdigest()
