"""Copying the cells of a table's CSV files to scratch, and surveying them on the way."""

import logging
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import closing
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...arrays import Array, offsets_of, unwrap_numbers
from ...errors import InputError
from ...fs.paths import AnyPath
from ...runtime.budget import ORDINARY_JOB_BYTES, Need, total_bytes
from ...runtime.resources import Resources
from ..parquet.readers import version_of
from ..partitions import keys_of
from .cell_file import CellFile
from .dialect import Dialect, find_dialect, sample_lines
from .fragment import DelimitedFragment, require_unchanged
from .parsing import parse_pieces, parsing_needs
from .sniffer import Sniffer, most_columns
from .spellings import one_cell
from .survey import ColumnSurvey
from .totals import refuse_totals

log = logging.getLogger("ooc_boost")

UNNAMED_INDEX = "Unnamed: 0"  # What pandas calls a first column without a name: its own index.


class Copier:
    """Makes a fragment of each of a table's files, within the memory limit.

    Attributes:
        surveys: What has been seen of each column, in the order in which they first appear.
        delimiters: Those of the files that have rows.
        repeated: The names that some header has more than once, with the name of its file.
    """

    def __init__(self, cell_file: CellFile, sniffer: Sniffer, resources: Resources) -> None:
        self._cell_file = cell_file
        self._sniffer = sniffer
        self._limit = resources.memory
        self._budget = resources.budget("Reading CSV")
        self._positions: dict[str, int] = {}  # Of the last file. Files that agree share one.
        self._needed_bytes = 0  # For parsing the present file.
        self.surveys: dict[str, ColumnSurvey] = defaultdict(ColumnSurvey)
        self.delimiters: set[str] = set()
        self.repeated: dict[str, str] = {}

    def copy(self, file: AnyPath) -> DelimitedFragment:
        """Parse a file to its end.

        Raises:
            InputError: The file is malformed, or has changed since it was listed.
            MemoryLimitError: There is no room to parse it.
        """
        require_unchanged(file)
        version = version_of(file)
        try:
            sample = sample_lines(file)
            self._check_fits(file, most_columns(sample))
            dialect = find_dialect(file, sample, self._sniffer)
            self._note_header(file, dialect)
            piece_positions, piece_rows, last_row = self._copy_rows(file, dialect)
        finally:
            require_unchanged(file, version)  # A change would explain any other failure.
        fragment = DelimitedFragment(
            file=file,
            row_group_starts=offsets_of(piece_rows),
            version=version,
            cell_file=self._cell_file,
            piece_positions=piece_positions,
            positions=self._positions,
            keys={key: text for key, text in keys_of(file).items() if key not in self._positions},
            surveys=self.surveys,
        )
        refuse_totals(fragment, last_row)
        return fragment

    def _check_fits(self, file: AnyPath, column_count: int) -> None:
        needs = parsing_needs(column_count)
        self._needed_bytes = total_bytes(needs)
        at_most = [needs[-1], Need("the job", ORDINARY_JOB_BYTES)]
        self._budget.check(needs, at_most=at_most, job=f"Reading {file.name!r}")

    def _note_header(self, file: AnyPath, dialect: Dialect) -> None:
        names = list(dialect.names)
        if names and not names[0]:
            names[0] = UNNAMED_INDEX
        positions = {name: position for position, name in enumerate(names) if name}
        if positions != self._positions:
            self._positions = positions
        if not dialect.has_rows:
            return
        self.delimiters.add(dialect.delimiter)
        for name, times in Counter(names).items():
            if name and times > 1:
                self.repeated.setdefault(name, file.name)

    def _copy_rows(
        self, file: AnyPath, dialect: Dialect
    ) -> tuple[list[int], list[int], dict[str, str]]:
        """Return the position and the rows of each piece, and the last row that is not empty."""
        piece_positions = []
        piece_rows = []
        last_row = {}
        rows = 0
        blank_rows = 0
        with closing(parse_pieces(file, dialect)) as pieces:
            for piece in pieces:
                self._limit.make_room(self._needed_bytes)
                _refuse_unnamed_values(piece, file, dialect)
                _refuse_repeated_header(piece, file, dialect, rows)
                for name, position in self._positions.items():
                    self.surveys[name].add(piece[position], file.name, rows)
                piece_positions.append(self._cell_file.append(piece))
                piece_rows.append(len(piece[0]))
                rows += len(piece[0])
                filled = _filled_rows(piece)
                blank_rows += len(piece[0]) - len(filled)
                if len(filled):
                    last_row = self._cells_of(piece, int(filled[-1]))
        if blank_rows and len(dialect.names) > 1:
            message = "Every cell is empty in %s of the rows of %r. Those still count as rows."
            log.warning(message, f"{blank_rows:,}", file.name)
        return piece_positions, piece_rows, last_row

    def _cells_of(self, piece: Sequence[pa.Array], row: int) -> dict[str, str]:
        """Return those of a row's cells that are not empty, by name."""
        cells = {name: piece[at][row].as_py() for name, at in self._positions.items()}
        return {name: text for name, text in cells.items() if text}


def _refuse_unnamed_values(piece: Sequence[pa.Array], file: AnyPath, dialect: Dialect) -> None:
    """A column that has neither a name nor values is only a delimiter at the end of each line."""
    for position, name in enumerate(dialect.names):
        if position and not name and piece[position].null_count < len(piece[position]):
            raise InputError(
                f"Column {position + 1:,} of {file.name!r} has values, but no name on line "
                f"{dialect.header.first_line:,}. Name it, or delete what is above the header."
            )


def _refuse_repeated_header(
    piece: Sequence[pa.Array], file: AnyPath, dialect: Dialect, rows_before: int
) -> None:
    """Joining files with `cat` leaves their headers in, which would make every column text."""
    named = [(cells, name) for cells, name in zip(piece, dialect.names, strict=True) if name]
    if len(named) < 2:
        return
    is_header = None
    # The first column comes last, since it may start with a joined file's byte-order mark.
    for cells, name in named[1:]:
        is_name = pc.equal(cells, one_cell(name)[0])
        is_header = is_name if is_header is None else pc.and_(is_header, is_name)
        if not is_header.true_count:
            return
    first_cells, first_name = named[0]
    rows = pc.indices_nonzero(pc.and_(is_header, pc.ends_with(first_cells, first_name)))
    if len(rows):
        row = rows_before + rows[0].as_py() + 1
        raise InputError(f"Data row {row:,} of {file.name!r} repeats the header. Delete it.")


def _filled_rows(piece: Sequence[pa.Array]) -> Array:
    """Return the numbers of the rows that have a cell that is not empty."""
    if not all(cells.null_count for cells in piece):
        return np.arange(len(piece[0]))
    is_filled = reduce(pc.or_, (cells.is_valid() for cells in piece))
    return unwrap_numbers(pc.indices_nonzero(is_filled))
