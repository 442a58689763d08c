"""The blocks' values as bins: kept in the store for `hist`, and made each round for `approx`."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache, partial
from typing import Protocol, Self

import numpy as np

from ooc_storage.arrays import Array
from ooc_storage.buffers.reader import PrefetchingReader
from ooc_storage.buffers.residency import Allowance
from ooc_storage.buffers.spill import SpillHeap
from ooc_storage.format.chunks import line_table
from ooc_storage.format.parts import LINES, PartKey, PartWriter
from ooc_storage.format.tiles import SortedTile
from ooc_storage.runtime.progress import Task
from ooc_storage.store.block_store import BlockStore

from ..features.training_set import TrainingSet
from ..params import Params
from . import bundles
from .binned import Allocate, Tile
from .binned_dense import DenseBins
from .bundles import Arrangement, arrange
from .cuts import Cuts, RowWeights, propose
from .groups import Groups

# With a larger share of its columns wanted, a tile is quicker to read whole.
_WORTH_SKIPPING = 0.8

MakeTile = Callable[[Allocate], Array]


class BinnedTiles(Protocol):
    groups: Groups

    def schedule(self, keys: Iterable[PartKey], features: Array) -> None:
        """Announce a pass, which will look only at the features that the mask marks."""

    def get(self, key: PartKey) -> Tile: ...


def cache_settings(
    params: Params, category_counts: Sequence[int] | Array, store: BlockStore
) -> object:
    return [_cuts_settings(params, category_counts, store), bundles.cache_settings(params)]


def _cuts_settings(
    params: Params, category_counts: Sequence[int] | Array, store: BlockStore
) -> object:
    settings = {"bins": params.bins, "categories": np.asarray(category_counts).tolist()}
    if store.manifest.weight is not None:
        settings["weights"] = "raised"  # A store may hold cuts from the weights as they are.
    return settings


class CachedBins:
    """Bins that are proposed once and kept in the store."""

    def __init__(
        self, data: TrainingSet, weights: RowWeights, params: Params, allowance: Allowance
    ) -> None:
        self._data = data
        settings = cache_settings(params, data.category_counts, data.store)
        self.groups = _cached_groups(data, _cached_cuts(data, weights, params), params)
        parts = data.caches.get("bins", settings, {"bins": "uint8", LINES: "int64"}, self._bin)
        self.tile_bytes = parts.decoded_bytes
        rows = data.store.block_rows
        self._reader = PrefetchingReader(
            parts,
            lambda key, arrays: self.groups[key[1]].split_tile(arrays["bins"], rows[key[0]]),
            data.prefetch_bytes,
            allowance,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._reader.__exit__()

    def schedule(self, keys: Iterable[PartKey], features: Array) -> None:
        lines = {}
        for group, bins in enumerate(self.groups):
            if isinstance(bins, DenseBins):
                wanted = bins.lines_of(features[bins.features])
                if wanted.mean() <= _WORTH_SKIPPING:
                    lines[group] = tuple(np.flatnonzero(wanted).tolist())
        self._reader.schedule(keys, lines)

    def get(self, key: PartKey) -> Tile:
        return self._reader.get(key)

    def _bin(self, writer: PartWriter) -> None:
        data = self._data

        def write(key: PartKey, make_tile: MakeTile) -> None:
            group = self.groups[key[1]]
            rows = data.store.block_rows[key[0]]
            arrays = {"bins": make_tile(lambda size: np.empty(size, np.uint8))}
            if not group.is_sparse:
                arrays[LINES] = line_table(arrays["bins"], (w * rows for w in group.line_widths))
            writer.write(key, arrays)
            task.advance(rows / len(self.groups))

        with (
            data.sorted_tiles() as tiles,
            data.progress.task("Binning", data.store.rows, "rows") as task,
        ):
            _bin_blocks(data, self.groups, tiles, write)


class HeapTiles:
    """Tiles that last for a round, and spill to scratch."""

    groups: Groups

    def __init__(self, heap: SpillHeap, block_rows: Sequence[int] | dict[int, int]) -> None:
        self._heap = heap
        self._block_rows = block_rows

    def put(self, key: PartKey, make_tile: MakeTile) -> None:
        def allocate(size: int) -> Array:
            self._heap.reserve(key, [size])
            return self._heap.blank(key)

        self._heap.save(key, make_tile(allocate))

    def schedule(self, keys: Iterable[PartKey], features: Array) -> None:
        """The operating system reads ahead in the scratch file."""

    def get(self, key: PartKey) -> Tile:
        return self.groups[key[1]].split_tile(self._heap.load(key), self._block_rows[key[0]])


class RoundBins(HeapTiles):
    """Bins that are proposed again for every round."""

    def __init__(
        self,
        data: TrainingSet,
        params: Params,
        sorted_tiles: PrefetchingReader[SortedTile],
        heap: SpillHeap,
    ) -> None:
        super().__init__(heap, data.store.block_rows)
        self._data = data
        self._params = params
        self._sorted = sorted_tiles
        self._arrangement: Arrangement | None = None

    def refresh(self, weights: RowWeights) -> None:
        data = self._data
        if self._arrangement is not None:
            self.groups.clear()  # The old edges make room for the new.
        cuts = Cuts.join(propose(data, self._sorted, weights, self._params.bins, Task()))
        self._arrangement = self._arrangement or arrange(data, cuts, self._params)
        self.groups = Groups(data, cuts, self._arrangement)
        self._heap.clear()
        _bin_blocks(data, self.groups, self._sorted, self.put)
        data.passes += 2


def _cached_cuts(data: TrainingSet, weights: RowWeights, params: Params) -> Cuts:
    def sketch(writer: PartWriter) -> None:
        with (
            data.sorted_tiles() as tiles,
            data.progress.task("Sketching", data.store.rows, "rows") as task,
        ):
            for run, cuts in enumerate(propose(data, tiles, weights, params.bins, task)):
                writer.write((0, run), cuts._asdict())

    settings = _cuts_settings(params, data.category_counts, data.store)
    parts = data.caches.get("cuts", settings, {"edges": "float32", "starts": "int64"}, sketch)
    return Cuts.join([Cuts(**parts.read((0, run))) for run in range(parts.decoded_bytes.size)])


def _cached_groups(data: TrainingSet, cuts: Cuts, params: Params) -> Groups:
    parts = data.caches.get(
        "bundles",
        cache_settings(params, data.category_counts, data.store),
        dict.fromkeys(Arrangement._fields, "int64"),
        lambda writer: writer.write((0, 0), arrange(data, cuts, params)._asdict()),
    )
    return Groups(data, cuts, Arrangement(**parts.read((0, 0))))


def _bin_blocks(
    data: TrainingSet,
    groups: Groups,
    tiles: PrefetchingReader[SortedTile],
    put: Callable[[PartKey, MakeTile], None],
) -> None:
    """Groups that start in the same sorted tile are made together, so that it is read once."""
    starting_in = defaultdict(list)
    for at, group in enumerate(groups):
        starting_in[group.origins[0].group].append(at)
    jobs = [sorted(some, key=lambda at: len(groups[at].origins)) for some in starting_in.values()]

    def make(item: tuple[int, list[int]]) -> None:
        block, job = item
        sources = lru_cache(1)(lambda group: tiles.get((block, group)))
        for at in job:
            put((block, at), partial(groups[at].make_tile, sources, data.store.block_rows[block]))

    read = [origin.group for job in jobs for at in job for origin in groups[at].origins]
    read = list(dict.fromkeys(read))
    tiles.schedule((block, group) for block in data.store.blocks for group in read)
    data.pool.map(make, [(block, job) for block in data.store.blocks for job in jobs])
