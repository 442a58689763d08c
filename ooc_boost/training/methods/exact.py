"""The tree method `exact`."""

import numpy as np

from ooc_storage import BlockStore
from ooc_storage.errors import InputError, ParameterError
from ooc_storage.runtime.budget import Need

from ...kernels.sorted_scans import ROW
from ...objectives.base import Objective
from ...rows.gradients import Gradients
from ...tree.by_value import SLOT_OUTPUT_BYTES
from ...tree.exact import sorted_columns
from ...tree.exact.row_table import RowTable
from ...tree.exact.splitter import ExactSplitter, sweep_bytes
from ...tree.forest import ForestSize
from ...tree.splitter import BIN_BYTES
from ..buffers import Buffers
from ..demands import Demand, gradients_demand, labels_demand, margins_demand, values_demand
from ..intercept import Start
from ..workload import Workload
from .base import CacheNeed, MethodNeeds, Prepared, TreeMethod


class Exact(TreeMethod):
    """Tries every threshold, by streaming each column in sorted order."""

    def check_cluster(self) -> None:
        raise ParameterError(
            "exact cannot run on a cluster, since it needs all of a column's rows in one "
            "order. Use hist or approx, or train on one machine."
        )

    def needs(self, work: Workload) -> MethodNeeds:
        table = work.table
        if table.rows > sorted_columns.MAX_ROWS:
            raise InputError(
                f"exact takes up to {sorted_columns.MAX_ROWS:,} rows. Use approx or hist."
            )
        # A sorted column visits the rows in any order, so their gradients cannot be streamed.
        row_table = Need(
            "the gradients that exact keeps for all rows",
            work.outputs * table.rows * ROW.itemsize,
            advice="use the tree method approx",
        )
        entries = min(
            sorted_columns.chunk_entries(table.block_size), int(table.stored_counts.sum())
        )
        chunks = Need("a sorted column", 3 * entries * sorted_columns.ENTRY_BYTES, per_thread=True)
        two_nodes = work.outputs * 2 * int(work.feature_bins.max()) * BIN_BYTES
        histograms = Need("histograms", two_nodes, per_thread=True, advice=work.bins_advice)

        merging = [
            table.sorted_tile._replace(size=4 * table.tile_bytes),
            Need("a sorted column", int(table.stored_counts.max()) * sorted_columns.ENTRY_BYTES),
        ]
        routing = [work.block_state(SLOT_OUTPUT_BYTES), *table.dense_values]
        return MethodNeeds(
            lasting=[row_table],
            workspace=[],
            preparing=[merging],
            round_steps=[routing, [chunks, histograms]],
        )

    def search_bytes(self, forest: ForestSize) -> int:
        return sweep_bytes(forest.open_nodes)

    def useful_histogram_bytes(self, work: Workload, open_nodes: int, threads: int) -> int:
        # Only categorical features have histograms, and each thread searches one at a time.
        bins = max(work.category_counts) + 1
        return threads * open_nodes * bins * BIN_BYTES

    def demands(self, work: Workload, store: BlockStore) -> list[Demand]:
        return [
            gradients_demand(store, work.outputs),
            margins_demand(store, work.outputs),
            labels_demand(store),
            values_demand(store, len(store.manifest.features))._replace(reads=work.likely_depth),
            Demand("columns", _sorted_column_bytes(store), reads=work.likely_depth),
        ]

    def cache(self, work: Workload, store: BlockStore) -> CacheNeed:
        settings = sorted_columns.cache_settings(work.category_counts, store)
        return CacheNeed("merged", settings, _sorted_column_bytes(store))

    def prepare(
        self, buffers: Buffers, gradients: Gradients, loss: Objective, start: Start
    ) -> Prepared[RowTable]:
        data = buffers.data
        allowance = buffers.allowances["columns"]
        columns = sorted_columns.MergedColumns(data, buffers.preparing_bytes, allowance)
        buffers.stack.enter_context(columns)
        rows = RowTable(data, buffers.values(data.features), gradients, columns.first_rows)
        return Prepared(rows, lambda rows, _: ExactSplitter(data, start.params, columns, rows))


def _sorted_column_bytes(store: BlockStore) -> int:
    missing = np.array([feature.missing for feature in store.manifest.features])
    _, entries = sorted_columns.describe_columns(store, missing)
    return int(entries.sum()) * sorted_columns.ENTRY_BYTES
