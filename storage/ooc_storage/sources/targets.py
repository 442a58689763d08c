"""Reading and checking the rows' targets: their labels, weights, base margins and groups."""

import logging
import threading
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ..arrays import Array
from ..errors import InputError
from ..format.classes import MAX_CLASSES, Labels, spelled, values_of, with_values_of
from ..format.manifest import FeatureKind, LabelKind, LabelSummary, Manifest
from ..format.several_labels import is_labelled, label_names, side_by_side
from ..store.formulas import Formula, formula_for, is_logarithm
from ..text import CodedText
from .base import Source
from .convert import NUMERIC_TYPES, ColumnType, to_coded_text
from .filter_values import NO_GROUP
from .rows import Rows

log = logging.getLogger("ooc_boost")

_HOW_TO_DROP = "pass --drop-missing-labels (drop_missing_labels=True in Python)"
_OPEN_BOUND = "If these are the bounds of survival times, write an open one as infinity. "


class Roles(NamedTuple):
    """The names of the target columns. Beside a matrix, they are the arrays themselves."""

    label: Any = None
    weight: Any = None
    base_margin: Any = None
    group: Any = None


NO_ROLES = Roles()


def roles_of(manifest: Manifest) -> Roles:
    """Return the names of a store's target columns."""
    return Roles(manifest.label.name, manifest.weight, manifest.base_margin, manifest.group)


class RowTargets(NamedTuple):
    """The targets of some of a batch's rows. A column that was not asked for is None."""

    labels: Array  # Numbers, or codes into `classes`. Several have the shape (rows, labels).
    classes: pa.Array | None
    weights: Array | None
    base_margins: Array | None
    groups: Array | None
    chosen: Array | None  # The indices of those rows in the batch, or None for all.


@dataclass(frozen=True)
class TargetColumns:
    """The columns of a source that hold the targets, and the filter columns."""

    label: str
    kind: LabelKind
    weight: str | None
    base_margin: str | None
    group: str | None
    filter_columns: dict[str, FeatureKind]
    drop_missing_labels: bool
    is_categorical: bool  # Whether the label's writer declared its values to be classes.
    formulas: dict[str, Formula] = field(default_factory=dict)  # By name, of those that are some.

    @classmethod
    def choose(
        cls, source: Source, roles: Roles, drop_missing_labels: bool, keep: Iterable[str] = ()
    ) -> "TargetColumns":
        """Check that `source` has usable columns for `roles` and `keep`, or raise `InputError`."""
        label = roles.label
        others = {"weight": roles.weight, "base margin": roles.base_margin, "group": roles.group}
        named = {role: name for role, name in others.items() if name is not None}
        formulas = {}
        types = {}
        labels = label_names(label)
        for role, name in [*(("label", name) for name in labels), *named.items()]:
            formula = None if role == "group" else formula_in(source, name, role)
            if formula is None:
                types[name] = source.schema.usable(name, role).type
            else:
                formulas[name] = formula
                types[name] = ColumnType.FLOAT if formula.condition is None else ColumnType.BOOLEAN
        kind = _label_kind({name: types[name] for name in labels})
        for role, name in named.items():
            if name in labels:
                raise InputError(f"Column {name!r} cannot be both the label and the {role}.")
            if types[name] not in NUMERIC_TYPES and role != "group":
                raise InputError(f"The {role} {name!r} must be a column of numbers.")
        filter_columns = {
            name: source.schema.usable(name, "kept column").natural_kind for name in keep
        }
        columns = cls(
            label=label,
            kind=kind,
            weight=roles.weight,
            base_margin=roles.base_margin,
            group=roles.group,
            filter_columns=filter_columns,
            drop_missing_labels=drop_missing_labels,
            is_categorical=label in source.columns and source.columns[label].is_categorical,
            formulas=formulas,
        )
        if not drop_missing_labels:
            others = {role: columns.column_of(name) for role, name in named.items()}
            for name in columns.label_columns:
                _require_in_every_file(source, name, others)
        return columns

    @property
    def names(self) -> list[str]:
        """The names of all these columns, each once."""
        names = [self.weight, self.base_margin, self.group, *self.filter_columns]
        others = (self.column_of(name) for name in names if name is not None)
        return list(dict.fromkeys([*self.label_columns, *others]))

    @property
    def label_columns(self) -> list[str]:
        """The source's columns that the labels are read or computed from."""
        return [self.column_of(name) for name in label_names(self.label)]

    def column_of(self, name: Any) -> Any:
        """Return the source's column that a target is read or computed from."""
        return self.formulas[name].column if name in self.formulas else name

    def labelled(self, rows: Rows) -> Array | None:
        """Return the indices of the rows that have a label, or None if all have one."""
        labels, _ = self._labels(rows)
        return _indices_unless_all(is_labelled(labels))

    def read(self, rows: Rows, wanted: Array | None = None) -> RowTargets:
        """Read the targets of the rows that have a label and are in the mask `wanted`, if given."""
        labels, classes = self._labels(rows)
        is_chosen = is_labelled(labels)
        if wanted is not None:
            is_chosen = is_chosen & wanted
        chosen = _indices_unless_all(is_chosen)
        weights = self._numbers(rows, self.weight)
        base_margins = self._numbers(rows, self.base_margin)
        groups = None if self.group is None else rows.ids(self.group)
        if chosen is not None:
            labels = labels[chosen]
            weights = _take(weights, chosen)
            base_margins = _take(base_margins, chosen)
            groups = _take(groups, chosen)
        if classes is not None and wanted is not None:
            # This drops the classes that only unwanted rows have.
            labels, classes = CodedText(labels, classes).taken(np.arange(len(labels)))
        return RowTargets(
            labels=labels,
            classes=classes,
            weights=weights,
            base_margins=base_margins,
            groups=groups,
            chosen=chosen,
        )

    def _labels(self, rows: Rows) -> tuple[Array, pa.Array | None]:
        """Return numeric labels and None, or a text label's codes and their classes."""
        if self.kind is LabelKind.TEXT:
            return to_coded_text(rows.column(self.label), self.label)
        columns = [rows.target(name, self.formulas.get(name)) for name in label_names(self.label)]
        return columns[0] if len(columns) == 1 else side_by_side(columns), None

    def _numbers(self, rows: Rows, name: str | None) -> Array | None:
        return None if name is None else rows.target(name, self.formulas.get(name))


