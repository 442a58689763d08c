"""What the memory plan knows of a table, whether or not its store has been built."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from ooc_storage.arrays import BLOCK_ROWS, Array, ceil_div
from ooc_storage.build.layout import Layout
from ooc_storage.format.manifest import FeatureKind
from ooc_storage.format.parts import ReadMeter
from ooc_storage.sources.base import Source
from ooc_storage.store.block_store import BlockStore
from ooc_storage.store.views import StoreView

from ..features import vocabulary
from ..features.dense import WINDOW_BYTES

# What is kept for each tile: its chunks' records, and its place in the readers' schedules.
TILE_INDEX_BYTES = 1200


@dataclass(frozen=True)
class DatasetStatistics:
    rows: int
    blocks: int
    has_row_groups: bool  # Such as queries.
    groups: Sequence[range]
    is_text: Array
    listed: Array  # How many of each feature's values are not of its usual kind, zero or missing.
    tile_bytes: int  # The largest tile, as stored and decoded.
    block_bytes: int  # The largest block, decoded.
    vocabulary_bytes: int
    own_share: float = 1.0  # Of the rows, for one worker of a cluster.
    is_uncounted: bool = False  # A choice of rows, of which `listed` is an estimate.

    @classmethod
    def of(cls, store: BlockStore) -> Self:
        parts = store.whole.tiles(ReadMeter())
        is_text = np.array([f.kind is FeatureKind.CATEGORY for f in store.manifest.features])
        tile = int((parts.decoded_bytes + parts.stored_bytes).max())
        sizes = tile, int(parts.decoded_bytes.sum(axis=1).max()), vocabulary.thread_bytes(store)
        rows = store.rows, len(store.all_blocks), store.manifest.group is not None
        part = store.own_rows / store.rows, isinstance(store, StoreView) and store.is_uncounted
        return cls(*rows, store.groups, is_text, store.listed_counts, *sizes, *part)

    @classmethod
    def expected(cls, source: Source, layout: Layout) -> Self:
        """Of a store that is yet to be built."""
        rows = source.rows or 0
        is_text = np.array([kind is FeatureKind.CATEGORY for kind in layout.features.values()])
        tile = min(rows, BLOCK_ROWS) * max(map(len, layout.groups)) * 10
        counts = rows, ceil_div(rows, BLOCK_ROWS), layout.targets.group is not None
        return cls(*counts, layout.groups, is_text, np.full(len(is_text), rows), tile, 0, 0)

    @property
    def block_rows(self) -> int:
        return min(self.rows, BLOCK_ROWS)

    @property
    def index_bytes(self) -> int:
        return self.blocks * len(self.groups) * TILE_INDEX_BYTES

    @property
    def dense_bytes(self) -> int:
        return self.tile_bytes + min(WINDOW_BYTES, self.block_rows * len(self.is_text) * 4)
