"""Text and nested values are planned for by a sample, so their real size is watched."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, islice
from typing import NamedTuple

import pyarrow as pa


class Headroom(NamedTuple):
    """What a plan leaves for values that turn out longer than their sample."""

    spare_bytes: float = math.inf  # For each reader.
    excess_bytes: float = math.inf  # By how much a batch may exceed its estimate.


class LongerThanPlannedError(Exception):
    """Never reaches the user: the reader calls `Source.measure_lengths`, and plans again."""


def mean_length(values: pa.Array) -> float:
    values = values.dictionary if pa.types.is_dictionary(values.type) else values
    return float(values.nbytes / max(len(values), 1))


def watch(
    batches: Iterable[pa.RecordBatch], names: Sequence[str], run_rows: int, row: int, allowed: float
) -> Iterator[pa.RecordBatch]:
    for batch, held in _with_run_bytes(batches, names, run_rows, row):
        if held > allowed:
            raise LongerThanPlannedError
        yield batch


def longest_run(batches: Iterable[pa.RecordBatch], name: str, run_rows: int) -> float:
    return max(held for _, held in _with_run_bytes(batches, [name], run_rows, 0))


def joined(pieces: Iterable[pa.RecordBatch], count: int) -> Iterator[pa.RecordBatch]:
    """Up to `count` at a time, since every piece costs each column some Python."""
    for _, alike in groupby(pieces, lambda piece: piece.schema):
        while some := list(islice(alike, max(1, count))):
            yield pa.concat_batches(some) if len(some) > 1 else some[0]


def _with_run_bytes(
    batches: Iterable[pa.RecordBatch], names: Sequence[str], run_rows: int, row: int
) -> Iterator[tuple[pa.RecordBatch, float]]:
    """Each batch, and the named columns' bytes since `row` last passed a multiple of `run_rows`."""
    run = -1
    held = 0.0
    for batch in batches:
        if row // run_rows != run:
            run = row // run_rows
            held = 0.0
        present = (name for name in names if batch.schema.get_field_index(name) >= 0)
        held += sum(mean_length(batch.column(name)) for name in present) * batch.num_rows
        row += batch.num_rows
        yield batch, held
