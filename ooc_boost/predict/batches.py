"""Any source or store as batches of a model's features, worked on in parallel and in order."""

import itertools
import logging
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ooc_storage import (
    BlockStore,
    LargerThanPlannedError,
    ReadMeter,
    Roles,
    Rows,
    Source,
    cut_within,
    open_source,
    share_of,
)
from ooc_storage.arrays import Array, ceil_div, even_ranges
from ooc_storage.errors import InputError
from ooc_storage.runtime.budget import Need
from ooc_storage.runtime.resources import Resources
from ooc_storage.runtime.thread_pool import ThreadPool

from ..features.base import Feature, announce_unknown, are_numbered
from ..features.dense import DenseBlocks, Window
from ..features.encoded import check_zones, encoder_bytes, encoding_row_bytes
from ..features.vocabulary import count_unknown
from ..store import only_store
from .feature_reader import FeatureReader
from .memory_plan import BatchCost, SourcePlan, plan_source, plan_store
from .row_filter import RowFilter

log = logging.getLogger("ooc_boost")

FLOAT_BYTES = 4  # float32
Result = TypeVar("Result")
Data = Source | BlockStore


class BlockSpan(NamedTuple):
    """Some consecutive rows of one of a store's blocks."""

    block: int
    rows: slice


class Batch(NamedTuple):
    """Consecutive rows, with the values of the wanted features in `windows`."""

    number: int  # Batches are numbered in the order of their rows.
    rows: int
    windows: Iterable[Window]
    origin: Rows | BlockSpan  # Where the rows' other columns can be read.


class Part(NamedTuple):
    """Some of the data, for one worker of a cluster."""

    span: range  # A source's rows, or the numbers of a store's blocks.
    unknown: Counter[str]  # Rows with unknown categories are counted here, and not announced.


class Reading(NamedTuple):
    """What a job reads, and the memory that it takes beside that.

    Attributes:
        title: The job's name in progress bars and refusals, such as "Predicting".
        columns: All the model's columns.
        wanted: The numbers of the features whose values the batches must have.
        result_bytes: What the job holds for each row of a batch.
        other_columns: What else it reads from a source.
        held: What it holds from the first batch to the last.
        part: Its share of the data, if it is one worker's.
        row_filter: Chooses among a source's rows. A batch may then have none.
    """

    title: str
    columns: Sequence[Feature]
    wanted: Array
    result_bytes: int
    other_columns: Sequence[str] = ()
    held: Sequence[Need] = ()
    part: Part | None = None
    row_filter: RowFilter | None = None

    @property
    def cost(self) -> BatchCost:
        """What the memory plan needs to know of it."""
        result_bytes = self.result_bytes + encoding_row_bytes(self.columns)
        if self.row_filter is not None:  # The features are read for all rows, and then cut down.
            result_bytes += FLOAT_BYTES * len(self.wanted)
        held = [*self.held, Need("looking up rates", encoder_bytes(self.columns))]
        return BatchCost(self.title, len(self.wanted), result_bytes, held)


def open_data(data: Any, resources: Resources, roles: Roles) -> tuple[Data, Roles]:
    """Do as `open_source`, but open a store too."""
    store = only_store(data)
    return open_source(data, resources, roles) if store is None else (store, roles)


def map_batches(
    data: Data, reading: Reading, resources: Resources, work: Callable[[Batch], Result]
) -> Iterator[Result]:
    """Call `work` for each batch, on several threads, and yield the results in order."""
    if isinstance(data, BlockStore):
        store = data if reading.part is None else share_of(data, reading.part.span)
        return _map_store(store, reading, resources, work)
    match_features(data, reading.columns)
    return _map_source(data, reading, resources, work)


