"""What a model knows of its label, and how other data's labels map onto that."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa

from ooc_storage import (
    BlockStore,
    LabelKind,
    Labels,
    LabelSummary,
    Roles,
    Targets,
    can_give,
    class_positions,
    label_names,
    roles_of,
    unseen_classes,
    with_roles,
)
from ooc_storage.arrays import wrap_numbers
from ooc_storage.errors import InputError
from ooc_storage.text import text_array

from ..metrics.definitions import Metric
from ..objectives.base import Objective
from ..objectives.registry import as_positions

log = logging.getLogger("ooc_boost")

_ARROW_TYPES = {
    LabelKind.BOOLEAN: pa.bool_(),
    LabelKind.INTEGER: pa.int64(),
    LabelKind.FLOAT: pa.float64(),
    LabelKind.TEXT: pa.string(),
}


@dataclass(frozen=True)
class LabelSpec:
    """A model's label, and the names of its weight, base margin and group columns."""

    name: str
    kind: LabelKind
    classes: tuple[str, ...]  # Of a text label, or of numbers that do not count from 0.
    weight: str | None = None
    base_margin: str | None = None
    group: str | None = None

    @classmethod
    def of(cls, label: LabelSummary, roles: Roles, objective: Objective) -> Self:
        """Describe the training `label`, as `with_classes` summarises it for `objective`."""
        kind = label.kind if objective.is_classifier else LabelKind.FLOAT
        if kind is LabelKind.BOOLEAN and objective.class_count > 2:
            kind = LabelKind.INTEGER
        return cls(
            name=label.name,
            kind=kind,
            classes=label.classes,
            weight=roles.weight,
            base_margin=roles.base_margin,
            group=roles.group,
        )

    @property
    def roles(self) -> Roles:
        """The names of the label and the other targets."""
        return Roles(self.name, self.weight, self.base_margin, self.group)

    @property
    def is_renumbered(self) -> bool:
        """Whether the classes are numbers, such as -1 and 1, that are not their own positions."""
        return bool(self.classes) and self.kind is not LabelKind.TEXT

    def class_values(self, objective: Objective) -> pa.Array:
        """Return a classifier's classes in order of position, as values of the label's type."""
        if self.classes:
            return text_array(self.classes).cast(_ARROW_TYPES[self.kind])
        return wrap_numbers(np.arange(objective.class_count)).cast(_ARROW_TYPES[self.kind])

    def check(
        self, labels: Labels, objective: Objective, metrics: Sequence[Metric]
    ) -> LabelSummary:
        """Raise `InputError` unless the objective and the metrics can score the model on `labels`.

        Returns their summary as the model sees them, with any classes replaced by their positions.
        """
        label = labels.summary
        self.check_kind(label.name, label.kind)
        if self.is_renumbered:
            class_positions(labels.find_values(), self.classes)  # Raises on an unseen class.
        elif self.classes:
            self._check_classes(label.classes)
        label = as_positions(label, self.classes) if self.classes else replace(label, classes=())
        objective.check_labels(label)
        for metric in metrics:
            metric.label_range.check(f"The metric {metric.name!r}", label)
        return label

    def require_base_margin(self, other: Roles, where: str) -> None:
        """Raise `InputError` if the model needs a base margin and the data at `where` has none."""
        if self.base_margin is not None and other.base_margin is None:
            raise InputError(
                f"The model starts from the base margin {self.base_margin!r}, and {where} has "
                "none. Name its column with --base-margin (base_margin= in Python)."
            )

    def check_name(self, store: BlockStore) -> None:
        """Warn if the store's label has another name than the model's.

        Raises `InputError` if the store also has a column with the name of the model's label,
        since it was then built with the wrong label.
        """
        name = store.manifest.label.name
        if name == self.name:
            return
        facts = f"The store {str(store.path)!r} has the label {name!r}"
        if sorted(label_names(name)) == sorted(label_names(self.name)):
            raise InputError(f"{facts}, but the model has those labels in the order {self.name}.")
        if self.name in store.manifest.column_names:
            raise InputError(
                f"{facts}, but the model learns its column {self.name!r}. Build it with that label."
            )
        log.warning("%s, which is taken for the model's %r.", facts, self.name)

    def check_kind(self, name: str, kind: LabelKind) -> None:
        """Raise `InputError` if one of this label and the model's is text and the other is not."""
        if (kind is LabelKind.TEXT) != (self.kind is LabelKind.TEXT):
            raise InputError(f"The label {name!r} is {kind} here, but {self.kind} in training.")

    def recode(self, targets: Targets, classes: Sequence[str]) -> Targets:
        """Return `targets` with its labels as positions among the model's classes.

        The labels come as numbers or, for a text label, as positions in the data's own `classes`.
        """
        if self.is_renumbered:
            return targets._replace(labels=class_positions(targets.labels, self.classes))
        if tuple(classes) == self.classes:
            return targets
        self._check_classes(classes)
        numbers = {name: number for number, name in enumerate(self.classes)}
        recoded = np.array([numbers[name] for name in classes], np.float32)
        return targets._replace(labels=recoded[targets.labels.astype(np.intp)])

    def _check_classes(self, classes: Sequence[str]) -> None:
        if unseen := sorted(set(classes) - set(self.classes)):
            raise unseen_classes(unseen, self.classes)


def roles_in(store: BlockStore) -> Roles:
    """Return the names of a store's label, weight, base margin and group columns."""
    return roles_of(store.manifest)


def with_targets(
    store: BlockStore, given: Roles, trained: Roles, drop_missing_labels: bool = False
) -> BlockStore:
    """Return the store with the `given` targets, and else with those of training that it keeps."""
    kept = {
        role: name
        for role, name in trained._replace(group=None)._asdict().items()
        if can_give(store, name)
    }
    named = {role: name for role, name in given._asdict().items() if name is not None}
    return with_roles(store, Roles(**kept | named), drop_missing_labels)


def require_groups(users: Sequence[Metric | Objective], roles: Roles, where: str) -> None:
    """Raise `InputError` if one of `users` needs query groups and the data at `where` has none."""
    if roles.group is not None:
        return
    for user in users:
        if user.by_group:
            raise InputError(
                f"{user.name} needs groups, and {where} has none. "
                "Name their column with --group (group= in Python)."
            )
