"""A store with another label, weight or base margin, taken from the columns that it keeps."""

import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyarrow as pa

from .arrays import Array, wrap_numbers
from .errors import InputError, ParameterError, listing, suggestion
from .format.filter_columns import FilterValues, filter_fields, unpack_filter_column
from .format.grids import Arrays
from .format.manifest import LABEL_RESTS, TARGET_FIELDS, FeatureKind, LabelKind, Manifest
from .format.parts import PartReader, ReadMeter
from .format.several_labels import (
    as_one_name,
    is_labelled,
    label_names,
    shaped_labels,
    side_by_side,
)
from .sources.filter_values import to_filter_values
from .sources.targets import Roles, RowTargets, TargetAccumulator, TargetColumns, roles_of
from .store.block_store import BlockStore
from .store.fingerprints import fingerprint_of_view
from .store.formulas import Formula, column_behind, formula_for
from .store.selection import HasLabel, RowChooser, Selection
from .store.views import select, selection_of
from .text import CodedText, pack_text, unpack_text

_ROLE_NAMES = {"label": "label", "weight": "weight", "base_margin": "base margin"}
_TARGET_BYTES = 4  # float32


class RetargetedStore(BlockStore):
    """All the rows of `base`, with the targets that `chosen` names by their fields.

    A row may lack its label here, so only `with_roles` makes one, and leaves such rows out.
    """

    def __init__(self, base: BlockStore, chosen: dict[str, str]) -> None:
        vars(self).update(base.__getstate__())
        vars(self).pop("fingerprint", None)
        self.base = base
        self.chosen = chosen
        self._stored = base.manifest
        self._kinds = _exact_columns(base.manifest)
        own = roles_of(base.manifest)._asdict()
        computed = {field: name for field, name in chosen.items() if name != own[field]}
        # What each of those is made of: one name, or those of several labels.
        self._names = {
            field: label_names(name) if field == "label" else [name]
            for field, name in computed.items()
        }
        self._formulas = {
            name: self._formula(field, name)
            for field, names in self._names.items()
            for name in names
        }
        self._columns = {name: column_behind(name, self._kinds) for name in self._formulas}
        self.content_fingerprint = base.content_fingerprint
        hidden = [*self._names.get("label", ()), *self._names.get("weight", ())]
        self.target_columns = {self._columns[name] for name in hidden}
        # A label's caches have it in their settings. Those of bins and views depend on the weight.
        self.cache_variant = [f"weight {chosen['weight']}"] if "weight" in chosen else []

        label = base.manifest.label
        if "label" in computed:
            label = replace(label, name=chosen["label"], kind=self._label_kind(), classes=())
        others = {field: name for field, name in chosen.items() if field != "label"}
        self.manifest = replace(base.manifest, label=label, **others)  # type: ignore[arg-type]
        if "label" in computed and "base_margin" not in chosen:
            # The store's base margin is on the scale of its own label.
            self.manifest = replace(self.manifest, base_margin=None)

    def _qualified(self, content_fingerprint: str) -> str:
        return fingerprint_of_view(content_fingerprint, json.dumps(self.chosen, sort_keys=True))

    def targets(self, meter: ReadMeter, only: Iterable[str] = TARGET_FIELDS) -> PartReader:
        names = set(only)
        fields = [field for field in self._names if field in names]
        if not fields:
            return super().targets(meter, names)
        needed = names | {LABEL_RESTS, "label", "text", "text_lengths"}
        for column in self._stored.filter_columns.keys() & self._columns.values():
            needed.update(filter_fields(self._stored.filter_columns, column))

        def convert(block: int, group: int, arrays: Arrays) -> Arrays:
            changed: Arrays = {}
            for field in fields:
                changed |= self._field(field, arrays)
            return {name: array for name, array in (arrays | changed).items() if name in names}

        row_bytes = _TARGET_BYTES * sum(len(self._names[field]) for field in fields)
        more_bytes = np.array(self.block_rows)[:, None] * row_bytes
        decoded_bytes = super().targets(meter, names.difference(fields)).decoded_bytes + more_bytes
        return super().targets(meter, needed).converted(convert, decoded_bytes)

    def _formula(self, field: str, name: str) -> Formula | None:
        """Check that the store can give `name` for that field, and return any formula for it."""
        role = _ROLE_NAMES[field]

        def kind_of(column: str) -> FeatureKind:
            if column not in self._kinds:
                hint = suggestion(column, self._kinds) or f" It has {listing(self._kinds)}."
                raise InputError(
                    f"The {role} must come from a kept column, and {self.description} does not "
                    f"keep {column!r}.{hint} To keep it, build with --keep (keep= in Python)."
                )
            return self._kinds[column]

        formula = formula_for(name, self._kinds, kind_of)
        allowed = [FeatureKind.NUMBER, *([FeatureKind.CATEGORY] if field == "label" else [])]
        if formula is None and kind_of(name) not in allowed:
            raise InputError(f"The {role} {name!r} is a {kind_of(name)}, and must hold numbers.")
        return formula

    def _label_kind(self) -> LabelKind:
        kinds = {self._kind_of_label(name) for name in self._names["label"]}
        if LabelKind.TEXT in kinds and len(self._names["label"]) > 1:
            raise InputError(
                f"Several labels must be numbers, and {self.chosen['label']} has text."
            )
        return kinds.pop() if len(kinds) == 1 else LabelKind.FLOAT

    def _kind_of_label(self, name: str) -> LabelKind:
        formula = self._formulas[name]
        if formula is not None:
            return LabelKind.FLOAT if formula.condition is None else LabelKind.BOOLEAN
        if self._kinds[name] is FeatureKind.CATEGORY:
            return LabelKind.TEXT
        return self._stored.kept_classes.get(name, LabelKind.FLOAT)

    def _field(self, field: str, arrays: Arrays) -> Arrays:
        """Return the arrays that stand for one of the chosen targets in a block."""
        parts = [self._part(field, name, arrays) for name in self._names[field]]
        if len(parts) == 1:
            return parts[0]
        return {field: side_by_side([part[field] for part in parts]).ravel()}

    def _part(self, field: str, name: str, arrays: Arrays) -> Arrays:
        """Do as `_field`, for one of its names."""
        values = _exact_values(self._stored, self._columns[name], arrays)
        formula = self._formulas[name]
        if formula is not None:
            return {field: formula.evaluate(values)}
        if isinstance(values, CodedText):
            text, lengths = pack_text(values.dictionary)
            return {field: values.codes.astype(np.float32), "text": text, "text_lengths": lengths}
        with np.errstate(over="ignore"):
            return {field: values[:, 0].astype(np.float32)}


