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
# The estimate for one value of a tile that is not built yet, as stored and decoded together.
_EXPECTED_VALUE_BYTES = 10


@dataclass(frozen=True)
class DatasetStatistics:
    """The sizes and counts from which a table's memory requirements are estimated."""

    rows: int
    blocks: int
    has_row_groups: bool  # Such as queries.
    groups: Sequence[range]  # The column groups.
    is_text: Array  # Whether each feature is categorical.
    listed: Array  # Each feature's stored entries: those other than its default, zero or missing.
    tile_bytes: int  # The largest tile, as stored and decoded.
    block_bytes: int  # The largest block, decoded.
    vocabulary_bytes: int
    own_share: float = 1.0  # Of the rows, for one worker of a cluster.
    is_uncounted: bool = False  # A filtered view, for which `listed` is an estimate.

    @classmethod
    def of(cls, store: BlockStore) -> Self:
        """Return the statistics of a store that is built."""
        parts = store.whole.tiles(ReadMeter())
        is_text = np.array([f.kind is FeatureKind.CATEGORY for f in store.manifest.features])
        return cls(
            rows=store.rows,
            blocks=len(store.all_blocks),
            has_row_groups=store.manifest.group is not None,
            groups=store.groups,
            is_text=is_text,
            listed=store.listed_counts,
            tile_bytes=int((parts.decoded_bytes + parts.stored_bytes).max()),
            block_bytes=int(parts.decoded_bytes.sum(axis=1).max()),
            vocabulary_bytes=vocabulary.thread_bytes(store),
            own_share=store.own_rows / store.rows,
            is_uncounted=isinstance(store, StoreView) and store.is_uncounted,
        )

    @classmethod
    def expected(cls, source: Source, layout: Layout) -> Self:
        """Estimate the statistics of the store that `source` will be built into."""
        rows = source.rows or 0
        is_text = np.array([kind is FeatureKind.CATEGORY for kind in layout.features.values()])
        tile_values = min(rows, BLOCK_ROWS) * max(map(len, layout.groups))
        return cls(
            rows=rows,
            blocks=ceil_div(rows, BLOCK_ROWS),
            has_row_groups=layout.targets.group is not None,
            groups=layout.groups,
            is_text=is_text,
            listed=np.full(len(is_text), rows),
            tile_bytes=tile_values * _EXPECTED_VALUE_BYTES,
            block_bytes=0,
            vocabulary_bytes=0,
        )

    @property
    def block_rows(self) -> int:
        """The most rows in a block."""
        return min(self.rows, BLOCK_ROWS)

    @property
    def index_bytes(self) -> int:
        """The memory for the records of all the tiles."""
        return self.blocks * len(self.groups) * TILE_INDEX_BYTES

    @property
    def dense_bytes(self) -> int:
        """The memory to read one tile, and to hold one window of dense float32 values."""
        return self.tile_bytes + min(WINDOW_BYTES, self.block_rows * len(self.is_text) * 4)
