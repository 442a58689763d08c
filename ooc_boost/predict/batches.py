"""Any source or store as batches of a model's features, worked on in parallel and in order."""

import itertools
import logging
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ooc_storage.arrays import BLOCK_ROWS, Array, ceil_div, even_ranges
from ooc_storage.errors import InputError
from ooc_storage.format.parts import ReadMeter
from ooc_storage.format.text import look_up
from ooc_storage.runtime.jit import start_compiler
from ooc_storage.runtime.resources import Resources, streaming_plan
from ooc_storage.runtime.thread_pool import ThreadPool
from ooc_storage.sizes import MIB
from ooc_storage.sources.base import Rows, Source
from ooc_storage.sources.convert import to_text
from ooc_storage.sources.lengths import Headroom, LongerThanPlannedError
from ooc_storage.sources.memory import MatrixSource
from ooc_storage.sources.opening import open_source
from ooc_storage.sources.spilling import cut_within, narrowest_reader
from ooc_storage.sources.targets import NO_ROLES, Roles
from ooc_storage.store.block_store import BlockStore
from ooc_storage.store.views import share_of

from ..features.base import Feature, announce_unknown
from ..features.dense import WINDOW_BYTES, DenseBlocks, Window
from ..features.vocabulary import count_unknown
from ..store import blocks_of, is_stored

log = logging.getLogger("ooc_boost")

Result = TypeVar("Result")
Data = Source | BlockStore

_BATCH_BYTES = 28 * MIB
_FEWEST_ROWS = 64
_PREFETCH_BYTES = 8 * MIB
# What compiling the kernels that prediction uses may add.
_COMPILER_BYTES = 32 * MIB


class BlockSpan(NamedTuple):
    block: int
    rows: slice


class Batch(NamedTuple):
    number: int
    rows: int
    windows: Iterable[Window]
    origin: Rows | BlockSpan


class Part(NamedTuple):
    """Some of the data, for one worker of a cluster."""

    span: range  # A source's rows, or the numbers of a store's blocks.
    unknown: Counter[str]  # Rows with unknown categories are counted here, and not announced.


class Reading(NamedTuple):
    """What to read, and how much a row's result takes."""

    title: str
    features: Sequence[Feature]
    wanted: Array
    result_bytes: int
    other_columns: Sequence[str] = ()
    summary_bytes: int = 0
    part: Part | None = None


def open_data(data: Any, resources: Resources, roles: Roles = NO_ROLES) -> tuple[Data, Roles]:
    """As `open_source`, but a store is welcome too."""
    if isinstance(data, list | tuple) and len(data) == 1 and is_stored(data[0]):
        data = data[0]
    if is_stored(data):
        return blocks_of(data), roles
    return open_source(data, roles, resources)


def map_batches(
    data: Data, reading: Reading, resources: Resources, work: Callable[[Batch], Result]
) -> Iterator[Result]:
    if isinstance(data, BlockStore):
        store = data if reading.part is None else share_of(data, reading.part.span)
        return _map_store(store, reading, resources, work)
    match_features(data, reading.features)
    return _map_source(data, reading, resources, work)


def match_features(data: Source, features: Sequence[Feature]) -> None:
    names = [feature.name for feature in features]
    is_numbered = names == [f"f{position}" for position in range(len(names))]
    if isinstance(data, MatrixSource) and is_numbered and data.width != len(names):
        raise InputError(
            f"The matrix has {data.width} columns, but the model has {len(names)}. "
            "Pass only the columns that it was trained on."
        )
    texts = {feature.name for feature in features if feature.is_text}
    data.match({feature.name: feature.kind for feature in features}, texts)


def _note_unknown(reading: Reading, unknown: Mapping[str, int], rows: int, data: Data) -> None:
    if reading.part is None:
        announce_unknown(unknown, rows, data.description)
    else:
        reading.part.unknown.update(unknown)


