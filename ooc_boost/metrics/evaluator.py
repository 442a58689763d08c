"""Several metrics over one pass. A group that spans blocks is put together again."""

import threading
from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from ooc_storage.arrays import Array
from ooc_storage.errors import InputError
from ooc_storage.format.grouping import MAX_GROUP_ROWS, group_bounds
from ooc_storage.runtime.communicator import SINGLE_PROCESS, Communicator
from ooc_storage.store.block_store import Targets

from ..objectives.base import Objective
from .definitions import Metric


class _Rows(NamedTuple):
    margins: Array
    targets: Targets

    def part(self, start: int, end: int) -> "_Rows":
        """A copy, so that the rest of the block can go."""
        rows = np.arange(start, end)
        return _Rows(self.margins[:, rows], self.targets.part(rows))

    @property
    def group(self) -> object:
        return None if self.targets.groups is None else self.targets.groups[0]


class Evaluator:
    def __init__(
        self,
        metrics: Sequence[Metric],
        objective: Objective,
        communicator: Communicator = SINGLE_PROCESS,
        first: int = 0,
    ) -> None:
        """`first` is the number of this worker's first block."""
        self._objective = objective
        self._communicator = communicator
        self._accumulators = [(metric, metric.start()) for metric in metrics]
        self._by_group = any(metric.by_group for metric in metrics)
        self._ends: dict[int, list[_Rows]] = {}  # Each block's first and last group.
        self._next_block = first
        # The first group may have begun with another worker, and so waits to the end.
        self._head: list[_Rows] | None = None if communicator.rank else []
        self._open: list[_Rows] = []  # The pieces of the group that the blocks so far end in.
        self._lock = threading.Lock()

    def add(self, block: int, margins: Array, targets: Targets) -> None:
        """Blocks are numbered from 0 without gaps. Any thread may add one."""
        rows = _Rows(margins, targets)
        self._score(block, rows, by_group=False)
        if not self._by_group or targets.groups is None:
            return
        bounds = group_bounds(targets.groups).tolist()
        if len(bounds) > 3:
            self._score(block, rows.part(bounds[1], bounds[-2]), by_group=True)
        spans = [bounds[:2], bounds[-2:]][: len(bounds) - 1]
        with self._lock:
            self._ends[block] = [rows.part(*span) for span in spans]
            while self._next_block in self._ends:
                for piece in self._ends.pop(self._next_block):
                    self._continue_with(piece)
                self._next_block += 1

    def results(self) -> dict[str, float]:
        communicator = self._communicator
        if self._by_group:
            by_rank = communicator.allgather([*(self._head or ()), *self._open])
            self._open = []
            for piece in chain(*by_rank) if not communicator.rank else ():
                self._continue_with(piece)
            self._close()
        return {
            name: s
            for _, accumulator in self._accumulators
            for name, s in accumulator.results(communicator).items()
        }

    def _continue_with(self, piece: _Rows) -> None:
        if self._open and self._open[0].group != piece.group:
            self._close()
        self._open.append(piece)
        if sum(len(rows.targets.labels) for rows in self._open) > MAX_GROUP_ROWS:
            raise InputError(f"A group has more than {MAX_GROUP_ROWS:,} rows, which is the limit.")

    def _close(self) -> None:
        if self._open and self._head is None:
            self._head = self._open
        elif self._open:
            margins, targets = zip(*self._open, strict=True)
            self._score(-1, _Rows(np.hstack(margins), Targets.join(targets)), by_group=True)
        self._open = []

    def _score(self, block: int, rows: _Rows, by_group: bool) -> None:
        if accumulators := [
            (m, accumulator) for m, accumulator in self._accumulators if m.by_group == by_group
        ]:
            predictions = self._objective.inverse_link(np.ascontiguousarray(rows.margins))
            for metric, accumulator in accumulators:
                accumulator.add(
                    block, rows.margins if metric.takes_margins else predictions, rows.targets
                )
