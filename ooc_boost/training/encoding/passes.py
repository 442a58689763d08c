"""The training rows, as the encoders read them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np
import pyarrow as pa

from ooc_storage import BlockStore, ReadMeter, RowReader, Rows, Targets, tile_dictionary
from ooc_storage.arrays import Array, offsets_of
from ooc_storage.runtime.hashing import add_words
from ooc_storage.runtime.memory import release_memory
from ooc_storage.runtime.progress import Progress
from ooc_storage.runtime.thread_pool import ThreadPool

Result = TypeVar("Result")

FOLDS = 5
_SAMPLE_ROWS = 1024
_GOLDEN_RATIO = (5**0.5 - 1) / 2


@dataclass
class TrainingPasses:
    """Makes passes over this process's blocks of `store`, whose labels are of these `classes`."""

    store: BlockStore
    classes: Sequence[str]
    pool: ThreadPool
    meter: ReadMeter
    progress: Progress

    def __post_init__(self) -> None:
        self.communicator = self.pool.communicator
        self.reader = RowReader(self.store, self.meter)
        self._targets = self.store.targets(self.meter)

    def targets(self, block: int) -> Targets:
        """Return a block's labels, weights, base margins and groups."""
        return self.store.unpack_targets(self._targets.read((block, 0)), self.classes)

    def folds(self, block: int, targets: Targets) -> Array:
        """Return each row's fold. It follows from its group, or else from its place in training."""
        keys = targets.groups
        if keys is None:
            keys = np.arange(*self._starts[block : block + 2], dtype=np.uint64)
        # Hashed twice, so that the folds have nothing to do with a validation fraction's draw.
        hashes = np.zeros(len(keys), np.uint64)
        add_words(hashes, np.array(keys))
        add_words(hashes, np.array(keys))
        return (hashes % np.uint64(FOLDS)).astype(np.intp)

    def over_blocks(self, title: str, visit: Callable[[int], Result]) -> list[Result]:
        """Call `visit` for each block, on any thread."""

        def counted(block: int) -> Result:
            result = visit(block)
            task.advance(self.store.block_rows[block])
            return result

        release_memory()  # The plan allows for each step, but not for what earlier ones have freed.
        with self.progress.task(title, self.store.own_rows, "rows") as task:
            return self.pool.map(counted, self.store.blocks)

    def over_sample(self, read: Callable[[Rows], Result]) -> list[Result]:
        """Call `read` on up to 1,024 rows from all over the training set, a block's at a time."""
        return self._sampled(lambda block, offsets: read(self.reader.rows(block, offsets)))

    def sampled_targets(self) -> Targets:
        """Return the targets of the same rows."""
        return Targets.join(self._sampled(lambda block, offsets: self.targets(block).part(offsets)))

    def _sampled(self, read: Callable[[int, Array], Result]) -> list[Result]:
        """Call `read` with each block and its sampled offsets, and gather all workers' results."""
        total = self.store.rows
        # Unlike an even stride, these numbers do not fall in step with any pattern in the rows.
        shares = np.arange(_SAMPLE_ROWS) * _GOLDEN_RATIO % 1
        numbers = np.arange(total) if total <= _SAMPLE_ROWS else np.unique(shares * total // 1)
        numbers = numbers.astype(np.int64)
        bounds = numbers.searchsorted(self._starts)

        def visit(block: int) -> Result:
            return read(block, numbers[bounds[block] : bounds[block + 1]] - self._starts[block])

        blocks = [block for block in self.store.blocks if bounds[block] < bounds[block + 1]]
        by_worker = self.communicator.allgather(self.pool.map(visit, blocks))
        return [result for results in by_worker for result in results]

    def dictionaries(
        self, names: Sequence[str], read: Callable[[str, pa.Array, Array], Result]
    ) -> Iterator[tuple[str, Result]]:
        """Yield `read(name, values, counts)` for the columns' dictionaries, in the blocks' order.

        No rows are read, unless the store is a view that has not been counted.
        """
        parts = self.store.dictionaries(self.meter)
        places = {name: self.store.feature_places[name] for name in names}

        def visit(key: tuple[int, int]) -> list[tuple[str, Result]]:
            arrays = parts.read(key)
            return [
                (name, read(name, *tile_dictionary(arrays, place.position)))
                for name, place in places.items()
                if place.group == key[1]
            ]

        groups = sorted({place.group for place in places.values()})
        keys = ((block, group) for block in self.store.blocks for group in groups)
        for results in self.pool.ordered(visit, keys):
            yield from results

    @cached_property
    def _starts(self) -> Array:
        """The number of each block's first row, among the training rows of all workers."""
        return offsets_of(self.store.manifest.block_rows)
