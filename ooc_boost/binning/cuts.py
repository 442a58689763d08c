"""Proposing cuts: each feature's bin edges, which are its split candidates."""

import threading
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple, Self

import numpy as np

from ooc_storage import BlockStore, PrefetchingReader, SortedTile
from ooc_storage.arrays import Array, offsets_of, runs_within
from ooc_storage.runtime.progress import Task

from ..features.training_set import TrainingSet
from ..kernels.sketch import Summaries, scratch_for, write_edges
from .sketch import Sketch, summary_size

BYTE_CODES = 256  # How many codes fit one byte.
RowWeights = Callable[[int], Array]  # Returns the float32 weights of a block's rows.

# Columns are sketched in runs. A run's summaries hold at most this many entries, or this many
# full-sized summaries if that is more.
_RUN_ENTRIES = 1 << 19
_RUN_COLUMNS = 32
# A table of up to this many blocks is scanned in a moment, which is more precise than summaries.
_MOST_SCANNED_BLOCKS = 16
_NO_SUMMARIES = Summaries(np.empty(0, np.float32), np.empty(0), np.zeros(1, np.int64))


class Cuts(NamedTuple):
    """The bin edges of several features, end to end.

    Column `c` has the lower edges `edges[starts[c]:starts[c + 1]]`. The first is the lowest
    float32, and the last, NaN, stands for the bin of missing values. A histogram has the same
    layout.
    """

    edges: Array  # float32
    starts: Array  # int64, (columns + 1,)

    @classmethod
    def of(cls, summaries: Summaries, picks: Array, sizes: Array) -> Self:
        """Make cuts from quantile summaries.

        Column `i` gets up to `sizes[i]` bins from summary number `picks[i]`, and one for missing
        values. If `picks[i]` is -1, it is categorical, with a bin for each of `sizes[i]` codes.
        """
        # A pick of -1 selects the appended value, which leaves the column's size as it is.
        distinct = np.append(np.diff(summaries.bounds), sizes.max())[picks]
        edges = np.empty(np.minimum(distinct, sizes).sum() + 2 * len(picks), np.float32)
        starts = np.zeros(len(picks) + 1, np.int64)
        longest = int(np.diff(summaries.bounds).max(initial=0))
        write_edges(summaries, picks, sizes, scratch_for(longest), np.empty(longest), edges, starts)
        return cls(edges[: starts[-1]], starts)

    @classmethod
    def join(cls, pieces: Sequence[Self]) -> Self:
        """Concatenate the columns of several cuts."""
        sizes = np.concatenate([np.diff(piece.starts) for piece in pieces])
        return cls(np.concatenate([piece.edges for piece in pieces]), offsets_of(sizes))

    def take(self, columns: Array) -> "Cuts":
        """Return a copy of the cuts of `columns`, in that order."""
        old_starts = self.starts[columns]
        starts = offsets_of(self.starts[columns + 1] - old_starts)
        shifts = old_starts - starts[:-1]
        old_positions = np.arange(starts[-1]) + np.repeat(shifts, np.diff(starts))
        return Cuts(self.edges[old_positions], starts)


def sketch_size(blocks: int, bins: int) -> int:
    """The summary size that keeps the rank error within half a bin's weight."""
    return summary_size(blocks, 0.5 / bins)


def run_entries(size: int) -> int:
    """The most entries in the summaries of one run of columns, each of up to `size` entries."""
    return max(_RUN_ENTRIES, _RUN_COLUMNS * size)


def summary_picks(is_category: Array) -> Array:
    """The `picks` for `Cuts.of`: each feature's index among the numeric ones, or else -1."""
    return np.where(is_category, -1, np.cumsum(~is_category) - 1)


