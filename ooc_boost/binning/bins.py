"""Binning a table: once for `hist`, cached in the store, or every round for `approx`."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache, partial
from typing import Protocol, Self

import numpy as np

from ooc_storage import (
    BIN_COLUMN_TABLE,
    Allowance,
    Arrays,
    BlockStore,
    PartKey,
    PartWriter,
    PrefetchingReader,
    SortedTile,
    SpillHeap,
    bin_column_table,
)
from ooc_storage.arrays import Array
from ooc_storage.runtime.progress import Task

from ..features.training_set import TrainingSet
from ..params import Params
from . import bundles
from .binned import Allocate, Tile
from .binned_dense import DenseBins
from .bundles import Arrangement, arrange
from .cuts import Cuts, RowWeights, propose, summarised_blocks
from .groups import Groups

# With a larger share of its columns wanted, a tile is quicker to read whole.
_WORTH_SKIPPING = 0.8

# Bins one block of one feature group, and returns the tile's bytes.
MakeTile = Callable[[Allocate], Array]


class BinnedTiles(Protocol):
    """A source of binned tiles, keyed by (block, position in `groups`)."""

    groups: Groups

    def schedule(self, keys: Iterable[PartKey], features: Array) -> None:
        """Announce a pass over `keys` that reads only the features set in the mask `features`."""

    def get(self, key: PartKey) -> Tile:
        """Return one block's bins for one feature group."""


def cache_settings(
    params: Params, category_counts: Sequence[int] | Array, store: BlockStore
) -> object:
    """The settings that the bundles and bins depend on, which are the key of their caches."""
    return [_cuts_settings(params, category_counts, store), bundles.cache_settings(params)]


def _cuts_settings(
    params: Params, category_counts: Sequence[int] | Array, store: BlockStore
) -> object:
    """The settings that the cuts depend on, which are the key of their cache."""
    settings = {"bins": params.bins, "categories": np.asarray(category_counts).tolist()}
    if store.manifest.weight is not None:
        # Light rows' weights are raised for the sketch (see rows/spread_weights.py). This key
        # keeps such cuts apart from any that the store holds for the unchanged weights.
        settings["weights"] = "raised"
    return settings


class CachedBins:
    """`BinnedTiles` that are made once and cached in the store.

    Use it as a context manager, which closes its prefetching reader.
    """

    def __init__(
        self, data: TrainingSet, weights: RowWeights, params: Params, allowance: Allowance
    ) -> None:
        """Open the caches of cuts, bundles and bins, and build any that are missing.

        `weights` weight the quantile sketch. `allowance` is the memory for resident tiles.
        """
        self._data = data
        settings = cache_settings(params, data.category_counts, data.store)
        self.groups = _cached_groups(data, _cached_cuts(data, weights, params), params)
        fields = {"bins": "uint8", BIN_COLUMN_TABLE: "int64"}
        parts = data.caches.get("bins", settings, fields, self._write_cache)
        self.tile_bytes = parts.decoded_bytes
        block_rows = data.store.block_rows

        def unpack(key: PartKey, arrays: Arrays) -> Tile:
            block, group = key
            return self.groups[group].split_tile(arrays["bins"], block_rows[block])

        self._reader = PrefetchingReader(parts, unpack, data.prefetch_bytes, allowance)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._reader.__exit__()

    def schedule(self, keys: Iterable[PartKey], features: Array) -> None:
        """Start prefetching `keys`. Dense tiles may skip bin columns outside `features`."""
        bin_columns = {}
        for group, bins in enumerate(self.groups):
            if isinstance(bins, DenseBins):
                wanted = bins.bin_columns_of(features[bins.features])
                if wanted.mean() <= _WORTH_SKIPPING:
                    bin_columns[group] = tuple(np.flatnonzero(wanted).tolist())
        self._reader.schedule(keys, bin_columns)

    def get(self, key: PartKey) -> Tile:
        """Return a tile. Only the bins of the scheduled features are sure to be valid."""
        return self._reader.get(key)

    def _write_cache(self, writer: PartWriter) -> None:
        """Bin every block, and write its tiles."""
        data = self._data

        def write(key: PartKey, make_tile: MakeTile) -> None:
            block, group_index = key
            group = self.groups[group_index]
            rows = data.store.block_rows[block]
            arrays = {"bins": make_tile(lambda size: np.empty(size, np.uint8))}
            if not group.is_sparse:
                # With its own span and checksum, a bin column can be read without the others.
                column_bytes = (width * rows for width in group.bin_column_widths)
                arrays[BIN_COLUMN_TABLE] = bin_column_table(arrays["bins"], column_bytes)
            writer.write(key, arrays)
            task.advance(rows / len(self.groups))

        with (
            data.sorted_tiles() as tiles,
            data.progress.task("Binning", data.store.rows, "rows") as task,
        ):
            _bin_blocks(data, self.groups, tiles, write)


