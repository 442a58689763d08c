"""The tree methods `hist`, and `approx` with global proposals."""

from functools import partial

import numpy as np

from ooc_storage import PART_INDEX_BYTES, BlockStore
from ooc_storage.arrays import ceil_div, even_ranges
from ooc_storage.runtime.budget import Need
from ooc_storage.runtime.tuning import tuning

from ...binning import bundles, groups, sketch
from ...binning.binned_sparse import DECODED_ROW_BYTES
from ...binning.bins import BinnedTiles, CachedBins, RoundBins, cache_settings
from ...binning.cuts import run_entries, sketch_size
from ...features.training_set import TrainingSet
from ...objectives.base import Objective
from ...params import Params
from ...rows.gradients import Gradients
from ...rows.sampling import warm_up_rounds
from ...tree.forest import ForestSize
from ...tree.hist.level_scan import SLICE_BYTES
from ...tree.hist.passes import FEATURE_BATCH_GROUPS, BinnedRows
from ...tree.hist.round_sample import RUN_BLOCKS, SAMPLE_OUTPUT_BYTES, RoundSample
from ...tree.hist.routes import route_bytes
from ...tree.hist.row_sets import AllBinnedRows, BinnedRowSet
from ...tree.hist.sample_copy import SampleHeaps
from ...tree.hist.splitter import HistogramSplitter, follows_levels, working_copies
from ...tree.hist.workspace import Workspace, workspace_bytes
from ...tree.splitter import BIN_BYTES
from ..buffers import Buffers
from ..demands import (
    Demand,
    gradients_demand,
    labels_demand,
    margins_demand,
    positions_demand,
    sampled,
    sorted_blocks_demand,
)
from ..intercept import Start
from ..workload import BinSizes, Workload
from .base import CacheNeed, MethodNeeds, Prepared, TreeMethod

# With up to this share of the rows, copying them out is quicker than passing over the others.
_COMPACT_SHARE = 0.5
# On a smaller table, compiling the kernels for packed sums takes longer than they would save.
_FEWEST_PACKED_CELLS = 1 << 20


