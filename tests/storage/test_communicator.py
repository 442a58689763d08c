"""What workers put together, however many they are."""

import math
import pickle
import queue
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from ooc_boost.binning.sketch import Sketch, summarise_values
from ooc_boost.objectives.base import exact_total
from ooc_storage.runtime.communicator import Communicator


class Threads(Communicator):
    def __init__(self, rank, size, wires):
        self.rank, self.size, self._wires = rank, size, wires

    def send(self, receiver, value):
        self._wires[self.rank, receiver].put(pickle.dumps(value))

    def receive(self, sender):
        return pickle.loads(self._wires[sender, self.rank].get(timeout=20))


@pytest.mark.parametrize("size", [1, 2, 5, 8, 16])
def test_every_member_gets_what_one_process_would(size):
    random = np.random.default_rng(size)
    terms = random.normal(size=(23, 2)) * 10.0 ** random.integers(-30, 30, (23, 2))
    blocks = [summarise_values(random.random(9, np.float32), [random.random(9)]) for _ in terms]
    shares = np.split(np.arange(23), np.sort(random.integers(0, 23, size - 1)))
    wires = {pair: queue.SimpleQueue() for pair in np.ndindex(size, size)}

    def work(communicator, own):
        sketch = Sketch(12)
        for block in own:
            sketch.add(block, blocks[block])
        values, weights, (_, end) = sketch.result(communicator)
        return [
            [*values[:end], *weights[:end]],
            exact_total(terms[own], communicator).tolist(),
            communicator.fold_in_rank_order([], lambda earlier: [*earlier, *own]),
            np.unique(communicator.sum_in_place(np.full(600_000, len(own)))).tolist(),
        ]

    with ThreadPoolExecutor(size) as pool:
        results = list(pool.map(work, [Threads(r, size, wires) for r in range(size)], shares))
    sketched = work(Communicator(), range(23))[0]
    assert results == [[sketched, [*map(math.fsum, terms.T)], [*range(23)], [23]]] * size
    assert all(wire.empty() for wire in wires.values())
