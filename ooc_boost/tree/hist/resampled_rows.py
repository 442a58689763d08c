"""Training rows under `sample_rows`: one sample, with margins of its own, serves many rounds.

A sample is drawn before every round whose number is a multiple of the interval. One pass adds the
trees since the last draw to all rows' margins, computes their gradients, and copies the drawn rows.

A sample depends only on the data, the seed and the trees before it. So a run that goes on from a
checkpoint or an initial model draws the sample that it stopped in again, and grows the same trees.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from ooc_storage import SpillHeap
from ooc_storage.arrays import Array
from ooc_storage.runtime.progress import Task

from ...binning.binned import Tile
from ...binning.bins import RoundBins
from ...ensemble.tree import Tree
from ...features.training_set import TrainingSet
from ...rows.gradient_pairs import Pairs
from ...rows.gradients import Carried, Gradients
from ...rows.importance import ImportanceSampler
from ...rows.sample_gradients import SampleGradients, SampleTargets, drawn_state
from ...rows.sampling import drawn_rows
from ..forest import Forest
from .finished_trees import FinishedTrees, add_to_all_rows, finished_trees
from .passes import FEATURE_BATCH_GROUPS, BinnedRows
from .row_sets import AllBinnedRows, BinnedRowSet
from .sample_copy import Drawing, RowState, SampleCopier


class _SampleRows(AllBinnedRows):
    """A sample, which is trained on as if it were the table."""

    def count_passes(self, passes: int) -> None:
        """Do nothing: only passes over the table are counted."""


class ResampledRows:
    """The `TrainingRows` of `hist` and global `approx` under `sample_rows`.

    Args:
        data: The training set.
        everything: All the rows. Their gradient pairs and positions are never stored.
        sampler: Draws the samples.
        copier: Copies them.
        margins: The room for a sample's margins.
        targets: The room for its labels, weights and the like.
    """

    def __init__(
        self,
        data: TrainingSet,
        everything: BinnedRows,
        sampler: ImportanceSampler,
        copier: SampleCopier,
        margins: SpillHeap,
        targets: SampleTargets,
    ) -> None:
        self._data = data
        self._all = everything
        self._sampler = sampler
        self._copier = copier
        self._margins = margins
        self._targets = targets
        self._outputs = everything.gradients.outputs
        self._new_trees: list[Tree] = []  # Those that are not yet in all rows' margins.
        self._sample: AllBinnedRows | None = None

    @property
    def gradients(self) -> Gradients:
        """The current sample's margins and gradients."""
        return self._current.gradients

    def start_round(self, number: int, features: Array) -> BinnedRowSet:
        """Draw a new sample if one is due, and start round `number` on the sample."""
        if number % self._sampler.interval == 0:
            self._draw(number)
        return self._current.start_round(number, features)

    def row_nodes(self, forest: Forest) -> Callable[[int], Array]:
        """Return a function from a block of the sample to the leaves of its rows."""
        return self._current.row_nodes(forest)

    def add_leaves(self, forest: Forest) -> None:
        """Add the leaves to the sample's margins. The other rows get them at the next draw."""
        self._current.add_leaves(forest)
        self._new_trees += forest.trees()

    def catch_up(self, trees: list[Tree], carried: Carried | None) -> None:
        """Come to the state that growing `trees` would have left, with any `carried` state."""
        interval = self._sampler.interval
        rounds = len(trees) // self._outputs
        last_draw = rounds - rounds % interval
        draw_before = max(0, last_draw - interval)
        scored_trees = draw_before * self._outputs
        drawn_trees = last_draw * self._outputs

        # Each block's share of a sample follows its scores at the draw before.
        if scored_trees:
            self._new_trees = trees[:scored_trees]
            with self._data.progress.task("Catching up", self._data.store.rows, "rows") as task:
                self._add_new_trees(task)
        self._score_blocks()
        self._new_trees = trees[scored_trees:drawn_trees]
        if last_draw < rounds:
            self._draw(last_draw, later_trees=trees[drawn_trees:])
            if carried is not None:
                self.gradients.carry_on(carried)

    @property
    def _current(self) -> AllBinnedRows:
        assert self._sample is not None
        return self._sample

    def _draw(self, number: int, later_trees: Sequence[Tree] = ()) -> None:
        """Draw the sample of round `number`, and add any `later_trees` to its margins."""
        data = self._data
        gradients = self._all.gradients
        tiles = self._all.tiles
        self._sample = None
        if not self._sampler.has_scores:
            self._score_blocks()
        if self._needs_margins_first:
            self._add_new_trees(Task())
            gradients.survey(data.pool)
        if isinstance(tiles, RoundBins):
            tiles.refresh(gradients.current_sketch_weights)

        if self._new_trees:
            gradients.take_pending_intercepts()  # The first trees have them.
        self._sampler.begin_draw(number)
        with (
            finished_trees(self._new_trees, self._outputs, data, tiles) as new,
            finished_trees(later_trees, self._outputs, data, tiles) as later,
        ):
            blocks = self._copy_sample(
                new if self._new_trees else None, later if later_trees else None
            )
        self._sampler.pool_scores(self._all.blocks, data.pool.communicator)
        self._new_trees = list(later_trees)
        if later_trees:
            gradients.take_pending_intercepts()
        self._sample = self._as_training_rows(blocks)

    @property
    def _groups(self) -> list[int]:
        """The feature groups that a sample has: all those that the model may use."""
        return np.unique(self._all.tiles.groups.group_of[self._data.is_used]).tolist()

    @property
    def _needs_margins_first(self) -> bool:
        """Whether the new trees take a pass of their own, before the one that draws."""
        if self._all.gradients.looks_across or isinstance(self._all.tiles, RoundBins):
            return True
        return len(self._groups) > FEATURE_BATCH_GROUPS  # Too many tiles to hold at once.

    def _copy_sample(self, new: FinishedTrees | None, later: FinishedTrees | None) -> list[int]:
        """Add any `new` trees to all rows, draw, and return the blocks of the sample."""
        gradients = self._all.gradients
        self._margins.clear()
        self._targets.clear()

        def draw_block(block: int, tiles: dict[int, Tile]) -> tuple[Array, RowState]:
            margins = gradients.margins(block)
            if new is not None:
                new.add_to(block, margins, tiles)
                gradients.keep(block, margins)
            targets = gradients.targets(block)
            derivatives = gradients.derivatives(block, margins, targets)
            groups = targets.groups if gradients.by_group else None
            factors = self._sampler.draw(block, derivatives, groups)
            del derivatives
            rows = drawn_rows(factors)
            if later is not None:
                margins = margins.copy()  # All rows get the later trees only at the next draw.
                later.add_to(block, margins, tiles)
            return rows, drawn_state(rows, margins, factors, targets)

        def keep(block: int, state: RowState) -> None:
            margins = state.pop("margins")
            self._copier.heaps.reserve_rows(block, margins.shape)
            self._margins.put(block, margins)
            self._targets.put(block, state)

        groups = self._groups
        drawing = Drawing(
            shares=self._sampler.shares,
            groups=groups,
            at_hand=groups if len(groups) <= FEATURE_BATCH_GROUPS else [],
            features=self._data.is_used,
            draw=draw_block,
            keep=keep,
        )
        return self._copier.copy(drawing)

    def _as_training_rows(self, blocks: list[int]) -> AllBinnedRows:
        heaps = self._copier.heaps
        store = self._data.store
        pairs = Pairs(heaps.pairs, len(store.block_rows), self._outputs)
        gradients = SampleGradients(
            whole=self._all.gradients,
            blocks=blocks,
            targets=self._targets,
            margins=self._margins,
            pairs=pairs,
            communicator=self._data.pool.communicator,
        )
        rows = replace(
            self._all,
            blocks=blocks,
            tiles=self._copier.tiles,
            pairs=pairs,
            positions=heaps.positions,
            gradients=gradients,
        )
        return _SampleRows(self._data, rows, sample=None)

    def _add_new_trees(self, task: Task) -> None:
        """Bring all rows' margins up to date, in a pass over the columns that were split on."""
        if not self._new_trees:
            return
        data = self._data
        gradients = self._all.gradients
        with finished_trees(self._new_trees, self._outputs, data, self._all.tiles) as trees:
            add_to_all_rows(trees, data, gradients, task)
        data.passes += 1
        gradients.take_pending_intercepts()  # The first trees have them.
        self._new_trees = []

    def _score_blocks(self) -> None:
        """Show the sampler every block's gradients, in a pass over the margins and labels alone."""
        gradients = self._all.gradients
        pool = self._data.pool

        def score(block: int) -> None:
            targets = gradients.targets(block)
            derivatives = gradients.derivatives(block, gradients.margins(block), targets)
            self._sampler.score(block, derivatives, targets.groups if gradients.by_group else None)

        gradients.survey(pool)
        gradients.schedule(self._all.blocks)
        self._sampler.begin_scoring()
        pool.map(score, self._all.blocks)
        self._sampler.pool_scores(self._all.blocks, pool.communicator)
