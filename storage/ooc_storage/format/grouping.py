"""Checking, in bounded memory, that each ranking group's rows are adjacent and not too many."""

import threading
from contextlib import ExitStack
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import Self

import numpy as np

from ..arrays import MAX_BLOCK_ROWS, Array, offsets_of
from ..errors import InputError, os_errors
from ..runtime.budget import Need

MAX_GROUP_ROWS = MAX_BLOCK_ROWS
# A run is a stretch of adjacent rows with one group id. Runs are partitioned by id into piles,
# which spill to scratch beyond `_PILE_BYTES`, and are then sorted one pile at a time.
_PILES = 128
_PILE_BYTES = 1 << 16
# `row` and `last` are the offsets, within the piece, of the run's first and last rows.
_RUN = np.dtype([("id", "u8"), ("piece", "u4"), ("row", "u2"), ("last", "u2")])
_IS_SCATTERED = "is scattered"


class ScatteredGroupError(InputError):
    """A group's rows are not adjacent."""


def group_bounds(ids: Array) -> Array:
    """Where each run of equal `ids` starts, followed by the end: int64 of shape (runs + 1,)."""
    changes = np.flatnonzero(ids[1:] != ids[:-1]) + 1
    end = [len(ids)] if len(ids) else []
    return np.concatenate([[0], changes, end]).astype(np.int64)


class GroupCheck:
    """Collects a table's group ids piece by piece, and then checks the groups.

    `name` is the group column's. If it is None, nothing is checked.
    """

    NEED = Need("checking the groups", _PILES * _PILE_BYTES)

    def __init__(self, name: str | None, scratch: Path) -> None:
        self._name = name
        self._action = f"use the scratch folder {str(scratch)!r}"
        self._files = ExitStack()
        self._piles = [
            self._files.enter_context(SpooledTemporaryFile(_PILE_BYTES, dir=str(scratch)))  # noqa: SIM115
            for _ in range(_PILES if name else 0)
        ]
        self._sizes: dict[int, int] = {}
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._files.close()

    def add(self, piece: int, ids: Array | None) -> None:
        """Record the group ids, of shape (rows,), of a piece of at most one block.

        Pieces are numbered in row order, but any thread may add them in any order.
        """
        if ids is None or not self._piles:
            return
        bounds = group_bounds(ids)
        runs = np.empty(len(bounds) - 1, _RUN)
        runs["id"] = ids[bounds[:-1]]
        runs["piece"] = piece
        runs["row"] = bounds[:-1]
        runs["last"] = bounds[1:] - 1
        piles = (runs["id"] % _PILES).astype(np.uint8)
        ends = np.cumsum(np.bincount(piles, minlength=_PILES))[:-1]
        runs_by_pile = np.split(runs[np.argsort(piles, kind="stable")], ends)
        with self._lock, os_errors(self._action):
            self._sizes[piece] = len(ids)
            for pile, pile_runs in zip(self._piles, runs_by_pile, strict=True):
                pile.write(pile_runs.tobytes())

    def finish(self) -> None:
        """Raise `InputError` if a group is scattered, or has more than `MAX_GROUP_ROWS` rows."""
        pieces = max(self._sizes, default=0) + 1
        piece_starts = offsets_of([self._sizes.get(piece, 0) for piece in range(pieces)])
        faults = []
        for pile in self._piles:
            with os_errors(self._action):
                pile.seek(0)
                runs = np.frombuffer(pile.read(), _RUN)
            faults += _faults(runs, piece_starts)
        if faults:
            _, earliest = min(faults)
            kind = ScatteredGroupError if earliest.startswith(_IS_SCATTERED) else InputError
            raise kind(f"A group of {self._name!r} {earliest}")


def _faults(runs: Array, piece_starts: Array) -> list[tuple[int, str]]:
    """The faults in one pile, each as its row and the end of an error message.

    That is the first scattered group if there is one, and otherwise every group that is too large.
    """
    starts = piece_starts[runs["piece"]] + runs["row"]
    lasts = piece_starts[runs["piece"]] + runs["last"]
    order = np.lexsort((starts, runs["id"]))
    ids = runs["id"][order]
    starts = starts[order]
    ends = lasts[order] + 1
    # A group that crosses pieces has several runs, and each must start where the last one ended.
    gaps = np.flatnonzero((ids[1:] == ids[:-1]) & (starts[1:] != ends[:-1]))
    if len(gaps):
        gap = gaps[starts[gaps + 1].argmin()]
        where = f"it is in row {ends[gap]:,} and again in row {starts[gap + 1] + 1:,}"
        return [(starts[gap + 1], f"{_IS_SCATTERED}: {where}. Sort the rows by that column.")]
    bounds = group_bounds(ids)
    starts = starts[bounds[:-1]]
    sizes = ends[bounds[1:] - 1] - starts
    limit = f"the limit is {MAX_GROUP_ROWS:,}. Split it, or sample its rows."
    return [
        (starts[at], f"has {sizes[at]:,} rows from row {starts[at] + 1:,} on, and {limit}")
        for at in np.flatnonzero(sizes > MAX_GROUP_ROWS)
    ]
