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
    """None if there are no new rows."""
    manifest = store.manifest
    sources = store.manifest.sources
    if is_sparse(data):
        raise InputError("A sparse matrix cannot be appended. Stack the matrices, and overwrite.")
    if found := list_paths(data):
        _require_same_label(manifest, options.roles.label)
        files, sources = new_files(found, manifest.sources)
        if not files:
            return None
        data = found._replace(files=files)
    source, roles = options.open(data, resources)
    if source.rows == 0:
        return None
    # So far, the others could be anything.
    settled = {f.name: f.kind for f in manifest.features if f.missing < store.rows}
    texts = manifest.texts
    is_text = {name: name in texts for name in settled}
    is_text |= {
        name: kind is FeatureKind.CATEGORY for name, kind in manifest.filter_columns.items()
    }
    source.schema.expect_text(is_text | {roles.label: manifest.label.kind is LabelKind.TEXT})
    targets = _targets(manifest, source, roles, options)
    if found:
        _require_same_spelling(manifest, source, options)
        for name in (*manifest.kinds, *(names_in(options.exclude).keys() & manifest.ignored)):
            source.columns.setdefault(name, NO_VALUES)
    features = _features(manifest, settled, source, targets, options)
    source.schema.match(
        features, texts | {n for n in features.keys() - settled if _is_text(source, n)}
    )
    for name in settled:
        _require_same_sort(source, name, is_text[name])
    _require_distinct_keys(sources, source, settled.keys() - texts)
    layout = Layout.of(source, features, targets, manifest.takes_new_columns, earlier=store)
    ignored = list(dict.fromkeys([*manifest.ignored, *layout.ignored]))
    return source, replace(
        layout, texts=layout.texts | texts, ignored=ignored, earlier_sources=sources
    )


def _targets(
    manifest: Manifest, source: Source, roles: Roles, options: ColumnOptions
) -> TargetColumns:
    _require_same_label(manifest, label := roles.label)
    stored = Roles(label, manifest.weight, manifest.base_margin, manifest.group)
    for role, given, known in zip(Roles._fields, roles, stored, strict=True):
        if given not in (None, known):
            raise _refusal(f"it was built without the {role.replace('_', ' ')} {given!r}")
    if others := options.filter_columns.keys() - manifest.filter_columns:
        raise _refusal(f"it does not keep {listing(sorted(others))}")
    for name, known in manifest.filter_columns.items():
        if source.schema.usable(name, "kept column").natural_kind is not known:
            source.schema.forget_type_if_blank(name)
            if (found := source.columns[name].type) is not ColumnType.NULL:
                raise _misfit(f"The kept column {name!r} has become {found}")
    kind = manifest.label.kind
    source.schema.usable(label, "label")
    _require_same_sort(source, label, kind is LabelKind.TEXT)
    targets = TargetColumns.choose(source, stored, options.drop_missing_labels)
    is_same = targets.kind is kind or source.columns[label].type is ColumnType.NULL
    return replace(
        targets,
        kind=kind if is_same else LabelKind.FLOAT,
        filter_columns=manifest.filter_columns,
        is_categorical=bool(manifest.label.classes),
    )


def _features(
    manifest: Manifest,
    settled: dict[str, FeatureKind],
    source: Source,
    targets: TargetColumns,
    options: ColumnOptions,
) -> dict[str, FeatureKind]:
    """The store's, and then any that are new."""
    stored = manifest.kinds
    ignored = set(manifest.ignored)
    if options.features is None and not manifest.takes_new_columns:
        options = replace(options, features=list(stored))
    chosen = options.choose_features(source, targets)
    excluded = with_parts(source, options.exclude)
    is_named = options.features is not None
    if lost := [name for name in stored if name in excluded or (is_named and name not in chosen)]:
        raise _refusal(f"its features include {listing(lost)}")
    if unread := [name for name in chosen if name in ignored]:
        if is_named:
            raise _refusal(f"it was built without {listing(unread)}")
        log.info("The store was built without %s, and so leaves that out.", listing(unread))
    for name in with_parts(source, options.categorical):
        if settled.get(name, FeatureKind.CATEGORY) is not FeatureKind.CATEGORY:
            raise _refusal(f"{name!r} is not categorical there")
    new = {
        name: kind for name, kind in chosen.items() if name not in stored and name not in ignored
    }
    for name in new:
        column = source.columns[name]
        if column.element and f"{'.'.join(column.path)}.0" in stored:
            raise _misfit(f"The lists in {'.'.join(column.path)!r} are longer than the store's")
    if new:
        log.warning("New columns count as missing in the earlier rows: %s.", listing(new))
    for name in stored.keys() - settled:
        if name in source.columns and (problem := source.columns[name].problem):
            raise _misfit(f"The feature {name!r} had no values so far, and now {problem}")
        if source.schema.usable(name, "feature").type is not ColumnType.NULL:
            stored[name] = chosen.get(name) or kind_of(source, name, False)
    return stored | new


def _require_same_label(manifest: Manifest, label: object) -> None:
    if label != manifest.label.name:
        raise _refusal(f"its label is {manifest.label.name!r}, not {label!r}")


def _require_same_spelling(manifest: Manifest, source: Source, options: ColumnOptions) -> None:
    absent = {name.lower(): name for name in manifest.kinds if name not in source.columns}
    known = {*manifest.kinds, *manifest.ignored, *names_in(options.exclude)}
    for name in (name for name in source.columns if name not in known and name.lower() in absent):
        raise _misfit(f"The store's feature {absent[name.lower()]!r} is now spelled {name!r}")


def _require_distinct_keys(
    earlier: Sequence[SourceRecord], source: Source, numeric: set[str]
) -> None:
    old = [record.name for record in earlier]
    new = [file.identity for file in source.files]
    if keys := sorted((merged_keys(old + new) - merged_keys(old)) & numeric):
        raise _misfit(
            f"The partition key {listing(keys)} is a number in the store, and now has values, "
            "such as 1.1 and 1.10, that differ only as text"
        )


def _is_text(source: Source, name: str) -> bool:
    return name in source.columns and source.columns[name].type is ColumnType.TEXT


def _require_same_sort(source: Source, name: str, was_text: bool) -> None:
    if _is_text(source, name) != was_text:
        source.schema.forget_type_if_blank(name)
        if (found := source.columns[name].type) is not ColumnType.NULL:
            raise InputError(
                f"Column {name!r} is {'text' if was_text else 'not text'} in the store, "
                f"but is {found} in the new rows of {source.description}. Convert the column."
            )


def _misfit(fact: str) -> InputError:
    return InputError(f"{fact}, so the new rows cannot be appended. Build with --overwrite.")


def _refusal(reason: str) -> InputError:
    return InputError(
        f"Cannot append to the store with these options: {reason}. "
        "Repeat those of its first build, or build it again with --overwrite."
    )
