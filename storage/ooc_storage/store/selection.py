"""Selecting a store's rows, by conditions on filter columns and by seeded random draws."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import NamedTuple

import numpy as np

from ..arrays import Array
from ..errors import InputError, listing, suggestion
from ..format.filter_columns import field_of, filter_dictionary, filter_fields, unpack_filter_column
from ..format.parts import ReadMeter
from ..format.several_labels import is_labelled, shaped_labels
from .block_store import BlockStore
from .conditions import Comparison, Condition, bind

# Which of a block's rows are selected: bools of shape (rows,), or one bool for all of them.
Mask = Array | bool
# The small arrays of a filter column, which may decide a whole block without its values.
_RANGE_FIELDS = ("range", "text", "text_lengths")


class Draw(NamedTuple):
    """Selects the rows whose seeded random number, between 0 and 1, is in [start, end).

    If the store has a group column, all the rows of a group get the same number.
    """

    seed: int
    start: float
    end: float


@dataclass(frozen=True)
class Deal:
    """Selects one fold of rows that are dealt out class by class, so that each has its share.

    The rows that meet the conditions `among` are shuffled within each block and class, and go to
    the folds in turn. By block, `first_folds` has the fold that each of its classes starts at, in
    rising order of the labels. Those follow from the other fields.
    """

    seed: int
    fold: int
    folds: int
    label: str
    among: tuple["AnyCondition", ...]
    first_folds: dict[int, Array] = field(compare=False)


@dataclass(frozen=True)
class Split:
    """One side of a split. `by` selects the held-out rows, and the other side is the rest."""

    by: tuple[Condition, ...] | Draw | Deal
    is_held_out: bool


@dataclass(frozen=True)
class HasWeight:
    """The condition that a row's weight is not 0."""


@dataclass(frozen=True)
class HasLabel:
    """The condition that a row has a label, which one from a kept column may not."""


AnyCondition = Condition | HasWeight | HasLabel


@dataclass(frozen=True)
class Selection:
    """The rows that meet all the `conditions`, and are on the given side of all the `splits`."""

    conditions: tuple[AnyCondition, ...] = ()
    splits: tuple[Split, ...] = ()


def selection_key(selection: Selection) -> str:
    """The text that stands for a selection in a view's fingerprint, and in its caches' names.

    Checkpoints hold such fingerprints, so the text must never change, whatever the classes and
    their fields are called.
    """
    conditions = _tuple_key([_condition_key(condition) for condition in selection.conditions])
    splits = _tuple_key([_split_key(split) for split in selection.splits])
    return f"Selection(conditions={conditions}, splits={splits})"


def _condition_key(condition: AnyCondition) -> str:
    if isinstance(condition, HasWeight):
        return "HasWeight()"
    if isinstance(condition, HasLabel):
        return "HasLabel()"
    column, sign, value = condition
    return f"Condition(column={column!r}, sign={sign!r}, value={value!r})"


def _split_key(split: Split) -> str:
    if isinstance(split.by, Draw):
        by = f"Draw(seed={split.by.seed!r}, start={split.by.start!r}, end={split.by.end!r})"
    elif isinstance(split.by, Deal):
        deal = split.by
        among = _tuple_key([_condition_key(condition) for condition in deal.among])
        by = f"Deal({deal.seed!r}, {deal.fold!r}, {deal.folds!r}, {deal.label!r}, {among})"
    else:
        by = _tuple_key([_condition_key(condition) for condition in split.by])
    return f"Split(by={by}, is_held_out={split.is_held_out!r})"


def _tuple_key(items: list[str]) -> str:
    if len(items) == 1:
        return f"({items[0]},)"
    return f"({', '.join(items)})"


def conditions_on(store: BlockStore, asked: Iterable[Comparison]) -> tuple[Condition, ...]:
    """Bind comparisons to the store's filter columns. Any other column raises `InputError`."""
    filter_columns = store.manifest.filter_columns
    asked = list(asked)
    for comparison in asked:
        name = comparison.column
        if name in filter_columns:
            continue
        hint = suggestion(name, filter_columns)
        if not hint and filter_columns:
            hint = f" It keeps {listing(filter_columns)}."
        raise InputError(
            f"A condition needs a kept column, and {store.whole.description} does not keep "
            f"{name!r}.{hint} To keep it, build the store with --keep (keep= in Python)."
        )
    return bind(asked, filter_columns)


