"""Each column in one global order, for exact search. It is made once and streamed from disk."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from ooc_storage.arrays import Array, ceil_div, offsets_of, runs_within
from ooc_storage.buffers.reader import PrefetchingReader, interleave
from ooc_storage.buffers.residency import Allowance
from ooc_storage.format.parts import PartKey, PartWriter
from ooc_storage.runtime.progress import Task
from ooc_storage.store.block_store import BlockStore

from ...binning.sort_keys import sort_keys, split_keys
from ...features.stored_entries import listed_entries
from ...features.training_set import TrainingSet
from ...kernels.splits import COLUMN
from ...kernels.tiles import append_runs

CHUNK_ENTRIES = 1 << 18
ENTRY_BYTES = 8
MAX_ROWS = 2**32 - 1
# Short columns share a chunk, of up to so many of them and a quarter of the usual entries.
PACK_COLUMNS = 256
# Unlisted zeros cost the search a second sweep, which pays only above this share of the rows.
_UNLISTED_ZEROS = 0.5


class Chunk(NamedTuple):
    values: Array
    rows: Array  # Numbered through the whole store.


class Pack(NamedTuple):
    """One column in any number of chunks, or some short numeric ones end to end in one."""

    group: int
    features: slice
    bounds: Array


def cache_settings(category_counts: Sequence[int] | Array) -> object:
    counts = np.asarray(category_counts).tolist()
    return {"categories": counts, "chunk": CHUNK_ENTRIES, "pack": PACK_COLUMNS}


def describe_columns(store: BlockStore, missing_counts: Array) -> tuple[Array, Array]:
    """Each column's record, and how many rows it lists. Listed missing rows come last, as NaN."""
    zeros = np.array([feature.zeros for feature in store.manifest.features])
    columns = np.zeros(len(zeros), COLUMN)
    columns["zero_filled"] = zeros > _UNLISTED_ZEROS * store.rows
    listed = store.rows - np.where(columns["zero_filled"], zeros, missing_counts)
    columns["feature"] = np.arange(len(zeros))
    columns["has_missing"] = missing_counts > 0
    columns["is_whole"] = listed == store.rows
    return columns, listed


class MergedColumns:
    def __init__(self, data: TrainingSet, merge_bytes: int, allowance: Allowance) -> None:
        self._data = data
        self.columns, listed = describe_columns(data.store, data.missing)
        self.columns["direction"] = data.directions
        self.packs = [*_packs(data, listed)]
        self.first_rows = offsets_of(data.store.block_rows)
        fields = {"values": "float32", "rows": "uint32"}
        settings = cache_settings(data.category_counts)
        parts = data.caches.get("merged", settings, fields, partial(self._merge, merge_bytes))
        self._reader = PrefetchingReader(
            parts, lambda _, a: Chunk(**a), data.prefetch_bytes, allowance
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._reader.__exit__()

    def schedule(self, packs: list[int]) -> None:
        self._reader.schedule(interleave([*map(self._keys, packs)], self._data.pool.count))

    def chunks(self, pack: int) -> Iterator[Chunk]:
        return map(self._reader.get, self._keys(pack))

    def _keys(self, pack: int) -> list[PartKey]:
        return [
            (pack, at) for at in range(ceil_div(self.packs[pack].bounds.item(-1), CHUNK_ENTRIES))
        ]

    def _merge(self, merge_bytes: int, writer: PartWriter) -> None:
        """Sort as many packs at a time as fit. One takes less than the search's own row table."""
        sizes = np.array([pack.bounds[-1] * ENTRY_BYTES for pack in self.packs])
        groups = np.array([pack.group for pack in self.packs])
        with self._data.progress.task("Merging columns", len(self.columns), "columns") as task:
            for packs in np.split(np.arange(len(groups)), np.flatnonzero(np.diff(groups)) + 1):
                for run in runs_within((sizes[packs], merge_bytes)):
                    self._merge_batch(writer, packs[run].tolist(), task)

    def _merge_batch(self, writer: PartWriter, batch: list[int], task: Task) -> None:
        data = self._data
        packs = [self.packs[number] for number in batch]
        group = packs[0].group
        columns = self.columns[packs[0].features.start : packs[-1].features.stop]
        positions = columns["feature"] - data.store.groups[group].start
        firsts = offsets_of([pack.bounds[-1] for pack in packs])
        keys = np.empty(firsts[-1], np.int64)
        ends = np.concatenate(
            [first + p.bounds[:-1] for first, p in zip(firsts, packs, strict=False)]
        )

        def block_keys(block: int) -> tuple[Array, Array]:
            zero_filled = columns["zero_filled"].copy()
            values, rows, bounds = listed_entries(tiles.get((block, group)), positions, zero_filled)
            return sort_keys(values, rows + np.uint32(self.first_rows[block])), bounds

        def write(at: int) -> None:
            own = keys[firsts[at] : firsts[at + 1]]
            for column in np.split(own, packs[at].bounds[1:-1]):
                column.sort()
            for key in self._keys(batch[at]):
                piece = own[key[1] * CHUNK_ENTRIES :][:CHUNK_ENTRIES]
                chunk = Chunk(np.empty(len(piece), np.float32), np.empty(len(piece), np.uint32))
                split_keys(piece, *chunk)
                writer.write(key, chunk._asdict())
            task.advance(len(packs[at].bounds) - 1)

        with data.sorted_tiles() as tiles:
            tiles.schedule((block, group) for block in data.store.blocks)
            for piece, bounds in data.pool.ordered(block_keys, data.store.blocks):
                append_runs(piece, bounds, keys, ends)
        data.pool.map(write, range(len(packs)))


def _packs(data: TrainingSet, listed: Array) -> Iterator[Pack]:
    for group, features in enumerate(data.store.groups):
        span = slice(features.start, features.stop)
        places = np.where(data.is_category[span], PACK_COLUMNS + 1, 1)
        for run in runs_within((listed[span], CHUNK_ENTRIES // 4), (places, PACK_COLUMNS)):
            own = slice(span.start + run.start, span.start + run.stop)
            yield Pack(group, own, offsets_of(listed[own]))
