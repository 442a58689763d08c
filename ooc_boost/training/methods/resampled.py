"""`hist` and global `approx` under `sample_rows`, where one sample serves many rounds."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from ooc_storage import BlockStore
from ooc_storage.runtime.budget import Need

from ...ensemble.content import ModelContent
from ...ensemble.tree import ARRAY_OVERHEAD_BYTES, NODE, Tree
from ...features.base import find_columns
from ...features.training_set import TrainingSet
from ...objectives.base import Objective
from ...params import Params
from ...rows import sampling
from ...rows.gradients import Carried, Gradients
from ...rows.importance import ImportanceSampler, rounds_per_sample, run_blocks
from ...rows.sample_gradients import FACTOR_BYTES, SampleTargets
from ...tree.forest import ForestSize
from ...tree.hist import finished_trees
from ...tree.hist.passes import FEATURE_BATCH_GROUPS
from ...tree.hist.resampled_rows import ResampledRows
from ...tree.hist.routes import route_bytes
from ...tree.hist.row_sets import BinnedRowSet
from ...tree.hist.sample_copy import SampleCopier
from ...tree.hist.splitter import HistogramSplitter
from ...tree.hist.tree_layout import layout_bytes
from ...tree.row_set import RowSet, TrainingRows
from ...tree.splitter import most_split_categories
from ..buffers import Buffers
from ..demands import Demand, labels_demand, margins_demand, sampled
from ..intercept import Start
from ..workload import Workload
from .base import CacheNeed, MethodNeeds, Prepared, TreeMethod
from .hist import Hist, bin_sizes, sample_heaps

# Rounds are grown several at a time, so that one pass over a validation set scores them all. Each
# tree's margins are held meanwhile, so with many classes the rounds are fewer.
_ROUNDS_TOGETHER = 25
_TREES_TOGETHER = 100
_FEWEST_TOGETHER = 2
# For each row and output of a block that is drawn from: the float32 gradient and hessian, and the
# margins that are drawn, beside their copy in the joined block.
_DRAWING_OUTPUT_BYTES = 4 * 4
# For each such row: its score, random draw and factor, and two copies of the drawn targets.
_DRAWING_ROW_BYTES = 12 + 2 * 24


@dataclass(frozen=True)
class Resampled(TreeMethod):
    """Grows the trees as `inner` does, but on samples."""

    inner: Hist

    def blocks_kept_together(self, params: Params, rows: int) -> int:
        return run_blocks(params, rows)

    def rounds_together(self, work: Workload, first: int) -> int:
        interval = rounds_per_sample(work.params)
        most = min(_ROUNDS_TOGETHER, max(_FEWEST_TOGETHER, _TREES_TOGETHER // work.outputs))
        return min(most, interval - first % interval)

    def needs(self, work: Workload) -> MethodNeeds:
        own = self.inner.needs(work)
        table = work.table
        sizes = bin_sizes(work)
        held_tiles = min(len(sizes.group_bins), FEATURE_BATCH_GROUPS)
        window = finished_trees.window_bytes(table.block_size, table.block_rows, len(table.names))
        drawing = [
            work.block_state(_DRAWING_OUTPUT_BYTES),
            Need("drawing a sample", table.block_rows * _DRAWING_ROW_BYTES, per_thread=True),
            # The drawn pieces are held beside the tiles, until they are joined in one more.
            Need("a block's bins", (2 * held_tiles + 1) * sizes.tile_bytes, per_thread=True),
            Need("a block's bins", window, per_thread=True),
        ]
        if work.resumed_bytes:  # The trees so far may have to go by the values.
            drawing += table.dense_values
        scores = Need("the sampler's scores", table.blocks * sampling.BLOCK_BYTES)
        earlier = Need(
            "the trees so far", _waiting_bytes(work, work.resumed_bytes // NODE.itemsize)
        )
        return own._replace(
            lasting=[*own.lasting, scores],
            preparing=[*own.preparing, [*own.lasting, scores, earlier, *drawing]],
            round_steps=[*own.round_steps, drawing],
        )

    def routing_bytes(self, work: Workload, forest: ForestSize) -> int:
        categories = max(work.category_counts)
        nodes = forest.nodes * min(rounds_per_sample(work.params), work.rounds)
        node_bytes = NODE.itemsize  # Of the rounds that are grown ahead, and not yet in the model.
        if categories:
            listed = ARRAY_OVERHEAD_BYTES + 4 * most_split_categories(work.params, categories)
            node_bytes += listed // 2  # Every other node is a split.
        waiting = nodes * node_bytes + _waiting_bytes(work, nodes)
        return route_bytes(forest, categories, from_roots=False) + waiting

    def useful_histogram_bytes(self, work: Workload, open_nodes: int, threads: int) -> int:
        return self.inner.useful_histogram_bytes(work, open_nodes, threads)

    def demands(self, work: Workload, store: BlockStore) -> list[Demand]:
        share = work.params.sample_rows / store.rows
        positions, pairs, bins = self.inner.level_demands(work, store)
        margins = margins_demand(store, work.outputs)
        labels = labels_demand(store)
        targets = labels._replace(size=labels.size + store.own_rows * FACTOR_BYTES)
        sample = [sampled(whole, share) for whole in (positions, pairs, bins, margins, targets)]
        table = [
            margins,
            labels,
            bins._replace(reads=1),
            *self.inner.rebinning_demands(work, store),
        ]
        interval = rounds_per_sample(work.params)
        table = [demand._replace(reads=demand.reads / interval) for demand in table]
        unused = [positions._replace(size=0), pairs._replace(size=0)]
        return [*sample, *table, *unused]

    def cache(self, work: Workload, store: BlockStore) -> CacheNeed | None:
        return self.inner.cache(work, store)

    def prepare(
        self, buffers: Buffers, gradients: Gradients, loss: Objective, start: Start
    ) -> Prepared[BinnedRowSet]:
        data = buffers.data
        params = start.params
        everything, sizes = self.inner.binned_rows(buffers, gradients, loss, params)
        heaps = sample_heaps(buffers, params)
        rows = ResampledRows(
            data=data,
            everything=everything,
            sampler=ImportanceSampler(params, data.store.manifest.block_rows, start.sums),
            copier=SampleCopier(data, everything, heaps, run_blocks(params, data.store.rows)),
            margins=buffers.heap("sampled margins", np.float32),
            targets=SampleTargets(buffers.heap("sampled labels", np.uint8)),
        )
        return Prepared(rows, partial(HistogramSplitter, data, params), sizes)

    def catch_up(
        self,
        data: TrainingSet,
        rows: TrainingRows[RowSet],
        model: ModelContent,
        carried: Carried | None,
    ) -> None:
        assert isinstance(rows, ResampledRows)
        kinds = {feature.name: feature.kind for feature in model.features}
        columns = np.array(find_columns(data.store, kinds))
        trees = [Tree(tree.nodes.copy(), tree.categories) for tree in model.trees]
        for tree in trees:
            tree.renumber_features(columns)
        rows.catch_up(trees, carried)


def _waiting_bytes(work: Workload, nodes: int) -> int:
    """What trees take that have yet to be added to all rows: a copy of them, and their layout."""
    has_categories = bool(work.table.is_category.any())
    layout = layout_bytes(nodes, int(work.feature_bins.max()), has_categories)
    return nodes * NODE.itemsize + layout
