"""The tree method `exact`."""

from functools import partial

import numpy as np

from ooc_storage.errors import InputError, ParameterError
from ooc_storage.sizes import format_size
from ooc_storage.store.block_store import BlockStore

from ...kernels.sorted_scans import ROW
from ...objectives.base import Objective
from ...params import Params
from ...rows.gradients import Gradients
from ...tree.exact import sorted_columns
from ...tree.exact.row_table import RowTable
from ...tree.exact.splitter import ExactSplitter
from ...tree.splitter import BIN_BYTES
from ..buffers import Buffers
from ..demands import Demand, gradients_demand, labels_demand, margins_demand, values_demand
from ..workload import OPEN_NODE_BYTES, Workload
from .base import CacheNeed, MethodMemory, Prepared, TreeMethod


class Exact(TreeMethod):
    """Tries every threshold, by streaming each column in sorted order."""

    def check_cluster(self) -> None:
        raise ParameterError(
            "exact cannot run on a cluster, since it needs all of a column's rows in one "
            "order. Use hist or approx, or train on one machine."
        )

    def refusal_wording(self, work: Workload) -> tuple[str, str]:
        state = format_size(_row_table_bytes(work))
        purpose = f"exact keeps {state} of row state in memory, and so"
        return purpose, ", or use the tree method approx"

    def memory(self, work: Workload) -> MethodMemory:
        table = work.table
        if table.rows > sorted_columns.MAX_ROWS:
            raise InputError(
                f"exact takes up to {sorted_columns.MAX_ROWS:,} rows. Use approx or hist."
            )
        chunk_entries = min(sorted_columns.CHUNK_ENTRIES, int(table.listed.sum()))
        chunks = 3 * chunk_entries * sorted_columns.ENTRY_BYTES
        nodes = work.widest_level * (sorted_columns.PACK_COLUMNS * 2 + OPEN_NODE_BYTES)
        histograms = work.outputs * 2 * int(work.feature_bins.max()) * BIN_BYTES
        return MethodMemory(
            fixed=work.metric_bytes,
            preparing_thread=4 * table.tile_bytes,
            round_thread=max(work.routing_by_value_bytes, chunks + nodes + histograms),
            row_table=_row_table_bytes(work),
        )

    def useful_histogram_bytes(self, work: Workload, threads: int) -> int:
        # Only categorical features have histograms, and each thread searches one at a time.
        bins = max(work.category_counts) + 1
        return threads * work.widest_level * bins * BIN_BYTES

    def demands(self, work: Workload, loss: Objective, store: BlockStore) -> list[Demand]:
        return [
            gradients_demand(store, work.outputs),
            margins_demand(store, work.outputs),
            labels_demand(store),
            values_demand(store, len(store.manifest.features)),
            Demand("columns", _sorted_column_bytes(store)),
        ]

    def cache(self, work: Workload, loss: Objective, store: BlockStore) -> CacheNeed:
        settings = sorted_columns.cache_settings(work.category_counts)
        return CacheNeed("merged", settings, _sorted_column_bytes(store))

    def prepare(
        self, buffers: Buffers, gradients: Gradients, loss: Objective, params: Params
    ) -> Prepared[RowTable]:
        data = buffers.data
        allowance = buffers.allowances["columns"]
        columns = sorted_columns.MergedColumns(data, buffers.preparing_bytes, allowance)
        buffers.stack.enter_context(columns)
        rows = RowTable(data, buffers.values(), gradients, columns.first_rows)
        return Prepared(rows, partial(ExactSplitter, data, params, columns))


def _row_table_bytes(work: Workload) -> int:
    """A sorted column visits the rows in any order, so their gradients cannot be streamed."""
    return work.outputs * work.table.rows * ROW.itemsize


def _sorted_column_bytes(store: BlockStore) -> int:
    missing = np.array([feature.missing for feature in store.manifest.features])
    _, entries = sorted_columns.describe_columns(store, missing)
    return int(entries.sum()) * sorted_columns.ENTRY_BYTES
