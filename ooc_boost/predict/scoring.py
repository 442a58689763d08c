"""Streaming a model over data: predictions, contributions and leaves."""

import math
import numbers
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from ooc_storage import (
    BlockStore,
    Comparison,
    ReadMeter,
    Roles,
    Rows,
    Selection,
    column_behind,
    conditions_on,
    formula_in,
    select,
)
from ooc_storage.arrays import Array
from ooc_storage.errors import InputError
from ooc_storage.runtime.budget import Need
from ooc_storage.runtime.resources import Resources

from ..ensemble.content import ModelContent
from ..ensemble.labels import with_targets
from ..features.lists import refuse_longer_lists
from ..metrics.evaluator import further_loss_bytes
from .batches import FLOAT_BYTES, Batch, Data, Part, Reading, Result, map_batches, open_data
from .laid_out import LaidOutModel
from .row_filter import RowFilter

# What scoring holds for each row of a batch, and again for each of the row's outputs.
_ROW_BYTES = 64
_OUTPUT_BYTES = 16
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
    """Open `data`, and settle where its rows' margins start.

    Args:
        content: The model.
        data: A store, or anything that `open_source` takes.
        base_margin: A column's name, a number, or an array beside a matrix. None stands for the
            column that the model was trained with, if there was one.
        resources: The limits on opening a source.
        roles: The other target columns that the caller will read.

    Returns:
        The open data, the names of its target columns, and the base margin for a `Scorer`.
    """
    if base_margin is not None and content.objective.outputs > 1:
        raise InputError(f"A base margin is one column, and {content.objective.name} has several.")
    if isinstance(base_margin, numbers.Real):
        if not math.isfinite(base_margin):
            raise InputError(f"base_margin must be finite, not {base_margin!r}.")
        opened, roles = open_data(data, resources, roles)
        return opened, roles, float(base_margin)
    opened, roles = open_data(data, resources, roles._replace(base_margin=base_margin))
    name = content.label.base_margin if roles.base_margin is None else roles.base_margin
    if name is None:
        return opened, roles, None
    if isinstance(opened, BlockStore):
        opened = with_targets(opened, Roles(base_margin=base_margin), Roles(base_margin=name))
        stored = opened.manifest.base_margin
        if stored is not None:
            return opened, roles._replace(base_margin=None), stored
    else:
        column = column_behind(name, opened.columns)
        if column in opened.columns or base_margin is not None:
            if not opened.schema.usable(column, "base margin").is_numeric:
                raise InputError(f"The base margin {name!r} must be a column of numbers.")
            return opened, roles._replace(base_margin=name), name
    raise InputError(
        f"The model starts from the base margin {name!r}, which is not in {opened.description}. "
        "Give a column or a number, such as 0, as --base-margin (base_margin= in Python)."
    )


def check_list_lengths(content: ModelContent, data: Data) -> None:
    """Refuse data whose lists are longer than those that the model was trained on."""
    columns = data.manifest.column_names if isinstance(data, BlockStore) else data.columns
    refuse_longer_lists(content.list_lengths, columns, data.description)


def check_base_margins(margins: Array, name: str, data: Data) -> None:
    """Refuse margins that started from the column `name`, unless they are finite."""
    if not np.isfinite(margins).all():
        raise InputError(
            f"The base margin {name!r} is null or not finite in some rows of {data.description}."
        )


