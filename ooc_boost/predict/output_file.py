"""Predictions streamed to a Parquet file, beside the columns that the user keeps."""

import math
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ooc_storage import BlockStore, Rows
from ooc_storage.arrays import Array, wrap_numbers
from ooc_storage.errors import InputError
from ooc_storage.fs.files import check_output, replacing
from ooc_storage.fs.local import PathLike
from ooc_storage.fs.paths import AnyPath
from ooc_storage.fs.urls import is_url
from ooc_storage.runtime.budget import Need
from ooc_storage.sizes import MIB

from ..ensemble.content import ModelContent
from .batches import Batch, Data, Part
from .scoring import Scorer

_OTHER_FORMATS = {".arrow", ".csv", ".feather", ".json", ".jsonl", ".npy", ".tsv", ".txt", ".xlsx"}
_GROUP_BYTES = 8 * MIB
_UPLOAD_BYTES = 32 * MIB  # The pieces of a file that are on their way to a server.
_FOOTER_ENTRY_BYTES = 2000  # For each column of each row group.


class _Piece(NamedTuple):
    table: pa.Table
    contributions: Array  # As thousands of short Arrow columns, they would take far more room.


def write_file(scorer: Scorer, path: PathLike, keep: Iterable[str] | None, explains: bool) -> int:
    """Write the predictions to one local file, and return the number of rows."""
    data = scorer.data
    if is_url(os.fspath(path)):
        raise InputError("Only a cluster writes predictions to a URL. Give the path of a file.")
    target = check_output(
        path, data.own_paths if isinstance(data, BlockStore) else data.local_files
    )
    if target.suffix.lower() in _OTHER_FORMATS:
        raise InputError(f"Predictions are Parquet, so {target.name!r} would mislead. Rename it.")
    refuse_if_in_source(AnyPath.from_local(target), data)
    columns = Columns.of(scorer, keep, explains)
    with replacing(path) as temporary:
        return columns.write(scorer, temporary)


def refuse_if_in_source(output: AnyPath, data: Data, is_folder: bool = False) -> None:
    file = output / "part.parquet" if is_folder else output
    if not isinstance(data, BlockStore) and data.would_read(str(file)):
        raise InputError(
            f"The next run would read {str(output)!r} as part of {data.description}. "
            "Write the predictions elsewhere, or under a name that starts with _."
        )


class Columns(NamedTuple):
    kept: list[pa.Field]
    predictions: list[pa.Field]
    contributions: list[pa.Field]

    @classmethod
    def of(cls, scorer: Scorer, keep: Iterable[str] | None, explains: bool) -> "Columns":
        names = list(dict.fromkeys([keep] if isinstance(keep, str) else keep or ()))
        data = scorer.data
        content = scorer.content
        kept = []
        if not isinstance(data, BlockStore):
            data.schema.expect_text({f.name: f.is_text for f in content.features})
            kept = [pa.field(name, data.schema.common_type(name)) for name in names]
        elif names:
            raise InputError(
                "Columns are copied only from a source. Predict from the Parquet files."
            )
        own = _prediction_columns(content, np.empty((content.objective.outputs, 0), np.float32))
        columns = cls(
            kept,
            [pa.field(name, column.type) for name, column in own.items()],
            [pa.field(name, pa.float32()) for name in _contribution_names(content) * explains],
        )
        for name, count in Counter(field.name for field in chain(*columns)).items():
            if count > 1 and name in names:
                raise InputError(f"Column {name!r} cannot be kept: the predictions take that name.")
            if count > 1:
                raise InputError(
                    f"Two columns would be named {name!r}. Rename a class or a feature."
                )
        return columns

    def write(self, scorer: Scorer, file: Path | pa.NativeFile, part: Part | None = None) -> int:
        data = scorer.data
        names = [f.name for f in self.kept]
        explains = bool(self.contributions)
        narrow = pa.schema(self.kept + self.predictions)
        schema = pa.schema(chain(*self))

        def to_piece(batch: Batch, margins: Array, contributions: Array | None) -> _Piece:
            scorer.check_margins(margins)
            copied = [_kept(batch.origin, f) for f in self.kept if isinstance(batch.origin, Rows)]
            columns = [*copied, *_prediction_columns(scorer.content, margins).values()]
            by_row = np.empty((batch.rows, 0), "f4") if contributions is None else contributions
            table = pa.Table.from_arrays(columns, schema=narrow)
            return _Piece(table, by_row.reshape(batch.rows, -1))

        group_bytes, held = self._writer_memory(data, part)
        if not isinstance(file, Path):
            held.append(Need("uploading", _UPLOAD_BYTES))
        pieces = scorer.map_margins(
            to_piece, self.title, other_columns=names, held=held, explains=explains, part=part
        )
        # Scores seldom repeat, so trying a dictionary on them only costs time.
        coded = [field.name for field in schema if not pa.types.is_floating(field.type)]
        rows = 0
        with pq.ParquetWriter(file, schema, use_dictionary=coded) as writer:
            for some in _row_groups(pieces, group_bytes):
                count = sum(len(piece.table) for piece in some)
                writer.write_table(_joined(some, schema), count)
                rows += count
        return rows

    def _writer_memory(self, data: Data, part: Part | None) -> tuple[int, list[Need]]:
        """Return the size of the file's row groups, and what its writer holds."""
        row_bytes = 8 * len(self.predictions) + 4 * len(self.contributions)
        rows = data.rows if part is None else len(part.span)
        if not isinstance(data, BlockStore):
            row_bytes += data.sizes.written_row_bytes([field.name for field in self.kept])
        elif part is not None:
            rows = len(part.span) * data.manifest.block_size
        file_bytes = _GROUP_BYTES if rows is None else rows * row_bytes
        # The footer grows with the number of row groups, so their size balances the two.
        group_footer_bytes = sum(map(len, self)) * _FOOTER_ENTRY_BYTES
        group_bytes = max(_GROUP_BYTES, math.isqrt(file_bytes * group_footer_bytes // 2))
        return group_bytes, [
            Need("the output's footer", (file_bytes // group_bytes + 2) * group_footer_bytes),
            Need("a row group of the output", 2 * min(file_bytes, group_bytes)),
        ]

    @property
    def title(self) -> str:
        return "Explaining" if self.contributions else "Predicting"


def _row_groups(pieces: Iterable[_Piece], group_bytes: int) -> Iterator[list[_Piece]]:
    """Several batches to each, since the writer keeps every row group's metadata to the end."""
    held = []
    size = 0
    for piece in pieces:
        held.append(piece)
        size += piece.table.nbytes + piece.contributions.nbytes
        if size >= group_bytes:
            yield held
            held = []
            size = 0
    if held:
        yield held


def _joined(pieces: list[_Piece], schema: pa.Schema) -> pa.Table:
    """Empties `pieces`, to make room for the writer."""
    table = pa.concat_tables(piece.table for piece in pieces)
    by_column = np.empty((len(schema) - table.num_columns, len(table)), np.float32)
    np.concatenate([piece.contributions.T for piece in pieces], axis=1, out=by_column)
    pieces.clear()
    return pa.Table.from_arrays([*table.columns, *map(wrap_numbers, by_column)], schema=schema)


def _kept(rows: Rows, field: pa.Field) -> pa.ChunkedArray:
    try:
        return pa.chunked_array([p.cast(field.type) for p in rows.column(field.name)], field.type)
    except pa.ArrowException as error:
        raise InputError(f"Column {field.name!r} cannot be kept: {error}") from error


def _contribution_names(content: ModelContent) -> list[str]:
    objective = content.objective
    names = [feature.name for feature in content.features]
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
