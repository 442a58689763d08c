"""The folds of a cross-validation: random, stratified, or given as conditions."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple, Self

from ooc_storage import (
    BlockStore,
    Comparison,
    Deal,
    Draw,
    Selection,
    comparisons,
    conditions_on,
    deal_folds,
    have_a_row_in_common,
    select,
    weighted_rows,
)
from ooc_storage.errors import InputError, ParameterError

from ..param_checks import whole_number
from .holdout import divide

_Conditions = list[Comparison]
_FORM = (
    "folds must be a list of pairs, each with the conditions to train on and those to test on, "
    'such as [("day<2025-06-20", ["day>=2025-06-20", "day<2025-06-25"])].'
)


class Fold(NamedTuple):
    """One fold's rows."""

    train: BlockStore
    test: BlockStore


@dataclass(frozen=True)
class Folding:
    """How to cut rows into folds. If there are `given` folds, the other fields do not count."""

    count: int
    seed: int
    is_stratified: bool
    given: Sequence[tuple[_Conditions, _Conditions]]

    @classmethod
    def of(cls, nfold: Any, seed: int, stratified: bool, folds: Any) -> Self:
        """Check the arguments of `cv`."""
        if folds is None:
            return cls(whole_number(2)("nfold", nfold), seed, bool(stratified), given=())
        if stratified:
            raise ParameterError("folds chooses the rows itself. Leave stratified out.")
        if not isinstance(folds, list | tuple) or not folds or not all(map(_is_pair, folds)):
            raise ParameterError(_FORM)
        given = [(comparisons(train), comparisons(test)) for train, test in folds]
        return cls(len(given), seed, is_stratified=False, given=given)

    @property
    def conditions(self) -> _Conditions:
        """All the conditions of the given folds."""
        return [condition for sides in self.given for condition in chain(*sides)]

    def cut(self, store: BlockStore) -> list[Fold]:
        """Return the folds of a store or a view."""
        if self.given:
            return [
                _by_conditions(store, number, *sides) for number, sides in enumerate(self.given)
            ]
        count = self.count
        tests: Sequence[Draw | Deal]
        if self.is_stratified:
            store = weighted_rows(store)
            tests = deal_folds(store, count, self.seed)
        else:
            tests = [Draw(self.seed, fold / count, (fold + 1) / count) for fold in range(count)]
        return [Fold(*divide(store, test, f"one of {count} folds")) for test in tests]


def _is_pair(fold: Any) -> bool:
    if not isinstance(fold, list | tuple) or len(fold) != 2:
        return False
    return all(isinstance(side, str | list | tuple) and side for side in fold)


def _by_conditions(store: BlockStore, number: int, train: _Conditions, test: _Conditions) -> Fold:
    def chosen(conditions: _Conditions, side: str) -> BlockStore:
        purpose = f"the conditions to {side} on in folds[{number}]"
        return select(store, Selection(conditions_on(store, conditions)), purpose)

    fold = Fold(chosen(train, "train"), chosen(test, "test"))
    if have_a_row_in_common(*fold):
        raise InputError(f"folds[{number}] would test on rows that it trains on.")
    return fold
