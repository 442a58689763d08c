"""What a build counts as it writes, for the store's manifest."""

import threading
from collections import Counter
from typing import Any

import numpy as np

from ..arrays import Array
from ..format.manifest import StoredFeature
from ..format.tiles import COUNTS_WIDTH, MISSING, ZEROS
from ..sources.targets import RowTargets, TargetAccumulator
from .layout import Layout


class BuildCounts:
    """Any thread may add to these.

    Attributes:
        targets: The summary of the labels, and the count of bad ones.
        block_rows: The rows of each block.
        unlabelled: How many rows were left out of each of the source's fragments, by its number.
    """

    def __init__(self, layout: Layout, where: str) -> None:
        """`where` names the source in messages."""
        self.targets = TargetAccumulator(layout.targets, where)
        self.block_rows: dict[int, int] = {}
        self.unlabelled: Counter[int] = Counter()
        self._columns = np.zeros((len(layout.features), COUNTS_WIDTH), np.int64)
        self._lock = threading.Lock()

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the lock, which cannot be pickled. The copy is only for `absorb`."""
        return {name: value for name, value in vars(self).items() if name != "_lock"}

    def add_targets(self, block: int, targets: RowTargets, unlabelled: Array) -> None:
        """Count a block's targets. `unlabelled` has pairs of a fragment and its rows left out."""
        by_fragment = dict(unlabelled.reshape(-1, 2).tolist())
        self.targets.add(targets, input_rows=len(targets.labels) + sum(by_fragment.values()))
        with self._lock:
            self.block_rows[block] = len(targets.labels)
            self.unlabelled.update(by_fragment)

    def add_columns(self, features: range, column_counts: Array) -> None:
        """Add a tile's `column_counts`, given the numbers of its features."""
        with self._lock:
            self._columns[features] += column_counts.reshape(-1, COUNTS_WIDTH)

    def absorb(self, other: "BuildCounts") -> None:
        """Add what another process has counted."""
        self.targets.absorb(other.targets)
        self.block_rows |= other.block_rows
        self.unlabelled += other.unlabelled
        self._columns += other._columns

    def features(self, layout: Layout) -> list[StoredFeature]:
        """Return the manifest's entries for the features."""
        return [
            StoredFeature(
                name=name,
                kind=kind,
                is_text=name in layout.texts,
                missing=self._columns.item(index, MISSING),
                zeros=self._columns.item(index, ZEROS),
                zone=layout.zones.get(name),
            )
            for index, (name, kind) in enumerate(layout.features.items())
        ]
