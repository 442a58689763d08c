"""The training data, as every tree method reads it."""

from dataclasses import dataclass

import numpy as np

from ooc_storage import (
    Allowance,
    BlockStore,
    DerivedCaches,
    PrefetchingReader,
    ReadMeter,
    SortedTile,
)
from ooc_storage.arrays import Array
from ooc_storage.runtime.budget import MemoryLimit
from ooc_storage.runtime.progress import Progress
from ooc_storage.runtime.thread_pool import ThreadPool

from .base import Feature, sorted_tiles


@dataclass
class TrainingSet:
    """The training store and its features, with the caches and threads for reading it.

    Its arrays, with `is_category` and `category_counts`, have shape (features,).
    """

    store: BlockStore
    features: list[Feature]
    missing: Array  # How many rows lack each feature, or have a category that it leaves out.
    directions: Array  # Each feature's monotone constraint.
    is_used: Array  # Whether the model may split on each feature.
    caches: DerivedCaches
    meter: ReadMeter
    pool: ThreadPool
    progress: Progress
    memory: MemoryLimit
    prefetch_bytes: int
    passes: int = 0  # Counts the passes over the features while boosting.

    def __post_init__(self) -> None:
        self.is_category = np.array([feature.is_category for feature in self.features])
        self.category_counts = np.array([len(feature.categories) for feature in self.features])

    def sorted_tiles(self, allowance: Allowance | None = None) -> PrefetchingReader[SortedTile]:
        """Open a reader of the sorted tiles, which keeps up to `allowance` of them resident."""
        return sorted_tiles(self.store, self.features, self.meter, self.prefetch_bytes, allowance)
