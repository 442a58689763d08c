"""A dict, or a list of dicts, as a source. Each dict is a row, and a key that it lacks is null."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from ...errors import InputError
from ..base import Source
from ..columns import Column
from .objects import UNCONVERTIBLE, as_timestamp, needs_floats, needs_timestamps
from .streams import TableFragment, table_source

Records = Sequence[Mapping[Any, Any]]


def records_in(data: Any) -> Records | None:
    """Return the rows of a dict or of a list of dicts. Any other data gives None."""
    if isinstance(data, dict):  # SciPy's `dok_matrix` is one too, and has a shape.
        return None if hasattr(data, "shape") else [data]
    if not isinstance(data, list | tuple) or not data or not isinstance(data[0], dict):
        return None
    for number, row in enumerate(data):
        if not isinstance(row, dict):
            raise InputError(f"Row 0 is a dict, but row {number:,} is a {type(row).__name__}.")
    return data


def records_source(records: Records) -> Source:
    """Open some rows. A column takes its type from all its values."""
    arrays = {}
    problems = {}
    for key in dict.fromkeys(key for row in records for key in row):
        values = [row.get(key) for row in records]
        try:
            arrays[str(key)] = _array(values)
        except UNCONVERTIBLE as error:
            arrays[str(key)] = pa.nulls(len(records))
            types = sorted({type(value).__name__ for value in values if value is not None})
            problems[str(key)] = f"{error}. Its values are of type {' and '.join(types)}"
    fragment = _RecordsFragment(pa.table(arrays), len(records))
    return table_source(fragment, fragment.table.schema, problems)


def _array(values: list[Any]) -> pa.Array:
    present = [value for value in values if value is not None]
    if needs_timestamps(present):
        values = list(map(as_timestamp, values))
    if needs_floats(present):
        return pa.array(np.array(values, np.float64), from_pandas=True)
    return pa.array(values, from_pandas=True)


class _RecordsFragment(TableFragment):
    def __init__(self, table: pa.Table, rows: int) -> None:
        self.table = table
        self.rows = rows
        # A dict of whole columns is a likely mistake.
        self.description = "the dicts" if rows > 1 else "the dict, which is one row"

    def sample(self, name: str) -> pa.RecordBatch:
        return pa.record_batch([self.table[name].combine_chunks()], [name])

    def read(
        self, columns: Mapping[str, Column], batch_rows: int, rows: range, text_room: int
    ) -> Iterator[pa.RecordBatch]:
        for batch in self.table[rows.start : rows.stop].to_batches(batch_rows):
            yield from self._flattened(batch, columns)
