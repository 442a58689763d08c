"""Opening a run's large buffers, each within the allowance that the memory plan gave it."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from ooc_storage import (
    Allowance,
    Arrays,
    BlockStore,
    PartKey,
    PrefetchingReader,
    SortedTile,
    SpillArrays,
    SpillHeap,
    Targets,
)

from ..features.base import Feature
from ..features.dense import DenseBlocks
from ..features.training_set import TrainingSet
from .demands import VALIDATION_KINDS, validation_demand_name


@dataclass(frozen=True)
class Buffers:
    """Opens the buffers for the rows of `store`, each by the name of its `Demand`.

    They are closed with `stack`.
    """

    stack: ExitStack
    data: TrainingSet
    store: BlockStore
    outputs: int
    allowances: Mapping[str, Allowance]
    scratch: Path
    preparing_bytes: int  # What a tree method may use for a while, before the first round.

    def for_validation_set(self, name: str, store: BlockStore) -> Self:
        """Return the buffers of a validation set, which has allowances of its own."""
        own = {
            kind: self.allowances[validation_demand_name(kind, name)] for kind in VALIDATION_KINDS
        }
        return replace(self, store=store, allowances=own)

    def row_arrays(self, name: str, dtype: type, copies: int = 1) -> SpillArrays:
        """Open an array of outputs by rows for each block. Any further `copies` are numbered on."""
        shapes = [(self.outputs, rows) for rows in self.store.block_rows] * copies
        arrays = SpillArrays(shapes, dtype, self.allowances[name], self.scratch, self.data.meter)
        return self.stack.enter_context(arrays)

    def heap(self, name: str, dtype: type) -> SpillHeap:
        """Open room for arrays whose sizes change from round to round."""
        heap = SpillHeap(dtype, self.allowances[name], self.scratch, self.data.meter)
        return self.stack.enter_context(heap)

    def targets(self, classes: Sequence[str]) -> PrefetchingReader[Targets]:
        """Open a reader of each block's labels, weights and the like, keyed by (block, 0).

        A class is given as its index in `classes`.
        """

        def unpack(_: PartKey, arrays: Arrays) -> Targets:
            return self.store.unpack_targets(arrays, classes)

        parts = self.store.targets(self.data.meter)
        reader = PrefetchingReader(
            parts, unpack, self.data.prefetch_bytes, self.allowances["labels"]
        )
        return self.stack.enter_context(reader)

    def sorted_blocks(self) -> PrefetchingReader[SortedTile]:
        """Open a reader of the training store's own tiles."""
        reader = self.data.sorted_tiles(self.allowances["sorted blocks"])
        return self.stack.enter_context(reader)

    def values(self, columns: Sequence[Feature]) -> DenseBlocks:
        """Open a reader of the features of `columns`, in the order of the rows."""
        data = self.data
        allowance = self.allowances["values"]
        blocks = DenseBlocks(self.store, columns, data.meter, data.prefetch_bytes, allowance)
        return self.stack.enter_context(blocks)