def match_features(source: Source, features: Sequence[Feature]) -> None:
    """Refuse a source that does not have a model's features."""
    names = [feature.name for feature in features]
    if are_numbered(features) and source.matrix_width not in (None, len(names)):
        raise InputError(
            f"The matrix has {source.matrix_width} columns, but the model has {len(names)}. "
            "Pass only the columns that it was trained on."
        )
    texts = {feature.name for feature in features if feature.is_text}
    source.schema.match({feature.name: feature.kind for feature in features}, texts)
    check_zones(features, source.schema.zones(names), source.description)


def _map_store(
    store: BlockStore, reading: Reading, resources: Resources, work: Callable[[Batch], Result]
) -> Iterator[Result]:
    plan = plan_store(store, reading.cost, resources)
    spans = []
    for block in store.blocks:
        rows = store.block_rows[block]
        spans += [(block, span) for span in even_ranges(rows, ceil_div(rows, plan.batch_rows))]

    def run(number: int) -> Result:
        block, span = spans[number]
        batch = Batch(
            number=number,
            rows=len(span),
            windows=dense.windows(block, reading.wanted, span),
            origin=BlockSpan(block, slice(span.start, span.stop)),
        )
        result = work(batch)
        task.advance(len(span))
        return result

    meter = ReadMeter()
    with store.in_use(), DenseBlocks(store, reading.columns, meter, plan.prefetch_bytes) as dense:
        unknown = count_unknown(store, reading.columns, dense.store_columns, meter)
        _note_unknown(reading, unknown, store.rows, store)
        dense.schedule(reading.wanted)
        with resources.progress.task(reading.title, store.rows, "rows") as task:
            yield from ThreadPool(plan.threads).ordered(run, range(len(spans)))


def _map_source(
    source: Source, reading: Reading, resources: Resources, work: Callable[[Batch], Result]
) -> Iterator[Result]:
    """If a page of text is larger than planned, the job is planned again and goes on from there."""
    reader = FeatureReader(reading.columns, reading.wanted)
    row_filter = reading.row_filter
    filter_columns = () if row_filter is None else row_filter.kinds
    names = list(dict.fromkeys([*reader.names, *reading.other_columns, *filter_columns]))
    names = names or [reading.columns[0].name]  # Without a column there would be no rows to count.
    unknown: Counter[str] = Counter()
    rows_read = 0
    rows_chosen = 0
    is_finished = False
    numbers = itertools.count()
    lock = threading.Lock()

    def run(numbered: tuple[int, Rows]) -> Result:
        nonlocal rows_chosen
        number, read = numbered
        rows = read if row_filter is None else row_filter.apply(read)
        matrix, unknown_here = reader.read(rows)
        with lock:
            unknown.update(unknown_here)
            rows_chosen += rows.count
        window = Window(0, matrix, np.arange(len(matrix)))
        result = work(Batch(number=number, rows=rows.count, windows=[window], origin=rows))
        task.advance(read.count)
        return result

    def unread_batches(plan: SourcePlan) -> Iterator[tuple[int, Rows]]:
        nonlocal rows_read, is_finished
        span = range(source.rows or 0) if reading.part is None else reading.part.span
        unread = span[rows_read:] if source.seekable else None
        with suppress(LargerThanPlannedError):
            for rows in cut_within(
                source, names, plan.batch_rows, unread, plan.limits, resources.scratch
            ):
                rows_read += rows.count
                yield next(numbers), rows
            is_finished = True

    with resources.progress.task(reading.title, source.rows, "rows") as task:
        while not is_finished:
            plan = plan_source(source, names, reading.cost, resources)
            yield from ThreadPool(plan.threads).ordered(run, unread_batches(plan))
            if not is_finished:
                assert not source.sizes.is_surveyed, "A fragment has gone past its own sizes."
                source.sizes.survey_all_fragments(source.schema.varying(names))
    _note_unknown(reading, unknown, rows_chosen, source)


def _note_unknown(reading: Reading, unknown: Mapping[str, int], rows: int, data: Data) -> None:
    if reading.part is None:
        announce_unknown(unknown, rows, data.description)
    else:
        reading.part.unknown.update(unknown)
