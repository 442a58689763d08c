"""Reading and checking the label and weight of each row."""

import logging
import threading
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ..arrays import Array
from ..errors import InputError
from ..format.manifest import LabelKind, LabelSummary
from ..format.text import encode_text
from .base import Rows, Source
from .convert import NUMERIC_TYPES, ColumnType, to_numbers, to_text

log = logging.getLogger("ooc_boost")

MAX_CLASSES = 1024
_HOW_TO_DROP = "pass --drop-missing-labels (drop_missing_labels=True in Python)"


class RowTargets(NamedTuple):
    labels: Array  # Numbers, or codes into `classes`.
    classes: pa.Array | None
    weights: Array | None
    kept: Array | None  # The rows that have a label; None if all have.


@dataclass(frozen=True)
class TargetColumns:
    label: str
    kind: LabelKind
    weight: str | None
    drop_missing_labels: bool

    @classmethod
    def choose(
        cls, source: Source, label: str, weight: str | None, drop_missing_labels: bool
    ) -> "TargetColumns":
        label_type = source.usable(label, "label").type
        if label_type is ColumnType.TIMESTAMP:
            raise InputError(f"The label {label!r} is a timestamp. Convert it to a number.")
        if weight == label:
            raise InputError(f"Column {label!r} cannot be both the label and the weight.")
        if weight is not None and source.usable(weight, "weight").type not in NUMERIC_TYPES:
            raise InputError(f"The weight {weight!r} must be a column of numbers.")
        if not drop_missing_labels and (file := source.lacking(label)):
            raise InputError(
                f"The label {label!r} is not in {file!r}. To leave its rows out, {_HOW_TO_DROP}."
            )
        if weight is not None and not drop_missing_labels and (file := source.lacking(weight)):
            raise InputError(f"The weight {weight!r} is not in {file!r}.")
        kind = LabelKind.FLOAT if label_type is ColumnType.NULL else LabelKind(label_type.value)
        return cls(label, kind, weight, drop_missing_labels)

    @property
    def names(self) -> list[str]:
        return [self.label] if self.weight is None else [self.label, self.weight]

    def read(self, rows: Rows, with_weights: bool = True) -> RowTargets:
        """The targets of the rows that have a label."""
        classes = weights = kept = None
        if self.kind is LabelKind.TEXT:
            labels, classes = encode_text(to_text(rows.column(self.label), self.label))
        else:
            labels = to_numbers(rows.column(self.label), clip=False)
        if self.weight is not None and with_weights:
            weights = to_numbers(rows.column(self.weight), clip=False)
        if not np.isfinite(labels).all():
            kept = np.flatnonzero(np.isfinite(labels))
            labels, weights = labels[kept], None if weights is None else weights[kept]
        return RowTargets(labels, classes, weights, kept)


class TargetTally:
    """Counts what is wrong with the targets and summarises the rest. Any thread may add."""

    def __init__(self, columns: TargetColumns, source: Source) -> None:
        self._columns = columns
        self._where = source.description
        self._lock = threading.Lock()
        self.rows = self.unlabelled = self._bad_weights = self._positive_weights = 0
        self._minimum, self._maximum, self._whole = np.inf, -np.inf, True
        self._classes: set[str] = set()
        self._is_continued = False

    def continue_from(self, earlier: LabelSummary, repeated_rows: int) -> None:
        """For an append, which will add the store's last `repeated_rows` again."""
        self._minimum, self._maximum, self._whole = earlier.minimum, earlier.maximum, earlier.whole
        self._classes, self._is_continued = set(earlier.classes), True
        self.rows = -repeated_rows

    def add(self, targets: RowTargets, input_rows: int) -> None:
        labels, weights = targets.labels, targets.weights
        with self._lock:
            self.rows += len(labels)
            self.unlabelled += input_rows - len(labels)
            self._minimum = min(self._minimum, float(labels.min(initial=np.inf)))
            self._maximum = max(self._maximum, float(labels.max(initial=-np.inf)))
            self._whole = self._whole and bool((labels == np.trunc(labels)).all())
            if weights is not None:
                self._bad_weights += int((~(np.isfinite(weights) & (weights >= 0))).sum())
                self._positive_weights += int((weights > 0).sum())
            if targets.classes is not None:
                self._classes.update(targets.classes[: MAX_CLASSES + 1].to_pylist())
            if len(self._classes) > MAX_CLASSES:
                raise InputError(
                    f"The label {self._columns.label!r} is text with more than {MAX_CLASSES:,} "
                    "classes, which is the limit. If it holds numbers, convert it."
                )

    @property
    def failed(self) -> bool:
        """Whether `summary` is already bound to raise, so that only counting is worth doing."""
        return bool(
            self._bad_weights or (self.unlabelled and not self._columns.drop_missing_labels)
        )

    def summary(self) -> LabelSummary:
        label, weight = self._columns.label, self._columns.weight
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
        if weight is not None and not self._positive_weights and not self._is_continued:
            raise InputError(f"The weight {weight!r} is zero in every row of {self._where}.")
        return self.summary_so_far()

    def summary_so_far(self) -> LabelSummary:
        with self._lock:
            classes = tuple(sorted(self._classes, key=str.encode))
            maximum = len(classes) - 1.0 if classes else self._maximum
            span = self._minimum + 0.0, maximum + 0.0
            return LabelSummary(
                self._columns.label, self._columns.kind, *span, self._whole, classes
            )

    def announce_dropped(self) -> None:
        if self.unlabelled:
            log.warning(
                "Left out %s rows of %s that have no label.", f"{self.unlabelled:,}", self._where
            )
