"""The tree method `approx` with `proposal=local`."""

import numpy as np

from ooc_storage import BlockStore
from ooc_storage.arrays import Array
from ooc_storage.runtime.budget import Need

from ...objectives.base import Objective
from ...rows.gradients import Gradients
from ...tree.by_value import SLOT_OUTPUT_BYTES
from ...tree.local import LocalSplitter, SlotRows, column_bytes
from ..buffers import Buffers
from ..demands import (
    Demand,
    gradients_demand,
    labels_demand,
    margins_demand,
    positions_demand,
    sorted_blocks_demand,
    values_demand,
)
from ..intercept import Start
from ..workload import Workload
from .base import MethodNeeds, Prepared, TreeMethod


class LocalApprox(TreeMethod):
    """Sketches each node's own rows for its candidates, and so has no bins to keep."""

    def needs(self, work: Workload) -> MethodNeeds:
        one_column = int(_column_bytes(work, nodes=1, threads=1).max())
        histograms = Need("histograms", one_column, per_thread=True, advice=work.bins_advice)
        block_state = work.block_state(SLOT_OUTPUT_BYTES)
        routing = [block_state, *work.table.dense_values]
        searching = [block_state, work.table.sorted_tile, histograms]
        return MethodNeeds(lasting=[], workspace=[], preparing=[], round_steps=[routing, searching])

    def useful_histogram_bytes(self, work: Workload, open_nodes: int, threads: int) -> int:
        by_column = _column_bytes(work, open_nodes, threads)
        return int(work.sum_by_group(by_column).max())

    def demands(self, work: Workload, store: BlockStore) -> list[Demand]:
        depth = work.likely_depth
        positions = positions_demand(store, work.outputs, np.dtype(np.uint32).itemsize)
        return [
            positions._replace(reads=2 * depth),
            gradients_demand(store, work.outputs)._replace(reads=2 * depth),
            margins_demand(store, work.outputs),
            labels_demand(store),
            sorted_blocks_demand(store)._replace(reads=2 * depth),
            values_demand(store, len(store.manifest.features))._replace(reads=depth),
        ]

    def cache(self, work: Workload, store: BlockStore) -> None:
        return None

    def prepare(
        self, buffers: Buffers, gradients: Gradients, loss: Objective, start: Start
    ) -> Prepared[SlotRows]:
        params = start.params
        positions = buffers.row_arrays("positions", np.uint32)
        tiles = buffers.sorted_blocks()
        rows = SlotRows(buffers.data, buffers.values(buffers.data.features), gradients, positions)
        return Prepared(rows, lambda rows, _: LocalSplitter(buffers.data, params, tiles, rows))


def _column_bytes(work: Workload, nodes: int, threads: int) -> Array:
    """What searching each column takes, for that many nodes at once."""
    table = work.table
    return column_bytes(
        stored_counts=table.stored_counts * min(nodes, work.outputs),
        categories=np.where(table.is_category, np.maximum(work.category_counts, 1), 0),
        nodes=nodes,
        blocks=table.blocks,
        bins=work.params.bins,
        threads=threads,
        is_shared=work.is_shared,
    )
