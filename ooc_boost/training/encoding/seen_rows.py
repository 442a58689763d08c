"""Telling whether a model's rates were fitted on the rows that it is now to be trained on."""

from collections.abc import Sequence

import numpy as np

from ooc_storage import Rows
from ooc_storage.arrays import Array
from ooc_storage.runtime.hashing import add_numbers, add_text

from ...encoders.rates import SeenRows
from .passes import TrainingPasses

_MOST_COLUMNS = 32
# Rates that have seen a smaller share of the rows mislead the trees too little to matter.
_LEAST_SEEN_SHARE = 0.05


def sample_seen_rows(passes: TrainingPasses, columns: Sequence[str]) -> SeenRows:
    """Return a sample of the training rows, which are known by the first of these `columns`."""
    known_by = tuple(columns[:_MOST_COLUMNS])

    def hash_sample(rows: Rows, block: int, offsets: Array) -> Array:
        return _hashes(passes, rows, known_by, passes.targets(block).labels[offsets])

    return SeenRows(known_by, np.concatenate(passes.over_sample(hash_sample)), passes.store.rows)


def has_seen(passes: TrainingPasses, seen: SeenRows) -> bool:
    """Whether enough of the training rows have the values and labels of rows that were `seen`."""
    wanted, times = np.unique(seen.hashes, return_counts=True)
    is_found = np.zeros(len(wanted), bool)

    def search(block: int) -> None:
        labels = passes.targets(block).labels
        hashes = _hashes(passes, passes.reader.rows(block), seen.columns, labels)
        positions = wanted.searchsorted(hashes).clip(max=len(wanted) - 1)
        is_found[positions[wanted[positions] == hashes]] = True

    passes.over_blocks("Comparing rows", search)
    found = times[passes.communicator.allreduce(is_found, np.logical_or)].sum()
    return bool(found / len(seen.hashes) * seen.rows >= _LEAST_SEEN_SHARE * passes.store.rows)


def _hashes(passes: TrainingPasses, rows: Rows, columns: Sequence[str], labels: Array) -> Array:
    hashes = np.zeros(rows.count, np.uint64)
    add_numbers(hashes, labels)
    for name in columns:
        if passes.store.feature_places[name].kind.is_coded:
            add_text(hashes, rows.coded(name))
        else:
            add_numbers(hashes, rows.numbers(name))
    return hashes
