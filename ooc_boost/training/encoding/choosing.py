"""Which of a new model's columns get encoders, and a fitter for each."""

import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from ooc_storage import BlockStore, FeatureKind, ReadMeter, Rows
from ooc_storage.arrays import Array, wrap_numbers
from ooc_storage.errors import listing
from ooc_storage.text import text_array

from ...encoders.base import Encoder
from ...encoders.items import Items
from ...encoders.offsets import Offset
from ...encoders.rates import Rates
from ...encoders.times import Calendar, exact_seconds
from ...objectives.base import Objective
from ...objectives.regression import Poisson, Tweedie
from ...params import DEFAULT_MAX_CATEGORIES, Params
from .fitter import Fitted, Fitter
from .frequent import most_frequent
from .passes import TrainingPasses
from .rates import RateFitter
from .residuals import MOST_RATED_CLASSES, Residuals, rates_for
from .times import CalendarFitter, TimeColumn

log = logging.getLogger("ooc_boost")

# Up to this many categories are always split natively. Labels of classes or counts are mostly
# chance, which native splits soon fit. A number often depends more on other columns, which then
# drown a category's rate.
_NATIVE_FOR_EVENTS = 128
_NATIVE_FOR_NUMBERS = 1024
# More are split natively if each has so many informative rows on average.
_ROWS_FOR_NATIVE = 1000
LIST_ITEMS = 31
_COUNTED_ITEMS = 4096  # A summary of this many is sure to find the items that are worth a flag.
# An offset must tell at least this share more of a sample's values apart.
_LEAST_OFFSET_GAIN = 1.01


@dataclass(frozen=True)
class Task:
    """What a model's encoders depend on, beside the training rows.

    Attributes:
        kinds: The model's columns, in its order.
        settled: The encoder, or None, of each column that an earlier model has.
        may_refit: Whether an earlier model's rates and spans of time may follow these rows.
        monotone: The columns that have a monotone constraint.
    """

    kinds: Mapping[str, FeatureKind]
    settled: Mapping[str, Encoder | None]
    may_refit: bool
    monotone: Collection[str]
    params: Params
    objective: Objective

    def open_columns(self, kind: FeatureKind) -> list[str]:
        """Return the columns of that kind whose encoding is yet to be chosen."""
        return [
            name for name, own in self.kinds.items() if own is kind and name not in self.settled
        ]

    @property
    def ratable(self) -> list[str]:
        """The open columns of categories that the parameters allow rates for."""
        names = self.open_columns(FeatureKind.CATEGORY)
        return [name for name in names if self.params.encoding_of(name) != "native"]

    @property
    def times(self) -> list[str]:
        """The open columns of timestamps, unless the parameters leave those as they are."""
        is_native = self.params.time_encoding == "native"
        return [] if is_native else self.open_columns(FeatureKind.TIMESTAMP)

    @property
    def always_rated(self) -> list[str]:
        """The open columns that get rates however few their categories are."""
        return [name for name in self.ratable if self.params.encoding_of(name) == "rates"]

    def candidates(self, store: BlockStore) -> list[str]:
        """Return the columns that may get an encoder, as far as the store's index shows."""
        return [
            *(name for name, encoder in self.settled.items() if encoder is not None),
            *self.times,
            *self.always_rated,
            *self.open_columns(FeatureKind.LIST),
            *_in_groups_with(store, "rest_layout", self.open_columns(FeatureKind.NUMBER)),
            *_in_groups_with(store, "text_counts", self.ratable, _NATIVE_FOR_EVENTS),
        ]


def _in_groups_with(store: BlockStore, field: str, names: list[str], least: int = 0) -> list[str]:
    """Return the columns whose column groups have over `least` items of that array in all."""
    if not names:
        return []
    items = store.whole.tiles(ReadMeter(), [field]).item_counts(field).sum(axis=0)
    return [name for name in names if items[store.feature_places[name].group] > least]