def _label_kind(types: dict[str, ColumnType]) -> LabelKind:
    """Return the kind of the labels that have these types, or refuse them."""
    for name, label_type in types.items():
        if label_type is ColumnType.TIMESTAMP:
            raise InputError(f"The label {name!r} is a timestamp. Convert it to a number.")
        if label_type is ColumnType.TEXT and len(types) > 1:
            raise InputError(f"The label {name!r} is text, and several labels must be numbers.")
    common, *others = set(types.values())
    return LabelKind.FLOAT if others or common is ColumnType.NULL else LabelKind(common.value)


def formula_in(source: Source, name: str, role: str) -> Formula | None:
    """Return the formula that `name` stands for in `source`, if it is one and no column."""
    return formula_for(
        name, source.columns, lambda column: source.schema.usable(column, role).natural_kind
    )


def _require_in_every_file(source: Source, label: str, others: dict[str, str]) -> None:
    """Raise `InputError` if a file lacks the label, or one of the `others`, which are by role."""
    file = source.schema.lacking(label)
    if file:
        raise InputError(
            f"The label {label!r} is not in {file!r}. To leave its rows out, {_HOW_TO_DROP}."
        )
    for role, name in others.items():
        file = source.schema.lacking(name)
        if file:
            raise InputError(f"The {role} {name!r} is not in {file!r}.")


def _take(values: Array | None, indices: Array) -> Array | None:
    return None if values is None else values[indices]


def _indices_unless_all(mask: Array) -> Array | None:
    return None if mask.all() else np.flatnonzero(mask)


