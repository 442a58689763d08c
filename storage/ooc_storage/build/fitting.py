"""Fitting new rows to a store's columns, so that it ends up as one build of all would leave it."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from ..errors import InputError, listing
from ..format.manifest import FeatureKind, LabelKind, Manifest, SourceRecord
from ..format.several_labels import label_names
from ..sources.base import Source
from ..sources.changes import USE_SYNC
from ..sources.columns import NO_VALUES
from ..sources.convert import ColumnType
from ..sources.partitions import merged_keys
from ..sources.targets import Roles, TargetColumns, roles_of
from ..store.block_store import BlockStore
from ..store.formulas import column_behind
from .carryover import Carryover
from .choosing import ColumnOptions, kind_of, names_in, with_parts
from .layout import Layout

log = logging.getLogger("ooc_boost")


class OptionsError(InputError):
    """Options that differ from those that the store was built with."""

    def __init__(self, reason: str) -> None:
        super().__init__(
            f"Cannot refresh the store with these options: {reason}. "
            "Repeat those of its first build, or build it again with --overwrite."
        )


class MisfitError(InputError):
    """New rows that do not fit the store's columns. `fact` says how, as a sentence."""

    def __init__(self, fact: str) -> None:
        super().__init__(f"{fact}, so the new rows cannot be appended. {USE_SYNC}")
        self.fact = f"{fact}."


def require_same_options(manifest: Manifest, roles: Roles, options: ColumnOptions) -> None:
    """Refuse the options that contradict the store, as far as that shows without the source."""
    if roles.label != manifest.label.name:
        raise OptionsError(f"its label is {manifest.label.name!r}, not {roles.label!r}")
    for role, given, stored in zip(Roles._fields, roles, roles_of(manifest), strict=True):
        if given not in (None, stored):
            raise OptionsError(f"it was built without the {role.replace('_', ' ')} {given!r}")
    added = options.filter_columns.keys() - manifest.filter_columns
    if added:
        raise OptionsError(f"it does not keep {listing(sorted(added))}")
    dropped = [name for name in names_in(options.exclude) if name in manifest.kinds]
    if options.features is not None:
        # A struct or a list is named for all its parts.
        named = names_in(options.features) | names_in(options.keep_features)
        wholes = tuple(f"{name}." for name in named)
        dropped += [n for n in manifest.kinds if n not in named and not n.startswith(wholes)]
    if dropped:
        raise OptionsError(f"its features include {listing(dropped)}")


def options_of(manifest: Manifest, source: Source, given: ColumnOptions) -> ColumnOptions:
    """Return the `given` options, completed by those that the store shows for these columns."""
    present = {name for name, column in source.columns.items() if not column.is_group}
    features = given.features
    if features is None and not manifest.takes_new_columns:
        features = list(manifest.kinds)
    named = {*names_in(features), *names_in(given.categorical), *given.filter_columns}
    ignored = [name for name in manifest.ignored if name in present and name not in named]
    # A column that the store knows may have gone. Any other name is left in, to be refused.
    gone = set(manifest.column_names) - source.columns.keys()
    exclude = [*names_in(given.exclude), *ignored]
    categorical = [*names_in(given.categorical), *manifest.categorical]
    return replace(
        given,
        roles=roles_of(manifest),
        features=features,
        exclude=[name for name in exclude if name not in gone],
        categorical=[
            name
            for name in categorical
            if name in source.columns or name not in {*gone, *manifest.categorical}
        ],
        keep=[name for name in manifest.filter_columns if name not in manifest.kinds],
        keep_features=[name for name in manifest.filter_columns if name in manifest.kinds],
    )


def layout_without_new_rows(carryover: Carryover, source: Source) -> Layout:
    """Return the store's own layout, for a sync that only drops rows."""
    manifest = carryover.store.manifest
    targets = TargetColumns(
        label=manifest.label.name,
        kind=manifest.label.kind,
        weight=manifest.weight,
        base_margin=manifest.base_margin,
        group=manifest.group,
        filter_columns=manifest.filter_columns,
        drop_missing_labels=False,
        is_categorical=bool(manifest.label.classes),
    )
    for name in (*manifest.kinds, *targets.names):
        source.columns.setdefault(name, NO_VALUES)
    layout = Layout.of(source, manifest.kinds, targets, manifest.takes_new_columns, carryover)
    return replace(
        layout, texts=manifest.texts, ignored=manifest.ignored, categorical=manifest.categorical
    )


