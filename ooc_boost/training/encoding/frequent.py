"""Finding the most frequent of any number of values, in bounded memory."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ooc_storage import FeatureKind, split_lists
from ooc_storage.arrays import Array, unwrap_numbers, wrap_numbers
from ooc_storage.runtime.hashing import hash_text
from ooc_storage.runtime.memory import release_memory
from ooc_storage.text import text_array

from ...encoders.text_index import TextIndex
from ...kernels.hash_table import ABSENT
from .passes import TrainingPasses

# The values that are kept may have this much text each, on average.
MEAN_TEXT_BYTES = 48
HELD_SHARE = 1.5  # Of its limit, the values that a summary holds before it is pruned.
_MOST_PIECES = 64
_SMALL_LIMIT = 1 << 16


class _Counted(NamedTuple):
    """Distinct values, and how often each occurs."""

    values: pa.Array
    hashes: Array
    counts: Array


class FrequentValues:
    """A Misra-Gries summary, from which `most_frequent` takes up to `limit` values.

    It holds half as many again, and counts exactly until it is full. After that it still has every
    value with more than one in `limit` of the rows.
    """

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._pieces = [text_array([])]  # The values. Joining them would hold their text twice.
        self._index = TextIndex(np.empty(0, np.uint64))
        self._counts = np.empty(0, np.int64)
        self._text_bytes = 0

    def add(self, more: _Counted) -> None:
        """Count one block's values."""
        positions = self._index.find(more.hashes)
        is_known = positions != ABSENT
        self._counts[positions[is_known]] += more.counts[is_known]
        new = np.flatnonzero(~is_known & (more.counts > 0))  # In a view, some values have no rows.
        if not len(new):
            return
        self._pieces.append(more.values.take(wrap_numbers(new)))
        self._text_bytes += _lengths(self._pieces[-1]).sum()
        self._index.extend(more.hashes[new])
        self._counts = np.concatenate([self._counts, more.counts[new]])
        if max(len(self._counts), self._text_bytes / MEAN_TEXT_BYTES) > HELD_SHARE * self._limit:
            # Misra and Gries's step: subtract the largest count that does not fit from all.
            order = np.argsort(-self._counts, kind="stable")
            self._counts -= self._counts[order[self._fitting(order)]]
            self._keep(self._counts > 0)

    def held(self) -> _Counted:
        """Return the values that it has, with lower bounds on their counts."""
        return _Counted(pa.concat_arrays(self._pieces), self._index.hashes, self._counts)

    def most_frequent(self) -> pa.Array:
        """Return the values that fit the limit, the most frequent first. Ties go by hash."""
        order = np.lexsort((self._index.hashes, -self._counts))
        order = order[: self._fitting(order)]
        is_kept = np.zeros(len(self._counts), bool)
        is_kept[order] = True
        self._keep(is_kept)
        self._pieces = [pa.concat_arrays(self._pieces)]
        return self._pieces[0].take(wrap_numbers((np.cumsum(is_kept) - 1)[order]))

    def _fitting(self, order: Array) -> int:
        """Return how many of the values, taken in that order, fit the limit."""
        lengths = np.concatenate([_lengths(piece) for piece in self._pieces])
        text_bytes = np.cumsum(lengths[order[: self._limit]])
        return int(text_bytes.searchsorted(self._limit * MEAN_TEXT_BYTES, "right"))

    def _keep(self, is_kept: Array) -> None:
        """Drop the values that are not in the mask, one piece at a time."""
        ends = np.cumsum([len(piece) for piece in self._pieces])
        for number, own in enumerate(np.split(is_kept, ends[:-1])):
            self._pieces[number] = self._pieces[number].take(wrap_numbers(np.flatnonzero(own)))
        self._pieces = [piece for piece in self._pieces if len(piece)] or [text_array([])]
        if len(self._pieces) > _MOST_PIECES:
            self._pieces = [pa.concat_arrays(self._pieces)]
        self._text_bytes = sum(_lengths(piece).sum() for piece in self._pieces)
        self._index = TextIndex(self._index.hashes[is_kept])
        self._counts = self._counts[is_kept]
        if self._limit > _SMALL_LIMIT:
            release_memory()  # Arrow's allocator would otherwise keep all that was dropped.


def most_frequent(passes: TrainingPasses, limits: Mapping[str, int]) -> dict[str, pa.Array]:
    """Return up to so many of each column's most frequent categories, or of its lists' items."""
    places = passes.store.feature_places

    def counted(name: str, values: pa.Array, counts: Array) -> _Counted:
        if places[name].kind is FeatureKind.LIST:
            return _frequent_items(values, counts, limits[name])
        return _Counted(values, hash_text(values), counts.astype(np.int64))

    def extend(summaries: dict[str, FrequentValues]) -> dict[str, FrequentValues]:
        for name, of_block in passes.dictionaries(list(limits), counted):
            summaries[name].add(of_block)
            task.advance(1)
        return summaries

    if not limits:
        return {}
    # What a full summary drops depends on the order of the blocks, so the workers take turns.
    empty = {name: FrequentValues(limit) for name, limit in limits.items()}
    total = len(limits) * len(passes.store.blocks)
    with passes.progress.task("Counting categories", total, "parts") as task:
        summaries = passes.communicator.fold_in_rank_order(empty, extend)
    return {name: summaries.pop(name).most_frequent() for name in limits}


def _frequent_items(lists: pa.Array, counts: Array, limit: int) -> _Counted:
    """Summarise the items of some lists, which have these `counts`. Empty items do not count."""
    summary = FrequentValues(limit)
    for _, _, items, owners in split_lists(lists):
        coded = items.dictionary_encode()
        values = coded.dictionary
        totals = np.bincount(unwrap_numbers(coded.indices), counts[owners], len(values))
        totals[_lengths(values) == 0] = 0
        summary.add(_Counted(values, hash_text(values), totals.astype(np.int64)))
    return summary.held()


def _lengths(values: pa.Array) -> Array:
    return unwrap_numbers(pc.binary_length(values))
