"""Counting how the cells of a CSV column are spelled, over all the rows of all the files."""

from collections import Counter
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from .spellings import Spelling, can_parse

_SHOWN_CHARACTERS = 40
# A pattern also admits some values that its type cannot hold, such as the 30th of February.
# These are the type to try, and what such a value counts as.
_CHECKED = {
    Spelling.INTEGER: (pa.int64(), Spelling.CODE),
    Spelling.DATE: (pa.date32(), Spelling.OTHER_DATE),
    Spelling.TIMESTAMP: (pa.timestamp("us"), Spelling.OTHER_DATE),
    Spelling.ZONED_TIMESTAMP: (pa.timestamp("us", "UTC"), Spelling.OTHER_DATE),
}


class Example(NamedTuple):
    """A cell to show in a message. Its `row` counts from 1, below the header."""

    value: str
    file_name: str
    row: int

    def __str__(self) -> str:
        return f"{self.value!r} in data row {self.row:,} of {self.file_name!r}"


class ColumnSurvey:
    """What has been seen of one column.

    Attributes:
        counts: The distinct values of each spelling, summed over the pieces. If a piece cannot
            change the column's type, all its values count as the spelling that has settled it.
        examples: The first cell of each spelling.
        rows: The rows of the files that have the column.
        pieces: The pieces that those rows came in.
        text_bytes: The size of all its cells.
        distinct_bytes: The same, where a value that repeats within a piece may count once.
        largest_piece_bytes: The most that its cells take in any piece.
    """

    def __init__(self) -> None:
        self.counts: Counter[Spelling] = Counter()
        self.examples: dict[Spelling, Example] = {}
        self.rows = 0
        self.pieces = 0
        self.text_bytes = 0
        self.distinct_bytes = 0
        self.largest_piece_bytes = 0

    @property
    def is_mostly_text(self) -> bool:
        """Whether at least half of its distinct values are no numbers, dates or the like."""
        values = self.counts.total() - self.counts[Spelling.MISSING]
        return 2 * self.counts[Spelling.TEXT] >= max(1, values)

    def add(self, cells: pa.Array, file_name: str, rows_before: int) -> None:
        """Take in a piece of the column, which follows `rows_before` rows of its file."""
        self.rows += len(cells)
        self.pieces += 1
        self.text_bytes += cells.nbytes
        self.largest_piece_bytes = max(self.largest_piece_bytes, cells.nbytes)

        filled = cells.drop_null()
        if Spelling.DECIMAL_POINT in self.counts and _are_plain_numbers(filled):
            self.counts[Spelling.DECIMAL_POINT] += len(filled)
            self.distinct_bytes += filled.nbytes
            return
        distinct = filled.unique()
        self.distinct_bytes += distinct.nbytes
        if self.is_mostly_text:
            self.counts[Spelling.TEXT] += len(distinct)
            return

        for spelling in Spelling:
            if not len(distinct):
                return
            is_match = spelling.matches(pc.utf8_trim_whitespace(distinct))
            matching = distinct.filter(is_match)
            distinct = distinct.filter(pc.invert(is_match))
            if not len(matching):
                continue
            found, value = _checked(spelling, matching)
            self.counts[found] += len(matching)
            if found not in self.examples:
                row = rows_before + pc.index(cells, value).as_py() + 1
                self.examples[found] = Example(value.as_py()[:_SHOWN_CHARACTERS], file_name, row)


def _are_plain_numbers(cells: pa.Array) -> bool:
    try:
        cells.cast(pa.float64())
    except pa.ArrowInvalid:
        return False
    return True


def _checked(spelling: Spelling, values: pa.Array) -> tuple[Spelling, pa.Scalar]:
    """Return what values that match `spelling` count as, and the first value that shows it."""
    if spelling not in _CHECKED:
        return spelling, values[0]
    data_type, fallback = _CHECKED[spelling]
    if can_parse(values, data_type):
        return spelling, values[0]
    while len(values) > 1:
        half = len(values) // 2
        values = values[half:] if can_parse(values[:half], data_type) else values[:half]
    return fallback, values[0]
