"""Computing several metrics in one pass over a data set's blocks."""

import threading
from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from ooc_storage import MAX_GROUP_ROWS, Targets, group_bounds
from ooc_storage.arrays import Array
from ooc_storage.errors import InputError
from ooc_storage.runtime.communicator import SINGLE_PROCESS, Communicator

from ..objectives.base import Objective
from .definitions import Metric

_OUTPUT_LOSS_BYTES = 44  # An output's label, and the float64 terms of its loss.


def further_loss_bytes(objective: Objective) -> int:
    """Return what scoring a row takes for the outputs after the first, if each has its own loss."""
    return 0 if objective.is_joint else (objective.outputs - 1) * _OUTPUT_LOSS_BYTES


class _Rows(NamedTuple):
    """Consecutive rows' margins, of shape (outputs, rows), and their targets."""

    margins: Array
    targets: Targets

    def part(self, start: int, end: int) -> "_Rows":
        """Copy rows `start` to `end`. A view would keep the whole block in memory."""
        rows = np.arange(start, end)
        return _Rows(self.margins[:, rows], self.targets.part(rows))

    @property
    def group(self) -> object:
        """The first row's query group, or None if there are no groups."""
        return None if self.targets.groups is None else self.targets.groups[0]


class Evaluator:
    """Passes each block's margins to the accumulators of several metrics.

    Blocks are cut without regard to query groups, but ranking metrics need whole groups. So each
    block's first and last groups are held back, and joined with their pieces from the neighbouring
    blocks. Groups that may span workers are joined on rank 0, in `results`.
    """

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
        """Add one block's margins, of shape (outputs, rows). Any thread may call this.

        Blocks are numbered from 0 without gaps, and may come in any order.
        """
        rows = _Rows(margins, targets)
        self._score(block, rows, by_group=False)
        if not self._by_group or targets.groups is None:
            return
        bounds = group_bounds(targets.groups).tolist()
        group_count = len(bounds) - 1
        if group_count > 2:
            # The groups between the first and the last are whole.
            self._score(block, rows.part(bounds[1], bounds[-2]), by_group=True)
        # A block's only group is both its first and its last, and is taken once.
        end_spans = [bounds[:2], bounds[-2:]][:group_count]
        with self._lock:
            self._ends[block] = [rows.part(start, end) for start, end in end_spans]
            while self._next_block in self._ends:
                for piece in self._ends.pop(self._next_block):
                    self._continue_with(piece)
                self._next_block += 1

    def results(self) -> dict[str, float]:
        """Return the scores by metric name, after the last block. Every worker must call this."""
        communicator = self._communicator
        if self._by_group:
            pieces_by_rank = communicator.allgather([*(self._head or ()), *self._open])
            self._open = []
            if communicator.rank == 0:
                for piece in chain(*pieces_by_rank):
                    self._continue_with(piece)
            self._close()
        scores: dict[str, float] = {}
        for _, accumulator in self._accumulators:
            scores.update(accumulator.results(communicator))
        return scores

    def _continue_with(self, piece: _Rows) -> None:
        """Add the next piece in row order, closing the open group if the piece starts another."""
        if self._open and self._open[0].group != piece.group:
            self._close()
        self._open.append(piece)
        if sum(len(rows.targets.labels) for rows in self._open) > MAX_GROUP_ROWS:
            raise InputError(f"A group has more than {MAX_GROUP_ROWS:,} rows, which is the limit.")

    def _close(self) -> None:
        """Score the open group, or hold it back if it may have begun on another worker."""
        if self._open and self._head is None:
            self._head = self._open
        elif self._open:
            margins, targets = zip(*self._open, strict=True)
            self._score(-1, _Rows(np.hstack(margins), Targets.join(targets)), by_group=True)
        self._open = []

    def _score(self, block: int, rows: _Rows, by_group: bool) -> None:
        """Give `rows` to the metrics that need whole groups, or to those that do not."""
        accumulators = [
            (metric, accumulator)
            for metric, accumulator in self._accumulators
            if metric.by_group == by_group
        ]
        if not accumulators:
            return
        predictions = self._objective.inverse_link(np.ascontiguousarray(rows.margins))
        for metric, accumulator in accumulators:
            values = rows.margins if metric.takes_margins else predictions
            accumulator.add(block, values, rows.targets)
