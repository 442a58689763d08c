"""The processes that share a run's blocks, and how their summaries are put together.

Every worker runs the same code on its own blocks, and so makes these calls in the same order.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from ..arrays import Array
from ..sizes import MIB

Value = TypeVar("Value")

_PIECE_BYTES = 4 * MIB
# A piece of a sum, as it is packed, sent, received and unpacked.
EXCHANGE_BYTES = 6 * _PIECE_BYTES


class Communicator:
    """Exchanges values between workers, which are ranked in the order of their blocks.

    The base class serves a single process, which has nothing to exchange.
    """

    rank = 0
    size = 1
    bytes_sent = 0

    def send(self, receiver: int, value: Any) -> None:
        raise NotImplementedError

    def receive(self, sender: int) -> Any:
        raise NotImplementedError

    def allreduce(
        self,
        value: Value,
        merge: Callable[[Value, Value], Value],
        finish: Callable[[Value], Any] = lambda value: value,
    ) -> Any:
        """Merge up a binary tree, earlier ranks on the left, and hand the result back down.

        No worker handles more messages than the logarithm of the number of workers.
        """
        children = []
        step = 1
        while not self.rank & step and step < self.size:
            if (child := self.rank + step) < self.size:
                value = merge(value, self.receive(child))
                children.append(child)
            step *= 2
        if self.rank:
            self.send(self.rank - step, value)
        result = self.receive(self.rank - step) if self.rank else finish(value)
        for child in reversed(children):
            self.send(child, result)
        return result

    def allgather(self, value: Value) -> list[Value]:
        return self.allreduce([value], list.__add__)

    def sum_in_place(self, sums: Array) -> Array:
        """In place, in a contiguous array."""
        flat = sums.reshape(-1)
        length = _PIECE_BYTES // sums.itemsize
        for start in range(0, len(flat) if self.size > 1 else 0, length):
            piece = flat[start : start + length]
            piece[:] = self.allreduce(piece, lambda ours, theirs: np.add(ours, theirs, out=ours))
        return sums

    def fold_in_rank_order(self, value: Value, extend: Callable[[Value], Value]) -> Value:
        """For work that must follow the order of the blocks: each worker extends it in turn."""
        value = extend(self.receive(self.rank - 1) if self.rank else value)
        if self.rank + 1 == self.size:
            return self.allreduce([value], list.__add__)[0]
        self.send(self.rank + 1, value)
        return self.allreduce([], list.__add__)[0]


SINGLE_PROCESS = Communicator()
