"""Predictions streamed to a Parquet file, beside the columns that the user keeps."""

import logging
import math
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ooc_storage.arrays import Array, wrap_numbers
from ooc_storage.errors import InputError
from ooc_storage.files import check_output, replacing
from ooc_storage.resources import PathLike
from ooc_storage.sizes import MIB
from ooc_storage.sources.base import Rows
from ooc_storage.store import BlockStore

from .batches import Batch
from .content import ModelContent
from .scoring import Scorer

log = logging.getLogger("ooc_boost")

_GROUP_BYTES = 8 * MIB
_FOOTER_ENTRY_BYTES = 2000  # For each column of each row group.


class _Part(NamedTuple):
    table: pa.Table
    contributions: Array  # As thousands of short Arrow columns, they would take far more room.


def write_predictions(
    scorer: Scorer, path: PathLike, keep: Iterable[str] | None, explains: bool
) -> int:
    """Write one row for each input row, in order, and return how many there are."""
    names = list(dict.fromkeys([keep] if isinstance(keep, str) else keep or ()))
    data = scorer.data
    if isinstance(data, BlockStore):
        if names:
            raise InputError(
                "Columns are copied only from a source. Predict from the Parquet files."
            )
        check_output(path, data.own_paths)
        kept = []
    else:
        target = check_output(path, data.local_files)
        if any(folder.resolve() in target.parents for folder in data.folders):
            log.warning("The output is in a source folder, so the next run would read it as input.")
        data.expect_text({f.name: f.is_text for f in scorer.content.features})
        kept = [pa.field(name, data.common_type(name)) for name in names]
    content = scorer.content
    own = _prediction_columns(content, np.empty((content.objective.outputs, 0), np.float32))
    fields = [pa.field(name, column.type) for name, column in own.items()]
    narrow = pa.schema([*kept, *fields])
    fields += [pa.field(name, pa.float32()) for name in _contribution_names(content) * explains]
    schema = pa.schema([*kept, *fields])
    for name, count in Counter(schema.names).items():
        if count > 1 and name in names:
            raise InputError(f"Column {name!r} cannot be kept: the predictions take that name.")
        if count > 1:
            raise InputError(f"Two columns would be named {name!r}. Rename a class or a feature.")

    def to_part(batch: Batch, margins: Array, contributions: Array | None) -> _Part:
        scorer.check_margins(margins)
        copied = [_kept(batch.origin, field) for field in kept if isinstance(batch.origin, Rows)]
        columns = [*copied, *_prediction_columns(content, margins).values()]
        by_row = np.empty((batch.rows, 0), np.float32) if contributions is None else contributions
        table = pa.Table.from_arrays(columns, schema=narrow)
        return _Part(table, by_row.reshape(batch.rows, -1))

    rows = 0
    row_bytes = 8 * len(own) + 4 * (len(fields) - len(own))
    row_bytes += 0 if isinstance(data, BlockStore) else data.row_bytes(names)
    size = _GROUP_BYTES if data.rows is None else data.rows * row_bytes
    # The footer grows with the number of row groups, so their size is chosen to balance the two.
    footer_entry = len(schema) * _FOOTER_ENTRY_BYTES
    group_bytes = max(_GROUP_BYTES, math.isqrt(size * footer_entry // 2))
    held = (size // group_bytes + 2) * footer_entry + 2 * min(size, group_bytes)
    title = "Explaining" if explains else "Predicting"
    parts = scorer.map_margins(to_part, title, names, held, explains)
    # Scores seldom repeat, so trying a dictionary on them only costs time.
    coded = [field.name for field in schema if not pa.types.is_floating(field.type)]
    with (
        replacing(path) as temporary,
        pq.ParquetWriter(temporary, schema, use_dictionary=coded) as writer,
    ):
        for some in _row_groups(parts, group_bytes):
            count = sum(len(part.table) for part in some)
            writer.write_table(_joined(some, schema), count)
            rows += count
    return rows


def _row_groups(parts: Iterable[_Part], group_bytes: int) -> Iterator[list[_Part]]:
    """Several batches to each, since the writer keeps every row group's metadata to the end."""
    held, size = [], 0
    for part in parts:
        held.append(part)
        size += part.table.nbytes + part.contributions.nbytes
        if size >= group_bytes:
            yield held
            held, size = [], 0
    if held:
        yield held


def _joined(parts: list[_Part], schema: pa.Schema) -> pa.Table:
    """Empties `parts`, to make room for the writer."""
    table = pa.concat_tables(part.table for part in parts)
    by_column = np.empty((len(schema) - table.num_columns, len(table)), np.float32)
    np.concatenate([part.contributions.T for part in parts], axis=1, out=by_column)
    parts.clear()
    return pa.Table.from_arrays([*table.columns, *map(wrap_numbers, by_column)], schema=schema)


def _kept(rows: Rows, field: pa.Field) -> pa.ChunkedArray:
    try:
        return pa.chunked_array([p.cast(field.type) for p in rows.column(field.name)], field.type)
    except pa.ArrowException as error:
        raise InputError(f"Column {field.name!r} cannot be kept: {error}") from error


def _contribution_names(content: ModelContent) -> list[str]:
    objective, names = content.objective, [feature.name for feature in content.features]
    classes = content.label.classes or range(objective.outputs)
    return [
        column
        for own in ([f"_{name}" for name in classes] if objective.is_multiclass else [""])
        for column in (*(f"contribution{own}_{name}" for name in names), f"bias{own}")
    ]


def _prediction_columns(content: ModelContent, margins: Array) -> dict[str, pa.Array]:
    objective = content.objective
    scores = objective.inverse_link(margins)
    if not objective.is_classifier:
        return {"prediction": wrap_numbers(scores[0])}
    classes = content.label.class_values(objective)
    if len(classes) == 2:
        columns = {"prediction": wrap_numbers(scores[-1])}
    else:
        names = content.label.classes or range(len(classes))
        columns = {f"probability_{n}": wrap_numbers(s) for n, s in zip(names, scores, strict=True)}
    chosen = scores.argmax(axis=0) if objective.is_multiclass else (scores[0] > 0.5).astype(np.int8)
    return columns | {"predicted_class": classes.take(wrap_numbers(chosen))}
