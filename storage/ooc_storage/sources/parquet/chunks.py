"""What decoding a Parquet column chunk takes, and how to read its text by bytes."""

from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from ...sizes import MIB
from ..fragment import ColumnSize
from .pages import Page, read_pages

# Most writers make pages of up to 1 MiB. A reader holds one as stored and decoded, and the
# dictionary.
_USUAL_PAGE_BYTES = MIB
_PAGE_COPIES = 3
# pyarrow can hand text over as a dictionary, which then takes in every value of the chunk and is
# copied to each batch. That pays while the values take no more than this.
_MOST_CODED_BYTES = 4 * MIB
_DICTIONARY_COPIES = 4  # The page, the decoder's, the reader's and the batch's.
# The reader also has a hash table of the values: up to 8 slots of 16 bytes for each, and offsets.
_HASHED_VALUE_BYTES = 144
_MOST_HASHED_VALUES = 1 << 17
_SHORT_VALUE_BYTES = 8  # With its length. Text that is shorter has few distinct values.
_SAMPLED_PAGES = 3
_DICTIONARY_ENCODINGS = {"PLAIN_DICTIONARY", "RLE_DICTIONARY"}


class ChunkProfile(NamedTuple):
    """Where the bytes of a column chunk are.

    Attributes:
        rows: The rows of its row group.
        largest_page: The decoded size of the largest page.
        dictionary_bytes: The decoded size of the dictionary page, or 0 if there is none.
        dictionary_values: How many values that has, or 0 if its header was not read.
        plain_bytes: The decoded size of the pages that hold values, and not indices.
        densest: The most bytes for each row in any of those pages.
        has_dictionary: Whether some pages hold indices.
        shares_prefixes: Whether values are stored as differences, and so may decode to any size.
        is_declared_dictionary: Whether its Arrow type makes pyarrow read it as a dictionary.
    """

    rows: int
    largest_page: int
    dictionary_bytes: int
    dictionary_values: int
    plain_bytes: int
    densest: float
    has_dictionary: bool
    shares_prefixes: bool
    is_declared_dictionary: bool = False

    @property
    def suits_dictionary(self) -> bool:
        """Whether its text is best read as a dictionary."""
        is_small = self.dictionary_bytes + self.plain_bytes <= _MOST_CODED_BYTES
        # The footer alone cannot tell many values from many indices.
        has_many = self.dictionary_values > 0 and self._most_values > _MOST_HASHED_VALUES
        return self.has_dictionary and is_small and not has_many and not self.shares_prefixes

    @property
    def reader_bytes(self) -> int:
        """What the column holds while this chunk is being read as text."""
        pages = _PAGE_COPIES * self.largest_page + _DICTIONARY_COPIES * self.dictionary_bytes
        if not self.suits_dictionary and not self.is_declared_dictionary:
            return pages
        table = _HASHED_VALUE_BYTES * self._most_values
        return pages + _DICTIONARY_COPIES * self.plain_bytes + table

    @property
    def _most_values(self) -> int:
        """How many distinct values it may have."""
        value_bytes = max(self._coded_value_bytes, _SHORT_VALUE_BYTES)
        return min(self.rows, self.dictionary_values + int(self.plain_bytes / value_bytes))

    @property
    def _coded_value_bytes(self) -> float:
        return self.dictionary_bytes / max(1, self.dictionary_values)

    def text_size(self) -> ColumnSize:
        """Return the sizes of a column of text whose chunks are like this one."""
        value_bytes = max(self._coded_value_bytes, self.plain_bytes / max(1, self.rows))
        if self.plain_bytes or not self.dictionary_bytes:
            return ColumnSize(self.reader_bytes, value_bytes)
        return ColumnSize(self.reader_bytes, value_bytes, self.dictionary_bytes, self.rows)


def profile_by_footer(chunk: pq.ColumnChunkMetaData, rows: int) -> ChunkProfile:
    """Describe a chunk without reading any of it, as if it were pages of the usual size."""
    size = chunk.total_uncompressed_size
    encodings = chunk.encodings
    return ChunkProfile(
        rows=rows,
        largest_page=min(size, _USUAL_PAGE_BYTES),
        dictionary_bytes=0,
        dictionary_values=0,
        plain_bytes=size,
        densest=size / max(1, rows),
        has_dictionary=not _DICTIONARY_ENCODINGS.isdisjoint(encodings),
        shares_prefixes=any(encoding.startswith("DELTA") for encoding in encodings),
    )


def profile_by_pages(
    file: pa.NativeFile, chunk: pq.ColumnChunkMetaData, rows: int, is_thorough: bool
) -> ChunkProfile:
    """Describe a chunk from its pages' headers: all if it `is_thorough`, or else the first few."""
    profile = profile_by_footer(chunk, rows)
    pages = list(islice(read_pages(file, chunk), None if is_thorough else _SAMPLED_PAGES))
    if not pages:
        return profile
    dictionaries = [page for page in pages if page.is_dictionary]
    coded = [page for page in pages if page.is_coded]
    plain = [page for page in pages if not page.is_dictionary and not page.is_coded]

    plain_bytes = _decoded_bytes(plain)
    unseen_rows = rows - sum(page.values for page in [*coded, *plain])
    unseen_bytes = chunk.total_uncompressed_size - _decoded_bytes(pages)
    # An index takes under 4 bytes, which is what a plain value's length alone takes.
    if unseen_rows > 0 and (plain or unseen_bytes >= 4 * unseen_rows):
        plain_bytes += unseen_bytes
    return profile._replace(
        largest_page=max(page.decoded_bytes for page in pages),
        dictionary_bytes=_decoded_bytes(dictionaries),
        dictionary_values=sum(page.values for page in dictionaries),
        plain_bytes=plain_bytes,
        densest=max((page.decoded_bytes / max(1, page.values) for page in plain), default=0),
    )


def numeric_reader_bytes(chunk_bytes: int, largest_page: int) -> int:
    """Return what a column of numbers holds, if its file's pages are of up to that size."""
    return _PAGE_COPIES * min(chunk_bytes, max(largest_page, _USUAL_PAGE_BYTES))


def _decoded_bytes(pages: Iterable[Page]) -> int:
    return sum(page.decoded_bytes for page in pages)
