"""A sample that serves one round, as under `subsample` or GOSS. It holds gradients, not margins."""

from dataclasses import replace

import numpy as np

from ooc_storage.arrays import Array

from ...binning.binned import Tile
from ...features.training_set import TrainingSet
from ...kernels.sampling import take_scaled
from ...rows.gradient_pairs import Pairs
from ...rows.sampling import drawn_rows
from .passes import FEATURE_BATCH_GROUPS, BinnedRows, RowStep
from .sample_copy import Drawing, RowState, SampleCopier, SampleHeaps

# The samples of a run of up to this many blocks are joined: few enough to share out well among
# threads.
RUN_BLOCKS = 8
# For each row and output, the float32 gradient and hessian that are drawn, their copy in the joined
# block, and that block's gradient pairs.
SAMPLE_OUTPUT_BYTES = 3 * 8


class RoundSample:
    """Draws each round's rows from `everything`, and copies them."""

    def __init__(self, data: TrainingSet, everything: BinnedRows, heaps: SampleHeaps) -> None:
        self._data = data
        self._all = everything
        self._copier = SampleCopier(data, everything, heaps, RUN_BLOCKS)

    def draw(self, step: RowStep, features: Array) -> BinnedRows:
        """Take `step`, draw the new round's rows, and return a copy of them, at the roots.

        Only the feature groups with a feature in the mask `features` are copied. The copy replaces
        the last round's.
        """
        data = self._data
        everything = self._all
        gradients = everything.gradients
        heaps = self._copier.heaps
        groups = np.unique(everything.tiles.groups.group_of[features]).tolist()
        at_hand = list(dict.fromkeys([*groups, *(route.group for route in step.routes)]))
        if len(at_hand) > FEATURE_BATCH_GROUPS:
            # Too many to hold, so the trees are finished first, from the split columns alone.
            if step.leaf_values is not None:
                everything.advance(replace(step, new_round=None), len(features), data.pool)
                if step.routes:
                    data.passes += 1
            step = RowStep(new_round=step.new_round)
            at_hand = []
        pairs = Pairs(heaps.pairs, len(data.store.block_rows), gradients.outputs)
        sample = replace(
            everything, tiles=self._copier.tiles, pairs=pairs, positions=heaps.positions
        )

        def draw_block(block: int, tiles: dict[int, Tile]) -> tuple[Array, RowState]:
            derivatives = gradients.derivatives(block, everything.finish_trees(block, step, tiles))
            factors = gradients.sampler.factors(block, derivatives)
            rows = drawn_rows(factors)
            scaled = np.empty((*derivatives.shape[:2], len(rows)), np.float32)
            take_scaled(derivatives, rows, factors, scaled)
            return rows, {"derivatives": scaled}

        def keep(block: int, state: RowState) -> None:
            derivatives = state["derivatives"]
            heaps.reserve_rows(block, derivatives.shape[1:])
            number = step.new_round or 0
            pairs.put(block, lambda out: np.copyto(out, derivatives), number, may_round=True)
            sample.positions.save(block, sample.at_roots(block))

        drawing = Drawing(
            shares=gradients.sampler.shares,
            groups=groups,
            at_hand=at_hand,
            features=step.with_split_features(features),
            draw=draw_block,
            keep=keep,
        )
        return replace(sample, blocks=self._copier.copy(drawing))
