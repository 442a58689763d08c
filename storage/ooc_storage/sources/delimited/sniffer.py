"""Asking DuckDB about a CSV file's first lines. It sees a copy, and never the user's paths."""

import glob
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from ...errors import os_errors
from ...runtime.budget import ORDINARY_JOB_BYTES, Need
from ...runtime.resources import Resources
from ...sizes import MIB

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_LIBRARY = Need("loading DuckDB", 56 * MIB)
_SETTINGS: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "threads": 1,
}
_FIXED_OPTIONS = [
    # Left to guess, DuckDB may take an apostrophe for a quote, or "#N/A" for a comment.
    "quote='\"'",
    "escape='\"'",
    "comment=''",
    # With integers among these, a first row of 1.5 above whole numbers would pass for a header.
    "auto_type_candidates=['BOOLEAN', 'DOUBLE', 'DATE', 'TIMESTAMP']",
]


class Guess(NamedTuple):
    """What DuckDB makes of some lines."""

    delimiter: str = ","
    column_count: int = 1
    has_header: bool = True


class Sniffer:
    """Runs DuckDB's `sniff_csv` on lines that it writes to the file `sample`."""

    def __init__(self, database: "DuckDBPyConnection", sample: Path) -> None:
        self._database = database
        self._sample = sample

    def guess(self, lines: Sequence[str], **options: str) -> Guess:
        """Sniff the lines with DuckDB's `options`. If it cannot tell, they are one column."""
        import duckdb

        # DuckDB refuses a mix of line ends, which the parser takes.
        text = "".join(line.rstrip("\r\n") + "\n" for line in lines)
        with os_errors(f"write to the scratch folder {str(self._sample.parent)!r}"):
            self._sample.unlink(missing_ok=True)  # On ext4, writing over it waits for the disk.
            self._sample.write_text(text, "utf-8")
        arguments = [_literal(glob.escape(str(self._sample))), *_FIXED_OPTIONS]
        arguments += [f"{name}={_literal(value)}" for name, value in options.items()]
        query = f"SELECT Delimiter, len(Columns), HasHeader FROM sniff_csv({', '.join(arguments)})"
        try:
            (answer,) = self._database.execute(query).fetchall()
        except duckdb.InvalidInputException:
            return Guess()
        return Guess(*answer)


@contextmanager
def open_sniffer(resources: Resources) -> Iterator[Sniffer]:
    """Yield a sniffer. DuckDB is imported only now, since it takes time and memory."""
    if "duckdb" not in sys.modules:
        at_most = [_LIBRARY, Need("the job", ORDINARY_JOB_BYTES)]
        resources.budget("Reading CSV").check([_LIBRARY], at_most=at_most)
    import duckdb

    with resources.scratch_folder() as folder, duckdb.connect(config=_SETTINGS) as database:
        yield Sniffer(database, folder / "sample.csv")


def most_columns(lines: Sequence[str]) -> int:
    """Return the most columns that DuckDB may try, each of which takes it some memory."""
    unquoted = re.sub('"[^"]*("|$)', "", "".join(lines))
    counts = (line.count(mark) for line in re.split("[\r\n]", unquoted) for mark in ",;|\t")
    return 1 + max(counts)


def _literal(text: str) -> str:
    """Quote text for SQL. Binding it as a parameter would have DuckDB look for pandas."""
    return "'" + text.replace("'", "''") + "'"
