"""The rows that a block's first and last groups have in other blocks, and with other workers."""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from itertools import chain

import numpy as np

from ooc_storage.arrays import Array
from ooc_storage.buffers.reader import PrefetchingReader
from ooc_storage.runtime.communicator import Communicator
from ooc_storage.store.block_store import Targets

_Piece = tuple[Array, Targets]  # Some rows' margins and targets.
_BACK = -1
_ON = 1


class WholeGroups:
    def __init__(
        self,
        blocks: list[int],
        targets: PrefetchingReader[Targets],
        margins: Callable[[int], Array],
    ) -> None:
        self._blocks = blocks
        self._targets = targets
        self._margins = margins
        self._beyond: dict[int, list[_Piece]] = {_BACK: [], _ON: []}  # The nearest first.

    def exchange(self, communicator: Communicator) -> None:
        """Once the margins are up to date: learn those of the other workers' outermost groups."""
        if communicator.size == 1:
            return
        self._beyond = {_BACK: [], _ON: []}
        outermost = {
            step: [
                *self._pieces(_end_group(self._targets.get((self._blocks[at], 0)), -step), at, step)
            ]
            for at, step in ((0, _ON), (len(self._blocks) - 1, _BACK))
        }
        by_rank = communicator.allgather(outermost)
        for step, others in (
            (_BACK, by_rank[: communicator.rank][::-1]),
            (_ON, by_rank[communicator.rank + 1 :]),
        ):
            self._beyond[step] = [*chain.from_iterable(other[step] for other in others)]

    def around(self, block: int, margins: Array, targets: Targets) -> tuple[Array, Targets, slice]:
        """The block with its groups made whole, and where its own rows are in that."""
        at = bisect_left(self._blocks, block)
        before, after = (
            [*self._pieces(_end_group(targets, step), at + step, step)] for step in (_BACK, _ON)
        )
        first = sum(some.shape[1] for some, _ in before)
        all_margins, all_targets = zip(*before[::-1], (margins, targets), *after, strict=True)
        own = slice(first, first + margins.shape[1])
        return np.hstack(all_margins), Targets.join(all_targets), own

    def _pieces(self, group: object, at: int, step: int) -> Iterator[_Piece]:
        """A group's rows in the block at that place, and as far on as it goes."""
        while 0 <= at < len(self._blocks):
            other = self._targets.get((self._blocks[at], 0))
            if len(rows := np.flatnonzero(other.groups == group)):
                yield self._margins(self._blocks[at])[:, rows], other.part(rows)
            if len(rows) < len(other.labels):
                return
            at += step
        yield from (piece for piece in self._beyond[step] if _end_group(piece[1], step) == group)


def _end_group(targets: Targets, step: int) -> object:
    assert targets.groups is not None
    return targets.groups[0 if step == _BACK else -1]
