"""The data of `ooc-boost train`: stores as they are, and sources that are yet to be built."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from ooc_storage import (
    BlockStore,
    ColumnOptions,
    Comparison,
    Draw,
    FeatureKind,
    LabelKind,
    Layout,
    Listing,
    Roles,
    Selection,
    Source,
    Split,
    TargetColumns,
    bind,
    conditions_on,
    is_store,
    names_in,
    open_source,
    select,
)
from ooc_storage.errors import InputError, ParameterError, listing
from ooc_storage.runtime.resources import Resources

from ..ensemble.labels import roles_in, with_targets
from ..features.base import find_columns
from ..features.lists import list_lengths, refuse_longer_lists
from ..training.config import TrainingConfig
from ..training.dataset_statistics import DatasetStatistics
from ..training.holdout import divide
from ..training.init_model import InitialModel

log = logging.getLogger("ooc_boost")


class DataOptions(NamedTuple):
    """The options of `train` that choose its data, columns and rows."""

    paths: list[str] | Listing  # A listing if --table-version has chosen the files.
    columns: ColumnOptions
    valid_paths: list[str]
    where: list[Comparison]
    valid_where: list[Comparison]
    valid_draw: Draw | None  # From --valid-fraction.

    @property
    def has_validation(self) -> bool:
        """Whether any option asks for a validation set."""
        return bool(self.valid_paths or self.valid_where or self.valid_draw)

    def choose_rows(self, store: BlockStore) -> tuple[BlockStore, list[BlockStore]]:
        """Return a view of the rows to train on, and views of any that are held out."""
        where = conditions_on(store, self.where)
        valid_where = conditions_on(store, self.valid_where)
        held_out = []
        splits: tuple[Split, ...] = ()
        flags = []  # To blame if no row is left.
        if where:
            flags.append("--where")
        if valid_where:
            flags.append("--valid-where")
            held_out.append(select(store, Selection(valid_where), "--valid-where"))
            splits = (Split(valid_where, is_held_out=False),)
        store = select(store, Selection(where, splits), " and ".join(flags))
        if self.valid_draw is not None:
            store, drawn = divide(store, self.valid_draw, "--valid-fraction")
            held_out.append(drawn)
        return store, held_out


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
    paths = given.paths
    columns = given.columns
    if isinstance(paths, Listing) or len(paths) > 1 or not is_store(paths[0]):
        return _training_source(given, config, resources)
    store = BlockStore(paths[0])
    if _needs_another_store(columns, store):
        raise ParameterError(
            f"{str(store.path)!r} is a store, whose columns were chosen when it was built. "
            "--categorical, --keep and --keep-feature need another build."
        )
    trained = Roles() if config.initial is None else config.initial.content.label.roles
    store = with_targets(store, columns.roles, trained, columns.drop_missing_labels)
    return store, replace(config, features=columns.features, exclude=columns.exclude or None)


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
        open_source(given.paths, resources)
        raise ParameterError("Training from a source needs --label.")
    if initial is not None and not initial.is_unnamed:
        columns = _with_features_of(initial, columns)

    conditions = given.where + given.valid_where
    keep = names_in(columns.keep) | dict.fromkeys(condition.column for condition in conditions)
    source, layout = replace(columns, keep=keep).apply(given.paths, resources)
    bind(conditions, layout.targets.filter_columns)  # Refuses a bad condition before the build.

    named = {*names_in(columns.keep), *names_in(columns.exclude), *layout.features}
    named.update(map(layout.targets.column_of, columns.roles))
    implied = [name for name in keep if name not in named]
    if columns.features is None and implied:
        message = "%s is kept for the conditions, and so is no feature. --keep-feature gives both."
        log.warning(message, listing(implied))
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
    path: str, data: Entry, features: dict[str, FeatureKind], drop: bool, resources: Resources
) -> Entry:
    """Open the validation set at `path`, and check that it has the model's `features`.

    A source gets the label, weight, base margin and group of the training `data`. With `drop`, its
    rows that have no label are left out.
    """
    if is_store(path):
        store = BlockStore(path)
        find_columns(store, features)
        return with_targets(store, Roles(), roles_of(data), drop)
    column_names: Iterable[str]
    if isinstance(data, BlockStore):
        label_kind = data.manifest.label.kind
        texts = data.manifest.texts
        column_names = data.manifest.column_names
    else:
        label_kind = data.layout.targets.kind
        texts = data.layout.texts
        column_names = data.source.columns

    source, _ = open_source(path, resources)
    if not source.rows:
        raise InputError(f"There are no rows in {source.description}.")
    refuse_longer_lists(list_lengths(features, column_names), source.columns, source.description)
    roles = roles_of(data)
    source.schema.expect_text({roles.label: label_kind is LabelKind.TEXT})
    source.schema.match(features, texts)
    group = roles.group if roles.group in source.columns else None
    roles = roles._replace(weight=source.schema.optional_weight(roles.weight), group=group)
    targets = TargetColumns.choose(source, roles, drop)
    return Unbuilt(source, Layout.of(source, features, targets))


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
