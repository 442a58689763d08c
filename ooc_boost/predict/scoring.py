"""Streaming a model over data: predictions, explanations, and features for XGBoost."""

import math
import numbers
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from ooc_storage import BlockStore, ReadMeter, Roles, Rows, values_of
from ooc_storage.arrays import Array, wrap_numbers
from ooc_storage.errors import InputError
from ooc_storage.runtime.budget import Need
from ooc_storage.runtime.resources import Resources
from ooc_storage.sizes import MIB, format_size

from ..ensemble.content import ModelContent, xgboost_names
from ..ensemble.predictor import LAYOUT_COPIES, Predictor
from ..features.lists import refuse_longer_lists
from .batches import Batch, Data, Part, Reading, Result, map_batches, open_data
from .explainer import Explainer

_LARGE_MODEL_BYTES = 16 * MIB  # A smaller one takes less to lay out than the batches do.
# A row's contributions, their copy by column, and the file's encoding of that.
_CONTRIBUTION_COPIES = 3

BaseMargin = str | float | None  # A column, a number for every row, or the model's base_score.


def open_to_score(
    content: ModelContent,
    data: Any,
    base_margin: Any,
    resources: Resources,
    roles: Roles = Roles(),  # noqa: B008
) -> tuple[Data, Roles, BaseMargin]:
    """The base margin defaults to the column that the model was trained with."""
    if base_margin is not None and content.objective.is_multiclass:
        raise InputError(f"A base margin is one column, and {content.objective.name} has several.")
    if isinstance(base_margin, numbers.Real):
        if not math.isfinite(base_margin):
            raise InputError(f"base_margin must be finite, not {base_margin!r}.")
        return *open_data(data, resources, roles), float(base_margin)
    opened, roles = open_data(data, resources, roles._replace(base_margin=base_margin))
    name = content.label.base_margin if roles.base_margin is None else roles.base_margin
    if name is None:
        return opened, roles, None
    if isinstance(opened, BlockStore):
        stored = opened.manifest.base_margin
        if base_margin is not None and not (isinstance(base_margin, str) and base_margin == stored):
            raise InputError("A store has only the base margin that it was built with.")
        if stored is not None:
            return opened, roles._replace(base_margin=None), stored
    elif name in opened.columns or base_margin is not None:
        if not opened.schema.usable(name, "base margin").is_numeric:
            raise InputError(f"The base margin {name!r} must be a column of numbers.")
        return opened, roles._replace(base_margin=name), name
    raise InputError(
        f"The model starts from the base margin {name!r}, which is not in {opened.description}. "
        "Give a column or a number, such as 0, as --base-margin (base_margin= in Python)."
    )


