"""What the memory plan knows of a table, whether or not its store has been built."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from ooc_storage import (
    PART_INDEX_BYTES,
    BlockStore,
    FeatureKind,
    Layout,
    ReadMeter,
    Source,
    StoreView,
)
from ooc_storage.arrays import Array, ceil_div
from ooc_storage.runtime.budget import Need

from ..binning.bundles import DENSE_SHARE
from ..features import dense, vocabulary

# A tile's entry is a float32 value and a uint16 row. Compressed, it takes about 4 bytes more.
_DECODED_ENTRY_BYTES = 6
_STORED_ENTRY_BYTES = 4


@dataclass(frozen=True)
class DatasetStatistics:
    """The sizes and counts from which a table's memory requirements are worked out."""

    rows: int
    blocks: int
    block_size: int
    has_row_groups: bool  # Such as queries.
    names: Sequence[str]  # Of the features.
    groups: Sequence[range]  # The column groups.
    kinds: Sequence[FeatureKind]  # Of each feature.
    stored_counts: Array  # Each feature's rows that differ from its default, zero or missing.
    tile_bytes: int  # The largest tile, as stored and decoded.
    block_bytes: int  # The largest block, decoded.
    vocabulary_bytes: int  # What a thread takes to choose one feature's categories.
    category_bytes: float  # The mean size of a category.
    dictionary_entries: int  # Over all blocks and columns. There are no more distinct categories.
    own_share: float = 1.0  # Of the rows, for one worker of a cluster.
    is_estimate: bool = False  # Whether `stored_counts` has yet to be counted.
    is_filtered: bool = False  # Whether it is a view of chosen rows.

    @classmethod
    def of(cls, store: BlockStore) -> Self:
        """Return the statistics of a store that is built."""
        tile_bytes, block_bytes = store.largest_tile_bytes()
        kinds = store.manifest.kinds
        return cls(
            rows=store.rows,
            blocks=len(store.all_blocks),
            block_size=store.manifest.block_size,
            has_row_groups=store.manifest.group is not None,
            names=list(kinds),
            groups=store.groups,
            kinds=list(kinds.values()),
            stored_counts=store.stored_counts,
            tile_bytes=tile_bytes,
            block_bytes=block_bytes,
            vocabulary_bytes=vocabulary.thread_bytes(store),
            category_bytes=vocabulary.mean_category_bytes(store),
            dictionary_entries=int(store.whole.tiles(ReadMeter()).item_counts("text_counts").sum()),
            own_share=store.own_rows / store.rows,
            is_estimate=isinstance(store, StoreView) and store.is_uncounted,
            is_filtered=store.is_filtered,
        )

    @classmethod
    def expected(cls, source: Source, layout: Layout) -> Self:
        """Estimate the statistics of the store that `source` will be built into."""
        rows = source.rows or 0
        blocks = ceil_div(rows, layout.block_size)
        block_rows = min(rows, layout.block_size)
        is_category = np.array([kind is FeatureKind.CATEGORY for kind in layout.features.values()])
        text_bytes = np.array(
            [source.sizes.text_bytes(name, block_rows) for name in layout.features]
        )
        tile_text_bytes = max(int(text_bytes[group].sum()) for group in layout.groups)
        tile_entries = block_rows * max(map(len, layout.groups))
        entry_bytes = _DECODED_ENTRY_BYTES + _STORED_ENTRY_BYTES
        return cls(
            rows=rows,
            blocks=blocks,
            block_size=layout.block_size,
            has_row_groups=layout.targets.group is not None,
            names=list(layout.features),
            groups=layout.groups,
            kinds=list(layout.features.values()),
            stored_counts=np.full(len(is_category), rows),
            tile_bytes=tile_entries * entry_bytes + 2 * tile_text_bytes,
            block_bytes=block_rows * len(is_category) * _DECODED_ENTRY_BYTES,
            vocabulary_bytes=vocabulary.expected_thread_bytes(
                block_rows=block_rows,
                blocks=blocks,
                column_text_bytes=int(text_bytes.max()),
                tile_text_bytes=tile_text_bytes,
            ),
            category_bytes=text_bytes.sum() / max(1, block_rows * is_category.sum()),
            dictionary_entries=blocks * int(np.minimum(text_bytes, block_rows)[is_category].sum()),
            is_estimate=True,
        )

    def worst_cases(self) -> list[Self]:
        """Return what the statistics may turn out to be: as they are, or with sparse features."""
        if not self.is_estimate:
            return [self]
        barely_sparse = np.minimum(self.stored_counts, max(0, int(DENSE_SHARE * self.rows) - 1))
        block_bytes = int(self.block_bytes * DENSE_SHARE)
        return [self, replace(self, stored_counts=barely_sparse, block_bytes=block_bytes)]

    @cached_property
    def is_category(self) -> Array:
        """Whether each feature is categorical."""
        return np.array([kind is FeatureKind.CATEGORY for kind in self.kinds])

    @property
    def block_rows(self) -> int:
        """The most rows in a block."""
        return min(self.rows, self.block_size)

    @property
    def index(self) -> Need:
        """The records of all the tiles."""
        return Need("the index of the blocks", self.blocks * len(self.groups) * PART_INDEX_BYTES)

    @property
    def sorted_tile(self) -> Need:
        """The tile that a thread is reading."""
        return Need("a block's values", self.tile_bytes, per_thread=True)

    @property
    def dense_values(self) -> list[Need]:
        """What a thread holds to read a block's values in the order of the rows."""
        window = dense.window_bytes(self.block_size, self.block_rows, len(self.names))
        return [self.sorted_tile, self.sorted_tile._replace(size=window)]
