"""SHAP values together with their columns' values, as the shap package's plots take them."""

from typing import Any, NamedTuple

import numpy as np

from ooc_storage import BlockStore, FeatureKind, ReadMeter, RowReader, Rows
from ooc_storage.arrays import Array
from ooc_storage.errors import missing_extra

from ..encoders.times import exact_seconds
from ..features.base import Feature
from .batches import Batch
from .scoring import Scorer

_MISSING = "missing"


class _Piece(NamedTuple):
    """Some rows of the result."""

    contributions: Array  # (rows, outputs, columns + 1)
    numbers: Array  # (rows, columns) float64. A column of text has NaN, until it is numbered.
    texts: Array  # (rows, columns) objects: text for a category or list, and otherwise None.


def explanation(scorer: Scorer) -> Any:
    """Return the `shap.Explanation` that `Model.explain` describes."""
    try:
        import shap
    except ImportError as error:
        raise missing_extra("Model.explain", "shap", "shap") from error

    content = scorer.content
    contributions, numbers, texts = _read(scorer)
    shown = numbers.astype(object)
    for at, column in enumerate(content.columns):
        if column.kind.is_coded:
            numbers[:, at], shown[:, at] = _numbered(texts[:, at])
        elif column.kind is FeatureKind.TIMESTAMP:
            shown[:, at] = _spelled_times(numbers[:, at])

    # shap puts the outputs last.
    by_column = contributions.transpose(0, 2, 1)
    has_one_output = content.objective.outputs == 1
    if has_one_output:
        by_column = by_column[..., 0]
    return shap.Explanation(
        values=by_column[:, :-1],
        base_values=by_column[:, -1],
        data=numbers,
        display_data=shown,
        feature_names=[column.name for column in content.columns],
        output_names=None if has_one_output else content.output_names,
    )


def _read(scorer: Scorer) -> _Piece:
    """Return all the rows' contributions and values, from one pass."""
    columns = scorer.content.columns
    reader = RowReader(scorer.data, ReadMeter()) if isinstance(scorer.data, BlockStore) else None

    def to_piece(batch: Batch, margins: Array, contributions: Any) -> _Piece:
        scorer.check_margins(margins)
        rows = batch.origin
        if not isinstance(rows, Rows):
            assert reader is not None
            rows = reader.rows(*rows)
        piece = _blank(contributions)
        for at, column in enumerate(columns):
            _fill(rows, column, piece.numbers[:, at], piece.texts[:, at])
        return piece

    names = [column.name for column in columns]
    no_rows = np.empty((0, scorer.content.objective.outputs, len(columns) + 1), np.float32)
    pieces = scorer.map_margins(to_piece, "Explaining", other_columns=names, explains=True)
    return _Piece._make(map(np.concatenate, zip(_blank(no_rows), *pieces, strict=True)))


def _blank(contributions: Array) -> _Piece:
    shape = len(contributions), contributions.shape[-1] - 1
    return _Piece(contributions, np.full(shape, np.nan), np.full(shape, None))


def _fill(rows: Rows, column: Feature, numbers: Array, texts: Array) -> None:
    """Write a column's values to `numbers` or to `texts`."""
    if column.kind.is_coded:
        codes, values = rows.coded(column.name)
        is_present = ~np.isnan(codes)
        texts[is_present] = np.array(values.to_pylist(), object)[codes[is_present].astype(np.intp)]
    elif column.kind is FeatureKind.TIMESTAMP:
        numbers[:] = exact_seconds(rows, column.name)
    else:
        rounded = rows.numbers(column.name)
        rests = rows.whole_rests(column.name, rounded)
        numbers[:] = rounded if rests is None else rounded + rests


def _numbered(texts: Array) -> tuple[Array, list[str]]:
    """Return each text's position among the sorted ones, or NaN, and what to show for it."""
    positions = {text: at for at, text in enumerate(sorted(set(texts) - {None}))}
    numbers = np.array([positions.get(text, np.nan) for text in texts], np.float64)
    return numbers, [_MISSING if text is None else text for text in texts]


def _spelled_times(seconds: Array) -> Array:
    """Return times as ISO 8601 text, in UTC and to the second."""
    is_null = np.isnan(seconds)
    whole = np.where(is_null, 0, seconds).astype(np.int64)
    return np.where(is_null, _MISSING, whole.astype("datetime64[s]").astype(str))
