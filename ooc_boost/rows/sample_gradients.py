"""The margins, targets and gradients of a sample that serves many rounds."""

from collections.abc import Iterable

import numpy as np

from ooc_storage import PartKey, SpillHeap, Targets
from ooc_storage.arrays import Array
from ooc_storage.runtime.communicator import Communicator
from ooc_storage.runtime.thread_pool import ThreadPool

from ..objectives.base import exact_total, weighted_sum
from .gradient_pairs import Pairs
from .gradients import Gradients

FACTOR_BYTES = 4  # A drawn row's float32 factor, which is one over its probability.


def drawn_state(rows: Array, margins: Array, factors: Array, targets: Targets) -> dict[str, Array]:
    """Return the margins, factors and targets of a block's drawn `rows`, by name.

    In each array, the last axis is that of the rows.
    """
    columns = {"factors": factors, **targets._asdict()}
    state = {name: own.take(rows, axis=0).T for name, own in columns.items() if own is not None}
    return {"margins": margins.take(rows, axis=-1), **state}


class SampleTargets:
    """A sample's targets and factors, in a heap of bytes. It stands in for a reader of targets."""

    def __init__(self, heap: SpillHeap) -> None:
        self._heap = heap
        self._types: dict[str, np.dtype[np.generic]] = {}
        self._weights: dict[int, float] = {}

    def clear(self) -> None:
        """Forget the last sample."""
        self._heap.clear()
        self._weights.clear()

    def put(self, block: int, state: dict[str, Array]) -> None:
        """Keep a block's part of `drawn_state`, without the margins."""
        for name, values in state.items():
            self._types[name] = values.dtype
            self._heap.put((block, name), np.ascontiguousarray(values).view(np.uint8))
        self._weights[block] = weighted_sum(state["factors"], state.get("weights"))

    def schedule(self, keys: Iterable[PartKey]) -> None:
        """Do nothing, since the operating system reads ahead in the scratch file."""

    def get(self, key: PartKey) -> Targets:
        """Return a block's targets, with the weights that its rows have in the table."""
        block, _ = key
        names = [name for name in Targets._fields if name in self._types]
        return Targets(**{name: self._load(block, name) for name in names})

    def factors(self, block: int) -> Array:
        """Return how many of the table's rows each of the block's stands for."""
        return self._load(block, "factors")

    def total_weight(self, communicator: Communicator) -> float:
        """Return the weight that the sample stands for, over all workers."""
        parts = [[0.0], *([weight] for weight in self._weights.values())]
        return exact_total(parts, communicator).item()

    def _load(self, block: int, name: str) -> Array:
        return self._heap.load((block, name)).view(self._types[name]).T


class SampleGradients(Gradients):
    """The `Gradients` of a sample drawn from `whole`, in which each row counts its factor's worth.

    The factors are kept apart from the rows' weights, since a custom objective applies those
    itself, or ignores them.
    """

    def __init__(
        self,
        whole: Gradients,
        blocks: list[int],
        targets: SampleTargets,
        margins: SpillHeap,
        pairs: Pairs,
        communicator: Communicator,
    ) -> None:
        super().__init__(
            targets=targets,
            spread_weights=whole.spread_weights,
            margins=margins,
            pairs=pairs,
            sampler=whole.sampler,
            objective=whole.objective,
            store=whole.spread_weights.store,
            blocks=blocks,
        )
        self._sample_targets = targets
        self._has_margins = set(blocks)
        self.pending_intercepts = whole.pending_intercepts
        self._total_weight = targets.total_weight(communicator)

    def survey(self, pool: ThreadPool) -> None:
        if self._total_weight:  # A tiny sample may by chance have no rows.
            super().survey(pool)

    def _write_derivatives(self, block: int, margins: Array, targets: Targets, out: Array) -> None:
        super()._write_derivatives(block, margins, targets, out)
        with np.errstate(over="ignore", invalid="ignore"):  # Reported by `common_exponents`.
            out *= self._sample_targets.factors(block)

    def _residuals(self, block: int) -> tuple[Array, Targets]:
        residuals, targets = super()._residuals(block)
        factors = self._sample_targets.factors(block)
        weights = factors if targets.weights is None else factors * targets.weights
        return residuals, targets._replace(weights=weights)
