"""Opening a run's large buffers, each within the allowance that the memory plan gave it."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from ooc_storage.buffers.reader import PrefetchingReader
from ooc_storage.buffers.residency import Allowance
from ooc_storage.buffers.spill import SpillArrays, SpillHeap
from ooc_storage.format.tiles import SortedTile
from ooc_storage.store.block_store import Targets

from ..features.dense import DenseBlocks
from ..features.training_set import TrainingSet, targets_reader


@dataclass(frozen=True)
class Buffers:
    """Each buffer is opened by the name of its `Demand`, and is closed with `stack`."""

    stack: ExitStack
    data: TrainingSet
    outputs: int
    allowances: Mapping[str, Allowance]
    scratch: Path
    preparing_bytes: int  # What a tree method may use for a while, before the first round.

    def row_arrays(self, name: str, dtype: type) -> SpillArrays:
        """Open an array of outputs by rows for each block."""
        shapes = [(self.outputs, rows) for rows in self.data.store.block_rows]
        arrays = SpillArrays(shapes, dtype, self.allowances[name], self.scratch, self.data.meter)
        return self.stack.enter_context(arrays)

    def heap(self, name: str, dtype: type) -> SpillHeap:
        """Open room for arrays whose sizes change from round to round."""
        heap = SpillHeap(dtype, self.allowances[name], self.scratch, self.data.meter)
        return self.stack.enter_context(heap)

    def targets(self, classes: Sequence[str]) -> PrefetchingReader[Targets]:
        """Open a reader of the labels, weights and the like. A class is its place in `classes`."""
        data = self.data
        allowance = self.allowances["labels"]
        reader = targets_reader(data.store, classes, data.meter, data.prefetch_bytes, allowance)
        return self.stack.enter_context(reader)

    def sorted_blocks(self) -> PrefetchingReader[SortedTile]:
        """Open a reader of the store's own tiles."""
        reader = self.data.sorted_tiles(self.allowances["sorted blocks"])
        return self.stack.enter_context(reader)

    def values(self) -> DenseBlocks:
        """Open a reader of the features' values, in the order of the rows."""
        data = self.data
        allowance = self.allowances["values"]
        blocks = DenseBlocks(data.store, data.features, data.meter, data.prefetch_bytes, allowance)
        return self.stack.enter_context(blocks)