class Scorer:
    """Runs a model's trees over some data, batch by batch.

    Args:
        content: The model.
        data: The rows to score, from `open_to_score`.
        base_margin: Where their margins start, from `open_to_score`.
        resources: The memory and threads to use.
        rounds: The rounds whose trees count. The default is all.
        where: The conditions that a row must meet to be scored.
    """

    def __init__(
        self,
        content: ModelContent,
        data: Data,
        base_margin: BaseMargin,
        resources: Resources,
        rounds: range | None = None,
        where: Sequence[Comparison] = (),
    ) -> None:
        check_list_lengths(content, data)
        self._row_filter = None
        if isinstance(data, BlockStore):
            data = select(data, Selection(conditions_on(data, where)))
            where = ()
        elif where:
            data.schema.expect_text({column.name: column.is_text for column in content.columns})
            self._row_filter = RowFilter.of(data, where)
        self.content = content
        self.data = data
        self.resources = resources
        # For a worker to make the same scorer.
        self.recipe = (content, data, base_margin, rounds, where)
        self._base_margin = base_margin
        self._formula = None
        if isinstance(base_margin, str) and not isinstance(data, BlockStore):
            self._formula = formula_in(data, base_margin, "base margin")
        self._outputs = content.objective.outputs
        self._model = LaidOutModel(content, rounds, resources)
        self._predictor = self._model.predictor

    def map_margins(
        self,
        work: Callable[[Batch, Array, Array | None], Result],
        title: str = "Predicting",
        other_columns: Iterable[str] = (),
        held: Sequence[Need] = (),
        explains: bool = False,
        part: Part | None = None,
    ) -> Iterator[Result]:
        """Score each batch, and yield `work(batch, margins, contributions)` in the order of rows.

        Args:
            work: Gets margins of shape (outputs, rows), and contributions of shape
                (rows, outputs, features + 1) or None. It may be called on any thread.
            title: The job's name in progress bars and refusals.
            other_columns: What `work` reads from a source, beside the features.
            held: The memory that the caller holds from the first batch to the last.
            explains: Whether to compute the contributions.
            part: One worker's share of the data. The default is all of it.
        """
        explainer = self._model.explainer if explains else None
        start_margins = self._start_margin_reader()

        def score(batch: Batch) -> Result:
            margins = start_margins(batch)
            windows = batch.windows
            contributions = None
            if explainer is not None:
                windows = list(windows)  # The predictor reads them again.
                contributions = explainer.contributions(margins, windows)
            margins = self._predictor.add_to(margins, windows)
            return work(batch, margins, contributions)

        columns = list(other_columns)
        if isinstance(self._base_margin, str):
            columns.append(self._base_margin if self._formula is None else self._formula.column)
        reading = Reading(
            title=title,
            columns=self.content.columns,
            wanted=self._predictor.features,
            result_bytes=self._row_bytes(explains),
            other_columns=columns,
            held=held,
            part=part,
            row_filter=self._row_filter,
        )
        return map_batches(self.data, reading, self.resources, score)

    def predict(self, output_margin: bool) -> Array:
        """Return every row's prediction or margin, as (rows,) or as (rows, outputs)."""

        def from_margins(margins: Array) -> Array:
            self.check_margins(margins)
            return self._model.predictions(margins, output_margin)

        empty = from_margins(np.empty((self._outputs, 0), np.float32))
        pieces = self.map_margins(lambda batch, margins, contributions: from_margins(margins))
        return _concatenate(empty, pieces)

    def contributions(self) -> Array:
        """Return every row's SHAP values, as (rows, outputs, features + 1) with the bias last."""

        def checked(batch: Batch, margins: Array, contributions: Any) -> Array:
            self.check_margins(margins)
            return contributions

        empty = np.empty((0, self._outputs, len(self.content.columns) + 1), np.float32)
        return _concatenate(empty, self.map_margins(checked, "Explaining", explains=True))

    def leaves(self) -> Array:
        """Return the leaf that every row reaches in each tree, as float32 (rows, trees)."""
        tree_count = len(self._model.trees)
        reading = Reading(
            title="Predicting",
            columns=self.content.columns,
            wanted=self._predictor.features,
            result_bytes=FLOAT_BYTES * tree_count,
            row_filter=self._row_filter,
        )

        def find_leaves(batch: Batch) -> Array:
            return self._predictor.leaves(batch.rows, batch.windows).T

        pieces = map_batches(self.data, reading, self.resources, find_leaves)
        return _concatenate(np.empty((0, tree_count), np.float32), pieces)

    def check_margins(self, margins: Array) -> None:
        """Refuse margins that are not finite, if they started from a column of the data."""
        if isinstance(self._base_margin, str):
            check_base_margins(margins, self._base_margin, self.data)

    def _row_bytes(self, explains: bool) -> int:
        """Return the memory that `map_margins` takes for each row of a batch."""
        row_bytes = _ROW_BYTES + _OUTPUT_BYTES * self._outputs
        row_bytes += further_loss_bytes(self.content.objective)
        if explains:
            # The one more is for the features' values, which are all held at once.
            copies = _CONTRIBUTION_COPIES * self._outputs + 1
            row_bytes += copies * FLOAT_BYTES * (len(self.content.features) + 1)
        return row_bytes

    def _start_margin_reader(self) -> Callable[[Batch], Array]:
        """Return a function from a batch to its margins before any tree, as (outputs, rows)."""
        base_margin = self._base_margin
        if not isinstance(base_margin, str):
            return lambda batch: self._model.start_margins(batch.rows, base_margin)
        targets = self.data.targets(ReadMeter()) if isinstance(self.data, BlockStore) else None

        def read_column(batch: Batch) -> Array:
            origin = batch.origin
            if isinstance(origin, Rows):
                return origin.target(base_margin, self._formula)[None]
            assert targets is not None
            block_margins = targets.read((origin.block, 0))["base_margin"]
            return block_margins[None, origin.rows].copy()

        return read_column


def _concatenate(empty: Array, pieces: Iterable[Array]) -> Array:
    """Join `pieces` along their first axis. `empty` has no rows, and gives the shape and dtype."""
    result = empty.copy()
    for piece in pieces:
        start = len(result)
        # The result grows in place, since `np.concatenate` would hold it twice.
        result.resize((start + len(piece), *result.shape[1:]), refcheck=False)
        result[start:] = piece
    return result
