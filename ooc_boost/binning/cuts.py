"""Split candidates from the sketch, as the edges of each feature's bins."""

import threading
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import numpy as np

from ooc_storage.arrays import Array, offsets_of, runs_within
from ooc_storage.buffers.reader import PrefetchingReader
from ooc_storage.format.tiles import SortedTile
from ooc_storage.runtime.progress import Task

from ..features.training_set import TrainingSet
from ..kernels.sketch import Summaries, write_edges
from .sketch import Sketch, summary_size

BYTE_CODES = 256
RowWeights = Callable[[int], Array]  # The float32 weights of a block's rows.

# The sketches that are open at one time hold this many entries, or else this many full columns.
_RUN_ENTRIES = 1 << 19
_RUN_COLUMNS = 32
_NO_SUMMARIES = Summaries(np.empty(0, np.float32), np.empty(0), np.zeros(1, np.int64))


class Cuts(NamedTuple):
    """Column `c` has the lower edges `edges[starts[c]:starts[c + 1]]`.

    The first is the lowest float32, and the last, NaN, stands for missing. A histogram has the
    same layout.
    """

    edges: Array
    starts: Array

    @classmethod
    def of(cls, summaries: Summaries, picks: Array, sizes: Array) -> Self:
        """Up to `sizes[i]` bins from summary `picks[i]`, or if that is -1 as many categories."""
        distinct = np.append(np.diff(summaries.bounds), sizes.max())[picks]
        edges = np.empty(np.minimum(distinct, sizes).sum() + 2 * len(picks), np.float32)
        starts = np.zeros(len(picks) + 1, np.int64)
        write_edges(summaries, picks, sizes, edges, starts)
        return cls(edges[: starts[-1]], starts)

    @classmethod
    def join(cls, pieces: Sequence[Self]) -> Self:
        sizes = np.concatenate([np.diff(piece.starts) for piece in pieces])
        return cls(np.concatenate([piece.edges for piece in pieces]), offsets_of(sizes))

    def take(self, columns: Array) -> "Cuts":
        firsts = self.starts[columns]
        starts = offsets_of(self.starts[columns + 1] - firsts)
        places = np.arange(starts[-1]) + np.repeat(firsts - starts[:-1], np.diff(starts))
        return Cuts(self.edges[places], starts)


def sketch_size(blocks: int, bins: int) -> int:
    """Half a bin's weight is allowed as rank error."""
    return summary_size(blocks, 0.5 / bins)


def run_entries(size: int) -> int:
    return max(_RUN_ENTRIES, _RUN_COLUMNS * size)


def summary_picks(is_category: Array) -> Array:
    """Each feature's place among the numeric ones, or -1."""
    return np.where(is_category, -1, np.cumsum(~is_category) - 1)


def propose(
    data: TrainingSet,
    tiles: PrefetchingReader[SortedTile],
    weights: RowWeights,
    bins: int,
    task: Task,
) -> list[Cuts]:
    """Sketch every numeric column in one pass, a run at a time so that few sketches are open."""
    store = data.store
    size = sketch_size(len(data.store.all_blocks), bins)
    lengths = np.minimum(store.listed_counts + 1, size)
    runs = [
        (group, np.array(features[run.start : run.stop]))
        for group, features in enumerate(store.groups)
        for run in runs_within((lengths[features.start : features.stop], run_entries(size)))
    ]
    numeric = [run[~data.is_category[run]] - store.groups[group].start for group, run in runs]
    sketches = {at: Sketch(size) for at, columns in enumerate(numeric) if len(columns)}
    numbered = [*enumerate(store.blocks, store.first_number)]
    communicator = data.pool.communicator
    work = [(at, *block) for at in sketches for block in numbered]
    remaining = dict.fromkeys(sketches, len(store.blocks))
    lock = threading.Lock()
    proposed = {
        at: _cuts(data, features, _NO_SUMMARIES, bins)
        for at, (_, features) in enumerate(runs)
        if at not in sketches
    }

    def visit(item: tuple[int, int, int]) -> None:
        at, number, block = item
        group, features = runs[at]
        sketches[at].add_tile(number, tiles.get((block, group)), numeric[at], weights(block))
        task.advance(store.block_rows[block] / len(remaining))
        with lock:
            remaining[at] -= 1
            is_last = not remaining[at]
        if is_last:
            proposed[at] = _cuts(data, features, sketches.pop(at).result(communicator), bins)

    tiles.schedule((block, runs[at][0]) for at, _, block in work)
    # All workers must finish their sketches in the same order.
    wave = len(numbered) if communicator.size > 1 else len(work) + 1
    for start in range(0, len(work), wave):
        data.pool.map(visit, work[start : start + wave])
    return [proposed[at] for at in range(len(runs))]


def _cuts(data: TrainingSet, features: Array, summaries: Summaries, bins: int) -> Cuts:
    picks = summary_picks(data.is_category[features])
    distinct = np.append(np.diff(summaries.bounds), 0)[picks]
    # One bin fewer keeps a column that has missing values in one byte.
    spare = (bins == BYTE_CODES) & (data.missing[features] > 0) & (distinct > bins)
    sizes = np.where(picks < 0, data.category_counts[features], bins - spare)
    return Cuts.of(summaries, picks, sizes)
