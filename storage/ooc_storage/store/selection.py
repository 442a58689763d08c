"""Which of a store's rows are chosen: by conditions on kept columns, and by a seeded draw."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import numpy as np

from ..arrays import BLOCK_ROWS, Array
from ..errors import InputError, listing, suggestion
from ..format.kept import field_of, kept_dictionary, kept_fields, unpack_kept
from ..format.parts import ReadMeter
from .block_store import BlockStore
from .conditions import Comparison, Condition, bind

Mask = Array | bool  # The same for all of a block's rows, if it is a bool.
_RANGE_FIELDS = ("range", "text", "text_lengths")


class Draw(NamedTuple):
    """Each row, or each group, has a seeded number from 0 to 1. These take a span of it."""

    seed: int
    start: float
    end: float


@dataclass(frozen=True)
class Split:
    """One side of a division into held-out rows and the rest."""

    by: tuple[Condition, ...] | Draw
    is_held_out: bool


@dataclass(frozen=True)
class HasWeight:
    """The condition that a row's weight is not 0."""


@dataclass(frozen=True)
class Selection:
    conditions: tuple[Condition | HasWeight, ...] = ()
    splits: tuple[Split, ...] = ()


def selection_key(selection: Selection) -> str:
    """The text that stands for a selection in a view's fingerprint, and in its caches' names.

    Checkpoints hold such fingerprints, so the text must never change, whatever the classes and
    their fields are called.
    """
    conditions = _tuple_key([_condition_key(condition) for condition in selection.conditions])
    splits = _tuple_key([_split_key(split) for split in selection.splits])
    return f"Selection(conditions={conditions}, splits={splits})"


def _condition_key(condition: Condition | HasWeight) -> str:
    if isinstance(condition, HasWeight):
        return "HasWeight()"
    column, sign, value = condition
    return f"Condition(column={column!r}, sign={sign!r}, value={value!r})"


def _split_key(split: Split) -> str:
    if isinstance(split.by, Draw):
        by = f"Draw(seed={split.by.seed!r}, start={split.by.start!r}, end={split.by.end!r})"
    else:
        by = _tuple_key([_condition_key(condition) for condition in split.by])
    return f"Split(by={by}, is_held_out={split.is_held_out!r})"


def _tuple_key(items: list[str]) -> str:
    if len(items) == 1:
        return f"({items[0]},)"
    return f"({', '.join(items)})"


def conditions_on(store: BlockStore, asked: Iterable[Comparison]) -> tuple[Condition, ...]:
    kept = store.manifest.kept
    asked = list(asked)
    for name in (comparison.column for comparison in asked if comparison.column not in kept):
        hint = suggestion(name, kept) or (f" It keeps {listing(kept)}." if kept else "")
        raise InputError(
            f"A condition needs a kept column, and {store.whole.description} does not keep "
            f"{name!r}.{hint} To keep it, build the store with --keep (keep= in Python)."
        )
    return bind(asked, kept)


class RowChooser:
    """Works a block's mask out anew each time, since a bit for every row might not fit."""

    def __init__(self, store: BlockStore, selection: Selection) -> None:
        self._store = store
        self._selection = selection
        self._kept = store.manifest.kept
        meter = ReadMeter()
        kept = self._kept
        splits = (split.by for split in selection.splits if not isinstance(split.by, Draw))
        conditions = chain(selection.conditions, *splits)
        names = {condition.column for condition in conditions if isinstance(condition, Condition)}
        self._columns = {name: store.targets(meter, kept_fields(kept, name)) for name in names}
        self._ranges = {
            name: store.targets(meter, [field_of(kept, name, field) for field in _RANGE_FIELDS])
            for name in names
        }
        self._groups = store.targets(meter, ["group"])
        self._weights = store.targets(meter, ["weight"])

    def meets_conditions(self, block: int) -> Mask:
        return self._all_hold(self._selection.conditions, block)

    def mask(self, block: int, met: Mask | None = None) -> Mask:
        mask = self.meets_conditions(block) if met is None else met
        for split in self._selection.splits if mask is not False else ():
            by = split.by
            is_held_out = (
                self._drawn(by, block) if isinstance(by, Draw) else self._all_hold(by, block)
            )
            mask = mask & (is_held_out == split.is_held_out)
        return mask

    def _all_hold(self, conditions: Sequence[Condition | HasWeight], block: int) -> Mask:
        verdicts = [self._by_range(condition, block) for condition in conditions]
        if False in verdicts:
            return False
        undecided = (c for c, verdict in zip(conditions, verdicts, strict=True) if verdict is None)
        masks = [self._by_value(condition, block) for condition in undecided]
        return np.logical_and.reduce(masks) if masks else True

    def _by_range(self, condition: Condition | HasWeight, block: int) -> bool | None:
        if isinstance(condition, HasWeight):
            return None
        name = condition.column
        arrays = self._ranges[name].read((block, 0))
        if isinstance(condition.value, str):
            return (
                None if condition.holds(kept_dictionary(self._kept, name, arrays)).any() else False
            )
        return condition.verdict(*arrays[field_of(self._kept, name, "range")].tolist())

    def _by_value(self, condition: Condition | HasWeight, block: int) -> Array:
        if isinstance(condition, HasWeight):
            return self._weights.read((block, 0))["weight"] != 0
        name = condition.column
        return condition.holds(unpack_kept(self._kept, name, self._columns[name].read((block, 0))))

    def _drawn(self, draw: Draw, block: int) -> Array:
        if self._store.manifest.group is None:
            keys = block * BLOCK_ROWS + np.arange(self._store.block_rows[block], dtype=np.uint64)
        else:
            keys = self._groups.read((block, 0))["group"]
        salt = _mixed(np.array([draw.seed % 2**64], np.uint64))
        numbers = (_mixed(keys ^ salt) >> np.uint64(11)) * 2.0**-53
        return (draw.start <= numbers) & (numbers < draw.end)


def _mixed(keys: Array) -> Array:
    """SplitMix64's output function."""
    keys = (keys + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        keys = (keys ^ keys >> np.uint64(shift)) * np.uint64(factor)
    return keys ^ keys >> np.uint64(31)
