"""The size of a training run, as far as its memory depends on it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ooc_storage.arrays import Array
from ooc_storage.runtime.budget import Need

from ..metrics.definitions import Metric
from ..objectives.base import Objective
from ..params import Params
from ..rows import gradients
from ..tree.forest import ForestSize
from .dataset_statistics import DatasetStatistics

# Trees may grow deeper than this, but the worst case that a refusal allows for ends here.
_DEEPEST_FORESEEN = 64


class BinSizes(NamedTuple):
    """How large a table's bins are."""

    group_bins: Array  # The bins of each group of features.
    tile_bytes: int  # Of the largest tile.
    total_bytes: int


@dataclass(frozen=True)
class Workload:
    """What is known of a run before it starts. The store need not have been built yet."""

    table: DatasetStatistics
    validation: Sequence[DatasetStatistics]
    params: Params
    loss: Objective
    metrics: Sequence[Metric]
    rounds: int = 1  # That are still to be grown.
    category_counts: Sequence[int] = (0,)  # By feature, once they are known.
    is_encoded: bool = False  # Whether the encoders have been fitted.
    encoding_row_bytes: int = 0  # What applying them takes for each row.
    known_bins: BinSizes | None = None  # Once the bins have been made.
    resumed_bytes: int = 0  # Of the trees that the rows must first be sent down.
    is_shared: bool = False  # With other workers.

    @property
    def outputs(self) -> int:
        """The number of trees in a round."""
        return self.loss.outputs

    @property
    def likely_depth(self) -> int:
        """About how many levels a round searches. Lopsided trees are twice as deep as even ones."""
        leaves = self.params.max_leaves or self.table.rows
        return min(self.params.depth_limit, 2 * leaves.bit_length())

    @property
    def lacks_categories(self) -> bool:
        """Whether there are categorical features whose categories have yet to be chosen."""
        return bool(self.table.is_category.any()) and not any(self.category_counts)

    @cached_property
    def largest_forest(self) -> ForestSize:
        """The most nodes that the parameters and the number of rows let a round have."""
        return self.forest_of(min(self.params.max_leaves or self.table.rows, self.table.rows))

    def forest_of(self, width: int) -> ForestSize:
        """Return the size of a round whose trees have at most `width` nodes in a level."""
        depth = min(self.params.depth_limit, _DEEPEST_FORESEEN)
        levels = [min(2**level, width) for level in range(depth)]
        nodes = min(1 + 2 * sum(levels), 2 * self.table.rows)
        return ForestSize(open_nodes=self.outputs * levels[-1], nodes=self.outputs * nodes)

    def worst_cases(self) -> list["Workload"]:
        """Return what this may turn out to be, with each size that is not known at its largest."""
        work = self
        if self.lacks_categories:
            limits = [self.params.category_limit(name) for name in self.table.names]
            counts = np.where(self.table.is_category, np.minimum(limits, self.table.rows), 0)
            work = replace(work, category_counts=counts.tolist())
        return [replace(work, table=table) for table in self.table.worst_cases()]

    @cached_property
    def feature_bins(self) -> Array:
        """The most bins that each feature can have, with the one for missing values."""
        numeric = np.minimum(self.params.bins, self.table.stored_counts + 1)
        categorical = np.maximum(self.category_counts, 1)
        return np.where(self.table.is_category, categorical, numeric) + 1

    @property
    def bins_advice(self) -> str:
        """What a refusal suggests if histograms or sketches are among its causes."""
        if self.params.bins > 256:
            return "lower max_bin"
        return "lower max_categories" if max(self.category_counts) > 256 else ""

    def block_state(self, more_output_bytes: int) -> Need:
        """Return what a thread holds for the rows of the block that it visits.

        That is their margins and gradients, and `more_output_bytes` for each row and output.
        """
        row_bytes = gradients.row_bytes(self.loss, self.table.has_row_groups)
        row_bytes += self.outputs * more_output_bytes
        name = "a block's gradients"
        if self.outputs > 1:
            name += f" for {self.outputs:,} {'classes' if self.loss.is_joint else 'outputs'}"
        return Need(name, self.table.block_rows * row_bytes, per_thread=True)

    def sum_by_group(self, per_feature: Array) -> Array:
        """Add up a value of each feature within each of the store's column groups."""
        return np.add.reduceat(per_feature, [group.start for group in self.table.groups])
