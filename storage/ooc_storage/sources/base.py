"""What every source offers, and how its batches are cut into blocks."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from pathlib import Path

import pyarrow as pa

from ..arrays import Array, ceil_div, even_ranges
from ..errors import InputError, listing, suggestion
from ..format.kept import Exact
from ..format.manifest import FeatureKind
from ..fs.paths import AnyPath
from .columns import Column, part_of_blank
from .convert import ColumnType, natural_kind, to_numbers
from .exact import to_exact, to_group_ids
from .lengths import Headroom

log = logging.getLogger("ooc_boost")

_LONG_VALUE_BYTES = 100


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

    def exact(self, name: str, kind: FeatureKind) -> Exact:
        return to_exact(self.column(name), name, kind)

    def ids(self, name: str) -> Array:
        return to_group_ids(self.column(name), name)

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
    locations: Sequence[AnyPath] = ()
    # Whether `batches` can be called again, and for any range of rows.
    seekable = False
    longest_row_group = 0
    headroom = Headroom()

    @property
    def local_files(self) -> list[Path]:
        return [Path(file.path) for file in self.locations if file.is_local]

    def would_read(self, file: str) -> bool:
        """Whether a Parquet file at that real path or URL would become part of this source."""
        return False

    def require_files(self) -> None:
        if not self.locations:
            raise InputError(
                f"Workers read Parquet files, and {self.description} is in this process. "
                "Write it to Parquet, or leave client= out."
            )

    def runs(self, rows: range, count: int, size: int) -> list[range]:
        """Up to `count` runs, cut every `size` rows. None starts deep in a row group."""
        starts = {rows.start}
        for run in even_ranges(ceil_div(len(rows), size), count)[1:]:
            start = rows.start + run.start * size
            if (skipped := self.rows_skipped_to_reach(start)) * 4 * count > len(rows):
                start = max(rows.start, start - skipped // size * size)
            starts.add(start)
        return [range(*ends) for ends in pairwise([*sorted(starts), rows.stop])]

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

    def read_together(self, names: Iterable[str]) -> list[list[str]]:
        """Sets of the columns: a list's elements cannot be decoded apart."""
        sets: dict[object, list[str]] = {}
        for name in dict.fromkeys(names):
            column = self.columns[name]
            sets.setdefault(name if column.element is None else column.path, []).append(name)
        return list(sets.values())

    def parts(self, name: str) -> list[str]:
        """The columns that a struct or list is made of. Any other column has none."""
        group = self.columns.get(name)
        if group is None or not group.is_group:
            return []
        return [part for part, column in self.columns.items() if column.is_part_of(group)]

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

    def lacking(self, name: str) -> str | None:
        """A file that does not have the column."""
        return None

    def expect_text(self, is_text: Mapping[str, bool]) -> None:  # noqa: B027
        """Settle the type of columns for which the data states none."""

    def forget_type_if_blank(self, name: str) -> None:  # noqa: B027
        """A column without values has whatever type its writer guessed."""

    def match(self, features: Mapping[str, FeatureKind], texts: Collection[str]) -> None:
        """Refuse unless known features are here, and mean the same. `texts` were text before."""
        self.expect_text({name: name in texts for name in features})
        for name, kind in features.items():
            whole = self.columns.get(above := name.rpartition(".")[0])
            if name not in self.columns and whole is not None and not whole.problem:
                self.forget_type_if_blank(above)
            if name not in self.columns and (part := part_of_blank(name, self.columns)):
                self.columns[name] = part
            found = self.usable(name, "feature").type
            if kind in (FeatureKind.CATEGORY, natural_kind(found)) or found is ColumnType.NULL:
                continue
            self.forget_type_if_blank(name)
            if self.columns[name].type is not ColumnType.NULL:
                raise InputError(
                    f"The feature {name!r} is known as a {kind}, "
                    f"but is {found} in {self.description}. Convert the column."
                )
        self._announce_longer_lists(features)
        self.announce_gaps(list(features))

    def _announce_longer_lists(self, features: Collection[str]) -> None:
        for names in self.read_together(features):
            column = self.columns[names[-1]]
            if column.element == len(names) - 1 and len(names) < column.width:
                message = "Only the first %s of the %s values in each list of %r are features."
                log.warning(message, len(names), column.width, ".".join(column.path))

    def usable(self, name: str, role: str, any_type: bool = False) -> Column:
        column = self.columns.get(name)
        if column is None:
            hint = suggestion(name, self.columns) or f" Its columns are {listing(self.columns)}."
            raise InputError(f"The {role} {name!r} is not a column of {self.description}.{hint}")
        if column.problem and (column.conflicting or not any_type):
            parts = f", whose parts are {listing(some, 3)}" if (some := self.parts(name)) else ""
            raise InputError(f"The {role} {name!r} cannot be used: {column.problem}{parts}.")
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
                held = []
                count = 0
        if held:
            yield Rows(held)


def numbered_pieces(
    batches: Iterable[pa.RecordBatch], size: int, row: int = 0
) -> Iterator[tuple[int, pa.RecordBatch]]:
    """Cut batches, which start at `row`, at every multiple of `size`, and number the runs."""
    for batch in batches:
        start = 0
        while start < batch.num_rows:
            piece = batch.slice(start, size - row % size)
            yield row // size, piece
            start += piece.num_rows
            row += piece.num_rows
