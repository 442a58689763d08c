"""Each training row's margins, and the gradients that a round takes from them."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ooc_storage.arrays import Array
from ooc_storage.feed import Feed
from ooc_storage.spill import SpillArrays
from ooc_storage.store import Targets

from ..learning.objectives import Objective
from .pairs import Pairs
from .row_sampling import RowSampler


class Carried(NamedTuple):
    """What a round leaves to the next, beside its trees."""

    exponents: list[int]
    strata: Array | None


class Gradients:
    def __init__(
        self,
        targets: Feed[Targets],
        margins: SpillArrays,
        pairs: Pairs,
        sampler: RowSampler,
        objective: Objective,
        start_margins: Array,
    ) -> None:
        self.pairs, self.sampler, self.outputs = pairs, sampler, objective.outputs
        self._targets, self._margins = targets, margins
        self._objective, self._start_margins = objective, start_margins
        self._has_margins: set[int] = set()

    def carried(self) -> Carried:
        strata = self.sampler.strata
        return Carried([*self.pairs.exponents.values()], None if strata is None else strata.copy())

    def carry_on(self, carried: Carried) -> None:
        self.pairs.exponents = dict(enumerate(carried.exponents))
        if carried.strata is not None:
            self.sampler.strata = carried.strata.reshape(len(self.sampler.shares), -1).copy()

    def schedule(self, blocks: Iterable[int]) -> None:
        self._targets.schedule((block, 0) for block in blocks)

    def margins(self, block: int) -> Array:
        """Outputs by rows, to add the newest trees to and then `keep`."""
        if block in self._has_margins:
            return self._margins.load(block)
        margins = self._margins.blank(block)
        margins[:] = self._start_margins[:, None]
        return margins

    def keep(self, block: int, margins: Array) -> None:
        self._margins.save(block, margins)
        self._has_margins.add(block)

    def derivatives(self, block: int, margins: Array) -> Array:
        """The weighted gradients, and then the hessians, each as outputs by rows."""
        targets = self._targets.get((block, 0))
        derivatives = np.empty((2, *margins.shape), np.float32)
        with np.errstate(over="ignore", invalid="ignore"):  # Reported by `common_exponents`.
            self._objective.derivatives(margins, targets.labels, derivatives[0], derivatives[1])
            if (weights := self._objective.row_weights(targets)) is not None:
                derivatives *= weights
        return derivatives

    def refresh(self, block: int, margins: Array, round_number: int, may_round: bool) -> Array:
        """Compute the block's pairs for a round. Those of the rows that it leaves out are zero."""
        derivatives = self.derivatives(block, margins)
        if self.sampler.is_sampling:
            with np.errstate(over="ignore", invalid="ignore"):
                derivatives *= self.sampler.factors(block, derivatives)
                derivatives += np.float32(0)  # Turns -0.0 into the zero that passes skip.
        return self.pairs.put(block, derivatives, round_number, may_round)