class RowChooser:
    """Evaluates a `Selection` on a whole store, one block at a time.

    Masks are computed again on each call, since even a bit for every row might not fit in memory.
    """

    def __init__(self, store: BlockStore, selection: Selection) -> None:
        self._store = store
        self._selection = selection
        self._filter_columns = store.manifest.filter_columns
        meter = ReadMeter()
        filter_columns = self._filter_columns
        splits = (split.by for split in selection.splits if not isinstance(split.by, Draw | Deal))
        conditions = chain(selection.conditions, *splits)
        names = {condition.column for condition in conditions if isinstance(condition, Condition)}
        self._columns = {
            name: store.targets(meter, filter_fields(filter_columns, name)) for name in names
        }
        self._ranges = {
            name: store.targets(
                meter, [field_of(filter_columns, name, field) for field in _RANGE_FIELDS]
            )
            for name in names
        }
        self._groups = store.targets(meter, ["group"])
        self._weights = store.targets(meter, ["weight"])
        self._labels = store.targets(meter, ["label"])
        self._targets = store.targets(meter)

    def meets_conditions(self, block: int) -> Mask:
        """Which of the block's rows meet the conditions, whatever the splits say."""
        return self._all_hold(self._selection.conditions, block)

    def mask(self, block: int, met: Mask | None = None) -> Mask:
        """Which of the block's rows are selected. `met` is `meets_conditions(block)`, if known."""
        mask = self.meets_conditions(block) if met is None else met
        if not np.any(mask):
            return False
        for split in self._selection.splits:
            is_held_out: Mask
            if isinstance(split.by, Draw):
                is_held_out = self._drawn(split.by, block)
            elif isinstance(split.by, Deal):
                is_held_out = self._dealt(split.by, block)
            else:
                is_held_out = self._all_hold(split.by, block)
            mask = mask & (is_held_out == split.is_held_out)
        return mask

    def labels_among(self, conditions: Sequence[AnyCondition], block: int) -> tuple[Array, Array]:
        """Return the offsets of a block's rows that meet `conditions`, and those rows' labels."""
        is_met = np.broadcast_to(self._all_hold(conditions, block), self._store.block_rows[block])
        rows = np.flatnonzero(is_met)
        return rows, self._store.unpack_targets(self._targets.read((block, 0))).labels[rows]

    def _dealt(self, deal: Deal, block: int) -> Array:
        rows, labels = self.labels_among(deal.among, block)
        order = np.lexsort((self._random_numbers(deal.seed, block)[rows], labels))
        _, starts, counts = np.unique(labels[order], return_index=True, return_counts=True)
        turns = np.arange(len(rows)) + np.repeat(deal.first_folds[block] - starts, counts)
        is_dealt = np.zeros(self._store.block_rows[block], bool)
        is_dealt[rows[order]] = turns % deal.folds == deal.fold
        return is_dealt

    def _all_hold(self, conditions: Sequence[AnyCondition], block: int) -> Mask:
        verdicts = [self._by_range(condition, block) for condition in conditions]
        if False in verdicts:
            return False
        undecided = (c for c, verdict in zip(conditions, verdicts, strict=True) if verdict is None)
        masks = [self._by_value(condition, block) for condition in undecided]
        return np.logical_and.reduce(masks) if masks else True

    def _by_range(self, condition: AnyCondition, block: int) -> bool | None:
        """Decide a whole block from its range or dictionary. None if its values must be read."""
        if not isinstance(condition, Condition):
            return None
        name = condition.column
        arrays = self._ranges[name].read((block, 0))
        if isinstance(condition.value, str):
            dictionary = filter_dictionary(self._filter_columns, name, arrays)
            return None if condition.holds_for_text(dictionary).any() else False
        lowest, highest, nulls = arrays[field_of(self._filter_columns, name, "range")].tolist()
        return condition.verdict(lowest, highest, nulls)

    def _by_value(self, condition: AnyCondition, block: int) -> Array:
        if isinstance(condition, HasWeight):
            return self._weights.read((block, 0))["weight"] != 0
        if isinstance(condition, HasLabel):
            return is_labelled(self._labels_of(block))
        name = condition.column
        return condition.holds(
            unpack_filter_column(self._filter_columns, name, self._columns[name].read((block, 0)))
        )

    def _labels_of(self, block: int) -> Array:
        return shaped_labels(
            self._labels.read((block, 0))["label"], self._store.manifest.label.name
        )

    def _drawn(self, draw: Draw, block: int) -> Array:
        numbers = self._random_numbers(draw.seed, block)
        return (draw.start <= numbers) & (numbers < draw.end)

    def _random_numbers(self, seed: int, block: int) -> Array:
        if self._store.manifest.group is None:
            manifest = self._store.manifest
            first_row = manifest.block_ids[block] * manifest.block_size
            keys = first_row + np.arange(self._store.block_rows[block], dtype=np.uint64)
        else:
            keys = self._groups.read((block, 0))["group"]
        salt = _mixed(np.array([seed % 2**64], np.uint64))
        # The top 53 bits of the hash make a float64 in [0, 1).
        return (_mixed(keys ^ salt) >> np.uint64(11)) * 2.0**-53


def _mixed(keys: Array) -> Array:
    """Hash uint64 keys with SplitMix64's output function."""
    keys = (keys + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        keys = (keys ^ keys >> np.uint64(shift)) * np.uint64(factor)
    return keys ^ keys >> np.uint64(31)
