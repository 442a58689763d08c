"""Split candidates from the sketch, and the blocks' values as bins between them."""

import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple, Protocol, Self

import numpy as np

from ooc_storage.arrays import FLOAT32_MAX, Array, offsets_of
from ooc_storage.feed import Feed
from ooc_storage.format.chunks import line_table
from ooc_storage.format.parts import LINES, PartKey, PartWriter
from ooc_storage.format.tiles import SortedTile
from ooc_storage.progress import Task
from ooc_storage.residency import Allowance
from ooc_storage.spill import SpillArrays

from ..kernels.sketch import Summaries
from ..kernels.tiles import bin_columns
from .sketch import Sketch, candidates, summary_size
from .training_set import TrainingSet

_BYTE_CODES = 256
# With a larger share of its columns wanted, a tile is quicker to read whole.
_WORTH_SKIPPING = 0.8
RowWeights = Callable[[int], Array]  # The float32 weights of a block's rows.


class Panel(NamedTuple):
    """The columns of a group whose bins have one width."""

    columns: Array
    dtype: np.dtype[np.unsignedinteger]


class GroupBins:
    """The bins of one column group.

    Column `c` has the lower edges `edges[starts[c]:starts[c + 1]]`. The first is the lowest
    float32, and the last, NaN, stands for missing. A histogram has the same layout.
    """

    def __init__(self, features: range, edges: Array, starts: Array, has_missing: Array) -> None:
        self.features, self.edges, self.starts = features, edges, starts
        is_broad = np.diff(starts) - 1 + has_missing > _BYTE_CODES
        panels = (
            Panel(np.flatnonzero(is_broad), np.dtype(np.uint16)),
            Panel(np.flatnonzero(~is_broad), np.dtype(np.uint8)),
        )
        self.panels = [panel for panel in panels if len(panel.columns)]
        # A tile holds one line for each column, panel after panel.
        self.line_features = features.start + np.concatenate([p.columns for p in self.panels])
        self.line_widths = [dtype.itemsize for columns, dtype in self.panels for _ in columns]
        self.row_bytes = sum(self.line_widths)

    def split_tile(self, tile: Array) -> list[Array]:
        """A tile's bytes as one array of columns by rows for each panel."""
        rows, start, views = len(tile) // self.row_bytes, 0, []
        for columns, dtype in self.panels:
            views.append(np.ndarray((len(columns), rows), dtype, tile, start))
            start += views[-1].nbytes
        return views

    def fill_tile(self, source: SortedTile, tile: Array) -> Array:
        for panel, view in zip(self.panels, self.split_tile(tile), strict=True):
            bin_columns(source, panel.columns, self.edges, self.starts, view)
        return tile


class BinnedTiles(Protocol):
    groups: list[GroupBins]

    def schedule(self, keys: Iterable[PartKey], features: Array) -> None:
        """Announce a pass, which will look only at the features that the mask marks."""

    def get(self, key: PartKey) -> list[Array]: ...


def cache_settings(bins: int, category_counts: Sequence[int]) -> object:
    return {"bins": bins, "categories": category_counts}


def sketch_size(blocks: int, bins: int) -> int:
    """Half a bin's weight is allowed as rank error."""
    return summary_size(blocks, 0.5 / bins)


def propose(
    data: TrainingSet, tiles: Feed[SortedTile], weights: RowWeights, bins: int, task: Task
) -> list[GroupBins]:
    """Sketch every numeric column in one pass, a group at a time so that few sketches are open."""
    store = data.store
    numeric = [np.flatnonzero(~data.is_category[group]) for group in store.groups]
    size = sketch_size(len(store.blocks), bins)
    sketches = {group: Sketch(size) for group, columns in enumerate(numeric) if len(columns)}
    work = [(group, *numbered) for group in sketches for numbered in enumerate(store.blocks)]
    remaining, lock = dict.fromkeys(sketches, len(store.blocks)), threading.Lock()
    proposed = {
        group: _group_bins(data, features, None, bins)
        for group, features in enumerate(store.groups)
        if group not in sketches
    }

    def visit(item: tuple[int, int, int]) -> None:
        group, number, block = item
        sketches[group].add_tile(number, tiles.get((block, group)), numeric[group], weights(block))
        task.advance(store.block_rows[block] / len(remaining))
        with lock:
            remaining[group] -= 1
            is_last = not remaining[group]
        if is_last:
            summaries = sketches.pop(group).result()
            proposed[group] = _group_bins(data, store.groups[group], summaries, bins)

    tiles.schedule((block, group) for group, _, block in work)
    data.workers.map(visit, work)
    return [proposed[group] for group in range(len(store.groups))]


