"""Reading and checking what a row has beside its features: its label, weight and the like."""

import logging
import threading
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ..arrays import Array
from ..errors import InputError
from ..format.classes import MAX_CLASSES, Labels, spelled, values_of, with_values_of
from ..format.manifest import FeatureKind, LabelKind, LabelSummary
from ..format.text import decode_text, encode_text
from .base import Rows, Source
from .convert import NUMERIC_TYPES, ColumnType, natural_kind, to_numbers, to_text
from .exact import NO_GROUP

log = logging.getLogger("ooc_boost")

_HOW_TO_DROP = "pass --drop-missing-labels (drop_missing_labels=True in Python)"
_COUNTS = ("rows", "unlabelled", "_bad_weights", "_positive_weights", "_bad_margins", "_ungrouped")


class Roles(NamedTuple):
    """The names of columns or, beside a matrix, arrays."""

    label: Any = None
    weight: Any = None
    base_margin: Any = None
    group: Any = None


NO_ROLES = Roles()


class RowTargets(NamedTuple):
    labels: Array  # Numbers, or codes into `classes`.
    classes: pa.Array | None
    weights: Array | None
    base_margins: Array | None
    groups: Array | None
    chosen: Array | None  # The rows that these are of; None if all.


@dataclass(frozen=True)
class TargetColumns:
    label: str
    kind: LabelKind
    weight: str | None
    base_margin: str | None
    group: str | None
    kept: dict[str, FeatureKind]
    drop_missing_labels: bool
    is_categorical: bool  # Whether the label's writer declared its values to be classes.

    @classmethod
    def choose(
        cls, source: Source, roles: Roles, drop_missing_labels: bool, keep: Iterable[str] = ()
    ) -> "TargetColumns":
        label = roles.label
        named = {role: name for role, name in _others(roles) if name is not None}
        label_type = source.usable(label, "label").type
        if label_type is ColumnType.TIMESTAMP:
            raise InputError(f"The label {label!r} is a timestamp. Convert it to a number.")
        for role, name in named.items():
            if name == label:
                raise InputError(f"Column {label!r} cannot be both the label and the {role}.")
            if source.usable(name, role).type not in NUMERIC_TYPES and role != "group":
                raise InputError(f"The {role} {name!r} must be a column of numbers.")
        if not drop_missing_labels and (file := source.lacking(label)):
            raise InputError(
                f"The label {label!r} is not in {file!r}. To leave its rows out, {_HOW_TO_DROP}."
            )
        for role, name in named.items():
            if not drop_missing_labels and (file := source.lacking(name)):
                raise InputError(f"The {role} {name!r} is not in {file!r}.")
        kind = LabelKind.FLOAT if label_type is ColumnType.NULL else LabelKind(label_type.value)
        kept = {name: natural_kind(source.usable(name, "kept column").type) for name in keep}
        is_categorical = source.columns[label].is_categorical
        return cls(label, kind, *roles[1:], kept, drop_missing_labels, is_categorical)

    @property
    def names(self) -> list[str]:
        names = [self.label, self.weight, self.base_margin, self.group, *self.kept]
        return [name for name in dict.fromkeys(names) if name is not None]

    def labelled(self, rows: Rows) -> Array | None:
        """The rows that have a label; None if all have."""
        return _unless_all(np.isfinite(self._labels(rows)[0]))

    def read(self, rows: Rows, wanted: Array | None = None) -> RowTargets:
        """The targets of the rows that have a label, and that the mask marks."""
        labels, classes = self._labels(rows)
        chosen = _unless_all(np.isfinite(labels) & (True if wanted is None else wanted))
        weights, base_margins = (
            None if name is None else to_numbers(rows.column(name), clip=False)
            for name in (self.weight, self.base_margin)
        )
        others = [weights, base_margins, None if self.group is None else rows.ids(self.group)]
        if chosen is not None:
            labels = labels[chosen]
            others = [a if a is None else a[chosen] for a in others]
        if classes is not None and wanted is not None:
            labels, classes = encode_text(decode_text(labels, classes))
        return RowTargets(labels, classes, others[0], others[1], others[2], chosen)

    def _labels(self, rows: Rows) -> tuple[Array, pa.Array | None]:
        if self.kind is LabelKind.TEXT:
            return encode_text(to_text(rows.column(self.label), self.label))
        return to_numbers(rows.column(self.label), clip=False), None


