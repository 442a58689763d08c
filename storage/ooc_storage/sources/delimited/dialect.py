"""Finding a CSV file's delimiter and header."""

import logging
from collections.abc import Sequence
from contextlib import closing
from typing import NamedTuple

from ...errors import InputError
from ...fs.paths import AnyPath
from .lines import read_lines
from .records import Record, read_records
from .sniffer import Guess, Sniffer

log = logging.getLogger("ooc_boost")

# The sample ends at whichever of these comes first, but not before it has the least lines.
_SAMPLE_LINES = 200
_SAMPLE_CHARACTERS = 1 << 16
_LEAST_SAMPLE_LINES = 4


class Dialect(NamedTuple):
    """How one file is laid out.

    Attributes:
        header: The row of names. It has no cells if the file is empty.
        names: Those names, without outer spaces.
        has_rows: Whether any row follows the header.
    """

    delimiter: str
    header: Record
    names: list[str]
    has_rows: bool

    @property
    def is_padded(self) -> bool:
        """Whether spaces follow each delimiter, as in `a, b`, and so are no part of the cells."""
        later_cells = self.header.cells[1:]
        return bool(later_cells) and all(cell.startswith(" ") for cell in later_cells)


def sample_lines(file: AnyPath) -> list[str]:
    """Return the first lines of a file, from which its dialect is found."""
    lines = []
    characters = 0
    with closing(read_lines(file)) as all_lines:
        for line in all_lines:
            lines.append(line)
            characters += len(line)
            is_enough = len(lines) >= _SAMPLE_LINES or characters >= _SAMPLE_CHARACTERS
            if is_enough and len(lines) >= _LEAST_SAMPLE_LINES:
                break
    return lines


def find_dialect(file: AnyPath, sample: Sequence[str], sniffer: Sniffer) -> Dialect:
    """Return the dialect of a file that starts with `sample`, or refuse one without a header."""
    delimiter, column_count, _ = _guess(sample, sniffer)
    with closing(read_records(file, delimiter)) as records:
        above = []
        header = Record([], first_line=1, last_line=1)
        for record in records:
            # A title has only a first cell, even if a spreadsheet has padded it to the full width.
            if any(map(str.strip, record.cells[1:] if column_count > 1 else record.cells)):
                header = record
                break
            above += record.cells[:1]
            if record.last_line > len(sample):
                break
        has_rows = any(record.cells for record in records)

    title = next(filter(str.strip, above), "")
    if title and not header.cells:
        raise InputError(f"{file.name!r} has no header. Add a first line of column names.")
    if title:
        message = "Skipped what is above the header on line %s of %r: %r."
        log.warning(message, header.first_line, file.name, title[:60])
    table = sample[header.first_line - 1 :]
    if header.cells and not sniffer.guess(table, delim=delimiter, ignore_errors="true").has_header:
        raise InputError(
            f"{file.name!r} has no header: line {header.first_line:,} is like the rows below it "
            f"({delimiter.join(header.cells)[:60]!r}). Add a first line of column names. If it is "
            "one, give some column of numbers a name that is no number."
        )
    return Dialect(delimiter, header, [cell.strip() for cell in header.cells], has_rows)


def _guess(sample: Sequence[str], sniffer: Sniffer) -> Guess:
    """Return the first guess that finds several columns.

    DuckDB takes a file that it cannot make sense of for one column, which would hide the fault.
    """
    attempts = [
        (sample, "true"),  # Passes over ragged rows, but takes a title for the header.
        (sample, "false"),  # Passes over a title.
        (sample[:1], "false"),  # Passes over broken quotes.
    ]
    for lines, ignore_errors in attempts:
        guess = sniffer.guess(lines, ignore_errors=ignore_errors)
        if guess.column_count > 1:
            return guess
    return Guess()
