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
        """Send a value to the worker of that rank."""
        raise NotImplementedError

    def receive(self, sender: int) -> Any:
        """Wait for the next value from the worker of that rank."""
        raise NotImplementedError

    def allreduce(
        self,
        value: Value,
        merge: Callable[[Value, Value], Value],
        finish: Callable[[Value], Any] = lambda value: value,
    ) -> Any:
        """Merge all the workers' values, and give every worker `finish` of the result.

        Values merge up a binary tree, with earlier ranks on the left, and the result goes back
        down it. So no worker handles more messages than the logarithm of the number of workers.
        """
        children = []
        step = 1
        while not self.rank & step and step < self.size:
            child = self.rank + step
            if child < self.size:
                value = merge(value, self.receive(child))
                children.append(child)
            step *= 2
        if self.rank == 0:
            result = finish(value)
        else:
            parent = self.rank - step
            self.send(parent, value)
            result = self.receive(parent)
        for child in reversed(children):
            self.send(child, result)
        return result

    def allgather(self, value: Value) -> list[Value]:
        """Give every worker all the workers' values, in the order of rank."""
        return self.allreduce([value], list.__add__)

    def sum_in_place(self, sums: Array) -> Array:
        """Replace a contiguous array by its sum over all the workers, and return it."""
        if self.size == 1:
            return sums
        flat = sums.reshape(-1)
        length = _PIECE_BYTES // sums.itemsize
        for start in range(0, len(flat), length):
            piece = flat[start : start + length]
            piece[:] = self.allreduce(piece, lambda ours, theirs: np.add(ours, theirs, out=ours))
        return sums

    def fold_in_rank_order(self, value: Value, extend: Callable[[Value], Value]) -> Value:
        """Have each worker extend the first one's `value` in turn, and give all the last result.

        This is for work that must follow the order of the blocks.
        """
        if self.rank > 0:
            value = self.receive(self.rank - 1)
        value = extend(value)
        if self.rank + 1 == self.size:
            return self.allreduce([value], list.__add__)[0]
        self.send(self.rank + 1, value)
        return self.allreduce([], list.__add__)[0]


SINGLE_PROCESS = Communicator()
