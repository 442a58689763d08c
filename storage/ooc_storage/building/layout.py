"""Which columns of a source become features, and of what kind."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..arrays import BLOCK_ROWS, Array, ceil_div, even_ranges, runs_within
from ..errors import InputError, listing, suggestion
from ..format.manifest import FeatureKind
from ..sources.base import Source
from ..sources.convert import natural_kind
from ..sources.targets import TargetColumns

log = logging.getLogger("ooc_boost")

# Wide enough to spread a tile's fixed costs, and narrow enough that no buffer is large.
GROUP_COLUMNS = 32
# A sparse matrix's groups go by their entries, so that its tiles do not grow in number with width.
_SPARSE_GROUP_ENTRIES, _SPARSE_GROUP_COLUMNS = 1 << 19, 1 << 12


@dataclass(frozen=True)
class Layout:
    features: dict[str, FeatureKind]
    targets: TargetColumns
    stored_entries: Array | None = None  # From `Source.most_listed`.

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
        return even_ranges(len(self.features), ceil_div(len(self.features), GROUP_COLUMNS))

    @cached_property
    def group_names(self) -> list[list[str]]:
        names = list(self.features)
        return [names[group.start : group.stop] for group in self.groups]


def choose_features(
    source: Source,
    targets: TargetColumns,
    features: Iterable[str] | None = None,
    exclude: Iterable[str] | None = None,
    categorical: Iterable[str] | None = None,
) -> dict[str, FeatureKind]:
    chosen, excluded, as_category = _names(features), _names(exclude), _names(categorical)
    for name in excluded:
        if name not in source.columns:
            raise InputError(
                f"The excluded column {name!r} is not in {source.description}."
                + suggestion(name, source.columns)
            )
    for name in (*chosen, *as_category):
        source.usable(name, "feature")
        if name in targets.names:
            raise InputError(f"Column {name!r} is the label or weight, so it cannot be a feature.")
        if name in excluded:
            raise InputError(f"Column {name!r} is both named as a feature and excluded.")
    if features is None:
        chosen = _by_default(source, {*excluded, *targets.names}, as_category)
    if left_out := [name for name in as_category if name not in chosen]:
        raise InputError(f"{listing(left_out)} is named as categorical but not as a feature.")
    if not chosen:
        raise InputError(f"No column of {source.description} is left to be a feature.")
    source.announce_gaps(list(chosen))
    return {
        name: FeatureKind.CATEGORY
        if name in as_category or source.columns[name].is_categorical
        else natural_kind(source.columns[name].type)
        for name in chosen
    }


def _names(names: Iterable[str] | None) -> dict[str, None]:
    return dict.fromkeys([names] if isinstance(names, str) else () if names is None else names)


def _by_default(source: Source, taken: set[str], asked_for: dict[str, None]) -> dict[str, None]:
    chosen: dict[str, None] = {}
    for name, column in source.columns.items():
        if name in taken:
            continue
        if column.conflicting:
            raise InputError(f"Column {name!r} cannot be used: {column.problem}. Exclude it.")
        if column.problem:
            log.warning("Column %r is left out: %s.", name, column.problem)
        elif column.is_index and name not in asked_for:
            log.warning("Column %r is left out: it is a pandas index.", name)
        else:
            chosen[name] = None
    return chosen
