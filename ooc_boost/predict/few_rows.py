"""Scoring a few rows in memory, as a service does: at once, with no plan and no threads."""

from typing import Any, NamedTuple

import numpy as np

from ooc_storage import (
    FeatureKind,
    Source,
    TakenNumbers,
    column_behind,
    formula_in,
    take_numbers,
    vocabulary_of,
)
from ooc_storage.arrays import Array
from ooc_storage.runtime.resources import Resources

from ..ensemble.content import ModelContent
from ..features.base import announce_unknown
from ..features.dense import Window
from ..features.encoded import column_of_features
from .batches import match_features
from .feature_reader import FeatureReader
from .laid_out import LaidOutModel
from .scoring import check_base_margins, check_list_lengths, open_to_score


class FewRows(NamedTuple):
    """Rows that are ready for a model's trees. Its methods are those of a `Scorer`."""

    model: LaidOutModel
    window: Window
    start_margins: Array

    def predict(self, output_margin: bool) -> Array:
        """Return each row's prediction or margin."""
        margins = self.model.predictor.add_to(self.start_margins.copy(), [self.window])
        return np.ascontiguousarray(self.model.predictions(margins, output_margin))

    def contributions(self) -> Array:
        """Return each row's SHAP values."""
        return self.model.explainer.contributions(self.start_margins, [self.window])

    def leaves(self) -> Array:
        """Return the leaf that each row reaches in each tree."""
        leaves = self.model.predictor.leaves(self.start_margins.shape[1], [self.window])
        return np.ascontiguousarray(leaves.T, np.float32)


class FewRowReader:
    """Reads rows for some `rounds` of a model. It is kept between calls, and threads may share it.

    Plain numbers and known categories are copied straight from the data. Any other column is read
    through a source, which checks and converts it as it would a table's.
    """

    def __init__(self, content: ModelContent, rounds: range, resources: Resources) -> None:
        self.rounds = rounds
        self._model = LaidOutModel(content, rounds, resources)
        self._resources = resources  # Opening data in memory takes nothing from them.
        self._positions = {own.name: position for position, own in enumerate(content.columns)}
        self._plain = {
            column.name: vocabulary_of(column.categories) if column.has_codes else None
            for column in content.columns
            if column.has_codes or (column.kind is FeatureKind.NUMBER and column.encoder is None)
        }
        self._others = [name for name in self._positions if name not in self._plain]
        self._announced: set[str] = set()  # The columns that have had an unknown category.
        self._others += content.list_lengths
        self._wanted = self._model.predictor.features
        self._column_of_wanted = column_of_features(content.columns)[self._wanted]

    def read(self, data: Any, base_margin: Any) -> FewRows:
        """Read data for which `are_few_rows` holds. `base_margin` is as for `Model.predict`."""
        content = self._model.content
        margin_name = base_margin if isinstance(base_margin, str) else content.label.base_margin
        others = self._others if margin_name is None else [*self._others, margin_name]
        taken = take_numbers(data, self._plain, others)
        if taken.rest is None and base_margin is None:  # The features are the columns.
            window = Window(0, taken.values, self._wanted)
            return FewRows(self._model, window, self._model.start_margins(taken.rows, None))

        rest = data if taken.rest is None else taken.rest
        source, _, start = open_to_score(content, rest, base_margin, self._resources)
        assert isinstance(source, Source)
        return self._completed(taken, source, start)

    def _completed(self, taken: TakenNumbers, source: Source, start: str | float | None) -> FewRows:
        """Add to the `taken` numbers what only the source can give."""
        columns = self._model.content.columns
        row_of_column = np.full(len(columns), -1)
        row_of_column[[self._positions[name] for name in taken.names]] = range(len(taken.names))
        check_list_lengths(self._model.content, source)
        if others := [own for own, row in zip(columns, row_of_column, strict=True) if row < 0]:
            match_features(source, others)

        taken_rows = row_of_column[self._column_of_wanted]
        is_taken = taken_rows >= 0
        matrix = np.empty((len(self._wanted), taken.rows), np.float32)
        matrix[is_taken] = taken.values[taken_rows[is_taken]]
        reader = FeatureReader(columns, self._wanted[~is_taken])
        names = list(reader.names)
        if isinstance(start, str):
            names.append(column_behind(start, source.columns))
        if names:
            rows = source.whole(names)
            matrix[~is_taken], unknown = reader.read(rows)
            # A service would otherwise log the same warning for call after call.
            news = {name: count for name, count in unknown.items() if name not in self._announced}
            announce_unknown(news, taken.rows, source.description)
            self._announced.update(name for name, count in news.items() if count)

        if isinstance(start, str):
            margins = rows.target(start, formula_in(source, start, "base margin"))[None]
            check_base_margins(margins, start, source)
        else:
            margins = self._model.start_margins(taken.rows, start)
        return FewRows(self._model, Window(0, matrix, np.arange(len(matrix))), margins)
