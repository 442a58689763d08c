"""The memory that reading a source takes: estimated from a few fragments, or measured."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa

from ..arrays import even_ranges
from ..runtime.budget import Need
from .columns import Column
from .convert import ColumnType
from .fragment import ColumnSize, Fragment
from .nested import LIST_READER_BYTES
from .schema import Schema
from .text_batches import PIECE_BYTES

_SURVEYED_FRAGMENTS = 4
# A value whose size varies has an offset or a code, and more of those while it is converted.
_VARYING_VALUE_BYTES = 24
_OTHER_VALUE_BYTES = 64
# A refusal advises against a column of text only if its values are at least this long.
_ADVISED_VALUE_BYTES = 100


class SourceSizes:
    """Answers a job's questions about memory. Nothing is surveyed until it is asked about.

    Attributes:
        is_surveyed: Whether the sizes come from every fragment, and no longer from a few.
        is_decoded: Whether the rows come from files, and not from memory.
    """

    def __init__(self, schema: Schema, fragments: Sequence[Fragment]) -> None:
        self._schema = schema
        self._fragments = fragments
        self._sizes: dict[str, list[ColumnSize]] = {}  # By column, from each surveyed fragment.
        self._measured_text_bytes: dict[str, int] = {}
        self.is_surveyed = False
        self.is_decoded = any(fragment.file is not None for fragment in fragments)

    def row_bytes(self, names: Sequence[str]) -> int:
        """Return the size of one decoded row of the columns, without its text."""
        return sum(_value_bytes(self._schema.columns[name]) for name in names)

    def text_bytes(self, name: str, rows: int) -> int:
        """Return the bytes of a column's distinct text in a run of `rows` rows. Numbers have 0."""
        if not self._schema.columns[name].varies:
            return 0
        if name in self._measured_text_bytes:
            return self._measured_text_bytes[name]
        return max((size.text_bytes(rows) for size in self._sizes_of(name)), default=0)

    def value_bytes(self, name: str) -> float:
        """Return the mean size of a value in a column whose size varies, and else 0."""
        if not self._schema.columns[name].varies:
            return 0
        return max((size.value_bytes for size in self._sizes_of(name)), default=0)

    def written_row_bytes(self, names: Sequence[str]) -> int:
        """Return the mean size of one row of the columns, with its text written out."""
        return self.row_bytes(names) + int(sum(map(self.value_bytes, names)))

    def reader_bytes(self, names: Sequence[str]) -> int:
        """Return what a reader of all the columns at once holds, beside the batches it yields."""
        total = self._shared_reader_bytes
        has_lists = False
        for name, *_ in self._schema.read_together(names):
            total += max((size.reader_bytes for size in self._sizes_of(name)), default=0)
            has_lists |= self._schema.columns[name].element is not None
        return total + LIST_READER_BYTES if has_lists else total

    def least_reader(self, names: Sequence[str]) -> Need:
        """Return what a reader holds that has only one of the columns open at a time."""
        candidates = [together[0] for together in self._schema.read_together(names)]
        largest = max(candidates, key=lambda name: self.reader_bytes([name]))
        size = self.reader_bytes([largest])
        if 2 * self._shared_reader_bytes > size:
            return Need("the files' footers", size, advice="write larger row groups")
        return Need(f"the pages of {largest!r}", size, advice="write smaller pages")

    def text_in_passing(self, names: Sequence[str]) -> Need:
        """Return what a reader holds of the columns' text before it hands that on."""
        has_pieces = self.is_decoded and self._schema.varying(names)
        pieces = 2 if has_pieces else 0  # As decoded, and as compacted.
        return Need("decoding text", pieces * PIECE_BYTES)

    def advice_on_text(self, names: Sequence[str], rows: int) -> str:
        """Return the advice to do without the column that has most text, if its values are long."""
        longest = max(names, key=lambda name: self.text_bytes(name, rows))
        length = self.text_bytes(longest, rows) / rows
        if length < _ADVISED_VALUE_BYTES:
            return ""
        return f"exclude {longest!r}, whose values take {length:,.0f} bytes a row"

    def survey_all_fragments(self, names: Sequence[str]) -> None:
        """Replace the estimates for the columns by the largest sizes in any fragment."""
        columns = {name: self._schema.columns[name] for name in names}
        self._survey(columns, self._fragments, is_thorough=True)
        self.is_surveyed = True

    def set_text_bytes(self, name: str, size: int) -> None:
        """Note the most text that a column was found to have in a run of rows."""
        self._measured_text_bytes[name] = size

    @cached_property
    def longest_row_group(self) -> int:
        """The most rows that must be decoded in one go."""
        return max(map(_longest_row_group, self._fragments), default=0)

    @cached_property
    def _shared_reader_bytes(self) -> int:
        # What a single fragment holds is kept from its opening on, and so is in use already.
        if len(self._fragments) < 2:
            return 0
        return 2 * max(fragment.shared_reader_bytes() for fragment in self._fragments)

    def _sizes_of(self, name: str) -> list[ColumnSize]:
        if name not in self._sizes:
            # One survey takes in all the usable columns, since most of its cost is for each file.
            columns = {
                other: column
                for other, column in self._schema.columns.items()
                if other not in self._sizes and (other == name or not column.problem)
            }
            self._survey(columns, self._sample(), is_thorough=False)
        return self._sizes[name]

    def _sample(self) -> list[Fragment]:
        """Return a few fragments from all over the source, and that with the longest row group."""
        fragments = self._fragments
        runs = even_ranges(len(fragments), _SURVEYED_FRAGMENTS)
        longest = sorted(fragments, key=_longest_row_group)[-1:]
        chosen = [*(fragments[run.start] for run in runs), *longest]
        return list({id(fragment): fragment for fragment in chosen}.values())

    def _survey(
        self, columns: Mapping[str, Column], fragments: Sequence[Fragment], is_thorough: bool
    ) -> None:
        found: dict[str, list[ColumnSize]] = {name: [] for name in columns}
        for fragment in fragments:
            for name, size in fragment.column_sizes(columns, is_thorough).items():
                found[name].append(size)
        self._sizes |= found


def _longest_row_group(fragment: Fragment) -> int:
    starts = fragment.row_group_starts
    return 0 if starts is None else int(np.diff(starts).max(initial=0))


def _value_bytes(column: Column) -> int:
    if column.varies:
        return _VARYING_VALUE_BYTES
    data_type = column.arrow_type
    if column.type is ColumnType.NULL or not (
        pa.types.is_primitive(data_type) or pa.types.is_decimal(data_type)
    ):
        return _OTHER_VALUE_BYTES
    # Narrow values are widened as they are converted. The last byte is for a mask.
    return int(max(data_type.bit_width // 8, 4) + 1)
