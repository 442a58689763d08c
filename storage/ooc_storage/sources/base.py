"""What every source offers, and how its batches are cut into blocks."""

import logging
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from ..arrays import Array
from ..errors import InputError, listing, suggestion
from .convert import ColumnType, column_type, to_numbers
from .lengths import Headroom

log = logging.getLogger("ooc_boost")

_LONG_VALUE_BYTES = 100


@dataclass(frozen=True)
class Column:
    type: ColumnType
    arrow_type: pa.DataType
    problem: str = ""  # Why the column cannot be used, if it cannot.
    conflicting: bool = False  # The problem is an ambiguity, which must not pass as a notice.
    is_index: bool = False  # A pandas index, which is no feature unless asked for.
    is_categorical: bool = False  # Declared so by its writer, though it may hold numbers.

    @property
    def varies(self) -> bool:
        """Whether values may be of any size: text, or a list or the like that is only copied."""
        is_other = self.type is ColumnType.NULL and not pa.types.is_null(self.arrow_type)
        return self.type is ColumnType.TEXT or is_other


class Rows:
    """Consecutive rows, as the Arrow batches that they arrived in."""

    def __init__(self, batches: list[pa.RecordBatch]) -> None:
        self.batches = batches
        self.count = sum(batch.num_rows for batch in batches)

    def column(self, name: str) -> list[pa.Array]:
        """The column's pieces, which may differ in type from file to file."""
        return [
            batch.column(at) if (at := batch.schema.get_field_index(name)) >= 0 else _nulls(batch)
            for batch in self.batches
        ]

    def fill(self, names: Sequence[str], lines: Array, out: Array) -> None:
        """Write the named columns, as float32, to those lines of `out`."""
        for name, line in zip(names, lines, strict=True):
            to_numbers(self.column(name), out=out[line])


def _nulls(batch: pa.RecordBatch) -> pa.Array:
    return pa.nulls(batch.num_rows)


class Source(ABC):
    description: str  # For messages.
    columns: dict[str, Column]
    rows: int | None = None
    files: Sequence[Path] = ()
    folders: Sequence[Path] = ()
    # Whether `batches` can be called again, and for any range of rows.
    seekable = False
    longest_row_group = 0
    headroom = Headroom()

    @abstractmethod
    def batches(
        self, names: Sequence[str], batch_rows: int, rows: range | None = None
    ) -> Iterator[pa.RecordBatch]:
        """The named columns. One that a file lacks is left out of that file's batches."""

    def rows_skipped_to_reach(self, row: int) -> int:
        """How many rows must be decoded and thrown away in order to start at `row`."""
        return 0

    def reader_bytes(self, names: Sequence[str]) -> int:
        """The memory that one open `batches` call holds beside the batches it yields."""
        return 0

    def row_bytes(self, names: Sequence[str]) -> int:
        """An estimate of one decoded row."""
        return sum(self._value_bytes(name) for name in names)

    def most_listed(self, names: Sequence[str]) -> Array | None:
        """If the source is sparse, the most values that each column stores in a block."""
        return None

    def value_length(self, name: str) -> float:
        """An estimate of the mean bytes of a value, in a column that `varies`."""
        return 32

    def measure_lengths(self, names: Sequence[str], batch_rows: int) -> None:  # noqa: B027
        """Replace the estimates by the most that any `batch_rows` rows take."""

    def advice_on_length(self, names: Sequence[str]) -> str:
        """For a refusal: the column to do without, if its values are much of the cause."""
        varying = [name for name in names if self.columns[name].varies]
        longest = max(varying, key=self.value_length, default=None)
        if longest is None or (length := self.value_length(longest)) < _LONG_VALUE_BYTES:
            return ""
        return f", or exclude {longest!r}, whose values take {length:,.0f} bytes each"

    def _value_bytes(self, name: str) -> int:
        column = self.columns[name]
        if column.varies:
            return 24 + int(self.value_length(name))
        is_flat = pa.types.is_primitive(column.arrow_type) or pa.types.is_decimal(column.arrow_type)
        # Narrow values are widened as they are converted.
        return max(column.arrow_type.bit_width // 8, 4) + 1 if is_flat else 64

    def announce_gaps(self, names: Sequence[str]) -> None:  # noqa: B027
        """Give notice of columns that only part of the source has."""

    def usable(self, name: str, role: str, any_type: bool = False) -> Column:
        column = self.columns.get(name)
        if column is None:
            hint = suggestion(name, self.columns) or f" Its columns are {listing(self.columns)}."
            raise InputError(f"The {role} {name!r} is not a column of {self.description}.{hint}")
        if column.problem and (column.conflicting or not any_type):
            raise InputError(f"The {role} {name!r} cannot be used: {column.problem}.")
        return column

    def optional_weight(self, name: str | None) -> str | None:
        """The weight column of training, if held-out data has it too."""
        if name is not None and name not in self.columns:
            log.warning(
                "%r is not in %s, so all rows weigh the same there.", name, self.description
            )
            return None
        return name

    def common_type(self, name: str) -> pa.DataType:
        """An Arrow type that holds all of a column's values, for copying it to an output."""
        data_type = self.usable(name, "kept column", any_type=True).arrow_type
        if pa.types.is_dictionary(data_type) and pa.types.is_string_view(data_type.value_type):
            return pa.dictionary(data_type.index_type, pa.large_string())  # Parquet takes no views.
        return data_type

    def cut(self, names: Sequence[str], size: int, rows: range | None = None) -> Iterator[Rows]:
        """Runs of exactly `size` rows, and a shorter last one, wherever files and batches end."""
        held: list[pa.RecordBatch] = []
        count = 0
        for _, piece in numbered_pieces(self.batches(names, size, rows), size):
            held.append(piece)
            count += piece.num_rows
            if count == size:
                yield Rows(held)
                held, count = [], 0
        if held:
            yield Rows(held)


def numbered_pieces(
    batches: Iterable[pa.RecordBatch], size: int
) -> Iterator[tuple[int, pa.RecordBatch]]:
    """Cut batches at every multiple of `size` rows, and say which run each piece belongs to."""
    row = 0
    for batch in batches:
        start = 0
        while start < batch.num_rows:
            piece = batch.slice(start, size - row % size)
            yield row // size, piece
            start += piece.num_rows
            row += piece.num_rows


def describe_columns(schema: pa.Schema) -> dict[str, Column]:
    pandas = schema.pandas_metadata or {}
    index_names = pandas.get("index_columns", [])
    declared = {
        c.get("field_name")
        for c in pandas.get("columns", ())
        if c.get("pandas_type") == "categorical"
    }
    uses = Counter(schema.names)
    columns = {}
    for field in schema:
        kind = column_type(field.type)
        problem = "" if kind else f"its type, {field.type}, is not supported"
        if uses[field.name] > 1:
            problem = f"{uses[field.name]} columns have that name"
        is_index = field.name in index_names or field.name.startswith("__index_level_")
        repeated = uses[field.name] > 1
        is_categorical = field.name in declared or pa.types.is_dictionary(field.type)
        columns[field.name] = Column(
            kind or ColumnType.NULL, field.type, problem, repeated, is_index, is_categorical
        )
    return columns
