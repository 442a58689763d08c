"""Predictions streamed to a Parquet file, beside the columns that the user keeps."""

import logging
from collections.abc import Iterable, Iterator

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

from .batches import Batch, Data
from .scoring import Scorer
from .xgboost_json import ModelContent

log = logging.getLogger("ooc_boost")

_GROUP_BYTES = 8 * MIB
_FOOTER_ENTRY_BYTES = 2000  # For each column of each row group.


def write_predictions(
    scorer: Scorer, data: Data, path: PathLike, keep: Iterable[str] | None
) -> int:
    """Write one row for each input row, in order, and return how many there are."""
    names = list(dict.fromkeys([keep] if isinstance(keep, str) else keep or ()))
    if isinstance(data, BlockStore):
        if names:
            raise InputError("A store has no columns to keep. Predict from the Parquet files.")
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
    if clash := next((name for name in names if name in own), None):
        raise InputError(f"Column {clash!r} cannot be kept: the predictions take that name.")
    schema = pa.schema([*kept, *(pa.field(name, column.type) for name, column in own.items())])

    def to_table(batch: Batch, margins: Array) -> pa.Table:
        copied = [_kept(batch.origin, field) for field in kept if isinstance(batch.origin, Rows)]
        columns = _prediction_columns(content, margins).values()
        return pa.Table.from_arrays([*copied, *columns], schema=schema)

    rows = 0
    row_bytes = 8 * len(own) + (0 if isinstance(data, BlockStore) else data.row_bytes(names))
    size = _GROUP_BYTES if data.rows is None else data.rows * row_bytes
    footer = (size // _GROUP_BYTES + 1) * len(schema) * _FOOTER_ENTRY_BYTES
    held = footer + 2 * min(size, _GROUP_BYTES)
    tables = scorer.map_margins(data, to_table, names, held_bytes=held)
    # Scores seldom repeat, so trying a dictionary on them only costs time.
    coded = [field.name for field in schema if not pa.types.is_floating(field.type)]
    with (
        replacing(path) as temporary,
        pq.ParquetWriter(temporary, schema, use_dictionary=coded) as writer,
    ):
        for group in _row_groups(tables):
            writer.write_table(group, group.num_rows)
            rows += group.num_rows
    return rows


def _row_groups(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Several batches to each, since the writer keeps every row group's metadata to the end."""
    held, size = [], 0
    for table in tables:
        held.append(table)
        size += table.nbytes
        if size >= _GROUP_BYTES:
            yield pa.concat_tables(held)
            held, size = [], 0
    if held:
        yield pa.concat_tables(held)


def _kept(rows: Rows, field: pa.Field) -> pa.ChunkedArray:
    try:
        return pa.chunked_array([p.cast(field.type) for p in rows.column(field.name)], field.type)
    except pa.ArrowException as error:
        raise InputError(f"Column {field.name!r} cannot be kept: {error}") from error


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