def _plan(
    reading: Reading, resources: Resources, per_thread: int, reader: range
) -> tuple[int, int, int]:
    """The threads that fit, how much the reader gets of what it could use, and what is left."""
    start_compiler()
    # Beside each thread's batch, one is being read and one is being handed on.
    needed = _COMPILER_BYTES + reading.summary_bytes + reader.start + 3 * per_thread
    spare = resources.require(needed, reading.title)
    extra = min(len(reader), spare if len(reader) <= spare else spare // 2)
    threads = 1 + min(resources.threads - 1, (spare - extra) // per_thread)
    used = resources.memory_limit - spare + extra + (threads - 1) * per_thread
    log.info("%s", streaming_plan(reading.title, threads, used))
    return threads, reader.start + extra, resources.memory_limit - used


def _plan_source(
    source: Source, names: Sequence[str], reading: Reading, resources: Resources
) -> tuple[int, int, int]:
    """The rows of a batch, the threads, and the reader's bytes."""
    row_bytes = 2 * source.row_bytes(names) + 4 * len(reading.wanted) + reading.result_bytes
    size = int(np.clip(_BATCH_BYTES // row_bytes, _FEWEST_ROWS, BLOCK_ROWS))
    per_thread = min(size, source.rows or size) * row_bytes
    reader = range(narrowest_reader(source, names), source.reader_bytes(names))
    threads, reader_bytes, spare = _plan(reading, resources, per_thread, reader)
    # Whatever the limit, longer text makes for shorter batches.
    source.headroom = Headroom(spare, 2 * MIB)
    return size, threads, reader_bytes


def _map_store(
    store: BlockStore, reading: Reading, resources: Resources, work: Callable[[Batch], Result]
) -> Iterator[Result]:
    meter = ReadMeter()
    most = max(_FEWEST_ROWS, _BATCH_BYTES // max(1, reading.result_bytes))
    rows = min(max(store.block_rows), most)
    spans = [
        (block, span)
        for block in store.blocks
        for span in even_ranges(store.block_rows[block], ceil_div(store.block_rows[block], rows))
    ]
    tile = 2 * int(store.tiles(meter).decoded_bytes.max())
    window = min(WINDOW_BYTES, 4 * rows * len(reading.wanted))
    per_thread = tile + window + rows * reading.result_bytes
    threads, prefetch_bytes, _ = _plan(reading, resources, per_thread, range(_PREFETCH_BYTES))

    def run(number: int) -> Result:
        block, span = spans[number]
        origin = BlockSpan(block, slice(span.start, span.stop))
        result = work(Batch(number, len(span), dense.windows(block, reading.wanted, span), origin))
        task.advance(len(span))
        return result

    with store.in_use(), DenseBlocks(store, reading.features, meter, prefetch_bytes) as dense:
        unknown = count_unknown(store, reading.features, dense.columns, meter)
        _note_unknown(reading, unknown, store.rows, store)
        dense.schedule(reading.wanted)
        with resources.progress.task(reading.title, store.rows, "rows") as task:
            yield from ThreadPool(threads).ordered(run, range(len(spans)))


def _map_source(
    source: Source, reading: Reading, resources: Resources, work: Callable[[Batch], Result]
) -> Iterator[Result]:
    features = [reading.features[index] for index in reading.wanted]
    # Without any column there would be no rows to count.
    names = [*(f.name for f in features), *reading.other_columns] or [reading.features[0].name]
    names = list(dict.fromkeys(names))
    unknown: Counter[str] = Counter()
    seen = 0
    is_finished = False
    numbers = itertools.count()
    lock = threading.Lock()

    def run(numbered: tuple[int, Rows]) -> Result:
        nonlocal seen
        number, rows = numbered
        matrix, unknown_here = _matrix(rows, features)
        with lock:
            seen += rows.count
            unknown.update(unknown_here)
        result = work(Batch(number, rows.count, [Window(0, matrix, np.arange(len(matrix)))], rows))
        task.advance(rows.count)
        return result

    def pieces(size: int, reader_bytes: int) -> Iterator[tuple[int, Rows]]:
        nonlocal is_finished
        span = range(source.rows or 0) if reading.part is None else reading.part.span
        rest = span[seen:] if seen or reading.part else None
        with suppress(LongerThanPlannedError):
            for rows in cut_within(source, names, size, rest, reader_bytes, resources.scratch):
                yield next(numbers), rows
            is_finished = True

    with resources.progress.task(reading.title, source.rows, "rows") as task:
        while not is_finished:
            size, threads, reader_bytes = _plan_source(source, names, reading, resources)
            yield from ThreadPool(threads).ordered(run, pieces(size, reader_bytes))
            if not is_finished:
                source.measure_lengths(names, size)
    _note_unknown(reading, unknown, seen, source)


def _matrix(rows: Rows, features: Sequence[Feature]) -> tuple[Array, dict[str, int]]:
    matrix = np.empty((len(features), rows.count), np.float32)
    is_category = np.array([feature.is_category for feature in features], bool)
    numeric = np.flatnonzero(~is_category)
    rows.fill([features[line].name for line in numeric.tolist()], numeric, matrix)
    unknown = {}
    for line in np.flatnonzero(is_category).tolist():
        name = features[line].name
        text = to_text(rows.column(name), name)
        matrix[line] = look_up(text, features[line].categories)
        unknown[name] = np.count_nonzero(np.isnan(matrix[line])) - text.null_count
    return matrix, unknown
