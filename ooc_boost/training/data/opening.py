"""A training's data: stores as they are, and sources that are yet to be built."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from ooc_storage import (
    BlockStore,
    ColumnOptions,
    Comparison,
    Draw,
    FeatureKind,
    LabelKind,
    Layout,
    Roles,
    Selection,
    Source,
    Split,
    TargetColumns,
    bind,
    conditions_on,
    names_in,
    open_source,
    select,
)
from ooc_storage.errors import InputError, ParameterError, listing
from ooc_storage.runtime.resources import Resources

from ...ensemble.labels import roles_in, with_targets
from ...features.base import find_columns
from ...features.lists import list_lengths, refuse_longer_lists
from ...store import only_store
from ..config import TrainingConfig
from ..dataset_statistics import DatasetStatistics
from ..holdout import divide
from ..init_model import InitialModel

log = logging.getLogger("ooc_boost")


class DataOptions(NamedTuple):
    """The options of `train` and `cv` that choose their data, columns and rows.

    Data is a store, or anything that `open_source` takes. A validation set may also be a
    `WithTargets`.
    """

    data: Any
    columns: ColumnOptions
    valid: Sequence[Any] = ()
    where: Sequence[Comparison] = ()
    valid_where: Sequence[Comparison] = ()
    valid_draw: Draw | None = None  # For a validation fraction.
    has_folds: bool = False
    fold_conditions: Sequence[Comparison] = ()
    is_command: bool = False  # Whether messages spell the options as flags.

    @property
    def has_validation(self) -> bool:
        """Whether any option asks for a validation set."""
        return bool(self.valid or self.valid_where or self.valid_draw)

    def spelled(self, option: str) -> str:
        """Return a keyword of `train` as the user would have written it."""
        return f"--{option.replace('_', '-')}" if self.is_command else option

    def choose_rows(self, store: BlockStore) -> tuple[BlockStore, list[BlockStore]]:
        """Return a view of the rows to train on, and views of any that are held out."""
        where = conditions_on(store, self.where)
        valid_where = conditions_on(store, self.valid_where)
        held_out = []
        splits: tuple[Split, ...] = ()
        flags = []  # To blame if no row is left.
        if where:
            flags.append(self.spelled("where"))
        if valid_where:
            flags.append(self.spelled("valid_where"))
            # These two forms choose the same rows, but have different fingerprints. Released
            # checkpoints have the first from the command, and the second from Python.
            met = Selection(valid_where)
            if not (self.is_command or where):
                met = Selection(splits=(Split(valid_where, is_held_out=True),))
            held_out.append(select(store, met, flags[-1]))
            splits = (Split(valid_where, is_held_out=False),)
        store = select(store, Selection(where, splits), " and ".join(flags))
        if self.valid_draw is not None:
            store, drawn = divide(store, self.valid_draw, self.spelled("valid_fraction"))
            held_out.append(drawn)
        return store, held_out


class WithTargets(NamedTuple):
    """A validation set whose targets are given with it, as they must be with a matrix."""

    data: Any
    roles: Roles

    @classmethod
    def of(cls, given: Any) -> Any:
        """Convert a tuple such as `(X, y)`. Any other data, such as paths, is returned as it is."""
        is_tuple = isinstance(given, tuple) and 1 < len(given) <= 1 + len(Roles._fields)
        if not is_tuple or not hasattr(given[0], "shape"):
            return given
        return cls(given[0], Roles(*given[1:]))


@dataclass(frozen=True)
class Unbuilt:
    """A source, and the layout of the temporary store that will be built from it."""

    source: Source
    layout: Layout

    def as_in_format_1(self) -> "Unbuilt":
        """Return the same without lists, and with column groups that ignore the length of text."""
        kinds = self.layout.features
        features = {name: kinds[name] for name in kinds if kinds[name] is not FeatureKind.LIST}
        layout = Layout.of(self.source, features, self.layout.targets)
        return Unbuilt(self.source, replace(layout, text_bytes={}))


Entry = BlockStore | Unbuilt


def training_data(
    given: DataOptions, config: TrainingConfig, resources: Resources
) -> tuple[Entry, TrainingConfig]:
    """Open the training data, and return it with `config` set to the chosen features."""
    columns = given.columns
    store = only_store(given.data)
    if store is None:
        return _training_source(given, config, resources)
    if _needs_another_store(columns, store):
        raise ParameterError(
            f"{str(store.path)!r} is a store, whose columns were chosen when it was built. "
            "--categorical, --keep and --keep-feature (categorical=, keep= and keep_features= in "
            "Python) need another build."
        )
    trained = Roles() if config.initial is None else config.initial.content.label.roles
    store = with_targets(store, columns.roles, trained, columns.drop_missing_labels)
    return store, replace(config, features=columns.features, exclude=columns.exclude)


def _needs_another_store(columns: ColumnOptions, store: BlockStore) -> bool:
    """Whether the column options ask for something that `store` was not built with."""
    if columns.categorical:
        return True
    new_filter_columns = columns.filter_columns.keys() - store.manifest.filter_columns
    new_features = names_in(columns.keep_features).keys() - store.manifest.kinds
    return bool(new_filter_columns or new_features)


def _training_source(
    given: DataOptions, config: TrainingConfig, resources: Resources
) -> tuple[Unbuilt, TrainingConfig]:
    """Open the source to train on, and choose its columns. An initial model gives the defaults."""
    columns = given.columns
    initial = config.initial
    if columns.roles.label is None and initial is not None and not initial.is_foreign:
        columns = _with_roles_of(initial, columns)
    if columns.roles.label is None:
        # A wrong path is the likelier mistake, so it is reported first.
        open_source(given.data, resources)
        raise ParameterError("Training from a source needs --label (label= in Python).")
    if initial is not None and not initial.is_unnamed:
        columns = _with_features_of(initial, columns)

    conditions = [*given.where, *given.valid_where, *given.fold_conditions]
    keep = names_in(columns.keep) | dict.fromkeys(condition.column for condition in conditions)
    source, layout = replace(columns, keep=keep).apply(given.data, resources)
    bind(conditions, layout.targets.filter_columns)  # Refuses a bad condition before the build.

    named = {*names_in(columns.keep), *names_in(columns.exclude), *layout.features}
    named.update(replace(layout.targets, filter_columns={}).names)
    implied = [name for name in keep if name not in named]
    if columns.features is None and implied:
        message = "%s is kept for the conditions, and so is no feature. %s gives both."
        log.warning(
            message, listing(implied), "--keep-feature" if given.is_command else "keep_features"
        )
    # The layout has a struct's or a list's parts in place of its name.
    features = list(layout.features) if columns.features else columns.features
    return Unbuilt(source, layout), replace(config, features=features)


def _with_roles_of(initial: InitialModel, columns: ColumnOptions) -> ColumnOptions:
    """Fill in the label, weight, base margin and group that are not given from the model's."""
    trained = initial.content.label.roles
    given = {role: name for role, name in columns.roles._asdict().items() if name is not None}
    return replace(columns, roles=trained._replace(**given))


