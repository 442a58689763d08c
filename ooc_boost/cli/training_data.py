"""The data of `ooc-boost train`: stores as they are, and sources that are yet to be built."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from ooc_storage.build.choosing import ColumnOptions, names_in
from ooc_storage.build.layout import Layout
from ooc_storage.errors import InputError, ParameterError, listing
from ooc_storage.format.manifest import FeatureKind, LabelKind
from ooc_storage.sources.base import Source
from ooc_storage.sources.columns import list_lengths, refuse_longer_lists
from ooc_storage.sources.opening import open_source
from ooc_storage.sources.targets import Roles, TargetColumns
from ooc_storage.store.block_store import BlockStore, is_store
from ooc_storage.store.conditions import Comparison, bind
from ooc_storage.store.selection import Draw, Selection, Split, conditions_on
from ooc_storage.store.views import select

from ..ensemble.labels import repeats_roles, roles_in
from ..features.base import find_columns
from ..training.config import TrainingConfig
from ..training.dataset_statistics import DatasetStatistics
from ..training.holdout import divide
from ..training.init_model import InitialModel

log = logging.getLogger("ooc_boost")


class DataOptions(NamedTuple):
    paths: list[str]
    columns: ColumnOptions
    valid_paths: list[str]
    where: list[Comparison]
    valid_where: list[Comparison]
    valid_draw: Draw | None

    @property
    def has_validation(self) -> bool:
        return bool(self.valid_paths or self.valid_where or self.valid_draw)

    def choose_rows(self, store: BlockStore) -> tuple[BlockStore, list[BlockStore]]:
        """Those to train on, and any sets that are held out."""
        where, valid_where = (conditions_on(store, c) for c in (self.where, self.valid_where))
        held_out = [select(store, Selection(valid_where), "--valid-where")] if valid_where else []
        rest = (Split(valid_where, is_held_out=False),) if valid_where else ()
        flags = " and ".join(["--where"] * bool(where) + ["--valid-where"] * bool(valid_where))
        store = select(store, Selection(where, rest), flags)
        if self.valid_draw is not None:
            store, drawn = divide(store, self.valid_draw, "--valid-fraction")
            held_out.append(drawn)
        return store, held_out


@dataclass(frozen=True)
class Unbuilt:
    source: Source
    layout: Layout


Entry = BlockStore | Unbuilt


def training_data(given: DataOptions, config: TrainingConfig) -> tuple[Entry, TrainingConfig]:
    """With a store, it is the job that chooses among the features."""
    paths = given.paths
    columns = given.columns
    if len(paths) > 1 or not is_store(paths[0]):
        return _source(given, config)
    store = BlockStore(paths[0])
    repeats = repeats_roles(columns.roles, store)
    is_new = columns.categorical or columns.kept.keys() - store.manifest.kept
    if not repeats or is_new or names_in(columns.keep_features).keys() - store.manifest.kinds:
        raise ParameterError(
            f"{str(store.path)!r} is a store, whose columns were chosen when it was built. "
            "Of the column options, give only --feature and --exclude, or build another."
        )
    return store, replace(config, features=columns.features, exclude=columns.exclude or None)


def _source(given: DataOptions, config: TrainingConfig) -> tuple[Unbuilt, TrainingConfig]:
    columns = given.columns
    conditions = given.where + given.valid_where
    if columns.roles.label is None and config.initial is not None and not config.initial.is_foreign:
        known = config.initial.content.label
        own = known.name, known.weight, known.base_margin, known.group
        roles = (
            name if asked is None else asked for asked, name in zip(columns.roles, own, strict=True)
        )
        columns = replace(columns, roles=Roles._make(roles))
    if columns.roles.label is None:
        open_source(given.paths)  # A wrong path is the likelier mistake, so it is reported first.
        raise ParameterError("Training from Parquet needs --label.")
    if config.initial is not None and not config.initial.is_unnamed:
        columns = _as_in(config.initial, columns)
    keep = names_in(columns.keep) | dict.fromkeys(condition.column for condition in conditions)
    source, layout = replace(columns, keep=keep).apply(given.paths)
    bind(conditions, layout.targets.kept)
    named = {*names_in(columns.keep), *names_in(columns.exclude), *columns.roles, *layout.features}
    if columns.features is None and (implied := [name for name in keep if name not in named]):
        message = "%s is kept for the conditions, and so is no feature. --keep-feature gives both."
        log.warning(message, listing(implied))
    return Unbuilt(source, layout), replace(
        config, features=columns.features and [*layout.features]
    )


def _as_in(initial: InitialModel, columns: ColumnOptions) -> ColumnOptions:
    features = initial.content.features
    categorical = [*names_in(columns.categorical), *(f.name for f in features if f.is_category)]
    return replace(
        columns, features=columns.features or [f.name for f in features], categorical=categorical
    )


def validation_data(path: str, data: Entry, features: dict[str, FeatureKind], drop: bool) -> Entry:
    """A source gets the model's features, and the training data's label and the like."""
    if is_store(path):
        find_columns(store := BlockStore(path), features)
        return store
    kind = data.manifest.label.kind if isinstance(data, BlockStore) else data.layout.targets.kind
    texts = data.manifest.texts if isinstance(data, BlockStore) else data.layout.texts
    source = open_source(path)[0]
    roles = roles_of(data)
    if not source.rows:
        raise InputError(f"There are no rows in {source.description}.")
    names = data.manifest.column_names if isinstance(data, BlockStore) else data.source.columns
    refuse_longer_lists(list_lengths(features, names), source.columns, source.description)
    source.expect_text({roles.label: kind is LabelKind.TEXT})
    source.match(features, texts)
    group = roles.group if roles.group in source.columns else None
    roles = roles._replace(weight=source.optional_weight(roles.weight), group=group)
    return Unbuilt(source, Layout.of(source, features, TargetColumns.choose(source, roles, drop)))


def roles_of(entry: Entry) -> Roles:
    if isinstance(entry, BlockStore):
        return roles_in(entry)
    targets = entry.layout.targets
    return Roles(targets.label, targets.weight, targets.base_margin, targets.group)


def statistics_of(entry: Entry) -> DatasetStatistics:
    if isinstance(entry, BlockStore):
        return DatasetStatistics.of(entry)
    return DatasetStatistics.expected(entry.source, entry.layout)


def kinds_of(entry: Entry) -> dict[str, FeatureKind]:
    return entry.manifest.kinds if isinstance(entry, BlockStore) else entry.layout.features


def files_of(entry: Entry) -> list[Path]:
    return entry.own_paths if isinstance(entry, BlockStore) else entry.source.local_files