def can_give(store: BlockStore, name: str | None) -> bool:
    """Whether `with_roles` can find a target of that name in the store."""
    whole = store.whole
    if name is not None and name == whole.manifest.base_margin:
        return True
    columns = _exact_columns((whole.base if isinstance(whole, RetargetedStore) else whole).manifest)
    with suppress(ParameterError):  # A column's name may only look like a condition.
        names = [] if name is None else label_names(name)
        return bool(names) and all(column_behind(own, columns) in columns for own in names)
    return False


def with_roles(store: BlockStore, roles: Roles, drop_missing_labels: bool = False) -> BlockStore:
    """Return a store or a view with the targets that `roles` names in place of its own.

    Each is a kept column, the store's label, or a formula of those. They are checked as a build
    checks them, in the rows that the view's conditions choose.
    """
    own = roles_of(store.manifest)
    roles = roles._replace(label=as_one_name(roles.label))
    if any(not isinstance(name, str | None) for name in roles):
        raise InputError("With a store, a label, weight or base margin is a kept column's name.")
    if roles.group not in (None, own.group):
        raise InputError("A store's groups are chosen when it is built. Leave that option out.")
    chosen = {
        field: name
        for field in _ROLE_NAMES
        if (name := getattr(roles, field)) not in (None, getattr(own, field))
    }
    if not chosen:
        return store
    if roles.base_margin is not None:  # A new label keeps even the store's own only if it is named.
        chosen["base_margin"] = roles.base_margin
    base = store.whole
    if isinstance(base, RetargetedStore):
        chosen = base.chosen | chosen
        base = base.base
    whole = RetargetedStore(base, chosen)
    for name in label_names(whole.manifest.label.name):
        if name in (whole.manifest.weight, whole.manifest.base_margin):
            raise InputError(f"Column {name!r} cannot have two roles.")
    selection = selection_of(store)
    checks = _checked_targets(whole, selection, drop_missing_labels)
    label = checks.summary()
    checks.announce_dropped()
    if "label" in chosen:
        if label.kind is LabelKind.FLOAT and label.whole:
            label = replace(label, kind=LabelKind.INTEGER)
        whole.manifest = replace(whole.manifest, label=label)
    conditions = [*selection.conditions, *([HasLabel()] if checks.unlabelled else [])]
    return select(whole, Selection(tuple(conditions), selection.splits))


