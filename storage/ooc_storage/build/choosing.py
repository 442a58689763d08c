"""Which columns of a source become features, and of what kind."""

import logging
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from typing import Any

from ..errors import InputError, listing, suggestion
from ..format.manifest import FeatureKind
from ..format.several_labels import as_one_name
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
    """What the user asked for about a source's columns. `build_store` describes each option."""

    roles: Roles
    features: Iterable[str] | None = None
    exclude: Iterable[str] | None = None
    categorical: Iterable[str] | None = None
    keep: Iterable[str] | None = None
    keep_features: Iterable[str] | None = None
    drop_missing_labels: bool = False
    texts: Collection[str] = ()  # The columns that an initial model knows as text.

    @property
    def filter_columns(self) -> Names:
        """The names of the filter columns, whether or not they are features too."""
        return names_in(self.keep) | names_in(self.keep_features)

    @property
    def named_roles(self) -> Roles:
        """The roles for a source of files, in which a list of labels has become one name."""
        return self.roles._replace(label=as_one_name(self.roles.label))

    def open(self, data: Any, resources: Resources) -> tuple[Source, Roles]:
        """Open `data`, and return it with the names of its target columns."""
        if self.roles.label is None:
            raise InputError("Name the label column: --label, or label= in Python.")
        return open_source(data, resources, self.roles)

    def apply(self, data: Any, resources: Resources) -> tuple[Source, Layout]:
        """Open `data`, and return it with the layout of the store that these options make."""
        source, roles = self.open(data, resources)
        return source, self.layout(source, roles)

    def layout(self, source: Source, roles: Roles) -> Layout:
        """Return the layout of the store that these options make of a source that is open."""
        # Cells such as `10%` make no number, but will do as categories.
        categorical = names_in(self.categorical).keys() & source.columns
        ambiguous = [name for name in categorical if source.columns[name].problem]
        source.schema.expect_text(dict.fromkeys([*self.texts, *ambiguous], True))
        targets = TargetColumns.choose(
            source, roles, drop_missing_labels=self.drop_missing_labels, keep=self.filter_columns
        )
        for name in targets.filter_columns:
            if source.columns[name].type is ColumnType.NULL:
                raise InputError(f"The kept column {name!r} has no values, and so no type.")
        features = self.choose_features(source, targets)
        source.schema.announce_gaps([*features, *targets.filter_columns])
        layout = Layout.of(source, features, targets, takes_new_columns=self.features is None)
        return replace(layout, categorical=list(names_in(self.categorical)))

    def choose_features(self, source: Source, targets: TargetColumns) -> dict[str, FeatureKind]:
        """Return each feature's kind, by name, or raise `InputError` if the options conflict."""
        excluded = self._excluded(source)
        taken = {*excluded, *targets.names}
        chosen = _expand_names(source, self.features, taken)
        categorical = _expand_names(source, self.categorical, taken)
        filter_features = names_in(self.keep_features)
        for name in (*chosen, *categorical, *filter_features):
            _check_named_feature(source, name, targets, excluded)
        if self.features is None:
            named = categorical | filter_features
            chosen = _default_features(source, taken - named.keys(), named)
        chosen |= filter_features
        left_out = [name for name in categorical if name not in chosen]
        if left_out:
            raise InputError(f"{listing(left_out)} is named as categorical but not as a feature.")
        if not chosen:
            raise InputError(f"No column of {source.description} is left to be a feature.")
        return {name: kind_of(source, name, as_category=name in categorical) for name in chosen}

    def _excluded(self, source: Source) -> Names:
        """Return the excluded columns and their parts. A name that `source` lacks is an error."""
        for name in names_in(self.exclude):
            if name not in source.columns:
                raise InputError(
                    f"The excluded column {name!r} is not in {source.description}."
                    + suggestion(name, source.columns)
                )
        return with_parts(source, self.exclude)


def kind_of(source: Source, name: str, as_category: bool) -> FeatureKind:
    """Return the kind of feature that a column becomes. `as_category` makes it categorical."""
    column = source.columns[name]
    if (as_category or column.is_categorical) and column.type is not ColumnType.LIST:
        return FeatureKind.CATEGORY
    return column.natural_kind


def names_in(names: Iterable[str] | None) -> Names:
    """Turn an option's value, which may be None, one name or several, into a set of names."""
    if names is None:
        return {}
    if isinstance(names, str):
        return {names: None}
    # A data frame's columns may have numbers or tuples for names.
    return dict.fromkeys(str(name) for name in names)


def with_parts(source: Source, names: Iterable[str] | None) -> Names:
    """Return `names`, with each struct or list followed by its parts."""
    found: Names = {}
    for name in names_in(names):
        found[name] = None
        found |= dict.fromkeys(source.schema.parts(name))
    return found


def _expand_names(source: Source, names: Iterable[str] | None, taken: set[str]) -> Names:
    """Return `names`, with each struct or list replaced by its usable parts that are not `taken`.

    One without such parts keeps its own name.
    """
    expanded: Names = {}
    for name in names_in(names):
        free = [part for part in source.schema.parts(name) if part not in taken]
        usable = [part for part in free if _is_usable(source, part)]
        expanded |= dict.fromkeys(usable or [name])
    return expanded


def _check_named_feature(
    source: Source, name: str, targets: TargetColumns, excluded: Names
) -> None:
    """Refuse a column that the user named as a feature, if it cannot be one."""
    source.schema.usable(name, "feature")
    if name in (*targets.label_columns, targets.column_of(targets.weight)):
        raise InputError(f"Column {name!r} is the label or weight, so it cannot be a feature.")
    if name in excluded:
        raise InputError(f"Column {name!r} is both named as a feature and excluded.")


def _is_usable(source: Source, name: str) -> bool:
    """Whether a column that the user did not name can be a feature. If not, a warning says why.

    A column whose types conflict is an error instead.
    """
    column = source.columns[name]
    if column.conflicting:
        raise InputError(
            f"Column {name!r} cannot be used: {column.problem}. Exclude it to do without."
        )
    # A struct or list needs no warning, since its parts stand for it.
    if column.problem and not source.schema.parts(name):
        log.warning("Column %r is left out: %s.", name, column.problem)
    return not column.problem


def _default_features(source: Source, taken: set[str], named: Names) -> Names:
    """Return every usable column that is not `taken`.

    A pandas index, and a partition key that the path fixes, are included only if `named`.
    """
    chosen: Names = {}
    for name, column in source.columns.items():
        if name in taken or not _is_usable(source, name):
            continue
        if column.is_shared_key and name not in named:
            log.info("The key %r is left out: the given path fixes its value.", name)
        elif column.is_index and name not in named:
            log.warning("Column %r is left out: it is a pandas index.", name)
        else:
            chosen[name] = None
    return chosen
