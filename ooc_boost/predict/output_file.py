"""Streaming predictions to a Parquet file, beside any columns that are copied from the source."""

import math
import os
from collections import Counter
from collections.abc import Iterable, Iterator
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
from .batches import FLOAT_BYTES, Batch, Data, Part
from .scoring import Scorer

_OTHER_FORMATS = {".arrow", ".csv", ".feather", ".json", ".jsonl", ".npy", ".tsv", ".txt", ".xlsx"}
_GROUP_BYTES = 8 * MIB  # The least size of a row group.
_PREDICTION_BYTES = 8  # For each row of a column of scores or classes.
_UPLOAD_BYTES = 32 * MIB  # The pieces of a file that are on their way to a server.
_FOOTER_ENTRY_BYTES = 2000  # For each column of each row group.


class _Piece(NamedTuple):
    """One batch's rows of the output."""

    table: pa.Table  # The copied columns and the predictions.
    # Of shape (rows, columns). As thousands of short Arrow columns, they would take far more room.
    contributions: Array


def write_file(scorer: Scorer, path: PathLike, keep: Iterable[str] | None, explains: bool) -> int:
    """Write the predictions to one local file, and return the number of rows."""
    data = scorer.data
    if is_url(os.fspath(path)):
        raise InputError("Only a cluster writes predictions to a URL. Give the path of a file.")
    inputs = data.own_paths if isinstance(data, BlockStore) else data.local_files
    target = check_output(path, inputs)
    if target.suffix.lower() in _OTHER_FORMATS:
        raise InputError(f"Predictions are Parquet, so {target.name!r} would mislead. Rename it.")
    refuse_if_in_source(AnyPath.from_local(target), data)
    columns = Columns.of(scorer, keep, explains)
    with replacing(path) as temporary:
        return columns.write(scorer, temporary)


def refuse_if_in_source(output: AnyPath, data: Data, is_folder: bool = False) -> None:
    """Refuse an output that a later run would read as one of the source's files, or in a table."""
    if isinstance(data, BlockStore) or data.listing is None:
        return
    # A stray file can break a table's log, and the table's own clean-up would delete it.
    is_inside = f"{output}/".startswith(f"{data.listing.roots[0].real_name}/")
    if data.listing.table is not None and is_inside:
        raise InputError(
            f"The output {str(output)!r} is inside the table {data.description}. "
            "Write the predictions elsewhere."
        )
    file = output / "part.parquet" if is_folder else output
    if data.would_read(str(file)):
        raise InputError(
            f"The next run would read {str(output)!r} as part of {data.description}. "
            "Write the predictions elsewhere, or under a name that starts with _."
        )