def _checked_targets(
    whole: BlockStore, selection: Selection, drop_missing_labels: bool
) -> TargetAccumulator:
    """Go through the targets of the rows that meet the conditions of `selection`."""
    manifest = whole.manifest
    kept_kind = manifest.kept_classes.get(manifest.label.name)
    columns = TargetColumns(
        label=manifest.label.name,
        kind=manifest.label.kind,
        weight=manifest.weight,
        base_margin=manifest.base_margin,
        group=None,
        filter_columns={},
        drop_missing_labels=drop_missing_labels,
        is_categorical=kept_kind in (LabelKind.INTEGER, LabelKind.FLOAT),
    )
    checks = TargetAccumulator(columns, whole.description)
    chooser = RowChooser(whole, selection)
    parts = whole.targets(ReadMeter())
    for block in whole.blocks:
        is_met = np.broadcast_to(chooser.meets_conditions(block), whole.block_rows[block])
        if is_met.any():
            checks.add(_labelled(manifest, parts.read((block, 0)), is_met), int(is_met.sum()))
    return checks


def _labelled(manifest: Manifest, arrays: Arrays, is_met: Array) -> RowTargets:
    """Return the targets of a block's rows that are in the mask `is_met`, and have a label."""
    labels = shaped_labels(arrays["label"], manifest.label.name)
    chosen = np.flatnonzero(is_met & is_labelled(labels))
    labels = labels[chosen]
    classes: pa.Array | None = None
    if manifest.label.kind is LabelKind.TEXT:
        dictionary = unpack_text(arrays["text"], arrays["text_lengths"])
        labels, classes = CodedText(arrays["label"], dictionary).taken(chosen)
    return RowTargets(
        labels=labels,
        classes=classes,
        weights=None if manifest.weight is None else arrays["weight"][chosen],
        base_margins=None if manifest.base_margin is None else arrays["base_margin"][chosen],
        groups=None,
        chosen=chosen,
    )


def _exact_columns(manifest: Manifest) -> dict[str, FeatureKind]:
    """Return the kinds of the columns that a target can come from."""
    is_text = manifest.label.kind is LabelKind.TEXT
    kind = FeatureKind.CATEGORY if is_text else FeatureKind.NUMBER
    return dict.fromkeys(label_names(manifest.label.name), kind) | manifest.filter_columns


def _exact_values(manifest: Manifest, name: str, arrays: Arrays) -> FilterValues:
    """Return one of the `_exact_columns` of a block, from its stored targets."""
    if name in manifest.filter_columns:
        return unpack_filter_column(manifest.filter_columns, name, arrays)
    names = label_names(manifest.label.name)
    labels = np.ascontiguousarray(arrays["label"][names.index(name) :: len(names)])
    if manifest.label.kind is LabelKind.TEXT:
        return CodedText(labels, unpack_text(arrays["text"], arrays["text_lengths"]))
    rests = arrays.get(LABEL_RESTS, np.empty(0))
    exact = labels + rests if rests.size else labels
    return to_filter_values([wrap_numbers(exact)], name, FeatureKind.NUMBER)