def summarised_blocks(store: BlockStore, bins: int) -> set[int]:
    """Return the blocks whose stored summaries can stand in for their rows, in a sketch for `hist`.

    Those count every row alike, and are precise to a quarter of a bin for `BYTE_CODES` bins.
    """
    is_small = len(store.all_blocks) <= _MOST_SCANNED_BLOCKS
    if is_small or bins > BYTE_CODES or store.manifest.weight is not None:
        return set()
    return store.summarised_blocks


def propose(
    data: TrainingSet,
    tiles: PrefetchingReader[SortedTile],
    weights: RowWeights,
    bins: int,
    task: Task,
    summarised: Collection[int] = (),
) -> list[Cuts]:
    """Sketch the numeric features in one pass, and return the cuts of all features.

    Each gets up to `bins` bins, or if it is categorical a bin for each category. The pass takes a
    run of consecutive features at a time, so that few sketches are in memory. The result has one
    `Cuts` for each run, in feature order. Of the `summarised` blocks, only the stored summaries are
    read. On a cluster, all workers must call this together.
    """
    store = data.store
    communicator = data.pool.communicator
    size = sketch_size(len(store.all_blocks), bins)
    summary_lengths = np.minimum(store.stored_counts + 1, size)

    runs = []  # Each is a column group, and the numbers of some of its features.
    for group, columns in enumerate(store.groups):
        lengths = summary_lengths[columns.start : columns.stop]
        for span in runs_within((lengths, run_entries(size))):
            runs.append((group, np.array(columns[span.start : span.stop])))
    # The positions of each run's numeric features in their column group.
    numeric = [
        features[~data.is_category[features]] - store.groups[group].start
        for group, features in runs
    ]
    sketches = {run: Sketch(size) for run, positions in enumerate(numeric) if len(positions)}
    numbered_blocks = list(enumerate(store.blocks, store.first_number))
    work = [(run, number, block) for run in sketches for number, block in numbered_blocks]
    blocks_left = dict.fromkeys(sketches, len(store.blocks))
    summary_of = store.summaries(data.meter)
    lock = threading.Lock()
    # A run of only categorical features needs no sketch.
    proposed = {
        run: _cuts_of_run(data, features, _NO_SUMMARIES, bins)
        for run, (_, features) in enumerate(runs)
        if run not in sketches
    }

    def visit(item: tuple[int, int, int]) -> None:
        run, number, block = item
        group, features = runs[run]
        if block in summarised:
            sketches[run].add_tile_summary(number, summary_of((block, group)), numeric[run])
        else:
            sketches[run].add_tile(number, tiles.get((block, group)), numeric[run], weights(block))
        task.advance(store.block_rows[block] / len(blocks_left))
        with lock:
            blocks_left[run] -= 1
            is_last = blocks_left[run] == 0
        if is_last:
            summaries = sketches.pop(run).result(communicator)
            proposed[run] = _cuts_of_run(data, features, summaries, bins)

    tiles.schedule((block, runs[run][0]) for run, _, block in work if block not in summarised)
    # All workers must finish their sketches in the same order, so a cluster takes one run at a
    # time. A single process takes all the work at once.
    batch_size = len(numbered_blocks) if communicator.size > 1 else len(work) + 1
    for start in range(0, len(work), batch_size):
        data.pool.map(visit, work[start : start + batch_size])
    return [proposed[run] for run in range(len(runs))]


def _cuts_of_run(data: TrainingSet, features: Array, summaries: Summaries, bins: int) -> Cuts:
    """Make the cuts of `features`, given a summary for each numeric one among them."""
    picks = summary_picks(data.is_category[features])
    distinct = np.append(np.diff(summaries.bounds), 0)[picks]
    # One bin fewer keeps a column that has missing values in one byte.
    gives_up_bin = (bins == BYTE_CODES) & (data.missing[features] > 0) & (distinct > bins)
    numeric_bins = np.where(gives_up_bin, bins - 1, bins)
    sizes = np.where(picks < 0, data.category_counts[features], numeric_bins)
    return Cuts.of(summaries, picks, sizes)