def fit_to_store(
    carryover: Carryover, source: Source, roles: Roles, options: ColumnOptions
) -> Layout:
    """Return the layout of the store with the rows of `source` after those that it keeps.

    Raises:
        OptionsError: The options contradict the store.
        InputError: The new rows do not fit its columns.
    """
    store = carryover.store
    manifest = store.manifest
    require_same_options(manifest, roles, options)
    settled = _settled_features(store)
    texts = manifest.texts
    is_text = {name: name in texts for name in settled}
    for name, kind in manifest.filter_columns.items():
        is_text[name] = kind is FeatureKind.CATEGORY
    source.schema.expect_text(is_text | {roles.label: manifest.label.kind is LabelKind.TEXT})
    if source.listing is not None and options.drop_missing_labels:
        label, *others = roles_of(manifest)
        # As in one build, the rows of files that lack these are left out.
        for name in filter(None, [*label_names(label), *others]):
            if column_behind(name, source.columns) not in source.columns:
                source.columns[name] = NO_VALUES
    for name, kind in settled.items():
        if kind is FeatureKind.LIST:
            source.schema.expect_list(name)
    targets = _choose_targets(manifest, source, options)
    if source.listing is not None:
        _require_same_spelling(manifest, source, options)
        _add_absent_columns(manifest, source, options)

    features = _choose_features(manifest, settled, source, targets, options)
    new_texts = {name for name in features.keys() - settled if _is_text(source, name)}
    source.schema.match(features, texts | new_texts)
    for name in settled:
        _require_text_as_before(source, name, was_text=is_text[name])
    _require_distinct_keys(carryover.sources, source, numeric=settled.keys() - texts)

    layout = Layout.of(source, features, targets, manifest.takes_new_columns, carryover)
    ignored = list(dict.fromkeys([*manifest.ignored, *layout.ignored]))
    categorical = list(dict.fromkeys([*manifest.categorical, *names_in(options.categorical)]))
    return replace(layout, texts=layout.texts | texts, ignored=ignored, categorical=categorical)


def _settled_features(store: BlockStore) -> dict[str, FeatureKind]:
    """Return the kinds of the features that have a value. The others may still become any kind."""
    return {
        feature.name: feature.kind
        for feature in store.manifest.features
        if feature.missing < store.rows
    }


def _add_absent_columns(manifest: Manifest, source: Source, options: ColumnOptions) -> None:
    """Give `source` a null column for each feature or excluded column that only old files have."""
    excluded_again = names_in(options.exclude).keys() & manifest.ignored
    for name in (*manifest.kinds, *excluded_again):
        source.columns.setdefault(name, NO_VALUES)


def _choose_targets(manifest: Manifest, source: Source, options: ColumnOptions) -> TargetColumns:
    """Return the store's target columns, after checking the new rows against them."""
    label = manifest.label.name
    _require_same_filter_columns(manifest, source)
    kind = manifest.label.kind
    columns = [column_behind(name, source.columns) for name in label_names(label)]
    types = {source.schema.usable(column, "label").type for column in columns}
    if columns == [label]:
        _require_text_as_before(source, label, was_text=kind is LabelKind.TEXT)
    targets = TargetColumns.choose(source, roles_of(manifest), options.drop_missing_labels)
    if targets.kind is not kind and types != {ColumnType.NULL}:
        kind = LabelKind.FLOAT  # It holds any mix of booleans, integers and floats.
    return replace(
        targets,
        kind=kind,
        filter_columns=manifest.filter_columns,
        is_categorical=bool(manifest.label.classes),
    )