def _group_bins(
    data: TrainingSet, features: range, summaries: Summaries | None, bins: int
) -> GroupBins:
    edges, sketched = [], 0
    for feature in features:
        if summaries is None or data.is_category[feature]:
            values = np.arange(data.category_counts[feature], dtype=np.float32)
        else:
            distinct = summaries.bounds[sketched + 1] - summaries.bounds[sketched]
            # One bin fewer keeps a column that has missing values in one byte.
            spare = bins == _BYTE_CODES and data.missing[feature] and distinct > bins
            values = candidates(summaries, sketched, bins - bool(spare))
            sketched += 1
        edges.append(np.concatenate([[-FLOAT32_MAX], values[1:], [np.nan]], dtype=np.float32))
    starts = offsets_of([len(column) for column in edges])
    return GroupBins(features, np.concatenate(edges), starts, data.missing[features] > 0)


class CachedBins:
    """Bins that are proposed once and kept in the store."""

    def __init__(
        self, data: TrainingSet, weights: RowWeights, bins: int, allowance: Allowance
    ) -> None:
        self._data = data
        settings = cache_settings(bins, data.category_counts)
        fields = {"edges": "float32", "starts": "int64"}
        cuts = data.caches.get("cuts", settings, fields, lambda w: self._sketch(w, weights, bins))
        self.groups = [
            GroupBins(features, **cuts.read((0, group)), has_missing=data.missing[features] > 0)
            for group, features in enumerate(data.store.groups)
        ]
        self._feed = Feed(
            data.caches.get("bins", settings, {"bins": "uint8", LINES: "int64"}, self._bin),
            lambda key, arrays: self.groups[key[1]].split_tile(arrays["bins"]),
            data.prefetch_bytes,
            allowance,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._feed.__exit__()

    def schedule(self, keys: Iterable[PartKey], features: Array) -> None:
        lines = {}
        for group, bins in enumerate(self.groups):
            wanted = features[bins.line_features]
            if wanted.mean() <= _WORTH_SKIPPING:
                lines[group] = tuple(np.flatnonzero(wanted).tolist())
        self._feed.schedule(keys, lines)

    def get(self, key: PartKey) -> list[Array]:
        return self._feed.get(key)

    def _sketch(self, writer: PartWriter, weights: RowWeights, bins: int) -> None:
        data = self._data
        with (
            data.sorted_tiles() as tiles,
            data.progress.task("Sketching", data.store.rows, "rows") as task,
        ):
            for group, proposed in enumerate(propose(data, tiles, weights, bins, task)):
                writer.write((0, group), {"edges": proposed.edges, "starts": proposed.starts})

    def _bin(self, writer: PartWriter) -> None:
        data, keys = self._data, _all_keys(self._data)

        def write(key: PartKey) -> None:
            group, source = self.groups[key[1]], tiles.get(key)
            tile = np.empty(group.row_bytes * source.row_count, np.uint8)
            group.fill_tile(source, tile)
            lines = line_table(tile, (width * source.row_count for width in group.line_widths))
            writer.write(key, {"bins": tile, LINES: lines})
            task.advance(source.row_count / len(self.groups))

        with (
            data.sorted_tiles() as tiles,
            data.progress.task("Binning", data.store.rows, "rows") as task,
        ):
            tiles.schedule(keys)
            data.workers.map(write, keys)


class RoundBins:
    """Bins that are proposed again for every round, and spill to scratch."""

    def __init__(
        self,
        data: TrainingSet,
        bins: int,
        sorted_allowance: Allowance,
        allowance: Allowance,
        scratch: Path,
    ) -> None:
        self.groups: list[GroupBins] = []
        self._data, self._bins = data, bins
        self._allowance, self._scratch = allowance, scratch
        self._sorted = data.sorted_tiles(sorted_allowance)
        self._cleanup = ExitStack()
        self._shapes: Sequence[tuple[int]] = ()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._sorted.__exit__()
        self._cleanup.close()

    def refresh(self, weights: RowWeights) -> None:
        data, keys = self._data, _all_keys(self._data)
        self.groups = propose(data, self._sorted, weights, self._bins, Task())
        shapes = [(rows * g.row_bytes,) for rows in data.store.block_rows for g in self.groups]
        if shapes != self._shapes:
            self._cleanup.close()
            tiles = SpillArrays(shapes, np.uint8, self._allowance, self._scratch, data.meter)
            self._shapes, self._tiles = shapes, self._cleanup.enter_context(tiles)
        self._sorted.schedule(keys)
        data.workers.map(self._rebin, keys)
        data.passes += 2

    def schedule(self, keys: Iterable[PartKey], features: Array) -> None:
        """The operating system reads ahead in the scratch file."""

    def get(self, key: PartKey) -> list[Array]:
        return self.groups[key[1]].split_tile(self._tiles.load(self._index(key)))

    def _rebin(self, key: PartKey) -> None:
        tile = self._tiles.blank(self._index(key))
        self._tiles.save(
            self._index(key), self.groups[key[1]].fill_tile(self._sorted.get(key), tile)
        )

    def _index(self, key: PartKey) -> int:
        return key[0] * len(self.groups) + key[1]


def _all_keys(data: TrainingSet) -> list[PartKey]:
    return [
        (block, group) for block in data.store.blocks for group in range(len(data.store.groups))
    ]
