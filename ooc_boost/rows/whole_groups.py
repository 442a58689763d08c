"""Completing the query groups that cross a block's edges, into other blocks or other workers."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Protocol

import numpy as np

from ooc_storage import PartKey, Targets
from ooc_storage.arrays import Array
from ooc_storage.runtime.communicator import Communicator

_Piece = tuple[Array, Targets]  # Some rows' margins and targets.
# Directions, as steps through the blocks: towards earlier rows, and towards later ones.
_BACK = -1
_ON = 1


class TargetReader(Protocol):
    """Gives each block's targets, by the key (block, 0)."""

    def schedule(self, keys: Iterable[PartKey]) -> None:
        """Announce the keys of a pass, in order."""

    def get(self, key: PartKey) -> Targets:
        """Return one block's targets."""


class WholeGroups:
    """Extends a block to whole query groups, since a ranking gradient depends on the whole group.

    `blocks` are this worker's blocks in rising order, and `margins` returns a block's margins.
    """

    def __init__(
        self,
        blocks: list[int],
        targets: TargetReader,
        margins: Callable[[int], Array],
    ) -> None:
        self._blocks = blocks
        self._targets = targets
        self._margins = margins
        # By direction, the other workers' pieces of their outermost groups, the nearest first.
        self._beyond: dict[int, list[_Piece]] = {_BACK: [], _ON: []}

    def exchange(self, communicator: Communicator) -> None:
        """Swap the rows of each worker's first and last groups. The margins must be up to date."""
        if communicator.size == 1:
            return
        self._beyond = {_BACK: [], _ON: []}
        # A worker that looks on meets this one's first group, and one that looks back its last.
        outermost: dict[int, list[_Piece]] = {_BACK: [], _ON: []}
        # A worker may have drawn no rows of a sample.
        ends = [(0, _ON), (len(self._blocks) - 1, _BACK)] if self._blocks else []
        for at, step in ends:
            group = _end_group(self._targets.get((self._blocks[at], 0)), -step)
            outermost[step] = list(self._pieces(group, at, step))
        by_rank = communicator.allgather(outermost)
        earlier = by_rank[: communicator.rank][::-1]
        later = by_rank[communicator.rank + 1 :]
        self._beyond[_BACK] = list(chain.from_iterable(other[_BACK] for other in earlier))
        self._beyond[_ON] = list(chain.from_iterable(other[_ON] for other in later))

    def around(self, block: int, margins: Array, targets: Targets) -> tuple[Array, Targets, slice]:
        """Extend a block with the rest of its first and last groups.

        Returns:
            The extended margins, of shape (outputs, rows), the extended targets, and the slice of
                those rows that is the block's own.
        """
        at = bisect_left(self._blocks, block)
        before = list(self._pieces(_end_group(targets, _BACK), at - 1, _BACK))
        after = list(self._pieces(_end_group(targets, _ON), at + 1, _ON))
        first = sum(piece_margins.shape[1] for piece_margins, _ in before)
        all_margins, all_targets = zip(*before[::-1], (margins, targets), *after, strict=True)
        own = slice(first, first + margins.shape[1])
        return np.hstack(all_margins), Targets.join(all_targets), own

    def _pieces(self, group: object, at: int, step: int) -> Iterator[_Piece]:
        """Yield a group's rows block by block, from `_blocks[at]` on in the direction `step`."""
        while 0 <= at < len(self._blocks):
            other = self._targets.get((self._blocks[at], 0))
            rows = np.flatnonzero(other.groups == group)
            if len(rows):
                yield self._margins(self._blocks[at])[:, rows], other.part(rows)
            if len(rows) < len(other.labels):
                return  # The group ends in this block.
            at += step
        yield from (piece for piece in self._beyond[step] if _end_group(piece[1], step) == group)


def _end_group(targets: Targets, step: int) -> object:
    """Return the group of the first row for `_BACK`, and of the last row for `_ON`."""
    assert targets.groups is not None
    return targets.groups[0 if step == _BACK else -1]