class Columns(NamedTuple):
    """The columns of an output file, in their order there."""

    copied: list[pa.Field]  # From the source, as `--keep` asks.
    predictions: list[pa.Field]
    contributions: list[pa.Field]

    @classmethod
    def of(cls, scorer: Scorer, keep: Iterable[str] | None, explains: bool) -> "Columns":
        """Choose the columns: those in `keep`, the predictions, and any contributions.

        Raises `InputError` if a column cannot be copied, or if two would have the same name.
        """
        content = scorer.content
        if isinstance(keep, str):
            keep = [keep]
        copied = _copied_fields(scorer, list(dict.fromkeys(keep or ())))
        no_margins = np.empty((content.objective.outputs, 0), np.float32)
        predictions = [
            pa.field(name, column.type)
            for name, column in _prediction_columns(content, no_margins).items()
        ]
        contributions = []
        if explains:
            contributions = [pa.field(name, pa.float32()) for name in _contribution_names(content)]
        columns = cls(copied=copied, predictions=predictions, contributions=contributions)
        columns._require_distinct_names()
        return columns

    @property
    def fields(self) -> list[pa.Field]:
        """All the columns."""
        return self.copied + self.predictions + self.contributions

    @property
    def copied_names(self) -> list[str]:
        """The names of the columns that are copied from the source."""
        return [field.name for field in self.copied]

    @property
    def title(self) -> str:
        """The job's name in progress bars and refusals."""
        return "Explaining" if self.contributions else "Predicting"

    def write(self, scorer: Scorer, file: Path | pa.NativeFile, part: Part | None = None) -> int:
        """Score the data, or one worker's `part` of it, into `file`. Returns the number of rows."""
        schema = pa.schema(self.fields)
        piece_schema = pa.schema(self.copied + self.predictions)

        def to_piece(batch: Batch, margins: Array, contributions: Array | None) -> _Piece:
            scorer.check_margins(margins)
            columns = []
            if isinstance(batch.origin, Rows):
                columns = [_copy_column(batch.origin, field) for field in self.copied]
            columns.extend(_prediction_columns(scorer.content, margins).values())
            if contributions is None:
                contributions = np.empty((batch.rows, 0), np.float32)
            table = pa.Table.from_arrays(columns, schema=piece_schema)
            return _Piece(table, contributions.reshape(batch.rows, len(self.contributions)))

        group_bytes, held = self._writer_memory(scorer.data, part)
        if not isinstance(file, Path):
            held.append(Need("uploading", _UPLOAD_BYTES))
        pieces = scorer.map_margins(
            to_piece,
            title=self.title,
            other_columns=self.copied_names,
            held=held,
            explains=bool(self.contributions),
            part=part,
        )
        # Scores seldom repeat, so trying a dictionary on them only costs time.
        coded = [field.name for field in schema if not pa.types.is_floating(field.type)]
        rows = 0
        with pq.ParquetWriter(file, schema, use_dictionary=coded) as writer:
            for row_group in _row_groups(pieces, group_bytes):
                group_rows = sum(len(piece.table) for piece in row_group)
                if group_rows:
                    writer.write_table(_joined(row_group, schema), row_group_size=group_rows)
                rows += group_rows
        return rows

    def _require_distinct_names(self) -> None:
        counts = Counter(field.name for field in self.fields)
        for name, count in counts.items():
            if count == 1:
                continue
            if name in self.copied_names:
                raise InputError(f"Column {name!r} cannot be kept: the predictions take that name.")
            raise InputError(f"Two columns would be named {name!r}. Rename a class or a feature.")

    def _writer_memory(self, data: Data, part: Part | None) -> tuple[int, list[Need]]:
        """Return the size of the file's row groups, and what its writer holds."""
        file_bytes = self._file_bytes(data, part)
        # The footer grows with the number of row groups, so their size balances the two.
        group_footer_bytes = len(self.fields) * _FOOTER_ENTRY_BYTES
        group_bytes = max(_GROUP_BYTES, math.isqrt(file_bytes * group_footer_bytes // 2))
        most_groups = file_bytes // group_bytes + 2
        held = [
            Need("the output's footer", most_groups * group_footer_bytes),
            Need("a row group of the output", 2 * min(file_bytes, group_bytes)),
        ]
        return group_bytes, held

    def _file_bytes(self, data: Data, part: Part | None) -> int:
        """Estimate the output's size in memory. A stream of unknown length counts as one group."""
        row_bytes = _PREDICTION_BYTES * len(self.predictions)
        row_bytes += FLOAT_BYTES * len(self.contributions)
        if not isinstance(data, BlockStore):
            row_bytes += data.sizes.written_row_bytes(self.copied_names)
        if part is None:
            rows = data.rows
        elif isinstance(data, BlockStore):
            rows = len(part.span) * data.manifest.block_size
        else:
            rows = len(part.span)
        return _GROUP_BYTES if rows is None else rows * row_bytes


def _row_groups(pieces: Iterable[_Piece], group_bytes: int) -> Iterator[list[_Piece]]:
    """Gather pieces into row groups of at least `group_bytes`, and a smaller last one.

    A group for each piece would take too much memory, since the writer holds every group's metadata
    to the end.
    """
    held = []
    held_bytes = 0
    for piece in pieces:
        held.append(piece)
        held_bytes += piece.table.nbytes + piece.contributions.nbytes
        if held_bytes >= group_bytes:
            yield held
            held = []
            held_bytes = 0
    if held:
        yield held


def _joined(pieces: list[_Piece], schema: pa.Schema) -> pa.Table:
    """Return the pieces as one table, and empty the list to make room for the writer."""
    table = pa.concat_tables(piece.table for piece in pieces)
    by_column = np.empty((len(schema) - table.num_columns, len(table)), np.float32)
    np.concatenate([piece.contributions.T for piece in pieces], axis=1, out=by_column)
    pieces.clear()
    contributions = [wrap_numbers(column) for column in by_column]
    return pa.Table.from_arrays([*table.columns, *contributions], schema=schema)


def _copied_fields(scorer: Scorer, names: list[str]) -> list[pa.Field]:
    """Return the fields of the source's columns `names`, each in a type that suits every file."""
    data = scorer.data
    if isinstance(data, BlockStore):
        if names:
            raise InputError(
                "Columns are copied only from a source. Predict from the source's own files."
            )
        return []
    data.schema.expect_text({feature.name: feature.is_text for feature in scorer.content.columns})
    return [pa.field(name, data.schema.common_type(name)) for name in names]


def _copy_column(rows: Rows, field: pa.Field) -> pa.ChunkedArray:
    """Return a column of `rows`, cast to the type that it has in the output."""
    try:
        pieces = [piece.cast(field.type) for piece in rows.column(field.name)]
        return pa.chunked_array(pieces, field.type)
    except pa.ArrowException as error:
        raise InputError(f"Column {field.name!r} cannot be kept: {error}") from error


def _suffixes(content: ModelContent) -> list[str]:
    """Return what tells each output's columns apart. A single output needs nothing."""
    return [f"_{name}" for name in content.output_names] if content.objective.outputs > 1 else [""]


def _contribution_names(content: ModelContent) -> list[str]:
    """Return the names of the contributions: for each output, the features and then the bias."""
    names = []
    for suffix in _suffixes(content):
        names += [f"contribution{suffix}_{feature.name}" for feature in content.columns]
        names.append(f"bias{suffix}")
    return names


def _prediction_columns(content: ModelContent, margins: Array) -> dict[str, pa.Array]:
    """Turn margins of shape (outputs, rows) into the output's columns, by name."""
    objective = content.objective
    scores = objective.inverse_link(margins)
    by_suffix = dict(zip(_suffixes(content), map(wrap_numbers, scores), strict=True))
    if not objective.is_classifier or objective.label_count > 1:
        return {f"prediction{suffix}": column for suffix, column in by_suffix.items()}
    classes = content.label.class_values(objective)
    if len(classes) == 2:
        columns = {"prediction": wrap_numbers(scores[-1])}  # The second class's probability.
    else:
        columns = {f"probability{suffix}": column for suffix, column in by_suffix.items()}
    chosen = scores.argmax(axis=0) if objective.is_multiclass else (scores[0] > 0.5).astype(np.int8)
    columns["predicted_class"] = classes.take(wrap_numbers(chosen))
    return columns
