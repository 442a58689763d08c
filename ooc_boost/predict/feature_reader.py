"""A model's features, computed from a source's rows."""

from collections.abc import Sequence

import numpy as np

from ooc_storage import Rows
from ooc_storage.arrays import Array

from ..features.base import Feature
from ..features.encoded import FeatureMap


class FeatureReader:
    """Computes the `wanted` features of a model's `columns`. It reads the columns `names`."""

    def __init__(self, columns: Sequence[Feature], wanted: Array) -> None:
        self._features = FeatureMap(columns)
        self._wanted = self._features.trace(wanted)
        self._columns = [columns[position] for position in self._wanted.columns]
        self.names = list(dict.fromkeys(column.name for column in self._columns))

    def read(self, rows: Rows) -> tuple[Array, dict[str, int]]:
        """Return float32 of shape (features, rows), in which categories are codes.

        Also returns, by column, how many rows have an unknown category.
        """
        columns = self._columns
        matrix = np.empty((len(columns), rows.count), np.float32)
        numeric = np.flatnonzero([own.encoder is None and not own.is_category for own in columns])
        rows.fill([columns[index].name for index in numeric.tolist()], numeric, matrix)
        unknown = {}
        for index, column in enumerate(columns):
            if column.has_codes:
                matrix[index], unknown[column.name] = rows.codes(column.name, column.categories)
        self._features.encode(rows, self._wanted, matrix)
        return matrix, unknown
