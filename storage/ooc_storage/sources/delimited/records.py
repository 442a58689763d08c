"""Reading a CSV file slowly and strictly, to find its header or the line of a fault."""

import csv
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from typing import NamedTuple

from ...errors import InputError
from ...fs.paths import AnyPath
from .lines import LONGEST_ROW_BYTES, read_lines, too_long


class Record(NamedTuple):
    """The cells of one row, and the numbers of the lines on which it starts and ends."""

    cells: list[str]
    first_line: int
    last_line: int


def read_records(file: AnyPath, delimiter: str) -> Generator[Record, None, None]:
    """Yield the file's rows. An empty line has no cells. Broken quoting is an error."""
    # The module has one limit for the whole process, so it is only ever raised.
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_ROW_BYTES))
    first_line = 1
    row_bytes = 0

    def measured(lines: Iterable[str]) -> Iterator[str]:
        nonlocal row_bytes
        for line in lines:
            row_bytes += len(line.encode())
            if row_bytes > LONGEST_ROW_BYTES:
                raise too_long(file, first_line)
            yield line

    with closing(read_lines(file)) as lines:
        reader = csv.reader(measured(lines), delimiter=delimiter, strict=True)
        try:
            for cells in reader:
                yield Record(cells, first_line, reader.line_num)
                first_line = reader.line_num + 1
                row_bytes = 0
        except csv.Error as error:
            raise InputError(
                f"The quotes on line {first_line:,} of {file.name!r} do not pair up ({error}). "
                'Put the whole cell in quotes, and write a quote within it as "", not as \\".'
            ) from error


def check_records(file: AnyPath, delimiter: str, header: Record) -> None:
    """Raise `InputError` for the first row below `header` that is malformed, if there is one."""
    with closing(read_records(file, delimiter)) as records:
        for cells, line, _ in records:
            if line <= header.last_line or len(cells) == len(header.cells):
                continue
            if text := delimiter.join(cells).strip():
                raise InputError(
                    f"Line {line:,} of {file.name!r} has {_count_cells(cells)}, but the header on "
                    f"line {header.first_line:,} has {len(header.cells):,}: "
                    f"{text[:60]!r}. Delete any title or note, give each row "
                    f"all its cells, and put quotes around a cell that contains {delimiter!r}."
                )


def _count_cells(cells: list[str]) -> str:
    return "1 cell" if len(cells) == 1 else f"{len(cells):,} cells"
