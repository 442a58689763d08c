"""Each column in one global order, for exact search. It is made once and streamed from disk."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from ooc_storage.arrays import Array, ceil_div, offsets_of
from ooc_storage.feed import Feed, interleave
from ooc_storage.format.parts import PartKey, PartWriter
from ooc_storage.format.tiles import SortedTile
from ooc_storage.progress import Task
from ooc_storage.residency import Allowance
from ooc_storage.store import BlockStore

from .sort_keys import sort_keys, split_keys
from .training_set import TrainingSet

CHUNK_ENTRIES = 1 << 18
ENTRY_BYTES = 8
MAX_ROWS = 2**32 - 1


class Chunk(NamedTuple):
    values: Array
    rows: Array  # Numbered through the whole store.


@dataclass(frozen=True)
class MergedColumn:
    """Lists every row that is not missing; or, if `zero_filled`, not zero, with NaN last."""

    zero_filled: bool
    listed: int


def cache_settings(category_counts: Sequence[int]) -> object:
    return {"categories": category_counts, "chunk": CHUNK_ENTRIES}


def describe_columns(store: BlockStore, missing_counts: Iterable[int]) -> list[MergedColumn]:
    rows = store.rows
    # Unlisted zeros cost the search a second sweep, which pays only if they are most of the rows.
    return [
        MergedColumn(True, rows - stored.zeros)
        if 2 * stored.zeros > rows
        else MergedColumn(False, rows - int(missing))
        for stored, missing in zip(store.manifest.features, missing_counts, strict=True)
    ]


class MergedColumns:
    def __init__(self, data: TrainingSet, merge_bytes: int, allowance: Allowance) -> None:
        self._data = data
        self.columns = describe_columns(data.store, data.missing)
        self.first_rows = offsets_of(data.store.block_rows)
        fields = {"values": "float32", "rows": "uint32"}
        settings = cache_settings(data.category_counts)
        parts = data.caches.get("merged", settings, fields, partial(self._merge, merge_bytes))
        self._feed = Feed(parts, lambda _, a: Chunk(**a), data.prefetch_bytes, allowance)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._feed.__exit__()

    def schedule(self, features: list[int]) -> None:
        self._feed.schedule(interleave([*map(self._keys, features)], self._data.workers.count))

    def chunks(self, feature: int) -> Iterator[Chunk]:
        return map(self._feed.get, self._keys(feature))

    def _keys(self, feature: int) -> list[PartKey]:
        return [
            (feature, at) for at in range(ceil_div(self.columns[feature].listed, CHUNK_ENTRIES))
        ]

    def _merge(self, merge_bytes: int, writer: PartWriter) -> None:
        """Sort as many columns at a time as fit. One takes less than the search's own row table."""
        data = self._data
        with data.progress.task("Merging columns", len(self.columns), "columns") as task:
            for group, features in enumerate(data.store.groups):
                batch: list[int] = []
                for feature in features:
                    entries = sum(self.columns[f].listed for f in (*batch, feature))
                    if batch and entries * ENTRY_BYTES > merge_bytes:
                        self._merge_batch(writer, group, batch, task)
                        batch = []
                    batch.append(feature)
                self._merge_batch(writer, group, batch, task)

    def _merge_batch(self, writer: PartWriter, group: int, features: list[int], task: Task) -> None:
        data = self._data
        keys = {feature: np.empty(self.columns[feature].listed, np.int64) for feature in features}
        filled = dict.fromkeys(features, 0)
        first = data.store.groups[group].start

        def block_keys(block: int) -> list[Array]:
            tile = tiles.get((block, group))
            listed = (_relist(tile, f - first, self.columns[f].zero_filled) for f in features)
            return [sort_keys(values, rows + self.first_rows[block]) for values, rows in listed]

        def write(feature: int) -> None:
            column = keys.pop(feature)
            column.sort()
            for key in self._keys(feature):
                piece = column[key[1] * CHUNK_ENTRIES :][:CHUNK_ENTRIES]
                chunk = Chunk(np.empty(len(piece), np.float32), np.empty(len(piece), np.uint32))
                split_keys(piece, *chunk)
                writer.write(key, chunk._asdict())
            task.advance()

        with data.sorted_tiles() as tiles:
            tiles.schedule((block, group) for block in data.store.blocks)
            for pieces in data.workers.ordered(block_keys, data.store.blocks):
                for feature, piece in zip(features, pieces, strict=True):
                    keys[feature][filled[feature] :][: len(piece)] = piece
                    filled[feature] += len(piece)
        data.workers.map(write, features)


def _relist(tile: SortedTile, column: int, zero_filled: bool) -> tuple[Array, Array]:
    """A tile's column, with the whole column's choice of what goes unlisted."""
    listed = slice(tile.starts[column], tile.ends[column])
    if tile.zero_filled[column] == zero_filled:
        return tile.values[listed], tile.rows[listed]
    values = np.full(tile.row_count, 0 if tile.zero_filled[column] else np.nan, np.float32)
    values[tile.rows[listed]] = tile.values[listed]
    rows = np.flatnonzero(values != 0 if zero_filled else ~np.isnan(values))
    return values[rows], rows