class HeapTiles:
    """`BinnedTiles` that last for one round, in a heap that spills to scratch.

    The owner must set `groups` before the first `get`.
    """

    groups: Groups

    def __init__(self, heap: SpillHeap, block_rows: Sequence[int] | dict[int, int]) -> None:
        self._heap = heap
        self._block_rows = block_rows

    def put(self, key: PartKey, make_tile: MakeTile) -> None:
        """Make a tile in space that the heap provides, and save it under `key`."""

        def allocate(size: int) -> Array:
            self._heap.reserve(key, [size])
            return self._heap.blank(key)

        self._heap.save(key, make_tile(allocate))

    def schedule(self, keys: Iterable[PartKey], features: Array) -> None:
        """Do nothing, since the operating system reads ahead in the scratch file."""

    def get(self, key: PartKey) -> Tile:
        """Return the tile that was put under `key`."""
        block, group = key
        return self.groups[group].split_tile(self._heap.load(key), self._block_rows[block])


class RoundBins(HeapTiles):
    """`BinnedTiles` with new cuts in every round, for `approx`."""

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

    @property
    def has_bins(self) -> bool:
        """Whether `refresh` has been called yet."""
        return self._arrangement is not None

    def refresh(self, weights: RowWeights) -> None:
        """Propose cuts under `weights`, and bin every block again. This takes two passes.

        The bundles are chosen in the first call, and then reused.
        """
        data = self._data
        if self._arrangement is not None:
            self.groups.clear()  # Free the old edges before the new ones are made.
        cuts = Cuts.join(propose(data, self._sorted, weights, self._params.bins, Task()))
        if self._arrangement is None:
            self._arrangement = arrange(data, cuts, self._params)
        self.groups = Groups(data, cuts, self._arrangement)
        self._heap.clear()
        _bin_blocks(data, self.groups, self._sorted, self.put)
        data.passes += 2


def _cached_cuts(data: TrainingSet, weights: RowWeights, params: Params) -> Cuts:
    """Read every feature's cuts from the cache, sketching the table first if there is none."""

    def sketch(writer: PartWriter) -> None:
        with (
            data.sorted_tiles() as tiles,
            data.progress.task("Sketching", data.store.rows, "rows") as task,
        ):
            summarised = summarised_blocks(data.store, params.bins)
            proposed = propose(data, tiles, weights, params.bins, task, summarised)
            for run, cuts in enumerate(proposed):
                writer.write((0, run), cuts._asdict())

    settings = _cuts_settings(params, data.category_counts, data.store)
    fields = {"edges": "float32", "starts": "int64"}
    parts = data.caches.get("cuts", settings, fields, sketch)
    run_count = parts.decoded_bytes.size
    return Cuts.join([Cuts(**parts.read((0, run))) for run in range(run_count)])


def _cached_groups(data: TrainingSet, cuts: Cuts, params: Params) -> Groups:
    """Group the features by the cached arrangement, choosing one first if there is none."""

    def choose_bundles(writer: PartWriter) -> None:
        writer.write((0, 0), arrange(data, cuts, params)._asdict())

    settings = cache_settings(params, data.category_counts, data.store)
    fields = dict.fromkeys(Arrangement._fields, "int64")
    parts = data.caches.get("bundles", settings, fields, choose_bundles)
    return Groups(data, cuts, Arrangement(**parts.read((0, 0))))


def _bin_blocks(
    data: TrainingSet,
    groups: Groups,
    tiles: PrefetchingReader[SortedTile],
    put: Callable[[PartKey, MakeTile], None],
) -> None:
    """Call `put` for every block and feature group, on the thread pool.

    Feature groups that start in the same sorted tile form one job, so that the tile is read once.
    """
    starting_in = defaultdict(list)
    for index, group in enumerate(groups):
        starting_in[group.origins[0].group].append(index)
    # A job holds one sorted tile at a time, so the groups that go on to other tiles come last.
    jobs = [
        sorted(indices, key=lambda index: len(groups[index].origins))
        for indices in starting_in.values()
    ]

    def run_job(item: tuple[int, list[int]]) -> None:
        block, job = item
        sources = lru_cache(1)(lambda group: tiles.get((block, group)))
        rows = data.store.block_rows[block]
        for index in job:
            put((block, index), partial(groups[index].make_tile, sources, rows))

    read_order = [origin.group for job in jobs for index in job for origin in groups[index].origins]
    read_order = list(dict.fromkeys(read_order))
    tiles.schedule((block, group) for block in data.store.blocks for group in read_order)
    data.pool.map(run_job, [(block, job) for block in data.store.blocks for job in jobs])
