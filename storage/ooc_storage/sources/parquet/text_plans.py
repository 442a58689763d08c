"""Planning how to read the text in a Parquet file's row groups, so that no batch is large."""

from collections.abc import Mapping
from functools import cache
from itertools import chain
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ...fs.paths import AnyPath
from ...sizes import MIB
from ..columns import Column
from ..convert import ColumnType
from ..fragment import ColumnSize, LargerThanPlannedError
from ..text_batches import PIECE_BYTES, is_plain_text
from .chunks import (
    ChunkProfile,
    numeric_reader_bytes,
    profile_by_footer,
    profile_by_pages,
)
from .readers import Opener, OpenFile, buffer_bytes

# A chunk of up to this size is read without a look at its pages. On a server each look is a
# request, so larger ones are.
_UNSEEN_LOCAL_BYTES = MIB
_UNSEEN_REMOTE_BYTES = 32 * MIB
# The rows of a batch where the pages do not bound what they decode to.
_CAUTIOUS_ROWS = 1024


class Leaves:
    """Where a file's columns are among its leaves, which are the columns that Parquet stores."""

    def __init__(self, opened: pq.ParquetFile) -> None:
        self._by_path: dict[str, list[int]] = {}
        for index, leaf in enumerate(opened.schema):
            parts = leaf.path.split(".")
            for length in range(1, len(parts) + 1):
                self._by_path.setdefault(".".join(parts[:length]), []).append(index)
        # The top-level columns of text, which pyarrow can be asked to read as dictionaries.
        self.codable = frozenset(
            field.name for field in opened.schema_arrow if is_plain_text(field.type)
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Leaves) and vars(self) == vars(other)

    __hash__ = None  # type: ignore[assignment]

    def of(self, name: str, column: Column) -> list[int]:
        """Return the numbers of a column's leaves."""
        return self._by_path.get(stored_path(name, column), [])


def stored_path(name: str, column: Column) -> str:
    """Return the name by which pyarrow reads a column, or the list that it is an element of."""
    return ".".join(column.path) or name


class TextPlan(NamedTuple):
    """How to read the text of one row group.

    Attributes:
        written_out: The columns that must not be read as dictionaries.
        batch_rows: The most rows to decode at a time.
    """

    written_out: frozenset[str]
    batch_rows: int


