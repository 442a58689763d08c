"""Each training row's margins, and the gradients that a round computes from them."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ooc_storage import BlockArrays, BlockStore, Targets
from ooc_storage.arrays import Array
from ooc_storage.runtime.communicator import Communicator
from ooc_storage.runtime.thread_pool import ThreadPool

from ..objectives.base import GradientSums, Objective, total_weight, weighted_sum
from ..objectives.custom import CustomObjective
from ..objectives.quantiles import SetRows, weighted_quantiles
from .block_sums import total_over_blocks
from .gradient_pairs import Pairs
from .sampling import RowSampler
from .spread_weights import SpreadWeights
from .whole_groups import TargetReader, WholeGroups

_LEAST_SCALE = 1e-30  # Keeps the residual scale positive when every residual is zero.
# What a thread holds for one row of a block. For each output, that is a float32 margin and a pair.
_OUTPUT_BYTES = 12
_TARGET_BYTES = 28  # Its label, weight and base margin, and one output's derivatives in passing.
_FURTHER_LABEL_BYTES = 40  # Each label after the first, as read, decoded and in float64.
_REFIT_OUTPUT_BYTES = 12  # An output's residual, node and leaf, while the leaves are refitted.
_WHOLE_GROUP_BYTES = 160  # The neighbouring blocks, and the copy that has its groups whole.
_CUSTOM_OUTPUT_BYTES = 24  # A custom objective's copy of a margin, and its results in float64.


def row_bytes(objective: Objective, has_groups: bool) -> int:
    """Return what a thread holds for each row of the block whose gradients it computes."""
    output_bytes = _OUTPUT_BYTES
    if isinstance(objective, CustomObjective):
        output_bytes += _CUSTOM_OUTPUT_BYTES
    total = objective.outputs * output_bytes + _TARGET_BYTES
    total += (objective.label_count - 1) * _FURTHER_LABEL_BYTES
    if objective.quantile is not None:
        total += (objective.outputs - 1) * _REFIT_OUTPUT_BYTES
    return total + _WHOLE_GROUP_BYTES if has_groups else total


class Carried(NamedTuple):
    """The state, beside the trees, that a checkpoint needs to resume with the same results."""

    exponents: list[int]  # See `Pairs.exponents`.
    strata: Array | None  # See `RowSampler.strata`.


class Gradients:
    """Holds the training rows' margins, and computes their gradients block by block.

    Attributes:
        pairs: The gradient pairs that `refresh` stores.
        sampler: Draws each round's rows.
        outputs: The number of margins that a row has, and of trees in a round.
        spread_weights: The row weights for sketches and for the residual scale.
        objective: The loss.
        by_group: Whether a row's gradient depends on the other rows of its query group.
        pending_intercepts: For each output, what the gradients include of the first tree before
            it is in the margins. See `start_from`.
        refits_leaves: Whether each leaf gets a quantile of its rows' residuals.
        looks_across: Whether a block's gradients depend on other blocks' margins. If so, a round
            must update all the margins, then call `survey`, and only then compute gradients.
    """

    def __init__(
        self,
        targets: TargetReader,
        spread_weights: SpreadWeights,
        margins: BlockArrays,
        pairs: Pairs,
        sampler: RowSampler,
        objective: Objective,
        store: BlockStore,
        blocks: list[int],
    ) -> None:
        self.pairs = pairs
        self.sampler = sampler
        self.outputs = objective.outputs
        self._targets = targets
        self._margins = margins
        self.objective = objective
        self.spread_weights = spread_weights
        self._start_margins = np.zeros(objective.outputs, np.float32)
        self.pending_intercepts = np.zeros(objective.outputs, np.float32)
        self._has_margins: set[int] = set()
        self._blocks = blocks
        self._total_weight = spread_weights.total
        self._has_base_margins = store.manifest.base_margin is not None
        self.by_group = objective.by_group and store.manifest.group is not None
        self._groups = WholeGroups(blocks, targets, self.margins)
        self.refits_leaves = objective.quantile is not None
        self.looks_across = self.by_group or self.refits_leaves

    def start_from(self, intercepts: Array, are_in_first_trees: bool = False) -> None:
        """Set the margin of each output before any tree. It is added to any base margins.

        A base margin replaces a model's `base_score`, so there the first tree must take it in.
        `are_in_first_trees` says that the trees to be added have done so in any case.
        """
        self._start_margins = intercepts
        self.pending_intercepts = np.zeros_like(intercepts)
        if self._has_base_margins or are_in_first_trees:
            self._start_margins = np.zeros_like(intercepts)
            self.pending_intercepts = intercepts

    def take_pending_intercepts(self) -> Array:
        """Return what each output's first tree has in its leaves, and leave it out from now on."""
        intercepts = self.pending_intercepts
        self.pending_intercepts = np.zeros_like(intercepts)
        return intercepts

    def sums_at(self, intercepts: Array, pool: ThreadPool) -> list[GradientSums]:
        """Start the margins from `intercepts`, and return each output's sums over all rows.

        It must be called before any tree is added. `intercepts` has shape (outputs,).
        """

        def of_block(block: int) -> Array:
            targets = self.targets(block)
            derivatives = self.derivatives(block, self.margins(block), targets)
            return np.ravel([_sums(g, h, targets) for g, h in zip(*derivatives, strict=True)])

        self.start_from(intercepts)
        self.survey(pool)
        self.schedule(self._blocks)
        totals = total_over_blocks(of_block, self._blocks, pool)
        return [GradientSums(*output) for output in totals.reshape(self.outputs, -1).tolist()]

    def sketch_weights(self, block: int) -> Array:
        """Return the rows' weights in the sketches of `approx`: this round's hessians."""
        return self.spread_weights.reweighted(block, self.pairs.hessians(block))

    def current_sketch_weights(self, block: int) -> Array:
        """Do as `sketch_weights` for rows whose pairs are not stored, from their margins."""
        hessians = self.derivatives(block, self.margins(block))[1]
        return self.spread_weights.reweighted(block, hessians.sum(axis=0))

    def leaf_weights(self, newton_steps: Array) -> Array:
        """Turn each leaf's Newton step into its weight, as the objective defines it."""
        return self.objective.leaf_weights(newton_steps)

    def survey(self, pool: ThreadPool) -> None:
        """Gather what a block's gradients need from other blocks. The margins must be up to date.

        Ranking needs the margins of the groups that continue on other workers. A quantile objective
        needs the residual scale, which is the square of the mean of sqrt(|residual|).
        """

        def sums(block: int) -> Array:
            residuals, targets = self._residuals(block)
            targets = targets._replace(weights=self.spread_weights.raised(targets.weights))
            roots = [weighted_sum(np.sqrt(np.abs(own)), targets.weights) for own in residuals]
            return np.array([*roots, total_weight(targets)])

        if self.by_group:
            self._groups.exchange(pool.communicator)
        if self.refits_leaves:
            self.schedule(self._blocks)
            *roots, weight = total_over_blocks(sums, self._blocks, pool)
            scales = tuple(max(float(own / weight) ** 2, _LEAST_SCALE) for own in roots)
            self.objective = replace(self.objective, residual_scales=scales)

    def residual_quantiles(
        self,
        set_of_node: Array,
        output_of_set: Array,
        start_pass: Callable[[], Callable[[int], Array]],
        pool: ThreadPool,
    ) -> Array:
        """Return the objective's quantile of the residuals in each set of nodes.

        Args:
            set_of_node: The number of the set that each node belongs to, of shape (nodes,).
            output_of_set: The output whose tree has each set's nodes.
            start_pass: Called before each pass. It returns a function from a block to its rows'
                nodes, of shape (outputs, rows).
            pool: The threads that run the passes.
        """

        def rows_by_set() -> Callable[[int], SetRows]:
            def rows_of(block: int) -> SetRows:
                residuals, targets = self._residuals(block)
                return SetRows(residuals, set_of_node.take(nodes_of(block)), targets.weights)

            nodes_of = start_pass()
            self.schedule(self._blocks)
            return rows_of

        alphas = np.array([self.objective.of_output(at).quantile for at in range(self.outputs)])
        weight = self._total_weight
        return weighted_quantiles(alphas[output_of_set], weight, rows_by_set, self._blocks, pool)

    def pool_scores(self, communicator: Communicator) -> None:
        """Share the sampler's scores among workers, since the next sample depends on them all."""
        self.sampler.pool_scores(self._blocks, communicator)

    def carried(self) -> Carried:
        """Return a copy of the state that the next round depends on, for a checkpoint."""
        strata = self.sampler.strata
        return Carried([*self.pairs.exponents.values()], None if strata is None else strata.copy())

    def carry_on(self, carried: Carried) -> None:
        """Restore the state that `carried` returned."""
        self.pairs.exponents = dict(enumerate(carried.exponents))
        if carried.strata is not None:
            self.sampler.strata = carried.strata.reshape(len(self.sampler.shares), -1).copy()

    def schedule(self, blocks: Iterable[int]) -> None:
        """Have the reader prefetch the targets of `blocks`, in that order."""
        self._targets.schedule((block, 0) for block in blocks)

    def targets(self, block: int) -> Targets:
        """Return the block's labels, weights and the like."""
        return self._targets.get((block, 0))

    def margins(self, block: int) -> Array:
        """Return the block's margins, of shape (outputs, rows). Pass any changes to `keep`."""
        if block in self._has_margins:
            return self._margins.load(block)
        margins = self._margins.blank(block)
        base_margins = None
        if self._has_base_margins:
            base_margins = self.targets(block).base_margins
        margins[:] = self._start_margins[:, None] if base_margins is None else base_margins
        return margins

    def keep(self, block: int, margins: Array) -> None:
        """Save the block's margins, for later calls of `margins` to return."""
        self._margins.save(block, margins)
        self._has_margins.add(block)

    def derivatives(self, block: int, margins: Array, targets: Targets | None = None) -> Array:
        """Return the weighted gradients and hessians at `margins`, of shape (2, outputs, rows).

        `targets` are the block's, if the caller has already read them.
        """
        derivatives = np.empty((2, *margins.shape), np.float32)
        self._write_derivatives(block, margins, targets or self.targets(block), derivatives)
        return derivatives

    def refresh(self, block: int, margins: Array, round_number: int, may_round: bool) -> Array:
        """Compute, store and return the block's gradient pairs for a round, as in `Pairs.put`.

        Rows that sampling leaves out get pairs of zero.
        """

        def compute(derivatives: Array) -> None:
            self._write_derivatives(block, margins, self.targets(block), derivatives)
            if self.sampler.is_sampling:
                with np.errstate(over="ignore", invalid="ignore"):
                    derivatives *= self.sampler.factors(block, derivatives)
                    derivatives += np.float32(0)  # Turns -0.0 into the zero that passes skip.

        return self.pairs.put(block, compute, round_number, may_round)

    def _write_derivatives(self, block: int, margins: Array, targets: Targets, out: Array) -> None:
        """Write the block's weighted gradients and hessians at `margins` into `out`."""
        if not self.by_group:
            self._evaluate(margins, targets, out)
            return
        margins, targets, own = self._groups.around(block, margins, targets)
        extended = np.empty((2, *margins.shape), np.float32)
        self._evaluate(margins, targets, extended)
        out[:] = extended[..., own]

    def _evaluate(self, margins: Array, targets: Targets, out: Array) -> None:
        if self.pending_intercepts.any():
            margins = margins + self.pending_intercepts[:, None]
        with np.errstate(over="ignore", invalid="ignore"):  # Reported by `common_exponents`.
            self.objective.weighted_derivatives(margins, targets, out)

    def _residuals(self, block: int) -> tuple[Array, Targets]:
        """Return a block's residuals, of shape (outputs, rows), and its targets."""
        targets = self.targets(block)
        with np.errstate(over="ignore"):
            margins = self.margins(block) + self.pending_intercepts[:, None]
            return np.subtract(targets.labels.T, margins, out=margins), targets


def _sums(gradients: Array, hessians: Array, targets: Targets) -> GradientSums:
    """Return one block's part of the `GradientSums` of one output."""
    weights = 1 if targets.weights is None else targets.weights
    with np.errstate(all="ignore"):  # An overflow is reported by the first round.
        squares = np.square(gradients, dtype=np.float64)
        gains = squares / hessians
        return GradientSums(
            g=weighted_sum(gradients, None),
            abs_g=weighted_sum(np.abs(gradients), None),
            squared_g=np.sum(squares / weights),
            h=weighted_sum(hessians, None),
            perfect_gain=np.nansum(gains),
            unweighted_gain=np.nansum(gains / weights),
            weight=total_weight(targets),
            rows=len(gradients),
        )