def _choose_features(
    manifest: Manifest,
    settled: dict[str, FeatureKind],
    source: Source,
    targets: TargetColumns,
    options: ColumnOptions,
) -> dict[str, FeatureKind]:
    """Return the kinds of the features after the append: the store's, and then any new ones."""
    stored = manifest.kinds
    if options.features is None and not manifest.takes_new_columns:
        options = replace(options, features=list(stored))
    chosen = options.choose_features(source, targets)
    _require_same_features(manifest, source, options, chosen)
    for name in with_parts(source, options.categorical):
        if name in settled and settled[name] is not FeatureKind.CATEGORY:
            raise OptionsError(f"{name!r} is not categorical there")
    new = _new_features(manifest, source, chosen)
    # A feature that had no values takes its kind from the new rows.
    for name in stored.keys() - settled:
        problem = source.columns[name].problem if name in source.columns else None
        if problem:
            raise MisfitError(f"The feature {name!r} had no values so far, and now {problem}")
        if source.schema.usable(name, "feature").type is not ColumnType.NULL:
            stored[name] = chosen.get(name) or kind_of(source, name, as_category=False)
    return stored | new


def _new_features(
    manifest: Manifest, source: Source, chosen: dict[str, FeatureKind]
) -> dict[str, FeatureKind]:
    """Return those of the `chosen` features that the store has never seen, and warn of them."""
    stored = manifest.kinds
    seen = {*stored, *manifest.ignored}
    new = {name: kind for name, kind in chosen.items() if name not in seen}
    for name in new:
        column = source.columns[name]
        if not column.element:
            continue
        list_name = ".".join(column.path)
        if f"{list_name}.0" in stored:
            raise MisfitError(f"The lists in {list_name!r} are longer than the store's")
    if new:
        log.warning("New columns count as missing in the earlier rows: %s.", listing(new))
    return new


def _require_same_features(
    manifest: Manifest, source: Source, options: ColumnOptions, chosen: dict[str, FeatureKind]
) -> None:
    """Refuse options that drop one of the store's features, or name a column that it ignored."""
    excluded = with_parts(source, options.exclude)
    are_named = options.features is not None
    dropped = [
        name for name in manifest.kinds if name in excluded or (are_named and name not in chosen)
    ]
    if dropped:
        raise OptionsError(f"its features include {listing(dropped)}")
    ignored = set(manifest.ignored)
    left_out = [name for name in chosen if name in ignored]
    if not left_out:
        return
    if are_named:
        raise OptionsError(f"it was built without {listing(left_out)}")
    log.info("The store was built without %s, and so leaves that out.", listing(left_out))


def _require_same_filter_columns(manifest: Manifest, source: Source) -> None:
    """Refuse a filter column that has another kind in the new rows."""
    for name, kind in manifest.filter_columns.items():
        if source.schema.usable(name, "kept column").natural_kind is kind:
            continue
        source.schema.forget_type_if_blank(name)
        new_type = source.columns[name].type
        if new_type is not ColumnType.NULL:
            raise MisfitError(f"The kept column {name!r} has become {new_type}")


def _require_same_spelling(manifest: Manifest, source: Source, options: ColumnOptions) -> None:
    """Refuse a new column whose name differs only in case from a feature that the files lack."""
    absent = {name.lower(): name for name in manifest.kinds if name not in source.columns}
    known = {*manifest.kinds, *manifest.ignored, *names_in(options.exclude)}
    for name in source.columns:
        if name not in known and name.lower() in absent:
            raise MisfitError(
                f"The store's feature {absent[name.lower()]!r} is now spelled {name!r}"
            )


def _require_distinct_keys(
    earlier: Sequence[SourceRecord], source: Source, numeric: set[str]
) -> None:
    """Refuse new files if they make two values of a `numeric` partition key the same number."""
    old_files = [record.name for record in earlier]
    all_files = old_files + [file.identity for file in source.files]
    newly_merged = merged_keys(all_files) - merged_keys(old_files)
    keys = sorted(newly_merged & numeric)
    if keys:
        raise MisfitError(
            f"The partition key {listing(keys)} is a number in the store, and now has values, "
            "such as 1.1 and 1.10, that differ only as text"
        )


def _require_text_as_before(source: Source, name: str, was_text: bool) -> None:
    """Refuse a column that has become text or ceased to be, unless it has no values."""
    if _is_text(source, name) == was_text:
        return
    source.schema.forget_type_if_blank(name)
    new_type = source.columns[name].type
    if new_type is not ColumnType.NULL:
        raise InputError(
            f"Column {name!r} is {'text' if was_text else 'not text'} in the store, "
            f"but is {new_type} in the new rows of {source.description}. Convert the column."
        )


def _is_text(source: Source, name: str) -> bool:
    return name in source.columns and source.columns[name].type is ColumnType.TEXT
