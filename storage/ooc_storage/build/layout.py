"""What a build writes: which features, in which column groups, and from which block on."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, pairwise
from typing import Self

import numpy as np

from ..arrays import BLOCK_ROWS, Array, ceil_div, even_ranges, runs_within
from ..format.manifest import FeatureKind, SourceRecord
from ..sources.base import Source
from ..sources.columns import check_width
from ..sources.convert import ColumnType
from ..sources.targets import TargetColumns
from ..store.block_store import BlockStore

# Wide enough to spread a tile's fixed costs, and narrow enough that no buffer is large.
GROUP_COLUMNS = 32
# A sparse matrix's groups go by their entries, so that its tiles do not grow in number with width.
_SPARSE_GROUP_ENTRIES = 1 << 19
_SPARSE_GROUP_COLUMNS = 1 << 12


@dataclass(frozen=True)
class Layout:
    features: dict[str, FeatureKind]
    targets: TargetColumns
    texts: set[str]  # The categories that are text in the source, and not numbers or dates.
    ignored: list[str]  # The source's other columns.
    takes_new_columns: bool  # Whether an append makes features of those that are new.
    stored_entries: Array | None  # From `Source.most_listed`.
    long_lists: list[range]  # Each gets column groups of its own.
    earlier: BlockStore | None = None  # What an append adds to,
    earlier_sources: Sequence[SourceRecord] = ()  # and where its files are now.

    @classmethod
    def of(
        cls,
        source: Source,
        features: dict[str, FeatureKind],
        targets: TargetColumns,
        takes_new_columns: bool = False,
    ) -> Self:
        check_width(len(features), source.description)
        columns = [source.columns[name] for name in features]
        texts = {name for name in features if source.columns[name].type is ColumnType.TEXT}
        used = {*features, *targets.names}
        ignored = [name for name in source.columns if name not in used]
        lists = groupby(
            range(len(columns)), lambda at: at if columns[at].element is None else columns[at].path
        )
        runs = [list(run) for _, run in lists]
        long_lists = [range(run[0], run[-1] + 1) for run in runs if len(run) > GROUP_COLUMNS]
        entries = source.most_listed([*features])
        return cls(features, targets, texts, ignored, takes_new_columns, entries, long_lists)

    @property
    def first_row(self) -> int:
        """The number of the source's first row in the store's input."""
        return 0 if self.earlier is None else self.earlier.manifest.input_rows

    def blocks(self, rows: int) -> range:
        """Those that a source of so many rows goes into."""
        return range(self.first_row // BLOCK_ROWS, ceil_div(self.first_row + rows, BLOCK_ROWS))

    @cached_property
    def most_listed(self) -> Array:
        """The most entries that each feature can have in a tile."""
        if self.stored_entries is None:
            return np.full(len(self.features), BLOCK_ROWS)
        is_coded = [kind is FeatureKind.CATEGORY for kind in self.features.values()]
        return np.where(is_coded, BLOCK_ROWS, self.stored_entries)

    @cached_property
    def groups(self) -> list[range]:
        if self.stored_entries is not None:
            columns = np.ones(len(self.features)), _SPARSE_GROUP_COLUMNS
            return runs_within((self.most_listed, _SPARSE_GROUP_ENTRIES), columns)
        groups = [] if self.earlier is None else list(self.earlier.groups)
        first = groups[-1].stop if groups else 0
        ends = (end for run in self.long_lists for end in (run.start, run.stop) if end > first)
        for start, stop in pairwise(sorted({first, *ends, len(self.features)})):
            runs = even_ranges(stop - start, ceil_div(stop - start, GROUP_COLUMNS))
            groups += [range(start + run.start, start + run.stop) for run in runs]
        return groups

    @cached_property
    def group_names(self) -> list[list[str]]:
        names = list(self.features)
        return [names[group.start : group.stop] for group in self.groups]
