"""Each column in one global order, for exact search. It is made once and streamed from disk."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from ooc_storage import Allowance, BlockStore, PartKey, PartWriter, PrefetchingReader, interleave
from ooc_storage.arrays import Array, ceil_div, offsets_of, runs_within
from ooc_storage.runtime.progress import Task
from ooc_storage.runtime.tuning import tuning

from ...binning.sort_keys import sort_keys, split_keys
from ...features.stored_entries import stored_entries
from ...features.training_set import TrainingSet
from ...kernels.sorted_scans import COLUMN
from ...kernels.tiles import append_runs

_CHUNK_BLOCKS = 4  # A chunk has as many entries as this many blocks have rows.
ENTRY_BYTES = 8  # A float32 value and a uint32 row number.
MAX_ROWS = 2**32 - 1
# Short columns share a chunk: up to this many of them, with a quarter of its entries in all.
PACK_COLUMNS = 256
# Leaving zeros implicit costs the search a second sweep, which pays only above this share of rows.
_IMPLICIT_ZEROS_SHARE = 0.5


class Chunk(NamedTuple):
    """Up to `chunk_entries` consecutive entries of a pack: float32 values and their uint32 rows."""

    values: Array
    rows: Array  # Numbered through the whole store.


class Pack(NamedTuple):
    """Columns that are read together: one in any number of chunks, or short numeric ones in one."""

    group: int
    features: slice
    bounds: Array  # Where each column's entries start, and then where the last one's end.


def chunk_entries(block_size: int) -> int:
    """Return the most entries in a `Chunk` of a store with that block size."""
    return _CHUNK_BLOCKS * block_size


def cache_settings(category_counts: Sequence[int] | Array, store: BlockStore) -> object:
    """Return the settings that identify a cache of sorted columns."""
    counts = np.asarray(category_counts).tolist()
    entries = chunk_entries(store.manifest.block_size)
    settings = {"categories": counts, "chunk": entries, "pack": PACK_COLUMNS}
    return settings if tuning().skips_zeros else [settings, "dense"]


def describe_columns(store: BlockStore, missing_counts: Array) -> tuple[Array, Array]:
    """Return each column's `COLUMN` record, and its number of stored entries.

    A column that is mostly zeros leaves those implicit, and stores its missing values last, as NaN.
    Any other column leaves its missing values implicit.
    """
    zeros = np.array([feature.zeros for feature in store.manifest.features])
    columns = np.zeros(len(zeros), COLUMN)
    if tuning().skips_zeros:
        columns["zero_filled"] = zeros > _IMPLICIT_ZEROS_SHARE * store.rows
    stored_counts = store.rows - np.where(columns["zero_filled"], zeros, missing_counts)
    columns["feature"] = np.arange(len(zeros))
    columns["has_missing"] = missing_counts > 0
    columns["is_whole"] = stored_counts == store.rows
    return columns, stored_counts


class MergedColumns:
    """The store's columns, each sorted across all blocks, cached on disk and read in chunks.

    If there is no cache yet, the constructor builds it, sorting about `merge_bytes` at a time. Use
    it as a context manager, which closes the reader.

    Attributes:
        columns: A `COLUMN` record for each feature.
        packs: The runs of columns that are read together.
        first_rows: The number of each block's first row, and then the number of rows.
    """

    def __init__(self, data: TrainingSet, merge_bytes: int, allowance: Allowance) -> None:
        self._data = data
        self._chunk_entries = chunk_entries(data.store.manifest.block_size)
        self.columns, stored_counts = describe_columns(data.store, data.missing)
        self.columns["direction"] = data.directions
        self.packs = [*_packs(data, stored_counts, self._chunk_entries // 4)]
        self.first_rows = offsets_of(data.store.block_rows)
        fields = {"values": "float32", "rows": "uint32"}
        settings = cache_settings(data.category_counts, data.store)
        parts = data.caches.get("merged", settings, fields, partial(self._merge, merge_bytes))
        self._reader = PrefetchingReader(
            parts, lambda _, a: Chunk(**a), data.prefetch_bytes, allowance
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._reader.__exit__()

    def schedule(self, packs: list[int]) -> None:
        """Have the reader prefetch `packs`, for threads that each take a whole pack at a time."""
        self._reader.schedule(interleave([*map(self._keys, packs)], self._data.pool.count))

    def chunks(self, pack: int) -> Iterator[Chunk]:
        """Return the chunks of pack number `pack`, in order."""
        return map(self._reader.get, self._keys(pack))

    def _keys(self, pack: int) -> list[PartKey]:
        entries = self.packs[pack].bounds.item(-1)
        return [(pack, at) for at in range(ceil_div(entries, self._chunk_entries))]

    def _merge(self, merge_bytes: int, writer: PartWriter) -> None:
        """Write the cache, sorting as many packs of a column group at a time as fit.

        A single pack may exceed `merge_bytes`, since the memory for one is reserved apart.
        """
        sizes = np.array([pack.bounds[-1] * ENTRY_BYTES for pack in self.packs])
        groups = np.array([pack.group for pack in self.packs])
        with self._data.progress.task("Merging columns", len(self.columns), "columns") as task:
            group_starts = np.flatnonzero(np.diff(groups)) + 1
            for packs in np.split(np.arange(len(groups)), group_starts):
                for run in runs_within((sizes[packs], merge_bytes)):
                    self._merge_batch(writer, packs[run].tolist(), task)

    def _merge_batch(self, writer: PartWriter, batch: list[int], task: Task) -> None:
        """Gather, sort and write some consecutive packs of one column group, in one pass."""
        data = self._data
        packs = [self.packs[number] for number in batch]
        group = packs[0].group
        columns = self.columns[packs[0].features.start : packs[-1].features.stop]
        positions = columns["feature"] - data.store.groups[group].start
        firsts = offsets_of([pack.bounds[-1] for pack in packs])
        keys = np.empty(firsts[-1], np.int64)
        # Where each column's next keys go. `append_runs` advances these.
        ends = np.concatenate(
            [first + p.bounds[:-1] for first, p in zip(firsts, packs, strict=False)]
        )

        def block_keys(block: int) -> tuple[Array, Array]:
            zero_filled = columns["zero_filled"].copy()
            values, rows, bounds = stored_entries(tiles.get((block, group)), positions, zero_filled)
            return sort_keys(values, rows + np.uint32(self.first_rows[block])), bounds

        def write(at: int) -> None:
            own = keys[firsts[at] : firsts[at + 1]]
            for column in np.split(own, packs[at].bounds[1:-1]):
                column.sort()
            for key in self._keys(batch[at]):
                piece = own[key[1] * self._chunk_entries :][: self._chunk_entries]
                chunk = Chunk(np.empty(len(piece), np.float32), np.empty(len(piece), np.uint32))
                split_keys(piece, chunk.values, chunk.rows)
                writer.write(key, chunk._asdict())
            task.advance(len(packs[at].bounds) - 1)

        with data.sorted_tiles() as tiles:
            tiles.schedule((block, group) for block in data.store.blocks)
            for piece, bounds in data.pool.ordered(block_keys, data.store.blocks):
                append_runs(piece, bounds, keys, ends)
        data.pool.map(write, range(len(packs)))


def _packs(data: TrainingSet, stored_counts: Array, most_entries: int) -> Iterator[Pack]:
    """Cut each column group into packs, whose short columns have up to `most_entries` in all.

    `stored_counts` has each column's number of stored entries.
    """
    for group, features in enumerate(data.store.groups):
        span = slice(features.start, features.stop)
        # A categorical column counts as more than a pack holds, so it gets one to itself.
        widths = np.where(data.is_category[span], PACK_COLUMNS + 1, 1)
        for run in runs_within((stored_counts[span], most_entries), (widths, PACK_COLUMNS)):
            own = slice(span.start + run.start, span.start + run.stop)
            yield Pack(group, own, offsets_of(stored_counts[own]))
