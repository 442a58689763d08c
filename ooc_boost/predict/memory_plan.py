"""How a job that streams batches divides its memory budget between its reader and its threads.

The size of a batch does not depend on the limit, so neither do the metrics that add batches up.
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
# Beside each thread's batch, one is being read and one is being handed on.
_BATCHES_IN_TRANSIT = 2
_PREFETCH_BYTES = 8 * MIB


class BatchCost(NamedTuple):
    """What a job takes beside the rows that it reads. See `Reading` for the attributes."""

    title: str
    features: int
    result_bytes: int
    held: Sequence[Need]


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
    batch_bytes = tile_bytes + window_bytes(block_size, batch_rows, cost.features)
    batch = Need("the batches", batch_bytes + batch_rows * cost.result_bytes)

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
    batch = Need("the batches", min(batch_rows, source.rows or batch_rows) * row_bytes + text_bytes)

    budget = _open_budget(cost, batch, resources, reader)
    # Opening every column at once spares a trip through scratch, and so comes before threads.
    more_bytes = sizes.reader_bytes(names) - reader[0].size
    share = 1 if more_bytes <= budget.spare else 0.5
    reader_bytes = reader[0].size + budget.take("open columns", more_bytes, share)
    threads = _add_threads(budget, batch, resources)
    limits = ReadLimits(reader_bytes, budget.spare, run_text_bytes=_BATCH_TEXT_BYTES)
    return SourcePlan(batch_rows, threads, limits)


def _open_budget(
    cost: BatchCost, batch: Need, resources: Resources, reader: list[Need]
) -> MemoryBudget:
    """Reserve what the job takes on one thread."""
    start_compiler()
    budget = resources.budget(cost.title)
    batches = batch._replace(size=(1 + _BATCHES_IN_TRANSIT) * batch.size)
    budget.require([PREDICTION_COMPILER, *cost.held, *reader, batches])
    return budget


def _add_threads(budget: MemoryBudget, batch: Need, resources: Resources) -> int:
    """Reserve a batch for each further thread that fits, announce the plan, and count them all."""
    threads = 1 + budget.take_copies([batch], resources.threads - 1)
    log.info("%s", streaming_plan(budget.job, threads, budget.committed))
    return threads
