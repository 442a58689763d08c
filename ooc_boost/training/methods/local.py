"""The tree method `approx` with `proposal=local`."""

from functools import partial

import numpy as np

from ooc_storage.arrays import Array
from ooc_storage.store.block_store import BlockStore

from ...objectives.base import Objective
from ...params import Params
from ...rows.gradients import Gradients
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
from ..workload import Workload
from .base import MethodMemory, Prepared, TreeMethod


class LocalApprox(TreeMethod):
    """Sketches each node's own rows for its candidates, and so has no bins to keep."""

    def memory(self, work: Workload) -> MethodMemory:
        one_column = int(_column_bytes(work, nodes=1, threads=1).max())
        searching = work.table.tile_bytes + work.block_state_bytes + one_column
        return MethodMemory(
            fixed=work.metric_bytes,
            preparing_thread=0,
            round_thread=max(work.routing_by_value_bytes, searching),
        )

    def useful_histogram_bytes(self, work: Workload, threads: int) -> int:
        by_column = _column_bytes(work, work.widest_level, threads)
        return int(work.sum_by_group(by_column).max())

    def demands(self, work: Workload, loss: Objective, store: BlockStore) -> list[Demand]:
        return [
            positions_demand(store, work.outputs, np.dtype(np.uint32).itemsize),
            gradients_demand(store, work.outputs),
            margins_demand(store, work.outputs),
            labels_demand(store),
            sorted_blocks_demand(store),
            values_demand(store, len(store.manifest.features)),
        ]

    def cache(self, work: Workload, loss: Objective, store: BlockStore) -> None:
        return None

    def prepare(
        self, buffers: Buffers, gradients: Gradients, loss: Objective, params: Params
    ) -> Prepared[SlotRows]:
        positions = buffers.row_arrays("positions", np.uint32)
        tiles = buffers.sorted_blocks()
        rows = SlotRows(buffers.data, buffers.values(), gradients, positions)
        return Prepared(rows, partial(LocalSplitter, buffers.data, params, tiles))


def _column_bytes(work: Workload, nodes: int, threads: int) -> Array:
    """What searching each column takes, for that many nodes at once."""
    table = work.table
    return column_bytes(
        listed=table.listed * min(nodes, work.outputs),
        categories=np.where(table.is_text, np.maximum(work.category_counts, 1), 0),
        nodes=nodes,
        blocks=table.blocks,
        bins=work.params.bins,
        threads=threads,
        is_shared=work.is_shared,
    )