def _with_features_of(initial: InitialModel, columns: ColumnOptions) -> ColumnOptions:
    """Default to the model's features, and read its categorical ones as categories again."""
    features = initial.content.columns
    names = [feature.name for feature in features]
    categorical = list(names_in(columns.categorical))
    categorical += [feature.name for feature in features if feature.is_category]
    texts = [feature.name for feature in features if feature.is_text]
    return replace(
        columns, features=columns.features or names, categorical=categorical, texts=texts
    )


def validation_data(
    given: Any, data: Entry, features: dict[str, FeatureKind], drop: bool, resources: Resources
) -> Entry:
    """Open a validation set, and check that it has the model's `features`.

    A source gets the label, weight, base margin and group of the training `data`. With `drop`, its
    rows that have no label are left out.
    """
    given, own_roles = given if isinstance(given, WithTargets) else (given, Roles())
    store = only_store(given)
    if store is not None:
        find_columns(store, features)
        return with_targets(store, own_roles, roles_of(data), drop)
    column_names: Iterable[str]
    if isinstance(data, BlockStore):
        label_kind = data.manifest.label.kind
        texts = data.manifest.texts
        column_names = data.manifest.column_names
    else:
        label_kind = data.layout.targets.kind
        texts = data.layout.texts
        column_names = data.source.columns

    source, own_roles = open_source(given, resources, own_roles)
    if source.rows == 0:
        raise InputError(f"There are no rows in {source.description}.")
    refuse_longer_lists(list_lengths(features, column_names), source.columns, source.description)
    if isinstance(data, Unbuilt):
        _require_same_width(source, data.source)
    trained = roles_of(data)
    source.schema.expect_text({own_roles.label or trained.label: label_kind is LabelKind.TEXT})
    source.schema.match(features, texts)
    roles = _validation_roles(source, own_roles, trained)
    targets = TargetColumns.choose(source, roles, drop)
    return Unbuilt(source, Layout.of(source, features, targets))


def _require_same_width(validation: Source, training: Source) -> None:
    """Refuse a matrix of another width, whose columns cannot be the same by position."""
    widths = validation.matrix_width, training.matrix_width
    if None not in widths and widths[0] != widths[1]:
        raise InputError(
            f"A validation matrix has {widths[0]} columns, but the training one has {widths[1]}."
        )


def _validation_roles(source: Source, own: Roles, trained: Roles) -> Roles:
    """Return a validation source's targets: its `own`, and else the columns of training's."""
    if source.matrix_width is not None:
        if own.label is None:
            raise InputError('A matrix in evals needs its labels, as in [((X, y), "valid")].')
        return own
    return Roles(
        label=own.label or trained.label,
        weight=own.weight or source.schema.optional_weight(trained.weight),
        base_margin=own.base_margin or trained.base_margin,
        group=own.group or (trained.group if trained.group in source.columns else None),
    )


def roles_of(entry: Entry) -> Roles:
    """Return the names of the label, weight, base margin and group columns."""
    if isinstance(entry, BlockStore):
        return roles_in(entry)
    targets = entry.layout.targets
    return Roles(targets.label, targets.weight, targets.base_margin, targets.group)


def statistics_of(entry: Entry) -> DatasetStatistics:
    """Return a store's statistics, or an estimate of them for a source."""
    if isinstance(entry, BlockStore):
        return DatasetStatistics.of(entry)
    return DatasetStatistics.expected(entry.source, entry.layout)


def kinds_of(entry: Entry) -> dict[str, FeatureKind]:
    """Return the kind of each feature, by name."""
    return entry.usable_features if isinstance(entry, BlockStore) else entry.layout.features


def files_of(entry: Entry) -> list[Path]:
    """Return the local paths that hold the data, which no output may replace."""
    return entry.own_paths if isinstance(entry, BlockStore) else entry.source.local_files
