"""Planning an append, so that the store ends up as one build of all the rows would leave it."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ..errors import InputError, listing
from ..format.manifest import FeatureKind, LabelKind, Manifest, SourceRecord
from ..runtime.resources import Resources
from ..sources.base import Source
from ..sources.columns import NO_VALUES
from ..sources.convert import ColumnType
from ..sources.opening import is_sparse, list_paths
from ..sources.partitions import merged_keys
from ..sources.records import new_files
from ..sources.targets import Roles, TargetColumns
from ..store.block_store import BlockStore
from .choosing import ColumnOptions, kind_of, names_in, with_parts
from .layout import Layout

log = logging.getLogger("ooc_boost")


def plan_append(
    store: BlockStore, data: Any, options: ColumnOptions, resources: Resources
) -> tuple[Source, Layout] | None:
    """Open the rows of `data` that are new to `store`, and check that they fit it.

    Returns them with the layout of the store after the append, or None if there are no new rows.
    """
    manifest = store.manifest
    if is_sparse(data):
        raise InputError("A sparse matrix cannot be appended. Stack the matrices, and overwrite.")
    earlier_sources = manifest.sources
    found_files = list_paths(data)
    if found_files is not None:
        _require_same_label(manifest, options.roles.label)
        files, earlier_sources = new_files(found_files, manifest.sources)
        if not files:
            return None
        data = found_files._replace(files=files)
    source, roles = options.open(data, resources)
    if source.rows == 0:
        return None

    settled = _settled_features(store)
    texts = manifest.texts
    is_text = {name: name in texts for name in settled}
    for name, kind in manifest.filter_columns.items():
        is_text[name] = kind is FeatureKind.CATEGORY
    source.schema.expect_text(is_text | {roles.label: manifest.label.kind is LabelKind.TEXT})
    targets = _choose_targets(manifest, source, roles, options)
    if found_files is not None:
        _require_same_spelling(manifest, source, options)
        _add_absent_columns(manifest, source, options)

    features = _choose_features(manifest, settled, source, targets, options)
    new_texts = {name for name in features.keys() - settled if _is_text(source, name)}
    source.schema.match(features, texts | new_texts)
    for name in settled:
        _require_text_as_before(source, name, was_text=is_text[name])
    _require_distinct_keys(earlier_sources, source, numeric=settled.keys() - texts)

    layout = Layout.of(source, features, targets, manifest.takes_new_columns, earlier=store)
    ignored = list(dict.fromkeys([*manifest.ignored, *layout.ignored]))
    layout = replace(
        layout, texts=layout.texts | texts, ignored=ignored, earlier_sources=earlier_sources
    )
    return source, layout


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


def _choose_targets(
    manifest: Manifest, source: Source, roles: Roles, options: ColumnOptions
) -> TargetColumns:
    """Return the store's target columns, after checking the options and new rows against them."""
    label = roles.label
    _require_same_label(manifest, label)
    stored_roles = Roles(
        label=label, weight=manifest.weight, base_margin=manifest.base_margin, group=manifest.group
    )
    for role, given, stored in zip(Roles._fields, roles, stored_roles, strict=True):
        if given not in (None, stored):
            raise _refusal(f"it was built without the {role.replace('_', ' ')} {given!r}")
    _require_same_filter_columns(manifest, source, options)
    kind = manifest.label.kind
    source.schema.usable(label, "label")
    _require_text_as_before(source, label, was_text=kind is LabelKind.TEXT)
    targets = TargetColumns.choose(source, stored_roles, options.drop_missing_labels)
    if targets.kind is not kind and source.columns[label].type is not ColumnType.NULL:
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
            raise _refusal(f"{name!r} is not categorical there")
    new = _new_features(manifest, source, chosen)
    # A feature that had no values takes its kind from the new rows.
    for name in stored.keys() - settled:
        problem = source.columns[name].problem if name in source.columns else None
        if problem:
            raise _misfit(f"The feature {name!r} had no values so far, and now {problem}")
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
            raise _misfit(f"The lists in {list_name!r} are longer than the store's")
    if new:
        log.warning("New columns count as missing in the earlier rows: %s.", listing(new))
    return new


def _require_same_label(manifest: Manifest, label: object) -> None:
    if label != manifest.label.name:
        raise _refusal(f"its label is {manifest.label.name!r}, not {label!r}")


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
        raise _refusal(f"its features include {listing(dropped)}")
    ignored = set(manifest.ignored)
    left_out = [name for name in chosen if name in ignored]
    if not left_out:
        return
    if are_named:
        raise _refusal(f"it was built without {listing(left_out)}")
    log.info("The store was built without %s, and so leaves that out.", listing(left_out))


def _require_same_filter_columns(
    manifest: Manifest, source: Source, options: ColumnOptions
) -> None:
    """Refuse a filter column that the store lacks, or that has another kind in the new rows."""
    added = options.filter_columns.keys() - manifest.filter_columns
    if added:
        raise _refusal(f"it does not keep {listing(sorted(added))}")
    for name, kind in manifest.filter_columns.items():
        if source.schema.usable(name, "kept column").natural_kind is kind:
            continue
        source.schema.forget_type_if_blank(name)
        new_type = source.columns[name].type
        if new_type is not ColumnType.NULL:
            raise _misfit(f"The kept column {name!r} has become {new_type}")


def _require_same_spelling(manifest: Manifest, source: Source, options: ColumnOptions) -> None:
    """Refuse a new column whose name differs only in case from a feature that the files lack."""
    absent = {name.lower(): name for name in manifest.kinds if name not in source.columns}
    known = {*manifest.kinds, *manifest.ignored, *names_in(options.exclude)}
    for name in source.columns:
        if name not in known and name.lower() in absent:
            raise _misfit(f"The store's feature {absent[name.lower()]!r} is now spelled {name!r}")


def _require_distinct_keys(
    earlier: Sequence[SourceRecord], source: Source, numeric: set[str]
) -> None:
    """Refuse new files if they make two values of a `numeric` partition key the same number."""
    old_files = [record.name for record in earlier]
    all_files = old_files + [file.identity for file in source.files]
    newly_merged = merged_keys(all_files) - merged_keys(old_files)
    keys = sorted(newly_merged & numeric)
    if keys:
        raise _misfit(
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


def _misfit(fact: str) -> InputError:
    """The error for new rows that do not fit the store."""
    return InputError(f"{fact}, so the new rows cannot be appended. Build with --overwrite.")


def _refusal(reason: str) -> InputError:
    """The error for options that differ from those that the store was built with."""
    return InputError(
        f"Cannot append to the store with these options: {reason}. "
        "Repeat those of its first build, or build it again with --overwrite."
    )
