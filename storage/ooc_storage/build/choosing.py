"""Which columns of a source become features, and of what kind."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from ..errors import InputError, listing, suggestion
from ..format.manifest import FeatureKind
from ..runtime.resources import Resources
from ..sources.base import Source
from ..sources.convert import ColumnType
from ..sources.opening import open_source
from ..sources.targets import Roles, TargetColumns
from .layout import Layout

log = logging.getLogger("ooc_boost")

Names = dict[str, None]  # An ordered set.


@dataclass(frozen=True, kw_only=True)
class ColumnOptions:
    roles: Roles
    features: Iterable[str] | None = None
    exclude: Iterable[str] | None = None
    categorical: Iterable[str] | None = None
    keep: Iterable[str] | None = None
    keep_features: Iterable[str] | None = None
    drop_missing_labels: bool = False

    @property
    def filter_columns(self) -> Names:
        return names_in(self.keep) | names_in(self.keep_features)

    def open(self, data: Any, resources: Resources) -> tuple[Source, Roles]:
        if self.roles.label is None:
            raise InputError("Name the label column: --label, or label= in Python.")
        return open_source(data, resources, self.roles)

    def apply(self, data: Any, resources: Resources) -> tuple[Source, Layout]:
        source, roles = self.open(data, resources)
        targets = TargetColumns.choose(source, roles, self.drop_missing_labels, self.filter_columns)
        for name in filter(
            lambda name: source.columns[name].type is ColumnType.NULL, targets.filter_columns
        ):
            raise InputError(f"The kept column {name!r} has no values, and so no type.")
        features = self.choose_features(source, targets)
        source.schema.announce_gaps([*features, *targets.filter_columns])
        return source, Layout.of(source, features, targets, self.features is None)

    def choose_features(self, source: Source, targets: TargetColumns) -> dict[str, FeatureKind]:
        for name in names_in(self.exclude):
            if name not in source.columns:
                raise InputError(
                    f"The excluded column {name!r} is not in {source.description}."
                    + suggestion(name, source.columns)
                )
        excluded = with_parts(source, self.exclude)
        taken = {*excluded, *targets.names}
        chosen, as_category = (
            _asked_for(source, n, taken) for n in (self.features, self.categorical)
        )
        filter_features = names_in(self.keep_features)
        for name in (*chosen, *as_category, *filter_features):
            source.schema.usable(name, "feature")
            if name in (targets.label, targets.weight):
                raise InputError(
                    f"Column {name!r} is the label or weight, so it cannot be a feature."
                )
            if name in excluded:
                raise InputError(f"Column {name!r} is both named as a feature and excluded.")
        if self.features is None:
            named = as_category | filter_features
            chosen = _by_default(source, taken - named.keys(), named)
        chosen |= filter_features
        if left_out := [name for name in as_category if name not in chosen]:
            raise InputError(f"{listing(left_out)} is named as categorical but not as a feature.")
        if not chosen:
            raise InputError(f"No column of {source.description} is left to be a feature.")
        return {name: kind_of(source, name, name in as_category) for name in chosen}


def kind_of(source: Source, name: str, as_category: bool) -> FeatureKind:
    column = source.columns[name]
    return FeatureKind.CATEGORY if as_category or column.is_categorical else column.natural_kind


def names_in(names: Iterable[str] | None) -> Names:
    """A data frame's columns may have numbers or tuples for names, which are known as text."""
    if names is None:
        return {}
    return dict.fromkeys([names] if isinstance(names, str) else map(str, names))


def with_parts(source: Source, names: Iterable[str] | None) -> Names:
    return {part: None for name in names_in(names) for part in (name, *source.schema.parts(name))}


def _asked_for(source: Source, names: Iterable[str] | None, taken: set[str]) -> Names:
    """A struct or list stands for those of its parts that are free."""
    asked: Names = {}
    for name in names_in(names):
        parts = [part for part in source.schema.parts(name) if part not in taken]
        asked |= dict.fromkeys([part for part in parts if _is_usable(source, part)] or [name])
    return asked


def _is_usable(source: Source, name: str) -> bool:
    """For a column that was not asked for by name."""
    column = source.columns[name]
    if column.conflicting:
        raise InputError(f"Column {name!r} cannot be used: {column.problem}. Exclude it.")
    if column.problem and not source.schema.parts(name):
        log.warning("Column %r is left out: %s.", name, column.problem)
    return not column.problem


def _by_default(source: Source, taken: set[str], asked_for: Names) -> Names:
    chosen: Names = {}
    for name, column in source.columns.items():
        if name in taken or not _is_usable(source, name):
            continue
        if column.is_shared_key and name not in asked_for:
            log.info("The key %r is left out: the given path fixes its value.", name)
        elif column.is_index and name not in asked_for:
            log.warning("Column %r is left out: it is a pandas index.", name)
        else:
            chosen[name] = None
    return chosen
