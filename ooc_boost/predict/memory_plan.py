"""How a job that streams batches divides its memory budget between its reader and its threads.

A batch's rows do not depend on the limit, so neither do the metrics that add batches up. The one
exception is long text in columns that have to take turns, which can change a metric's last digits.
"""

import logging
from collections.abc import Sequence
from typing import NamedTuple

from ooc_storage import BlockStore, ReadLimits, ReadMeter, Source
from ooc_storage.arrays import MAX_BLOCK_ROWS
from ooc_storage.runtime.budget import MemoryBudget, Need
from ooc_storage.runtime.jit import start_compiler
from ooc_storage.runtime.resources import Resources, streaming_plan
from ooc_storage.sizes import MIB

from ..features.dense import window_bytes
from ..kernels import PREDICTION_COMPILER

log = logging.getLogger("ooc_boost")

# A batch has as many rows as a block, unless they take more than this each. That makes 28 MiB.
_BATCH_ROW_BYTES = 448
_FEWEST_ROWS = 64
# A batch ends early once it has this much text.
_BATCH_TEXT_BYTES = 7 * MIB
_SOURCE_COPIES = 2  # A source's values are held as they were read, and as they were converted.
_PREFETCH_BYTES = 8 * MIB


class BatchCost(NamedTuple):
    """What a job takes beside the rows that it reads. See `Reading` for the attributes."""

    title: str
    features: int
    result_bytes: int
    held: Sequence[Need]


class _BatchBytes(NamedTuple):
    """One batch's memory: its rows as they are read, its features' matrix, and its results."""

    rows: int
    matrix: int
    results: int

    @property
    def at_work(self) -> Need:
        return Need("the batches", self.rows + self.matrix + self.results)

    @property
    def in_transit(self) -> Need:
        """One batch that is being read, and the results of one that is being handed on."""
        return Need("the batches", self.rows + self.results)


class StorePlan(NamedTuple):
    """How a store is streamed."""

    batch_rows: int
    threads: int
    prefetch_bytes: int


class SourcePlan(NamedTuple):
    """How a source is streamed."""

    batch_rows: int
    threads: int
    limits: ReadLimits


def plan_store(store: BlockStore, cost: BatchCost, resources: Resources) -> StorePlan:
    """Plan to stream a store, or raise `MemoryLimitError` if one thread does not fit."""
    block_size = store.manifest.block_size
    most_rows = _BATCH_ROW_BYTES * block_size // max(1, cost.result_bytes)
    batch_rows = min(max(store.block_rows), max(_FEWEST_ROWS, most_rows))
    tile_bytes = 2 * int(store.tiles(ReadMeter()).decoded_bytes.max())  # As stored and decoded.
    window = window_bytes(block_size, batch_rows, cost.features)
    batch = _BatchBytes(tile_bytes, window, results=batch_rows * cost.result_bytes)

    budget = _open_budget(cost, batch, resources, reader=[])
    prefetch_bytes = budget.take("the reader's queue", _PREFETCH_BYTES, share=0.5)
    return StorePlan(batch_rows, _add_threads(budget, batch, resources), prefetch_bytes)


def plan_source(
    source: Source, names: Sequence[str], cost: BatchCost, resources: Resources
) -> SourcePlan:
    """Plan to stream some columns of a source, or raise `MemoryLimitError`."""
    sizes = source.sizes
    reader = [sizes.least_reader(names), sizes.text_in_passing(names)]
    text_bytes = _SOURCE_COPIES * _BATCH_TEXT_BYTES if source.schema.varying(names) else 0
    row_bytes = _SOURCE_COPIES * sizes.row_bytes(names) + 4 * cost.features + cost.result_bytes
    most_rows = (_BATCH_ROW_BYTES * MAX_BLOCK_ROWS - text_bytes) // row_bytes
    batch_rows = min(MAX_BLOCK_ROWS, max(_FEWEST_ROWS, most_rows))
    rows = min(batch_rows, source.rows or batch_rows)
    batch = _BatchBytes(
        rows=rows * sizes.row_bytes(names) + text_bytes // _SOURCE_COPIES,
        matrix=rows * 4 * cost.features,
        results=rows * cost.result_bytes + text_bytes // _SOURCE_COPIES,
    )

    budget = _open_budget(cost, batch, resources, reader)
    # Opening every column at once spares a trip through scratch, and so comes before threads.
    more_bytes = sizes.reader_bytes(names) - reader[0].size
    share = 1 if more_bytes <= budget.spare else 0.5
    reader_bytes = reader[0].size + budget.take("open columns", more_bytes, share)
    threads = _add_threads(budget, batch, resources)
    limits = ReadLimits(reader_bytes, budget.spare, run_text_bytes=_BATCH_TEXT_BYTES)
    return SourcePlan(batch_rows, threads, limits)


def _open_budget(
    cost: BatchCost, batch: _BatchBytes, resources: Resources, reader: list[Need]
) -> MemoryBudget:
    """Reserve what the job takes on one thread."""
    start_compiler()
    budget = resources.budget(cost.title)
    budget.require([PREDICTION_COMPILER, *cost.held, *reader, batch.at_work, batch.in_transit])
    return budget


def _add_threads(budget: MemoryBudget, batch: _BatchBytes, resources: Resources) -> int:
    """Reserve a batch for each further thread that fits, announce the plan, and count them all."""
    # With a second thread, batches queue, and the calling thread only reads and hands on.
    threads = 1 + budget.take_copies([batch.at_work, batch.in_transit], resources.threads - 1)
    log.info("%s", streaming_plan(budget.job, threads, budget.committed))
    return threads