class Hist(TreeMethod):
    """Bins the table once, keeps the bins in the store, and searches their histograms."""

    def bins_each_round(self, loss: Objective) -> bool:
        """Whether every round gets new cuts, so that no bins are kept in the store."""
        return False

    def copies_sample(self, params: Params) -> bool:
        """Whether a sampled round grows on a copy of its rows, or skips the others in place."""
        if params.row_share >= 1 or not tuning().copies_samples:
            return False
        return params.row_share <= _COMPACT_SHARE or params.sampling_method != "uniform"

    def blocks_kept_together(self, params: Params, rows: int) -> int:
        return RUN_BLOCKS if self.copies_sample(params) else 1

    def needs(self, work: Workload) -> MethodNeeds:
        table = work.table
        sizes = bin_sizes(work)
        advice = work.bins_advice
        edges = Need("the edges of the bins", int(sizes.group_bins.sum()) * 4, advice=advice)
        extra_groups = max(0, len(sizes.group_bins) - len(table.groups))
        index = table.index._replace(size=table.blocks * extra_groups * PART_INDEX_BYTES)
        tile = Need("a block's bins", sizes.tile_bytes, per_thread=True)

        summary = Need("the quantile sketches", _summary_bytes(work), advice=advice)
        waiting = sketch.held_summaries(table.blocks, work.is_shared)
        sketching = [
            table.sorted_tile,
            summary._replace(size=waiting * summary.size),
            summary._replace(size=3 * summary.size, per_thread=True),  # Two, and their merge.
        ]
        bundling = [
            table.sorted_tile,
            Need("bundling features", bundles.bundling_bytes(table.stored_counts, table.rows)),
        ]
        # The edges are held twice while they are put in groups.
        binning = [table.sorted_tile, edges, tile._replace(size=3 * tile.size)]
        making_bins = [sketching, bundling, binning]

        output_bytes = np.dtype(_position_type(work.params, work.outputs)).itemsize
        tiles = min(FEATURE_BATCH_GROUPS, len(sizes.group_bins))
        if self.copies_sample(work.params):
            output_bytes += SAMPLE_OUTPUT_BYTES
            tiles *= 2  # A sample's pieces are held beside the tiles, until they are joined.
        two_nodes = 2 * int(sizes.group_bins.max()) * BIN_BYTES
        searching = [
            work.block_state(output_bytes),
            tile._replace(size=(tiles + 1) * tile.size),  # One more is read to route the rows.
            Need("histograms", 2 * two_nodes, per_thread=True, advice=advice),
        ]
        workspace = workspace_bytes(table.block_rows) + table.block_rows * DECODED_ROW_BYTES
        workspace += SLICE_BYTES
        return MethodNeeds(
            lasting=[index, edges],
            workspace=[Need("summing a block", workspace, per_thread=True)],
            preparing=[[index, edges, *step] for step in making_bins],
            round_steps=[searching, *making_bins]
            if self.bins_each_round(work.loss)
            else [searching],
        )

    def routing_bytes(self, work: Workload, forest: ForestSize) -> int:
        # The rows that a sample left out are routed through the whole tree at once.
        from_roots = self.copies_sample(work.params)
        return route_bytes(forest, max(work.category_counts), from_roots)

    def useful_histogram_bytes(self, work: Workload, open_nodes: int, threads: int) -> int:
        sizes = bin_sizes(work).group_bins * BIN_BYTES
        copies = working_copies(threads, subtracts=not follows_levels(work.params))
        building = np.sort(sizes)[-FEATURE_BATCH_GROUPS:].sum() * copies
        # A level is built beside its parents, and keeps its own unless it is the last. The widest
        # level is the last one only if nothing but the depth limits the trees.
        is_full = (open_nodes // work.outputs).bit_length() >= work.params.depth_limit
        kept = 0.75 if is_full else 2
        return int((open_nodes + 2) * (building + kept * sizes.sum()))

    def demands(self, work: Workload, store: BlockStore) -> list[Demand]:
        params = work.params
        *row_state, bins = self.level_demands(work, store)
        margins = margins_demand(store, work.outputs)
        labels = labels_demand(store)
        rebinning = self.rebinning_demands(work, store)
        if not self.copies_sample(params):
            return [*row_state, bins, margins, labels, *rebinning]

        sample = [sampled(whole, params.row_share) for whole in [*row_state, bins]]
        uses_all_rows = rebinning or warm_up_rounds(params) > 0 or work.loss.quantile is not None
        if not uses_all_rows:
            row_state = [whole._replace(size=0) for whole in row_state]
        table = [margins, bins, labels, *row_state]
        return [*sample, *(demand._replace(reads=1) for demand in table), *rebinning]

    def level_demands(self, work: Workload, store: BlockStore) -> list[Demand]:
        """Return what each level reads: the rows' positions, gradient pairs and bins."""
        position_bytes = np.dtype(_position_type(work.params, work.outputs)).itemsize
        demands = [
            positions_demand(store, work.outputs, position_bytes),
            gradients_demand(store, work.outputs),
            Demand("bins", bin_sizes(work).total_bytes, spills=self.bins_each_round(work.loss)),
        ]
        return [demand._replace(reads=work.likely_depth) for demand in demands]

    def rebinning_demands(self, work: Workload, store: BlockStore) -> list[Demand]:
        """Return what making new bins reads: once to sketch, and once to bin."""
        if not self.bins_each_round(work.loss):
            return []
        return [sorted_blocks_demand(store)._replace(reads=2)]

    def cache(self, work: Workload, store: BlockStore) -> CacheNeed | None:
        if self.bins_each_round(work.loss):
            return None
        settings = cache_settings(work.params, work.category_counts, store)
        return CacheNeed("bins", settings, bin_sizes(work).total_bytes)

    def prepare(
        self, buffers: Buffers, gradients: Gradients, loss: Objective, start: Start
    ) -> Prepared[BinnedRowSet]:
        data = buffers.data
        params = start.params
        everything, sizes = self.binned_rows(buffers, gradients, loss, params)
        sample = None
        if self.copies_sample(params):
            sample = RoundSample(data, everything, sample_heaps(buffers, params))
        rows = AllBinnedRows(data, everything, sample)
        return Prepared(rows, partial(HistogramSplitter, data, params), sizes)

    def binned_rows(
        self, buffers: Buffers, gradients: Gradients, loss: Objective, params: Params
    ) -> tuple[BinnedRows, BinSizes | None]:
        """Make or open the bins. Return all the rows, and the bins' sizes if they are to stay."""
        data = buffers.data
        tiles: BinnedTiles
        if self.bins_each_round(loss):
            tiles = RoundBins(data, params, buffers.sorted_blocks(), buffers.heap("bins", np.uint8))
            sizes = None
        else:
            weights_of = gradients.spread_weights.of_block
            cached = CachedBins(data, weights_of, params, buffers.allowances["bins"])
            tiles = buffers.stack.enter_context(cached)
            sizes = BinSizes(
                group_bins=np.array([group.histogram_bins for group in cached.groups]),
                tile_bytes=int(cached.tile_bytes.max()),
                total_bytes=int(cached.tile_bytes.sum()),
            )

        position_type = _position_type(params, buffers.outputs)
        rows = BinnedRows(
            blocks=data.store.blocks,
            tiles=tiles,
            pairs=gradients.pairs,
            positions=buffers.row_arrays("positions", position_type),
            gradients=gradients,
            workspace=_workspace(data),
        )
        return rows, sizes


class Approx(Hist):
    """Like `Hist`, but each round's cuts are quantiles weighted by that round's hessians."""

    def bins_each_round(self, loss: Objective) -> bool:
        # With a constant hessian, every round would propose the same cuts.
        return not loss.constant_hessian


def _workspace(data: TrainingSet) -> Workspace:
    """Make the buffers for summing. The model is the same whether or not they pack."""
    rows = data.store.rows
    block_size = data.store.manifest.block_size
    is_small = rows <= block_size and rows * len(data.features) < _FEWEST_PACKED_CELLS
    return Workspace(min(rows, block_size), packs=not is_small)


def _position_type(params: Params, outputs: int) -> type[np.unsignedinteger]:
    """The narrowest type that can number all the nodes of a round's trees."""
    nodes = 2 ** min(params.depth_limit + 1, 32)
    if params.max_leaves:
        nodes = min(nodes, params.max_leaves * (params.depth_limit + 1))
    for kind in (np.uint8, np.uint16):
        if outputs * nodes - 1 <= np.iinfo(kind).max:
            return kind
    return np.uint32


def sample_heaps(buffers: Buffers, params: Params) -> SampleHeaps:
    """Open the room for a copy of a sample."""
    return SampleHeaps(
        positions=buffers.heap("sampled positions", _position_type(params, buffers.outputs)),
        pairs=buffers.heap("sampled gradients", np.uint64),
        tiles=buffers.heap("sampled bins", np.uint8),
    )


def _summary_bytes(work: Workload) -> int:
    """The quantile summaries of one run of columns."""
    size = sketch_size(work.table.blocks, work.params.bins)
    entries = int(work.sum_by_group(np.minimum(work.table.stored_counts + 1, size)).max())
    return min(entries, run_entries(size)) * sketch.ENTRY_BYTES


def bin_sizes(work: Workload) -> BinSizes:
    """The sizes of the bins once they have been made, and until then upper bounds."""
    if work.known_bins is not None:
        return work.known_bins
    table = work.table
    is_sparse = bundles.sparse_features(table.stored_counts, table.rows)
    dense_bins = work.feature_bins[~is_sparse]
    widths = np.where(dense_bins > 257, 2, 1)
    runs = even_ranges(len(dense_bins), ceil_div(len(dense_bins), groups.GROUP_BIN_COLUMNS))
    group_bins = [dense_bins[run].sum() for run in runs]
    tile_bytes = table.block_rows * max((widths[run].sum() for run in runs), default=0)

    sparse_bins = int(work.feature_bins[is_sparse].sum())
    if sparse_bins:
        full_groups, rest = divmod(sparse_bins, groups.GROUP_BINS)
        group_bins += [groups.GROUP_BINS] * full_groups + [rest]
        tile_bytes = max(tile_bytes, min(table.block_bytes, groups.FULLEST_TILE_BYTES))
    # An entry in a bundle takes at most this much of the bundle's bin column.
    sparse_bytes = table.stored_counts[is_sparse].sum() / bundles.DENSE_SHARE
    total_bytes = (table.rows * widths.sum() + sparse_bytes) * table.own_share
    return BinSizes(np.array(group_bins), int(tile_bytes), int(total_bytes))