class Scorer:
    """Some rounds of a model, ready to run on some data."""

    def __init__(
        self,
        content: ModelContent,
        data: Data,
        base_margin: BaseMargin,
        resources: Resources,
        rounds: range | None = None,
    ) -> None:
        _check_lists(content, data)
        self.content = content
        self.data = data
        self.resources = resources
        self.recipe = content, data, base_margin, rounds  # For the same on another machine.
        self._base_margin = base_margin
        self._outputs = content.objective.outputs
        trees = content.trees
        outputs = self._outputs
        self._trees = (
            trees if rounds is None else trees[rounds.start * outputs : rounds.stop * outputs]
        )
        size = sum(tree.nbytes for tree in self._trees)
        if size > _LARGE_MODEL_BYTES:
            layout = Need("laying its trees out", LAYOUT_COPIES * size)
            resources.budget(f"A model of {format_size(size)}").check([layout])
        self._predictor = Predictor(self._trees, outputs)

    @cached_property
    def _explainer(self) -> Explainer:
        return Explainer(self._trees, self._outputs, len(self.content.features))

    def map_margins(
        self,
        work: Callable[[Batch, Array, Array | None], Result],
        title: str = "Predicting",
        other_columns: Iterable[str] = (),
        held: Sequence[Need] = (),
        explains: bool = False,
        part: Part | None = None,
    ) -> Iterator[Result]:
        """`work` gets the margins and, if it `explains`, their contributions."""
        explainer = self._explainer if explains else None
        start_of = self._starts()
        features = self.content.features
        wanted = self._predictor.features

        def run(batch: Batch) -> Result:
            margins = start_of(batch)
            windows = batch.windows
            contributions = None
            if explainer is not None:
                contributions = explainer.contributions(margins, windows := list(windows))
            return work(batch, self._predictor.add_to(margins, windows), contributions)

        row_bytes = 16 * self._outputs + 64
        row_bytes += explains * 4 * (len(features) + 1) * (_CONTRIBUTION_COPIES * self._outputs + 1)
        own = [self._base_margin] if isinstance(self._base_margin, str) else []
        reading = Reading(title, features, wanted, row_bytes, [*other_columns, *own], held, part)
        return map_batches(self.data, reading, self.resources, run)

    def predict(self, output_margin: bool) -> Array:
        objective = self.content.objective
        label = self.content.label

        def finish(margins: Array) -> Array:
            self.check_margins(margins)
            if output_margin:
                return margins.T if objective.is_multiclass else margins[0]
            predictions = objective.predictions(margins)
            if objective.predicts_class and label.is_renumbered:
                return values_of(label.classes)[predictions.astype(np.intp)]
            return predictions

        nothing = finish(np.empty((objective.outputs, 0), np.float32))
        return _joined(nothing, self.map_margins(lambda _, margins, __: finish(margins)))

    def contributions(self) -> Array:
        def checked(batch: Batch, margins: Array, contributions: Any) -> Array:
            self.check_margins(margins)
            return contributions

        nothing = np.empty((0, self._outputs, len(self.content.features) + 1), np.float32)
        return _joined(nothing, self.map_margins(checked, "Explaining", explains=True))

    def leaves(self) -> Array:
        count = len(self._trees)
        predictor = self._predictor
        reading = Reading("Predicting", self.content.features, predictor.features, 4 * count)
        parts = map_batches(
            self.data, reading, self.resources, lambda b: predictor.leaves(b.rows, b.windows).T
        )
        return _joined(np.empty((0, count), np.float32), parts)

    def check_margins(self, margins: Array) -> None:
        if isinstance(self._base_margin, str) and not np.isfinite(margins).all():
            raise InputError(
                f"The base margin {self._base_margin!r} is null or not finite in some rows of "
                f"{self.data.description}."
            )

    def _starts(self) -> Callable[[Batch], Array]:
        given = self._base_margin
        data = self.data
        if not isinstance(given, str):
            start = self.content.objective.start_margins(self.content.base_score)
            start = start if given is None else np.full_like(start, given)
            return lambda batch: np.repeat(start[:, None], batch.rows, axis=1)
        parts = data.targets(ReadMeter()) if isinstance(data, BlockStore) else None

        def column(batch: Batch) -> Array:
            if isinstance(origin := batch.origin, Rows):
                return origin.numbers(given, clip=False)[None]
            assert parts is not None
            return parts.read((origin.block, 0))["base_margin"][None, origin.rows].copy()

        return column


def _check_lists(content: ModelContent, data: Data) -> None:
    columns = data.manifest.column_names if isinstance(data, BlockStore) else data.columns
    refuse_longer_lists(content.list_lengths, columns, data.description)


def _joined(nothing: Array, parts: Iterable[Array]) -> Array:
    """Grown in place, since concatenating would hold the result twice."""
    result = nothing.copy()
    for part in parts:
        start = len(result)
        result.resize((start + len(part), *result.shape[1:]), refcheck=False)
        result[start:] = part
    return result


def transform(content: ModelContent, data: Data, resources: Resources) -> pa.Table:
    _check_lists(content, data)
    features = content.features
    names = xgboost_names(content.features)
    reading = Reading("Transforming", features, np.arange(len(features)), 4 * len(features))
    dictionaries = [feature.categories.cast(pa.string()) for feature in features]

    def to_table(matrix: Array) -> pa.Table:
        return pa.Table.from_arrays(list(map(_xgboost_column, dictionaries, matrix)), names)

    parts = map_batches(data, reading, resources, lambda b: [to_table(w.matrix) for w in b.windows])
    tables = [table for part in parts for table in part]
    return pa.concat_tables(tables or [to_table(np.empty((len(features), 0), np.float32))])


def _xgboost_column(categories: pa.Array, values: Array) -> pa.Array:
    if not len(categories):
        return wrap_numbers(values)
    missing = np.isnan(values)
    codes = pa.array(np.where(missing, 0, values).astype(np.int32), mask=missing)
    return pa.DictionaryArray.from_arrays(codes, categories)
