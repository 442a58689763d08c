"""A run's columns: their encoders and categories, and their features' places in the store."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ooc_storage import BlockStore, DerivedCaches, StoreView
from ooc_storage.arrays import Array
from ooc_storage.runtime.progress import Progress
from ooc_storage.runtime.thread_pool import ThreadPool

from ..encoders.base import Encoder
from ..encoders.rates import Rates
from ..encoders.times import Calendar
from ..ensemble.tree import Tree
from ..features.base import Feature, announce_unknown, find_columns
from ..features.encoded import check_zones, feature_starts, features_of
from ..features.vocabulary import count_unknown, training_features
from ..tree.constraints import NamedConstraints
from .encoding.choosing import Task
from .encoding.encoded_store import encode_columns
from .encoding.passes import TrainingPasses
from .inputs import TrainingInputs


class Columns(NamedTuple):
    """The store's features, the model's columns, and the mapping between them."""

    store: BlockStore  # With the encoders' features. If it is a view, its values have been counted.
    features: list[Feature]  # All of the store's features, in its order.
    unknown: dict[str, int]  # How many rows have a category that a feature leaves out.
    chosen: list[Feature]  # The model's columns, in its order.
    numbers: Array  # For each of the model's features, its index in `features`.
    trees: list[Tree]  # An initial model's trees, recoded to the categories of `chosen`.

    @property
    def missing(self) -> Array:
        """For each of the store's features, how many rows are missing or of unknown category."""
        stored = self.store.manifest.features
        return np.array([f.missing + self.unknown.get(f.name, 0) for f in stored])

    @property
    def positions(self) -> Array:
        """For each of the store's features, its number in the model, or 0 if it is not used."""
        positions = np.zeros(len(self.features), np.int32)
        positions[self.numbers] = np.arange(len(self.numbers))
        return positions

    @property
    def inherited_rates(self) -> Array:
        """The store's features that are an initial model's rates, and not out of fold.

        Those may have seen these rows' labels, so no new tree splits on them.
        """
        starts = feature_starts(self.chosen).tolist()
        features: list[int] = []
        for column, (start, end) in zip(self.chosen, pairwise(starts), strict=True):
            rates = column.encoder
            if isinstance(rates, Rates) and not rates.can_be_refitted_on(self.store.rows):
                features += range(start, end - 1)  # The last is the count.
        return self.numbers[features]

    @property
    def bounded_times(self) -> Array:
        """The model's times that no training row lacks, but that are missing in the future."""
        is_bounded = [isinstance(c.encoder, Calendar) and bool(c.encoder.span) for c in self.chosen]
        times = feature_starts(self.chosen)[:-1][is_bounded]
        return times[self.missing[self.numbers[times]] == 0]


def choose_columns(
    inputs: TrainingInputs, caches: DerivedCaches, pool: ThreadPool, progress: Progress
) -> Columns:
    """Fit the encoders, choose the categories, and match the store's features to the model's.

    A resumed run keeps its checkpoint's categories, and an initial model's are merged with the
    data's.
    """
    store = inputs.store
    meter = caches.meter
    if isinstance(store, StoreView) and store.is_uncounted:
        store = store.counted(caches, pool, progress)
    passes = TrainingPasses(store, inputs.learning.label.classes, pool, meter, progress)
    encoders, store = encode_columns(_encoding_task(inputs), passes, caches)
    features, unknown = training_features(store, inputs.learning.params, caches, pool, meter)

    trees: list[Tree] = []
    chosen = _model_columns(inputs, encoders, features)
    if inputs.initial is not None:
        chosen, trees = inputs.initial.extended(chosen)
    model_features = features_of(chosen)
    numbers = find_columns(store, {feature.name: feature.kind for feature in model_features})

    # Where the model's categories differ from the data's own, training uses the model's.
    changed = {
        number: feature
        for number, feature in zip(numbers, model_features, strict=True)
        if features[number].is_category
        and not feature.categories.equals(features[number].categories)
    }
    if changed:
        features = [changed.get(number, feature) for number, feature in enumerate(features)]
        # Other categories give other codes, which need caches of their own.
        caches.variant.append(_vocabulary_digest(features))
        unknown |= count_unknown(store, [*changed.values()], [*changed], meter, pool.communicator)
    unknown_in_model = {name: unknown.get(name, 0) for name in inputs.kinds}
    announce_unknown(unknown_in_model, store.rows, "the training set")
    return Columns(
        store=store,
        features=features,
        unknown=unknown,
        chosen=chosen,
        numbers=np.array(numbers),
        trees=trees,
    )


def _encoding_task(inputs: TrainingInputs) -> Task:
    """The columns of a checkpoint or of an initial model keep their kind of encoding."""
    earlier = inputs.resumed_columns or (inputs.initial.content.columns if inputs.initial else [])
    check_zones(earlier, inputs.store.manifest.zones, inputs.store.description)
    params = inputs.learning.params
    directions = NamedConstraints.of(params, inputs.kinds).directions
    return Task(
        kinds=inputs.kinds,
        settled={name: each.encoder for name, each in zip(inputs.kinds, earlier, strict=False)},
        may_refit=inputs.rounds_left > 0 or inputs.finished is not None,
        monotone=[name for name, direction in directions.items() if direction],
        params=params,
        objective=inputs.learning.objective,
    )


def _model_columns(
    inputs: TrainingInputs, encoders: Mapping[str, Encoder], features: Sequence[Feature]
) -> list[Feature]:
    """Return the model's columns, with the categories of a checkpoint or else of the data."""
    if inputs.resumed_columns:
        return [replace(each, encoder=encoders.get(each.name)) for each in inputs.resumed_columns]
    texts = inputs.store.manifest.texts
    by_name = {feature.name: feature for feature in features}
    for name, encoder in encoders.items():
        by_name[name] = Feature(name, encoder.kind, is_text=name in texts, encoder=encoder)
    return [by_name[name] for name in inputs.kinds]


def _vocabulary_digest(features: list[Feature]) -> str:
    text = repr([feature.categories.to_pylist() for feature in features])
    return hashlib.sha256(text.encode()).hexdigest()
