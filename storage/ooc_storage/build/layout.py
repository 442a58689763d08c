"""What a build writes: which features, in which column groups, and from which block on."""

from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby, pairwise
from typing import Self

import numpy as np

from ..arrays import Array, ceil_div, even_ranges, runs_within
from ..format.manifest import FeatureKind
from ..runtime.tuning import tuning
from ..sources.base import Source
from ..sources.columns import check_width
from ..sources.convert import ColumnType
from ..sources.targets import TargetColumns
from .carryover import Carryover

# Wide enough to spread a tile's fixed costs, and narrow enough that no buffer is large.
GROUP_COLUMNS = 32
# A group of long text is narrower, so that a tile has up to this much for each row of a block.
_GROUP_TEXT_ROW_BYTES = 256
# A sparse matrix's groups go by their entries, so that its tiles do not grow in number with width.
_SPARSE_GROUP_ROW_ENTRIES = 8
_SPARSE_GROUP_COLUMNS = 1 << 12


@dataclass(frozen=True)
class Layout:
    """The shape of the store that a source is to become.

    Attributes:
        features: Each feature's kind, by name, in the store's order.
        targets: The label and the other columns that are stored beside it.
        block_size: The input rows in each block.
        texts: The categorical features that are text in the source, and not numbers or dates.
        ignored: The source's other columns.
        takes_new_columns: Whether a refresh makes features of columns that are new.
        stored_entries: For a sparse source, the most entries that each feature has in a block.
        long_lists: The features of each list that gets column groups of its own.
        text_bytes: An estimate of the distinct text in one block, by the name of the feature.
        zones: The time zone of each feature of timestamps, or "" if it has none.
        categorical: The columns that the user named as such.
        carryover: What an append or a sync keeps of the store.
    """

    features: dict[str, FeatureKind]
    targets: TargetColumns
    block_size: int
    texts: set[str]
    ignored: list[str]
    takes_new_columns: bool
    stored_entries: Array | None
    long_lists: list[range]
    text_bytes: dict[str, int] = field(default_factory=dict)
    zones: dict[str, str] = field(default_factory=dict)
    categorical: list[str] = field(default_factory=list)
    carryover: Carryover | None = None

    @classmethod
    def of(
        cls,
        source: Source,
        features: dict[str, FeatureKind],
        targets: TargetColumns,
        takes_new_columns: bool = False,
        carryover: Carryover | None = None,
    ) -> Self:
        """Lay out the chosen columns of `source`, as a new store or after a `carryover`."""
        check_width(len(features), source.description)
        block_size = tuning().block_size
        zones = source.schema.zones(features)
        if carryover is not None:
            block_size = carryover.store.manifest.block_size
            zones = carryover.store.manifest.zones | zones
        block_rows = min(block_size, source.rows or block_size)
        texts = {name for name in features if source.columns[name].type is ColumnType.TEXT}
        varying = texts | {name for name, kind in features.items() if kind is FeatureKind.LIST}
        used = {*features, *targets.names}
        return cls(
            features=features,
            targets=targets,
            block_size=block_size,
            texts=texts,
            ignored=[name for name in source.columns if name not in used],
            takes_new_columns=takes_new_columns,
            stored_entries=source.most_entries([*features], block_size),
            long_lists=_long_lists(source, [*features]),
            text_bytes={name: source.sizes.text_bytes(name, block_rows) for name in varying},
            zones=zones,
            carryover=carryover,
        )

    @cached_property
    def names(self) -> list[str]:
        """All the columns that the build reads."""
        return list(dict.fromkeys([*self.features, *self.targets.names]))

    @property
    def first_row(self) -> int:
        """The number of the source's first row in the store's input."""
        return 0 if self.carryover is None else self.carryover.input_rows

    @property
    def first_block(self) -> int:
        """The block that the source's first row goes into. Those before it are full."""
        return self.first_row // self.block_size

    def blocks(self, rows: int) -> range:
        """Return the blocks that a source of so many rows goes into."""
        if not rows:
            return range(0)
        return range(self.first_block, ceil_div(self.first_row + rows, self.block_size))

    @cached_property
    def most_entries(self) -> Array:
        """The most entries that each feature can have in a tile."""
        if self.stored_entries is None:
            return np.full(len(self.features), self.block_size)
        is_coded = [kind.is_coded for kind in self.features.values()]
        return np.where(is_coded, self.block_size, self.stored_entries)

    @cached_property
    def groups(self) -> list[range]:
        """The features of each column group. A refresh keeps the groups that the store has."""
        if self.stored_entries is not None:
            entries = self.most_entries, _SPARSE_GROUP_ROW_ENTRIES * self.block_size
            columns = np.ones(len(self.features)), _SPARSE_GROUP_COLUMNS
            return runs_within(entries, columns)
        groups = [] if self.carryover is None else list(self.carryover.store.groups)
        first = groups[-1].stop if groups else 0
        list_ends = [end for run in self.long_lists for end in (run.start, run.stop) if end > first]
        for start, stop in pairwise(sorted({first, *list_ends, len(self.features)})):
            span = range(start, stop)
            for run in even_ranges(len(span), ceil_div(len(span), GROUP_COLUMNS)):
                groups += self._cut_by_text(span[run.start : run.stop])
        return groups

    @cached_property
    def group_names(self) -> list[list[str]]:
        """The names of the features of each column group."""
        return [self._feature_names[group.start : group.stop] for group in self.groups]

    def features_of(self, group: int) -> dict[str, FeatureKind]:
        """Return the kinds of one column group's features, by name."""
        return {name: self.features[name] for name in self.group_names[group]}

    @cached_property
    def _feature_names(self) -> list[str]:
        return list(self.features)

    def _cut_by_text(self, features: range) -> list[range]:
        sizes = [self.text_bytes.get(self._feature_names[feature], 0) for feature in features]
        runs = runs_within((sizes, _GROUP_TEXT_ROW_BYTES * self.block_size))
        return [features[run.start : run.stop] for run in runs]


def _long_lists(source: Source, names: list[str]) -> list[range]:
    """Return the runs of `names` that are the elements of one list, and fill more than a group."""

    def origin(index: int) -> object:
        column = source.columns[names[index]]
        return index if column.element is None else column.path

    runs = [list(run) for _, run in groupby(range(len(names)), origin)]
    return [range(run[0], run[-1] + 1) for run in runs if len(run) > GROUP_COLUMNS]