class TextPlanner:
    """Works out the sizes in an open file from its footer and the headers of its pages."""

    def __init__(self, file: AnyPath, opener: Opener, opened: OpenFile, leaves: Leaves) -> None:
        self._file = file
        self._opener = opener
        self._raw = opened.raw
        self._footer = opened.reader.metadata
        self._leaves = leaves
        self._unseen_bytes = _UNSEEN_LOCAL_BYTES if file.is_local else _UNSEEN_REMOTE_BYTES

    def plan(
        self, row_group: int, varying: Mapping[str, Column], most_rows: int, room: int
    ) -> TextPlan:
        """Plan to read the columns whose size varies, at most `most_rows` rows at a time.

        Raises:
            LargerThanPlannedError: Opening them would take more than `room` bytes.
        """
        group = self._footer.row_group(row_group)
        profiles = self._profiles(group, varying, self._unseen_bytes)
        if _reader_bytes(profiles) > room:  # The footer alone overstates a chunk of indices.
            profiles = self._profiles(group, varying, unseen_bytes=0)
        if _reader_bytes(profiles) > room:
            raise LargerThanPlannedError

        written_out = set()
        row_bytes = 0.0
        for name, profile in profiles:
            column = varying[name]
            is_codable = name in self._leaves.codable
            is_declared = pa.types.is_dictionary(column.arrow_type)
            if is_declared or (is_codable and profile.suits_dictionary):
                continue  # Its batches hold indices, however long its values are.
            written_out.add(name)
            densest = profile.densest
            if is_codable and profile.has_dictionary and not profile.shares_prefixes:
                densest = max(densest, self._longest_in_dictionary(row_group, name))
            elif profile.has_dictionary or profile.shares_prefixes:
                most_rows = min(most_rows, _CAUTIOUS_ROWS)
            if column.type is not ColumnType.TEXT:  # A list's page counts values, and not rows.
                densest = (profile.dictionary_bytes + profile.plain_bytes) / max(1, profile.rows)
            row_bytes += densest
        if most_rows * row_bytes > PIECE_BYTES:
            # A power of two, so that neighbouring row groups mostly get the same plan.
            most_rows = 1 << (max(1, int(PIECE_BYTES / row_bytes)).bit_length() - 1)
        return TextPlan(frozenset(written_out), most_rows)

    def _profiles(
        self, group: pq.RowGroupMetaData, columns: Mapping[str, Column], unseen_bytes: int
    ) -> list[tuple[str, ChunkProfile]]:
        """Describe each of the columns' chunks: by its pages if it is over `unseen_bytes`."""
        profiles = []
        for name, column in columns.items():
            for leaf in self._leaves.of(name, column):
                chunk = group.column(leaf)
                if chunk.total_uncompressed_size > unseen_bytes:
                    profile = profile_by_pages(self._raw, chunk, group.num_rows, is_thorough=True)
                else:
                    profile = profile_by_footer(chunk, group.num_rows)
                profiles.append((name, _as_read(profile, column)))
        return profiles

    def column_sizes(
        self, columns: Mapping[str, Column], is_thorough: bool
    ) -> dict[str, ColumnSize]:
        """Return what reading each column takes: by all row groups, or by the longest and the last.

        A short one can take more, since its text may be read as a dictionary.
        """
        groups = [self._footer.row_group(index) for index in range(self._footer.num_row_groups)]
        longest = max(groups, key=lambda group: group.num_rows)
        fixed = {name: column for name, column in columns.items() if not column.varies}
        sizes = self._numeric_sizes(fixed, longest)
        sampled = [longest] if longest is groups[-1] else [longest, groups[-1]]
        for name in columns.keys() - fixed:
            by_group = [
                self._text_size(name, columns[name], group, is_thorough)
                for group in (groups if is_thorough else sampled)
            ]
            widest = max(by_group, key=lambda size: size.value_bytes)
            sizes[name] = widest._replace(reader_bytes=max(size.reader_bytes for size in by_group))
        return sizes

    def _numeric_sizes(
        self, columns: Mapping[str, Column], group: pq.RowGroupMetaData
    ) -> dict[str, ColumnSize]:
        """Return the sizes of columns whose values are all of one size."""
        chunk_bytes = cache(lambda leaf: int(group.column(leaf).total_uncompressed_size))
        leaves = {name: self._leaves.of(name, column) for name, column in columns.items()}
        largest_leaf = max(chain(*leaves.values()), key=chunk_bytes, default=None)
        if largest_leaf is None:
            return {}
        # Some writers make one page of a whole chunk, which the largest chunk shows.
        largest = group.column(largest_leaf)
        profile = profile_by_pages(self._raw, largest, group.num_rows, is_thorough=False)
        sizes = {}
        for name, own in leaves.items():
            pages = numeric_reader_bytes(sum(map(chunk_bytes, own)), profile.largest_page)
            sizes[name] = ColumnSize(buffer_bytes(self._file) + pages)
        return sizes

    def _text_size(
        self, name: str, column: Column, group: pq.RowGroupMetaData, is_thorough: bool
    ) -> ColumnSize:
        """Return the sizes in one row group of a column whose values vary in size."""
        sizes = []
        for leaf in self._leaves.of(name, column):
            profile = profile_by_pages(self._raw, group.column(leaf), group.num_rows, is_thorough)
            sizes.append(_as_read(profile, column).text_size())
        reader_bytes = sum(buffer_bytes(self._file) + size.reader_bytes for size in sizes)
        if len(sizes) == 1:
            return sizes[0]._replace(reader_bytes=reader_bytes)
        return ColumnSize(reader_bytes, value_bytes=sum(size.value_bytes for size in sizes))

    def _longest_in_dictionary(self, row_group: int, name: str) -> int:
        """Return the length of the longest value that a chunk's indices can stand for."""
        with self._opener.open(self._file, self._leaves.codable) as opened:
            batches = opened.reader.iter_batches(1, [row_group], [name], use_threads=False)
            first = next(batches, None)
        if first is None:
            return 0
        dictionary = first.column(name).dictionary
        return int(pc.max(pc.binary_length(dictionary)).as_py() or 0)


def _as_read(profile: ChunkProfile, column: Column) -> ChunkProfile:
    return profile._replace(is_declared_dictionary=pa.types.is_dictionary(column.arrow_type))


def _reader_bytes(profiles: list[tuple[str, ChunkProfile]]) -> int:
    return sum(profile.reader_bytes for _, profile in profiles)
