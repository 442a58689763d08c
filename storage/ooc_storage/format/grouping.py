"""Checking, in bounded memory, that each group's rows are together and not too many."""

import threading
from contextlib import ExitStack
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import Self

import numpy as np

from ..arrays import BLOCK_ROWS, Array, offsets_of
from ..errors import InputError, os_errors

MAX_GROUP_ROWS = BLOCK_ROWS
# Runs are dealt into piles by id, which spill, and are then sorted one pile at a time.
_PILES = 128
_PILE_BYTES = 1 << 16
CHECK_BYTES = _PILES * _PILE_BYTES
_RUN = np.dtype([("id", "u8"), ("piece", "u4"), ("row", "u2"), ("last", "u2")])


def group_bounds(ids: Array) -> Array:
    """Where each run of equal ids starts, followed by the end."""
    changes = np.flatnonzero(ids[1:] != ids[:-1]) + 1
    return np.concatenate([[0], changes, [len(ids)] * bool(len(ids))]).astype(np.int64)


class GroupCheck:
    """Pieces of up to a block are numbered in the order of their rows. Any thread may add one."""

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
        dealt = np.split(runs[np.argsort(piles, kind="stable")], ends)
        with self._lock, os_errors(self._action):
            self._sizes[piece] = len(ids)
            for pile, some in zip(self._piles, dealt, strict=True):
                pile.write(some.tobytes())

    def finish(self) -> None:
        firsts = offsets_of([self._sizes.get(n, 0) for n in range(max(self._sizes, default=0) + 1)])
        faults = []
        for pile in self._piles:
            with os_errors(self._action):
                pile.seek(0)
                runs = np.frombuffer(pile.read(), _RUN)
            faults += _faults(runs, firsts)
        if faults:
            raise InputError(f"A group of {self._name!r} {min(faults)[1]}")


def _faults(runs: Array, firsts: Array) -> list[tuple[int, str]]:
    """The first of each kind, by row."""
    starts, lasts = (firsts[runs["piece"]] + runs[end] for end in ("row", "last"))
    order = np.lexsort((starts, runs["id"]))
    ids = runs["id"][order]
    starts = starts[order]
    ends = lasts[order] + 1
    gaps = np.flatnonzero((ids[1:] == ids[:-1]) & (starts[1:] != ends[:-1]))
    if len(gaps):
        gap = gaps[starts[gaps + 1].argmin()]
        where = f"it is in row {ends[gap]:,} and again in row {starts[gap + 1] + 1:,}"
        return [(starts[gap + 1], f"is scattered: {where}. Sort the rows by that column.")]
    bounds = group_bounds(ids)
    starts = starts[bounds[:-1]]
    sizes = ends[bounds[1:] - 1] - starts
    limit = f"the limit is {MAX_GROUP_ROWS:,}. Split it, or sample its rows."
    return [
        (starts[at], f"has {sizes[at]:,} rows from row {starts[at] + 1:,} on, and {limit}")
        for at in np.flatnonzero(sizes > MAX_GROUP_ROWS)
    ]