def _others(roles: Roles) -> Iterable[tuple[str, Any]]:
    return zip(("weight", "base margin", "group"), roles[1:], strict=True)


def _unless_all(mask: Array) -> Array | None:
    return None if mask.all() else np.flatnonzero(mask)


class TargetAccumulator:
    """Counts what is wrong with the targets and summarises the rest. Any thread may add."""

    def __init__(self, columns: TargetColumns, where: str) -> None:
        self._columns = columns
        self._where = where
        self._lock = threading.Lock()
        self.rows = self.unlabelled = self._bad_weights = self._positive_weights = 0
        self._bad_margins = self._ungrouped = 0
        self._minimum = np.inf
        self._maximum = -np.inf
        self._whole = True
        self._classes: set[str] = set()
        self._values = np.empty(0, np.float32)
        self._is_continued = False

    def continue_from(self, earlier: LabelSummary, repeated_rows: int) -> None:
        """For an append, which will add the store's last `repeated_rows` again."""
        self._minimum = earlier.minimum
        self._maximum = earlier.maximum
        self._whole = earlier.whole
        if earlier.kind is LabelKind.TEXT:
            self._classes = set(earlier.classes)
        else:
            self._values = values_of(earlier.classes)
        self._is_continued = True
        self.rows = -repeated_rows

    def add(self, targets: RowTargets, input_rows: int) -> None:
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
                self._bad_weights += int((~(np.isfinite(weights) & (weights >= 0))).sum())
                self._positive_weights += int((weights > 0).sum())
            if targets.base_margins is not None:
                self._bad_margins += int((~np.isfinite(targets.base_margins)).sum())
            if targets.groups is not None:
                self._ungrouped += int((targets.groups == NO_GROUP).sum())
            if targets.classes is not None:
                self._add_classes(targets.classes[: MAX_CLASSES + 1].to_pylist())

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_lock"}

    def absorb(self, other: "TargetAccumulator") -> None:
        """Add what another process has counted."""
        for name in _COUNTS:
            setattr(self, name, getattr(self, name) + getattr(other, name))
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
        label = self._columns.label
        weight = self._columns.weight
        total = self.rows + self.unlabelled
        if total == 0:
            raise InputError(f"There are no rows in {self._where}.")
        if self.rows == 0 and not self._is_continued:
            raise InputError(f"The label {label!r} is null or not finite in all {total:,} rows.")
        if self.unlabelled and not self._columns.drop_missing_labels:
            raise InputError(
                f"The label {label!r} is null, or not finite as float32, "
                f"in {self.unlabelled:,} of {total:,} rows "
                f"of {self._where}. To leave those rows out, {_HOW_TO_DROP}."
            )
        if self._bad_weights:
            raise InputError(
                f"The weight {weight!r} is negative, null or not finite in {self._bad_weights:,} "
                f"of {total:,} rows of {self._where}. Weights must be zero or more."
            )
        for count, fault in (
            (self._bad_margins, f"base margin {self._columns.base_margin!r} is null or not finite"),
            (self._ungrouped, f"group {self._columns.group!r} is null"),
        ):
            if count:
                raise InputError(f"The {fault} in {count:,} of {total:,} rows of {self._where}.")
        if weight is not None and not self._positive_weights and not self._is_continued:
            raise InputError(f"The weight {weight!r} is zero in every row of {self._where}.")
        return self.summary_so_far()

    def summary_so_far(self) -> LabelSummary:
        with self._lock:
            classes = tuple(sorted(self._classes, key=str.encode))
            maximum = len(classes) - 1.0 if classes else self._maximum
            span = self._minimum + 0.0, maximum + 0.0
            if self._columns.is_categorical and not classes and len(self._values) <= MAX_CLASSES:
                classes = spelled(self._values)
            return LabelSummary(
                self._columns.label, self._columns.kind, *span, self._whole, classes
            )

    def labels_so_far(self) -> Labels:
        return Labels(self.summary_so_far(), lambda: self._values)

    @property
    def has_weightless_rows(self) -> bool:
        return self._columns.weight is not None and self._positive_weights < self.rows

    def announce_dropped(self) -> None:
        if self.unlabelled:
            log.warning(
                "Left out %s rows of %s that have no label.", f"{self.unlabelled:,}", self._where
            )