class TargetAccumulator:
    """Counts the bad targets in the data at `where`, and summarises the labels.

    Any thread may call `add`.
    """

    def __init__(self, columns: TargetColumns, where: str) -> None:
        self._columns = columns
        self._where = where
        self._lock = threading.Lock()
        self.rows = 0  # Those that have a label.
        self.unlabelled = 0
        self._bad_weights = 0
        self._positive_weights = 0
        self._bad_margins = 0
        self._ungrouped = 0
        self._minimum = np.inf
        self._maximum = -np.inf
        self._whole = True
        self._classes: set[str] = set()
        self._values = np.empty(0, np.float32)
        self._is_continued = False

    def continue_from(self, earlier: LabelSummary, repeated_rows: int) -> None:
        """Add the labels of the blocks that a refresh takes over from a store.

        It adds `repeated_rows` of the store's other rows again, and those are not counted.
        """
        self._minimum = min(self._minimum, earlier.minimum)
        self._maximum = max(self._maximum, earlier.maximum)
        self._whole &= earlier.whole
        if earlier.kind is LabelKind.TEXT:
            self._add_classes(earlier.classes)
        else:
            self._values = with_values_of(self._values, values_of(earlier.classes))
        self._is_continued = True
        self.rows -= repeated_rows

    def add(self, targets: RowTargets, input_rows: int) -> None:
        """Add the `targets` of a batch. The rest of its `input_rows` count as unlabelled."""
        labels = targets.labels
        weights = targets.weights
        with self._lock:
            self.rows += len(labels)
            self.unlabelled += input_rows - len(labels)
            self._minimum = min(self._minimum, float(labels.min(initial=np.inf)))
            self._maximum = max(self._maximum, float(labels.max(initial=-np.inf)))
            self._whole = self._whole and bool((labels == np.trunc(labels)).all())
            self._values = with_values_of(self._values, labels)
            if weights is not None:
                is_valid = np.isfinite(weights) & (weights >= 0)
                self._bad_weights += int((~is_valid).sum())
                self._positive_weights += int((weights > 0).sum())
            if targets.base_margins is not None:
                self._bad_margins += int((~np.isfinite(targets.base_margins)).sum())
            if targets.groups is not None:
                self._ungrouped += int((targets.groups == NO_GROUP).sum())
            if targets.classes is not None:
                self._add_classes(targets.classes[: MAX_CLASSES + 1].to_pylist())

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the lock, which cannot be pickled. The copy is only for `absorb`."""
        return {name: value for name, value in vars(self).items() if name != "_lock"}

    def absorb(self, other: "TargetAccumulator") -> None:
        """Add what another process has counted."""
        self.rows += other.rows
        self.unlabelled += other.unlabelled
        self._bad_weights += other._bad_weights
        self._positive_weights += other._positive_weights
        self._bad_margins += other._bad_margins
        self._ungrouped += other._ungrouped
        self._minimum = min(self._minimum, other._minimum)
        self._maximum = max(self._maximum, other._maximum)
        self._whole &= other._whole
        self._add_classes(other._classes)
        self._values = with_values_of(self._values, other._values)

    def _add_classes(self, classes: Iterable[str]) -> None:
        self._classes.update(classes)
        if len(self._classes) > MAX_CLASSES:
            raise InputError(
                f"The label {self._columns.label!r} is text with more than {MAX_CLASSES:,} "
                "classes, which is the limit. If it holds numbers, convert it."
            )

    @property
    def failed(self) -> bool:
        """Whether `summary` is already bound to raise, so that only counting is worth doing."""
        unlabelled = 0 if self._columns.drop_missing_labels else self.unlabelled
        return any((self._bad_weights, self._bad_margins, self._ungrouped, unlabelled))

    def summary(self) -> LabelSummary:
        """Return the summary of all the labels, or raise `InputError` if any target was bad."""
        label = self._columns.label
        weight = self._columns.weight
        total = self.rows + self.unlabelled
        if total == 0 and not self._is_continued:
            raise InputError(f"There are no rows in {self._where}.")
        if self.rows == 0 and not self._is_continued:
            raise InputError(f"The label {label!r} is null or not finite in all {total:,} rows.")
        if self.unlabelled and not self._columns.drop_missing_labels:
            open_bound = _OPEN_BOUND if len(label_names(label)) == 2 else ""
            raise InputError(
                f"The label {label!r} is null, or not finite as float32, "
                f"in {self.unlabelled:,} of {total:,} rows "
                f"of {self._where}. {open_bound}To leave those rows out, {_HOW_TO_DROP}."
            )
        if self._bad_weights:
            raise InputError(
                f"The weight {weight!r} is negative, null or not finite in {self._bad_weights:,} "
                f"of {total:,} rows of {self._where}. Weights must be zero or more."
            )
        if self._bad_margins:
            is_exposure = is_logarithm(self._columns.base_margin)
            raise InputError(
                f"The base margin {self._columns.base_margin!r} is null or not finite "
                f"in {self._bad_margins:,} of {total:,} rows of {self._where}."
                + (" An exposure must be above 0." if is_exposure else "")
            )
        if self._ungrouped:
            raise InputError(
                f"The group {self._columns.group!r} is null "
                f"in {self._ungrouped:,} of {total:,} rows of {self._where}."
            )
        if weight is not None and not self._positive_weights and not self._is_continued:
            raise InputError(f"The weight {weight!r} is zero in every row of {self._where}.")
        return self.summary_so_far()

    def summary_so_far(self) -> LabelSummary:
        """Return the summary of the labels so far, without any check."""
        with self._lock:
            classes = tuple(sorted(self._classes, key=str.encode))
            maximum = len(classes) - 1.0 if classes else self._maximum
            if self._columns.is_categorical and not classes and len(self._values) <= MAX_CLASSES:
                classes = spelled(self._values)
            return LabelSummary(
                name=self._columns.label,
                kind=self._columns.kind,
                minimum=self._minimum + 0.0,  # Adding 0 turns -0.0 into 0.0.
                maximum=maximum + 0.0,
                whole=self._whole,
                classes=classes,
            )

    def labels_so_far(self) -> Labels:
        """Return that summary with the labels' distinct values."""
        return Labels(self.summary_so_far(), lambda: self._values)

    @property
    def has_weightless_rows(self) -> bool:
        """Whether any row has the weight 0."""
        return self._columns.weight is not None and self._positive_weights < self.rows

    def announce_dropped(self) -> None:
        """Warn of any rows that were left out for having no label."""
        if self.unlabelled:
            log.warning(
                "Left out %s rows of %s that have no label.", f"{self.unlabelled:,}", self._where
            )
