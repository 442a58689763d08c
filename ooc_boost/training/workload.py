"""The size of a training run, as far as its memory depends on it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ooc_storage.arrays import Array

from ..metrics.definitions import Metric, metric_named
from ..objectives.quantiles import SET_BYTES
from ..objectives.regression import AbsoluteError, QuantileError
from ..params import Params
from .dataset_statistics import DatasetStatistics

# What growing keeps for each open node: its split, sums and routing rule, with their copies.
OPEN_NODE_BYTES = 400
# For each output, a row's margin, its two derivatives and its gradient pair, with a copy.
_ROW_OUTPUT_BYTES = 24
# A row's label, weight and the like.
_ROW_TARGET_BYTES = 16
# A block's neighbours, and the copy of it that has its first and last groups whole.
_GROUPED_ROW_BYTES = 160
_OBJECTIVES_THAT_REFIT_LEAVES = (AbsoluteError.name, QuantileError.name)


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
    outputs: int
    category_counts: Sequence[int] = (0,)  # By feature, once they are known.
    known_bins: BinSizes | None = None  # Once the bins have been made.
    resumed_bytes: int = 0  # Of the trees that the rows must first be sent down.
    is_shared: bool = False  # With other workers.
    metrics: Sequence[Metric] | None = None  # Once the label has settled them.

    @property
    def widest_level(self) -> int:
        """The most nodes that can be open at once, in all the trees of a round."""
        leaves = min(self.params.max_leaves or self.table.rows, self.table.rows)
        return self.outputs * min(2 ** (self.params.depth_limit - 1), leaves)

    @cached_property
    def feature_bins(self) -> Array:
        """The most bins that each feature can have, with the one for missing values."""
        numeric = np.minimum(self.params.bins, self.table.listed + 1)
        categorical = np.maximum(self.category_counts, 1)
        return np.where(self.table.is_text, categorical, numeric) + 1

    @property
    def category_table_bytes(self) -> int:
        """The tables that route rows at one level's splits of categories."""
        return self.widest_level * max(self.category_counts)

    @property
    def block_state_bytes(self) -> int:
        """What a thread holds for the rows of the block that it visits, beside their features."""
        row_bytes = self.outputs * _ROW_OUTPUT_BYTES + _ROW_TARGET_BYTES
        if self.table.has_row_groups:
            row_bytes += _GROUPED_ROW_BYTES
        total = self.table.block_rows * row_bytes
        if self.params.objective in _OBJECTIVES_THAT_REFIT_LEAVES:
            leaves = 2 * self.widest_level
            total += 3 * leaves * SET_BYTES  # Their sums, their total and their running total.
        return total

    @property
    def routing_by_value_bytes(self) -> int:
        """What a thread holds to send a training block down trees by its values."""
        return self.table.dense_bytes + self.block_state_bytes

    @property
    def metric_bytes(self) -> int:
        """The metrics' summaries of the largest validation set."""
        rows = max((other.rows for other in self.validation), default=0)
        metrics = self.metrics or map(metric_named, self.params.eval_metric)
        return sum(metric.summary_bytes(rows, self.is_shared) for metric in metrics)

    def sum_by_group(self, per_feature: Array) -> Array:
        """Add up a value of each feature within each of the store's column groups."""
        return np.add.reduceat(per_feature, [group.start for group in self.table.groups])
