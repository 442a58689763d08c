"""What a model knows of its label, and how other data's labels map onto that."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa

from ooc_storage.arrays import wrap_numbers
from ooc_storage.errors import InputError, listing
from ooc_storage.format.manifest import LabelKind, LabelSummary
from ooc_storage.format.text import text_array
from ooc_storage.sources.targets import Roles
from ooc_storage.store import BlockStore, Targets

from ..learning.metrics import Metric
from ..learning.objective import Objective

log = logging.getLogger("ooc_boost")

_ARROW_TYPES = {
    LabelKind.BOOLEAN: pa.bool_(),
    LabelKind.INTEGER: pa.int64(),
    LabelKind.FLOAT: pa.float64(),
    LabelKind.TEXT: pa.string(),
}


@dataclass(frozen=True)
class LabelSpec:
    name: str
    kind: LabelKind
    classes: tuple[str, ...]  # Of a text label, or of numbers that do not count from 0.
    weight: str | None = None
    base_margin: str | None = None
    group: str | None = None

    @classmethod
    def of(cls, label: LabelSummary, roles: Roles, objective: Objective) -> Self:
        kind = label.kind if objective.is_classifier else LabelKind.FLOAT
        if kind is LabelKind.BOOLEAN and objective.outputs > 2:
            kind = LabelKind.INTEGER
        return cls(label.name, kind, label.classes, *roles[1:])

    @property
    def is_renumbered(self) -> bool:
        """Whether an estimator trained on the positions of numbers such as -1 and 1."""
        return bool(self.classes) and self.kind is not LabelKind.TEXT

    def class_values(self, objective: Objective) -> pa.Array:
        """A classifier's classes, spelled as in the label column."""
        if self.classes:
            return text_array(self.classes).cast(_ARROW_TYPES[self.kind])
        return wrap_numbers(np.arange(max(2, objective.outputs))).cast(_ARROW_TYPES[self.kind])

    def check(self, other: LabelSummary, objective: Objective, metrics: Sequence[Metric]) -> None:
        """Refuse labels that the model cannot be measured on."""
        self.check_kind(other.name, other.kind)
        self._check_classes(other.classes)
        objective.check_labels(replace(other, classes=self.classes))
        for metric in metrics:
            metric.label_range.check(f"The metric {metric.name!r}", other)

    def require_base_margin(self, other: Roles, where: str) -> None:
        if self.base_margin is not None and other.base_margin is None:
            raise InputError(
                f"The model starts from the base margin {self.base_margin!r}, and {where} has "
                "none. Name its column with --base-margin (base_margin= in Python)."
            )

    def announce_other_name(self, store: BlockStore) -> None:
        if (name := store.manifest.label.name) != self.name:
            message = "The store %r has the label %r, but the model learns %r."
            log.warning(message, str(store.path), name, self.name)

    def check_kind(self, name: str, kind: LabelKind) -> None:
        if self.is_renumbered:
            raise InputError(
                f"The model's classes, {listing(map(int, self.classes))}, do not count from 0. "
                "Only OOCBoostClassifier reads such labels: use its score or fit, with an array."
            )
        if (kind is LabelKind.TEXT) != (self.kind is LabelKind.TEXT):
            raise InputError(f"The label {name!r} is {kind} here, but {self.kind} in training.")

    def recode(self, targets: Targets, classes: Sequence[str]) -> Targets:
        """Turn codes into `classes` into the model's class numbers."""
        if tuple(classes) == self.classes:
            return targets
        self._check_classes(classes)
        numbers = {name: number for number, name in enumerate(self.classes)}
        recoded = np.array([numbers[name] for name in classes], np.float32)
        return targets._replace(labels=recoded[targets.labels.astype(np.intp)])

    def _check_classes(self, classes: Sequence[str]) -> None:
        if unseen := sorted(set(classes) - set(self.classes)):
            raise InputError(
                f"The label has classes that training did not see: {listing(unseen)}. "
                f"The model's classes are {listing(self.classes)}."
            )


def roles_in(store: BlockStore) -> Roles:
    manifest = store.manifest
    return Roles(manifest.label.name, manifest.weight, manifest.base_margin, manifest.group)


def repeats_roles(given: Roles, store: BlockStore) -> bool:
    """Whether each role is left out, or names the column that the store was built with."""
    pairs = zip(given, roles_in(store), strict=True)
    return all(role is None or (isinstance(role, str) and role == own) for role, own in pairs)


def require_groups(users: Sequence[Metric | Objective], roles: Roles, where: str) -> None:
    for user in users if roles.group is None else ():
        if user.by_group:
            raise InputError(
                f"{user.name} needs groups, and {where} has none. "
                "Name their column with --group (group= in Python)."
            )
