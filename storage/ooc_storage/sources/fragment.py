"""A fragment: consecutive rows of a source that are read on their own, such as one file."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import pyarrow as pa

from ..arrays import Array, ceil_div
from ..fs.paths import AnyPath
from .columns import Column

UNLIMITED = 1 << 62


class ColumnSize(NamedTuple):
    """The memory that reading a column takes. It is an estimate until the source is measured.

    Attributes:
        reader_bytes: What the column holds while it is open, beside the batches that it yields.
        value_bytes: The mean size of a value, if the size varies.
        dictionary_bytes: If each `dictionary_rows` rows share a dictionary, its size.
    """

    reader_bytes: int = 0
    value_bytes: float = 0
    dictionary_bytes: int = 0
    dictionary_rows: int = 0

    def text_bytes(self, rows: int) -> int:
        """Return the bytes of the distinct values among that many consecutive rows."""
        written_out = int(self.value_bytes * rows)
        if not self.dictionary_rows:
            return written_out
        dictionaries = ceil_div(rows, self.dictionary_rows) + 1  # The rows may start within one.
        return min(written_out, dictionaries * self.dictionary_bytes)


class LargerThanPlannedError(Exception):
    """Some text needs more memory than its estimate.

    It never reaches the user. The job measures the source, plans again, and goes on.
    """


class Fragment(ABC):
    """Rows that can be read as Arrow batches. A fragment of a file is pickled to reach a cluster.

    Attributes:
        rows: How many there are. It is None for a stream, which can be read only once and whole.
        file: The file that holds them, if there is one.
        row_group_starts: If reading can start only at certain rows, those, followed by `rows`.
            A file that can be read only from its start has `[0, rows]`.
    """

    rows: int | None
    file: AnyPath | None = None
    row_group_starts: Array | None = None

    @abstractmethod
    def read(
        self, columns: Mapping[str, Column], batch_rows: int, rows: range, text_room: int
    ) -> Iterator[pa.RecordBatch]:
        """Yield the `columns` of some of the `rows`, which count from this fragment's first.

        A column that the fragment lacks is left out. A batch that has to be decoded has at most
        `batch_rows` rows, and about `PIECE_BYTES` of text at most.

        Raises:
            LargerThanPlannedError: Opening the columns whose size varies takes over `text_room`.
        """

    def column_sizes(
        self, columns: Mapping[str, Column], is_thorough: bool
    ) -> dict[str, ColumnSize]:
        """Return what reading the `columns` takes. Those that take nothing may be left out.

        This must take little memory itself. Unless it `is_thorough`, it may go by a sample.
        """
        return {}

    def shared_reader_bytes(self) -> int:
        """Return what a reader holds for the fragment, whichever columns it has open."""
        return 0