class FitterChoice:
    """Makes the passes that come before any labels are summed by column."""

    def __init__(self, task: Task, passes: TrainingPasses) -> None:
        self._task = task
        self._passes = passes
        self._candidates = set(task.candidates(passes.store))
        self._earlier_rates = {
            name: encoder for name, encoder in task.settled.items() if isinstance(encoder, Rates)
        }

    @cached_property
    def residuals(self) -> Residuals:
        """How the labels are summed. An earlier model's rates settle which classes have some."""
        classes = next((rates.classes for rates in self._earlier_rates.values()), None)
        return Residuals.of(self._passes, self._task.objective, classes)

    def choose(self) -> tuple[list[Fitted], list[Fitter]]:
        """Return the encoders that are known by now, and fitters for those that need the labels.

        A fitter's result replaces a known encoder of the same column.
        """
        task = self._task
        lists = task.open_columns(FeatureKind.LIST)
        new = self._with_many_categories()
        rated = [*self._rates_to_refit(), *new]
        limits = dict.fromkeys(lists, _COUNTED_ITEMS)
        if rated:
            rates_each = len(self.residuals.priors) * (len(self._earlier_rates) + len(new))
            limits |= dict.fromkeys(rated, max(1, task.params.max_rates // rates_each))
        frequent = most_frequent(self._passes, limits)

        known = [Fitted(name, own) for name, own in task.settled.items() if own is not None]
        known += self._offsets()
        known += [Fitted(n, Items(tuple(frequent[n][:LIST_ITEMS].to_pylist()))) for n in lists]
        rows = self._passes.store.rows
        fitters = [RateFitter(name, frequent.pop(name), self.residuals, rows) for name in rated]
        return known, [*fitters, *self._for_times()]

    def _for_times(self) -> list[Fitter]:
        task = self._task
        earlier = {
            name: encoder
            for name, encoder in task.settled.items()
            if isinstance(encoder, Calendar) and encoder.span is not None and task.may_refit
        }
        names = [*earlier, *task.times]
        if not names:
            return []

        def read(rows: Rows) -> Array:
            return np.array([exact_seconds(rows, name) for name in names])

        zones = self._passes.store.manifest.zones
        fitters: list[Fitter] = []
        for name, sample in zip(names, np.hstack(self._passes.over_sample(read)), strict=True):
            column = TimeColumn(
                name=name,
                zone=earlier[name].zone if name in earlier else zones.get(name),
                sample=sample,
                keeps_order=name in task.monotone or task.params.time_encoding == "latest",
                earlier=earlier.get(name),
            )
            fitters.append(CalendarFitter(column, self.residuals))
        return fitters

    def _offsets(self) -> list[Fitted]:
        passes = self._passes
        inexact = passes.store.features_with_rests(passes.meter)
        inexact = passes.communicator.allreduce(inexact, set.union)
        names = [name for name in self._task.open_columns(FeatureKind.NUMBER) if name in inexact]
        if not names:
            return []

        def read(rows: Rows) -> Array:
            pairs = np.zeros((len(names), 2, rows.count))
            for name, (numbers, rests) in zip(names, pairs, strict=True):
                numbers[:] = rounded = rows.numbers(name)
                own_rests = rows.whole_rests(name, rounded)
                rests[:] = 0 if own_rests is None else own_rests
            return pairs

        samples = np.concatenate(self._passes.over_sample(read), axis=2)
        offsets = {name: _offset_for(*own) for name, own in zip(names, samples, strict=True)}
        return [Fitted(name, offset) for name, offset in offsets.items() if offset is not None]

    def _rates_to_refit(self) -> list[str]:
        """Return the columns whose earlier rates these rows can replace."""
        if not self._task.may_refit:
            return []
        rows = self._passes.store.rows
        names = [name for name, own in self._earlier_rates.items() if own.can_be_refitted_on(rows)]
        if changed := [name for name in names if self._earlier_rates[name].rows != rows]:
            log.warning("The rates of %s are fitted again, on these rows alone.", listing(changed))
        return names

    def _with_many_categories(self) -> list[str]:
        """Return the open columns that have too many categories for native splits."""
        task = self._task
        always = task.always_rated
        names = [name for name in task.ratable if name in self._candidates and name not in always]
        if not names:
            return always
        most = self._most_native()
        distinct = _some_distinct(self._passes, names, enough=most + 1)
        return [*always, *(name for name in names if len(distinct[name]) > most)]

    def _most_native(self) -> int:
        """Return the most categories of a column that native splits do better on than rates."""
        objective = self._task.objective
        if rates_for(objective) > MOST_RATED_CLASSES:
            return DEFAULT_MAX_CATEGORIES
        has_events = objective.is_classifier or isinstance(objective, Poisson | Tweedie)
        least = _NATIVE_FOR_EVENTS if has_events else _NATIVE_FOR_NUMBERS
        supported = self.residuals.informative_rows // _ROWS_FOR_NATIVE
        return min(max(supported, least), DEFAULT_MAX_CATEGORIES)


def _offset_for(numbers: Array, rests: Array) -> Offset | None:
    """Return an offset for a column, if it tells more of a sample's values apart."""
    if not rests.any():
        return None
    rounded = np.sort(numbers[rests != 0])
    offset = Offset(origin=rounded.item(len(rounded) // 2))
    is_present = ~np.isnan(numbers)
    features = offset.of(numbers[is_present].astype(np.float32), rests[is_present])
    gain = np.unique(features, axis=1).shape[1] / len(np.unique(features[0]))
    return offset if gain >= _LEAST_OFFSET_GAIN else None


def _some_distinct(
    passes: TrainingPasses, names: Sequence[str], enough: int
) -> dict[str, pa.Array]:
    """Return each column's distinct values, or only `enough` of them if it has more."""

    def present(name: str, values: pa.Array, counts: Array) -> pa.Array:
        return values.take(wrap_numbers(np.flatnonzero(counts)[:enough]))

    def union(first: pa.Array, second: pa.Array) -> pa.Array:
        return (
            first if len(first) == enough else pa.concat_arrays([first, second]).unique()[:enough]
        )

    distinct = dict.fromkeys(names, text_array([]))
    for name, values in passes.dictionaries(names, present):
        distinct[name] = union(distinct[name], values)
        if all(len(own) == enough for own in distinct.values()):
            break
    return passes.communicator.allreduce(
        distinct, lambda ours, theirs: {name: union(ours[name], theirs[name]) for name in names}
    )
