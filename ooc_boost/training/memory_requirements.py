"""The memory that training cannot do without. It follows from a table's shape alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ooc_storage.arrays import Array, ceil_div, even_ranges
from ooc_storage.errors import InputError
from ooc_storage.runtime.communicator import EXCHANGE_BYTES
from ooc_storage.runtime.jit import start_compiler
from ooc_storage.runtime.resources import Resources
from ooc_storage.sizes import MIB, format_size

from ..binning import bundles, groups, sketch
from ..binning.cuts import run_entries, sketch_size
from ..ensemble.predictor import LAYOUT_COPIES
from ..kernels.splits import ROW
from ..metrics.definitions import Metric, metric_named
from ..objectives.quantiles import SET_BYTES
from ..objectives.regression import AbsoluteError, QuantileError
from ..params import Params
from ..rows import sampling
from ..tree import local
from ..tree.exact import sorted_columns
from ..tree.hist.passes import BAND_GROUPS
from ..tree.hist.splitter import working_copies
from ..tree.hist.summing import WORKSPACE_BYTES
from ..tree.splitter import BIN_BYTES
from .dataset_statistics import TILE_INDEX_BYTES, DatasetStatistics

# What compiling all of a run's kernels adds. Loading them from the cache adds about a quarter.
_COMPILER_BYTES = 144 * MIB
# What choosing rows and categories leaves in memory, so that the plan made after it fits too.
_CHOOSING_BYTES = 24 * MIB
# What growing keeps for each node: its split, sums and routing rule, with their copies.
_GROWING_NODE_BYTES = 400
# A feature's record, and its place in the groups and in the masks of sampling.
_FEATURE_BYTES = 400
# A node of a level above, and how many such levels are allowed for where depth has no limit.
_GROWN_NODE_BYTES = 200
_MOST_LEVELS = 64
# A block's neighbours, and the copy of it that has its first and last groups whole.
_GROUPED_ROW_BYTES = 160
_REFITTED = (AbsoluteError.name, QuantileError.name)


class BinSizes(NamedTuple):
    group_bins: Array
    tile_bytes: int  # The largest.
    total_bytes: int


@dataclass(frozen=True)
class Workload:
    table: DatasetStatistics
    validation: Sequence[DatasetStatistics]
    params: Params
    outputs: int
    category_counts: Sequence[int] = (0,)  # By feature, once they are known.
    known_bins: BinSizes | None = None
    resumed_bytes: int = 0  # Of the trees that the rows must first be sent down.
    is_shared: bool = False  # With other workers.
    metrics: Sequence[Metric] | None = None  # Once the label has settled them.

    @property
    def is_exact(self) -> bool:
        return self.params.tree_method == "exact"

    @property
    def row_table_bytes(self) -> int:
        return self.is_exact * self.outputs * self.table.rows * ROW.itemsize

    @property
    def is_local(self) -> bool:
        return self.params.proposal == "local"

    @cached_property
    def bin_sizes(self) -> BinSizes:
        """Upper bounds, until the bins have been made."""
        if self.known_bins is not None:
            return self.known_bins
        table = self.table
        bins = self._bins
        is_sparse = bundles.sparse_features(table.listed, table.rows)
        dense = bins[~is_sparse]
        widths = np.where(bins[~is_sparse] > 257, 2, 1)
        runs = even_ranges(len(dense), ceil_div(len(dense), groups.GROUP_LINES))
        group_bins = [dense[run].sum() for run in runs]
        tile = table.block_rows * max((widths[run].sum() for run in runs), default=0)
        if sparse_bins := int(bins[is_sparse].sum()):
            full, rest = divmod(sparse_bins, groups.GROUP_BINS)
            group_bins += [groups.GROUP_BINS] * full + [rest]
            fullest = groups.FULLEST_TILE_BYTES
            tile = max(tile, min(table.block_bytes, fullest))
        # An entry in a bundle takes at most this much of its line.
        sparse_bytes = table.listed[is_sparse].sum() / bundles.LINE_SHARE
        total = int((table.rows * widths.sum() + sparse_bytes) * table.own_share)
        return BinSizes(np.array(group_bins), int(tile), total)

    def require(self, resources: Resources, also: int = 0) -> int:
        """Refuse a job that cannot fit on one thread, and otherwise return the spare bytes."""
        purpose = "Training"
        advice = ", or lower max_bin" if self.params.bins > 256 else ""
        if self.is_exact:
            if self.table.rows > sorted_columns.MAX_ROWS:
                raise InputError(
                    f"exact takes up to {sorted_columns.MAX_ROWS:,} rows. Use approx or hist."
                )
            state = format_size(self.row_table_bytes)
            purpose = f"exact keeps {state} of row state in memory, and so"
            advice = ", or use the tree method approx"
        start_compiler()
        return resources.require(self.least_bytes + also, purpose, advice)

    @property
    def least_bytes(self) -> int:
        lacks_categories = self.table.is_text.any() and not any(self.category_counts)
        is_yet_to_choose = bool(lacks_categories or self.table.is_uncounted)
        starting = _COMPILER_BYTES + _CHOOSING_BYTES * is_yet_to_choose
        return starting + self.fixed_bytes + self.row_table_bytes + self.thread_bytes

    @property
    def fixed_bytes(self) -> int:
        sketches = self._summary_bytes * sketch.held_summaries(self.table.blocks, self.is_shared)
        growing = 4 * self._widest_level * _GROWING_NODE_BYTES
        # Routing has a table for each split of categories: a level's, or for a sample the tree's.
        growing += (
            self._widest_level
            * max(self.category_counts)
            * (1 + sampling.copies_sample(self.params))
        )
        if self.params.max_leaves:
            levels = min(self.params.depth_limit, _MOST_LEVELS)
            growing += levels * self._widest_level * _GROWN_NODE_BYTES
        if self.params.sampling_method != "uniform":
            growing += self.table.blocks * sampling.BLOCK_BYTES
        if self.params.colsample_bynode < 1 or self.params.interaction_constraints:
            growing += 2 * self._widest_level * len(self._bins)
        rows = max((other.rows for other in self.validation), default=0)
        metrics = self.metrics or map(metric_named, self.params.eval_metric)
        scoring = sum(metric.summary_bytes(rows, self.is_shared) for metric in metrics)
        indexes = sum(table.index_bytes for table in (self.table, *self.validation))
        growing = max(growing, LAYOUT_COPIES * self.resumed_bytes)
        needed = (
            indexes + growing + len(self._bins) * _FEATURE_BYTES + self.is_shared * EXCHANGE_BYTES
        )
        if self.is_exact or self.is_local:
            return needed + scoring
        extra_groups = max(0, len(self.bin_sizes.group_bins) - len(self.table.groups))
        needed += self.table.blocks * extra_groups * TILE_INDEX_BYTES
        edges = int(self.bin_sizes.group_bins.sum()) * 4
        bundling = bundles.bundling_bytes(self.table.listed, self.table.rows)
        # The edges are held twice while they are put in groups.
        return needed + edges + max(sketches, scoring, bundling, edges)

    @property
    def thread_bytes(self) -> int:
        """The most that one thread holds in any phase."""
        preparing = 0
        if not self.is_local:
            preparing = 4 * self.table.tile_bytes if self.is_exact else self._binning_bytes
        return max(self.table.vocabulary_bytes, preparing, self.round_thread_bytes)

    @property
    def round_thread_bytes(self) -> int:
        """The most that one thread holds during a round."""
        table = self.table
        outputs = self.outputs
        phases = [v.dense_bytes + v.block_rows * (outputs * 12 + 80) for v in self.validation]
        row_state = table.block_rows * (
            outputs * 24 + 16 + table.has_row_groups * _GROUPED_ROW_BYTES
        )
        if self.params.objective in _REFITTED:
            # Each leaf's sums, their total and their running total.
            row_state += 3 * 2 * self._widest_level * SET_BYTES
        if self.is_exact or self.is_local or self.resumed_bytes:
            phases.append(table.dense_bytes + row_state)
        if self.is_exact:
            chunk = (
                3
                * min(sorted_columns.CHUNK_ENTRIES, int(table.listed.sum()))
                * sorted_columns.ENTRY_BYTES
            )
            nodes = self._widest_level * (sorted_columns.PACK_COLUMNS * 2 + _GROWING_NODE_BYTES)
            return max(*phases, chunk + nodes + outputs * 2 * int(self._bins.max()) * BIN_BYTES)
        if self.is_local:
            return max(*phases, table.tile_bytes + row_state + int(self._local_bytes(1, 1).max()))
        two_nodes = 2 * int(self.bin_sizes.group_bins.max()) * BIN_BYTES
        band = min(BAND_GROUPS, len(self.bin_sizes.group_bins))
        # A sample's pieces are held beside the tiles, until they are joined.
        copies = 1 + sampling.copies_sample(self.params)
        visiting = copies * row_state + (copies * band + 1) * self.bin_sizes.tile_bytes
        rebinning = self._binning_bytes if self.params.tree_method == "approx" else 0
        return WORKSPACE_BYTES + max(*phases, rebinning, visiting + 2 * two_nodes)

    def useful_histogram_bytes(self, threads: int) -> int:
        """Enough that no level is batched and every parent is kept."""
        if self.is_exact:
            return threads * self._widest_level * (max(self.category_counts) + 1) * BIN_BYTES
        if self.is_local:
            return int(self._by_group(self._local_bytes(self._widest_level, threads)).max())
        sizes = self.bin_sizes.group_bins * BIN_BYTES
        building = np.sort(sizes)[-BAND_GROUPS:].sum() * working_copies(threads)
        # The last level is built beside its parents; the one above also keeps its own.
        return int((self._widest_level + 2) * (building + 0.75 * sizes.sum()))

    def _local_bytes(self, nodes: int, threads: int) -> Array:
        table = self.table
        categories = np.where(table.is_text, np.maximum(self.category_counts, 1), 0)
        listed = table.listed * min(nodes, self.outputs)
        return local.column_bytes(
            listed, categories, nodes, table.blocks, self.params.bins, threads, self.is_shared
        )

    @cached_property
    def _bins(self) -> Array:
        """An upper bound for each feature, with the bin for missing values."""
        numeric = np.minimum(self.params.bins, self.table.listed + 1)
        return np.where(self.table.is_text, np.maximum(self.category_counts, 1), numeric) + 1

    @property
    def _binning_bytes(self) -> int:
        return self.table.tile_bytes + 3 * max(self._summary_bytes, self.bin_sizes.tile_bytes)

    @property
    def _widest_level(self) -> int:
        leaves = min(self.params.max_leaves or self.table.rows, self.table.rows)
        return self.outputs * min(2 ** (self.params.depth_limit - 1), leaves)

    @property
    def _summary_bytes(self) -> int:
        """The quantile summaries of one run of columns."""
        size = sketch_size(self.table.blocks, self.params.bins)
        entries = int(self._by_group(np.minimum(self.table.listed + 1, size)).max())
        return min(entries, run_entries(size)) * sketch.ENTRY_BYTES

    def _by_group(self, per_feature: Array) -> Array:
        return np.add.reduceat(per_feature, [group.start for group in self.table.groups])
