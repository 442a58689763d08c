"""Binned rows as row sets. Moving the rows is put off, so that it rides on the next pass."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ooc_storage import interleave
from ooc_storage.arrays import Array
from ooc_storage.runtime.thread_pool import ThreadPool

from ...binning.bins import RoundBins
from ...features.training_set import TrainingSet
from ...rows.gradient_pairs import Exponents
from ..forest import Forest, Level
from .passes import BinnedRows, RowStep
from .request import Request
from .round_sample import RoundSample
from .routes import plan_routes

_NO_NODES = np.empty(0, np.intp)


class BinnedRowSet:
    """Some binned blocks, and the step that their rows have yet to take.

    By itself it serves a copy of a round's sample. `AllBinnedRows` adds what lasts between rounds.
    """

    def __init__(self, data: TrainingSet, rows: BinnedRows) -> None:
        self.blocks = rows.blocks
        self.tiles = rows.tiles
        self.exponents: Exponents = (0, 0)  # Of the scale that the gradient pairs are summed at.
        self._data = data
        self._rows = rows
        self._pending: RowStep | None = None
        self._open_nodes = _NO_NODES  # Where the rows are, once any pending step is taken.

    @property
    def has_idle_rows(self) -> bool:
        """Whether some rows are left out of the round, and so have gradient pairs of zero."""
        return False

    def count_passes(self, passes: int) -> None:
        """Note passes over these rows. Those over a sample's copy are not passes over the table."""

    def descend(self, forest: Forest, level: Level) -> None:
        """Plan the move to the level's open nodes, which the next pass makes."""
        if level.depth > 0:
            self._pending = self._to_children(forest)
        self._open_nodes = level.nodes

    def take_pending_step(self) -> None:
        """Take any pending step in a pass of its own, which reads only the columns split on."""
        if self._pending is not None:
            self._advance(self._pending)
            self._pending = None
            self.update_exponents()

    def update_exponents(self) -> None:
        """Choose the scale again, after the gradient pairs have changed."""
        self.exponents = self._rows.pairs.common_exponents(self._data.pool.communicator)

    def schedule(self, groups: list[int], features: Array) -> None:
        """Have the reader fetch what the next call of `histograms` will need."""
        self._rows.schedule(groups, features, self._pending)

    def schedule_feature_batches(self, feature_batches: list[list[int]], features: Array) -> None:
        """Like `schedule`, for threads that each take a whole feature batch at a time."""
        runs = [self._rows.keys(groups) for groups in feature_batches]
        self.tiles.schedule(interleave(runs, self._data.pool.count), features)

    def histograms(self, request: Request, pool: ThreadPool) -> list[Array]:
        """Take any pending step and build the histograms, in one pass."""
        step = self._pending
        self._pending = None
        histograms = self._rows.histograms(request, self.exponents, pool, step)
        if step is None or step.new_round is None:
            return histograms

        # The new gradients were summed at the last round's scale, which nearly always stays.
        last_exponents = self.exponents
        self.update_exponents()
        if self.exponents == last_exponents:
            return histograms
        del histograms  # Freed before they are built again.
        self.count_passes(1)
        return self._rows.histograms(request, self.exponents, pool)

    def _to_children(self, forest: Forest) -> RowStep:
        parents = forest.splits_among(self._open_nodes)
        return RowStep(plan_routes(forest, [parents], self.tiles.groups))

    def _advance(self, step: RowStep) -> None:
        self._rows.advance(step, len(self._data.features), self._data.pool)
        if step.routes:
            self.count_passes(1)


class AllBinnedRows(BinnedRowSet):
    """The `TrainingRows` of `hist` and `approx`."""

    def __init__(self, data: TrainingSet, rows: BinnedRows, sample: RoundSample | None) -> None:
        """With `sample`, a sampled round grows on a copy of its rows."""
        super().__init__(data, rows)
        self.gradients = rows.gradients
        self._sample = sample
        self._missed_the_trees = False  # They grew on a sample, so these rows are at the roots.

    @property
    def has_idle_rows(self) -> bool:
        """Whether the round is sampled, so that some rows have gradient pairs of zero."""
        return self.gradients.sampler.is_sampling

    def count_passes(self, passes: int) -> None:
        """Add to the count of passes over the table."""
        self._data.passes += passes

    def start_round(self, number: int, features: Array) -> BinnedRowSet:
        """Start round `number`, and return these rows or a copy of the round's sample.

        Where it can, it leaves the gradients to the pass that builds the roots' histograms.
        """
        gradients = self.gradients
        gradients.sampler.begin_round(number)
        sample = self._sample if gradients.sampler.is_sampling else None
        is_first_round = self._pending is None
        if gradients.looks_across:
            # These gradients depend on other blocks' margins, so all must be up to date first.
            if self._pending is not None:
                self._advance(self._pending)
            self._pending = None
            gradients.survey(self._data.pool)
        self._pending = replace(self._pending or RowStep(), new_round=number)

        if isinstance(self.tiles, RoundBins):
            self.take_pending_step()  # The new cuts are weighted by the new hessians.
            self.tiles.refresh(gradients.sketch_weights)
        elif is_first_round and sample is None:
            self.take_pending_step()  # There is no earlier scale to sum the gradients at.
        if sample is None:
            return self

        step = self._pending or RowStep(new_round=number)
        self._pending = None
        self._missed_the_trees = True
        drawn = BinnedRowSet(self._data, sample.draw(step, features))
        drawn.update_exponents()
        return drawn

    def row_nodes(self, forest: Forest) -> Callable[[int], Array]:
        """Move the rows to the leaves, and return a function from a block to its rows' nodes."""
        if self._missed_the_trees or len(self._open_nodes):
            self._advance(self._to_leaves(forest))
            self._note_at_leaves()
        return self._rows.positions.load

    def add_leaves(self, forest: Forest) -> None:
        """Plan to add the leaves' values to the margins, which the next round's first pass does."""
        leaf_values = forest.nodes["value"][forest.owners()]
        self._pending = replace(self._to_leaves(forest), leaf_values=leaf_values)
        self._note_at_leaves()

    def _to_leaves(self, forest: Forest) -> RowStep:
        """The step that takes the rows from where they are to the finished forest's leaves."""
        if not self._missed_the_trees:
            return self._to_children(forest)
        routes = plan_routes(forest, forest.splits_by_level(), self.tiles.groups)
        return RowStep(routes, from_roots=True)

    def _note_at_leaves(self) -> None:
        self._open_nodes = _NO_NODES
        self._missed_the_trees = False
