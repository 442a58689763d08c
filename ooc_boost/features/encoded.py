"""From a model's columns to its features, through their encoders."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ooc_storage import FeatureKind, Rows
from ooc_storage.arrays import Array, offsets_of

from ..encoders.times import Calendar
from .base import Feature

# For each row: a column's codes, hashes or float64 times, and three copies of each of its features.
_ENCODING_BYTES = 64
_PART_BYTES = 3 * 4


def features_of(columns: Sequence[Feature]) -> Sequence[Feature]:
    """Return what the trees split on: each column itself, or else its encoder's features.

    Those are named as in "site:rate". No such name is a column's, so XGBoost refuses a raw frame.
    """
    if all(column.encoder is None for column in columns):
        return columns
    taken = {column.name for column in columns}
    features = []
    for column in columns:
        if column.encoder is None:
            features.append(column)
            continue
        for part in column.encoder.parts:
            name = f"{column.name}:{part}"
            while name in taken:
                name += "_"
            taken.add(name)
            features.append(Feature(name, FeatureKind.NUMBER))
    return features


def feature_starts(columns: Sequence[Feature]) -> Array:
    """Return the number of each column's first feature, and then the number of features."""
    return offsets_of([1 if each.encoder is None else len(each.encoder.parts) for each in columns])


def column_of_features(columns: Sequence[Feature]) -> Array:
    """Return, for each feature, the position of the column that it comes from."""
    return np.repeat(np.arange(len(columns)), np.diff(feature_starts(columns)))


def with_encoders_of(earlier: Sequence[Feature], columns: Sequence[Feature]) -> list[Feature]:
    """Return `columns`, with the encoders of the `earlier` ones that they start with."""
    pairs = zip(columns, earlier, strict=False)
    return [*(replace(new, encoder=old.encoder) for new, old in pairs), *columns[len(earlier) :]]


def encoder_bytes(columns: Sequence[Feature]) -> int:
    """Return the memory that the columns' encoders take."""
    return sum(column.encoder.nbytes for column in columns if column.encoder is not None)


def encoding_row_bytes(columns: Sequence[Feature]) -> int:
    """Return the memory that applying the columns' encoders takes for each row."""
    parts = [len(column.encoder.parts) for column in columns if column.encoder is not None]
    return _ENCODING_BYTES + _PART_BYTES * max(parts) if parts else 0


def check_zones(columns: Sequence[Feature], zones: Mapping[str, str], where: str) -> None:
    """Refuse the data at `where` if the `zones` of its timestamps leave their hours in doubt."""
    for column in columns:
        if isinstance(column.encoder, Calendar):
            column.encoder.check_zone(zones.get(column.name), column.name, where)


class Wanted(NamedTuple):
    """Some of a model's features, traced to their columns. The arrays have one entry for each."""

    columns: Array  # The position of its column.
    parts: Array  # Its position among that column's features.
    is_encoded: Array


class FeatureMap:
    """Finds and computes the features of a model's `columns`, which are numbered on from 0."""

    def __init__(self, columns: Sequence[Feature]) -> None:
        self._columns = columns
        self._starts = feature_starts(columns)
        self._has_encoder = np.array([column.encoder is not None for column in columns])
        self.count = self._starts.item(-1)

    def trace(self, features: Array) -> Wanted:
        """Find where some features come from."""
        columns = self._starts.searchsorted(features, "right") - 1
        return Wanted(columns, features - self._starts[columns], self._has_encoder[columns])

    def encode(self, rows: Rows, wanted: Wanted, out: Array) -> None:
        """Write the `wanted` features that have encoders to their rows of `out`."""
        for position in np.unique(wanted.columns[wanted.is_encoded]).tolist():
            column = self._columns[position]
            assert column.encoder is not None
            is_own = wanted.columns == position
            out[is_own] = column.encoder.encode(rows, column.name)[wanted.parts[is_own]]
