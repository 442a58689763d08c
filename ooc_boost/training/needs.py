"""The memory that training cannot do without. It follows from a table's shape alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from ooc_storage.arrays import BLOCK_ROWS, Array, ceil_div
from ooc_storage.building.layout import Layout
from ooc_storage.errors import InputError
from ooc_storage.format.manifest import FeatureKind
from ooc_storage.format.parts import ReadMeter
from ooc_storage.jit import start_compiler
from ooc_storage.resources import Resources
from ooc_storage.sizes import MIB, format_size
from ooc_storage.sources.base import Source
from ooc_storage.store import BlockStore

from ..data import merged, sketch, vocabulary
from ..data.bins import sketch_size
from ..data.dense import WINDOW_BYTES
from ..kernels.splits import ROW
from ..learning.metrics import metric_named
from ..params import Params
from ..search.histogram import BAND_GROUPS, BIN_BYTES, working_copies
from ..search.passes import WORKSPACE_BYTES

# What compiling the training kernels adds.
_COMPILER_BYTES = 96 * MIB
# What growing keeps for each node: its split, sums and routing rule, with their copies.
_GROWING_NODE_BYTES = 400
# What is kept for each tile: its chunks' records, and its place in the readers' schedules.
_TILE_INDEX_BYTES = 1200


@dataclass(frozen=True)
class TableShape:
    rows: int
    groups: Sequence[range]
    is_text: Sequence[bool]
    tile_bytes: int  # The largest tile, as stored and decoded.
    vocabulary_bytes: int

    @classmethod
    def of(cls, store: BlockStore) -> Self:
        parts = store.tiles(ReadMeter())
        is_text = [feature.kind is FeatureKind.CATEGORY for feature in store.manifest.features]
        tile = int((parts.decoded_bytes + parts.stored_bytes).max())
        return cls(store.rows, store.groups, is_text, tile, vocabulary.thread_bytes(store))

    @classmethod
    def expected(cls, source: Source, layout: Layout) -> Self:
        """Of a store that is yet to be built."""
        rows = source.rows or 0
        is_text = [kind is FeatureKind.CATEGORY for kind in layout.features.values()]
        tile = min(rows, BLOCK_ROWS) * max(map(len, layout.groups)) * 10
        return cls(rows, layout.groups, is_text, tile, 0)

    @property
    def block_rows(self) -> int:
        return min(self.rows, BLOCK_ROWS)

    @property
    def blocks(self) -> int:
        return ceil_div(self.rows, BLOCK_ROWS)

    @property
    def index_bytes(self) -> int:
        return self.blocks * len(self.groups) * _TILE_INDEX_BYTES

    @property
    def dense_bytes(self) -> int:
        return self.tile_bytes + min(WINDOW_BYTES, self.block_rows * len(self.is_text) * 4)


@dataclass(frozen=True)
class Workload:
    table: TableShape
    validation: Sequence[TableShape]
    params: Params
    outputs: int
    category_counts: Sequence[int] = (0,)  # By feature, once they are known.

    @property
    def is_exact(self) -> bool:
        return self.params.tree_method == "exact"

    @property
    def row_table_bytes(self) -> int:
        return self.is_exact * self.outputs * self.table.rows * ROW.itemsize

    @property
    def bin_widths(self) -> Array:
        """The bytes of each feature's bin."""
        return np.where(self._bins > 257, 2, 1)

    def require(self, resources: Resources, also: int = 0) -> int:
        """Refuse a job that cannot fit on one thread, and otherwise return the spare bytes."""
        purpose, advice = "Training", ", or lower max_bin" if self.params.bins > 256 else ""
        if self.is_exact:
            if self.table.rows > merged.MAX_ROWS:
                raise InputError(f"exact takes up to {merged.MAX_ROWS:,} rows. Use approx or hist.")
            state = format_size(self.row_table_bytes)
            purpose = f"exact keeps {state} of row state in memory, and so"
            advice = ", or use the tree method approx"
        start_compiler()
        return resources.require(self.least_bytes + also, purpose, advice)

    @property
    def least_bytes(self) -> int:
        return _COMPILER_BYTES + self.fixed_bytes + self.row_table_bytes + self.thread_bytes

    @property
    def fixed_bytes(self) -> int:
        sketches = self._summary_bytes * sketch.merge_levels(self.table.blocks)
        growing = 4 * self._widest_level * _GROWING_NODE_BYTES
        if self.params.colsample_bynode < 1:
            growing += 2 * self._widest_level * len(self._bins)
        rows = max((other.rows for other in self.validation), default=0)
        scoring = sum(metric_named(name).summary_bytes(rows) for name in self.params.eval_metric)
        indexes = sum(table.index_bytes for table in (self.table, *self.validation))
        return indexes + growing + max(sketches, scoring) + int(self._bins.sum()) * 4

    @property
    def thread_bytes(self) -> int:
        """The most that one thread holds in any phase."""
        preparing = 4 * self.table.tile_bytes if self.is_exact else self._binning_bytes
        return max(self.table.vocabulary_bytes, preparing, self.round_thread_bytes)

    @property
    def round_thread_bytes(self) -> int:
        """The most that one thread holds during a round."""
        table, outputs = self.table, self.outputs
        phases = [v.dense_bytes + v.block_rows * (outputs * 12 + 80) for v in self.validation]
        row_state = table.block_rows * (outputs * 24 + 16)
        two_nodes = 2 * int(self._by_group(self._bins).max()) * BIN_BYTES
        if self.is_exact:
            chunk = 3 * min(merged.CHUNK_ENTRIES, table.rows) * merged.ENTRY_BYTES
            return max(*phases, table.dense_bytes + row_state, chunk + outputs * two_nodes)
        tiles = self._binned_tile_bytes * (min(BAND_GROUPS, len(table.groups)) + 1)
        rebinning = self._binning_bytes if self.params.tree_method == "approx" else 0
        return WORKSPACE_BYTES + max(*phases, rebinning, row_state + tiles + 2 * two_nodes)

    def useful_histogram_bytes(self, threads: int) -> int:
        """Enough that no level is batched and every parent is kept."""
        if self.is_exact:
            return threads * self._widest_level * (max(self.category_counts) + 1) * BIN_BYTES
        groups = self._by_group(self._bins) * BIN_BYTES
        building = int(groups.max()) * min(BAND_GROUPS, len(groups)) * working_copies(threads)
        # The last level is built beside its parents; the one above also keeps its own.
        return int((self._widest_level + 2) * (building + 0.75 * groups.sum()))

    @property
    def _bins(self) -> Array:
        """An upper bound for each feature, with the bin for missing values."""
        numeric = min(self.params.bins, self.table.rows)
        return np.where(self.table.is_text, np.maximum(self.category_counts, 1), numeric) + 1

    @property
    def _binned_tile_bytes(self) -> int:
        return self.table.block_rows * int(self._by_group(self.bin_widths).max())

    @property
    def _binning_bytes(self) -> int:
        return self.table.tile_bytes + 3 * max(self._summary_bytes, self._binned_tile_bytes)

    @property
    def _widest_level(self) -> int:
        return self.outputs * min(2 ** (self.params.max_depth - 1), self.table.rows)

    @property
    def _summary_bytes(self) -> int:
        """One column group's quantile summaries."""
        size = min(sketch_size(self.table.blocks, self.params.bins), self.table.rows)
        width = max(map(len, self.table.groups))
        return 0 if self.is_exact else size * sketch.ENTRY_BYTES * width

    def _by_group(self, per_feature: Array) -> Array:
        return np.add.reduceat(per_feature, [group.start for group in self.table.groups])
