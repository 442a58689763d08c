"""Row weights with a floor, so that heavy rows cannot drown the others in a sketch or a scale.

A light row can have a large loss, as with weights of one over the label. It needs split candidates
of its own, and must count in the scale of the residuals.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ooc_storage import BlockStore, PrefetchingReader, Targets
from ooc_storage.arrays import Array

from ..features.training_set import TrainingSet
from ..objectives.base import total_weight
from .block_sums import total_over_blocks

# The floor, as a share of the mean weight. However light most rows are, they then keep a third of
# the total.
_LEAST_SHARE = 0.5


@dataclass(frozen=True)
class SpreadWeights:
    """The training rows' weights, each raised to at least half of the mean weight."""

    store: BlockStore
    targets: PrefetchingReader[Targets]
    total: float  # The sum of the true weights, over all workers.

    @classmethod
    def of(cls, data: TrainingSet, targets: PrefetchingReader[Targets]) -> Self:
        """Make them for a training set. If it has weights, this takes a pass to add them up."""
        store = data.store
        if store.manifest.weight is None:
            return cls(store, targets, store.rows)
        targets.schedule((block, 0) for block in store.blocks)
        total = total_over_blocks(
            lambda block: np.array([total_weight(targets.get((block, 0)))]), store.blocks, data.pool
        )
        return cls(store, targets, total.item())

    def raised(self, weights: Array | None) -> Array | None:
        """Return `weights` with the floor applied, or None for unweighted rows."""
        floor = np.float32(_LEAST_SHARE * self.total / self.store.rows)
        return None if weights is None else np.maximum(weights, floor)

    def of_block(self, block: int) -> Array:
        """Return the block's raised weights, of shape (rows,). Unweighted rows get 1."""
        raised = self.raised(self._weights(block))
        return np.ones(self.store.block_rows[block], np.float32) if raised is None else raised

    def reweighted(self, block: int, hessians: Array) -> Array:
        """Return the block's weighted `hessians` with raised weights in place of the true ones."""
        weights = self._weights(block)
        return hessians if weights is None else hessians / weights * self.of_block(block)

    def _weights(self, block: int) -> Array | None:
        if self.store.manifest.weight is None:
            return None
        return self.targets.get((block, 0)).weights
