"""Noticing that the rows of an append are in the store already, so that none counts twice.

Some rows of each earlier source, its probes, are looked for among the new ones. This reads the new
version of the store before it is published. Old and new rows are then in one form, whatever the
types, column order and row order of their sources.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from ..arrays import Array
from ..errors import InputError
from ..format.version_1 import UNPLACED
from ..sources.changes import USE_SYNC, Suspects
from ..store.block_store import BlockStore
from .building import NothingNewError
from .carryover import Piece, pieces_of, source_rows
from .row_hashes import hash_block

_PROBES = 64
# If more probes of a file that is gone are found, the new files may be a rewrite of it.
_DOUBTFUL_SHARE = 1 / 8
# A row that recurs by chance is found exactly once in at most 37% of cases. If this many probes
# are all found, and this share of them exactly once, it is no chance.
_LEAST_TELLING_PROBES = 16
_TELLING_SHARE = 7 / 8


class _Earlier(NamedTuple):
    """Some rows that the store had before."""

    name: str  # Of their file. It is empty if they came from memory.
    span: range
    is_gone: bool
    hash_name: str  # The field of `RowHashes` that they are compared by.


def refuse_repeated_rows(before: BlockStore, after: BlockStore, suspects: Suspects) -> None:
    """Check the rows that `after` has and `before` has not.

    Raises:
        NothingNewError: They come from memory, and are exactly the rows of an earlier source.
        InputError: They repeat the rows of one of the `suspects`.
    """
    new_rows = range(before.rows, after.rows)
    earlier = list(_earlier_rows(after, len(before.manifest.sources), suspects, len(new_rows)))
    if not new_rows or not earlier:
        return
    finder = _RowFinder(after, _compared_features(before, after))
    by_every_feature = _RowFinder(after, set(after.manifest.kinds))
    is_from_memory = not after.manifest.sources[-1].name
    for rows, counts in zip(earlier, finder.count_probes(earlier, new_rows), strict=True):
        origin = repr(rows.name) if rows.name else "an earlier build"
        if rows.is_gone and np.mean(counts > 0) > _DOUBTFUL_SHARE:
            raise InputError(
                f"Cannot append, since the new files repeat rows that the store has from {origin}, "
                f"which is gone. They may be such files, compacted. {USE_SYNC}"
            )
        if not counts.all():
            continue
        if is_from_memory and by_every_feature.are_equal(rows, new_rows):
            raise NothingNewError("An earlier build added these very rows")
        if len(counts) >= _LEAST_TELLING_PROBES and np.mean(counts == 1) >= _TELLING_SHARE:
            raise InputError(
                f"Cannot append, since the new rows include those that the store has from "
                f"{origin}. Leave those out. {USE_SYNC}"
            )


def _earlier_rows(
    store: BlockStore, sources: int, suspects: Suspects, new_rows: int
) -> Iterator[_Earlier]:
    """Yield the rows of each suspect among the store's first `sources`."""
    records = store.manifest.sources[:sources]
    unplaced_gone = [r.name for r in records if r.state == UNPLACED and r.name in suspects.gone]
    for record, span in zip(records, source_rows(records), strict=True):
        if not span:
            continue
        if record.state == UNPLACED:
            yield from _unplaced_rows(store, span, unplaced_gone, new_rows)
        elif record.name in suspects.gone:
            # A rewrite may also have mended the labels.
            yield _Earlier(record.name, span, is_gone=True, hash_name="of_features")
        elif not record.name or record.name in suspects.others:
            yield _Earlier(record.name, span, is_gone=False, hash_name="with_rests")


def _unplaced_rows(
    store: BlockStore, span: range, gone: list[str], new_rows: int
) -> Iterator[_Earlier]:
    """The rows of a format 1 store have no rests, and any block may be of a file that is `gone`."""
    yield _Earlier("", span[-new_rows:], is_gone=False, hash_name="with_targets")  # For a retry.
    step = store.manifest.block_size
    for start in span[::step] if gone else ():
        rows = span[start : start + step]
        yield _Earlier(gone[0], rows, is_gone=True, hash_name="of_features")


def _compared_features(before: BlockStore, after: BlockStore) -> set[str]:
    """Return the features that both old and new rows have values of. A rewrite may change those."""
    new_rows = after.rows - before.rows
    return {
        old.name
        for old, new in zip(before.manifest.features, after.manifest.features, strict=False)
        if old.missing < before.rows and new.missing - old.missing < new_rows
    }


class _RowFinder:
    def __init__(self, store: BlockStore, features: set[str]) -> None:
        self._store = store
        self._hashes_of = lru_cache(1)(partial(hash_block, store, features=features))

    def count_probes(self, earlier: Sequence[_Earlier], span: range) -> list[Array]:
        """For each of `earlier`, return how often each of its probes occurs in `span`."""
        probes = [self._probes(rows) for rows in earlier]
        wanted = np.unique(np.concatenate(probes))
        counts = {rows.hash_name: np.zeros(len(wanted), np.int64) for rows in earlier}
        for piece in pieces_of(self._store, [span]):
            for hash_name, own in counts.items():
                hashes = self._hashes(piece, hash_name)
                positions = wanted.searchsorted(hashes).clip(max=len(wanted) - 1)
                np.add.at(own, positions[wanted[positions] == hashes], 1)
        return [
            counts[rows.hash_name][wanted.searchsorted(own)]
            for rows, own in zip(earlier, probes, strict=True)
        ]

    def are_equal(self, rows: _Earlier, span: range) -> bool:
        """Whether `span` has exactly those rows, in any order."""

        def total(own: range) -> int:
            pieces = pieces_of(self._store, [own])
            return sum(int(self._hashes(piece, rows.hash_name).sum()) for piece in pieces) % 2**64

        return len(rows.span) == len(span) and total(rows.span) == total(span)

    def _probes(self, rows: _Earlier) -> Array:
        """Choose from the first block's rows those that repeat least, as they seldom recur."""
        first = pieces_of(self._store, [rows.span[: self._store.manifest.block_size]])
        piece = max(first, key=lambda piece: piece.count)
        hashes, counts = np.unique(self._hashes(piece, rows.hash_name), return_counts=True)
        return hashes[counts == counts.min()][:_PROBES]

    def _hashes(self, piece: Piece, hash_name: str) -> Array:
        return getattr(self._hashes_of(piece.block), hash_name)[piece.rows]
