"""The sizes of a Parquet column's pages, from their headers. pyarrow does not show them.

A reader holds a whole page, and only the pages say where in a column the long values are. Each
header is a struct in Thrift's compact encoding, whose fields are numbered in the Parquet format.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

# The fields of a page header.
_DECODED_SIZE = 2
_STORED_SIZE = 3
_DICTIONARY_HEADER = 7
# The fields for a data page's own header, of either version, with the field of its encoding.
_ENCODING_FIELD_BY_HEADER = {5: 2, 8: 4}
_VALUE_COUNT = 1  # In all three of those.
_DICTIONARY_ENCODINGS = (2, 8)

# Thrift's types.
_BOOLEANS = (1, 2)
_INTEGERS = (4, 5, 6)
_BINARY = 8
_STRUCT = 12
_MOST_NESTING = 4

_READ_BYTES = 512  # Enough for most headers.


class Page(NamedTuple):
    """One page of a column chunk."""

    stored_bytes: int
    decoded_bytes: int  # Once it is decompressed.
    values: int
    is_dictionary: bool
    is_coded: bool  # Whether it holds indices into the dictionary page, in place of values.


def read_pages(file: pa.NativeFile, chunk: pq.ColumnChunkMetaData) -> Iterator[Page]:
    """Yield the pages of a column chunk, in order.

    They end at a header that makes no sense. pyarrow reports the damage when it gets there.
    """
    position = chunk.data_page_offset
    if chunk.has_dictionary_page and 0 < chunk.dictionary_page_offset < position:
        position = chunk.dictionary_page_offset
    end = min(position + chunk.total_compressed_size, file.size())
    while 0 < position < end:
        reader = _ThriftReader(file, position, end)
        try:
            page = _page(reader.struct())
        except (ValueError, LookupError, TypeError):
            return
        position = reader.position + page.stored_bytes
        if min(page) < 0 or position > end or page.decoded_bytes > chunk.total_uncompressed_size:
            return
        yield page


def _page(header: dict[int, Any]) -> Page:
    sizes = int(header[_STORED_SIZE]), int(header[_DECODED_SIZE])
    if _DICTIONARY_HEADER in header:
        values = int(header[_DICTIONARY_HEADER][_VALUE_COUNT])
        return Page(*sizes, values, is_dictionary=True, is_coded=False)
    for field, encoding_field in _ENCODING_FIELD_BY_HEADER.items():
        if field in header:
            values = int(header[field][_VALUE_COUNT])
            is_coded = header[field][encoding_field] in _DICTIONARY_ENCODINGS
            return Page(*sizes, values, is_dictionary=False, is_coded=is_coded)
    raise ValueError("a page of an unknown kind")


class _ThriftReader:
    """Reads the integers in a struct from a file, and passes over everything else."""

    def __init__(self, file: pa.NativeFile, position: int, end: int) -> None:
        self.position = position
        self._file = file
        self._end = end
        self._buffer = b""
        self._buffer_start = position

    def struct(self, depth: int = 0) -> dict[int, Any]:
        """Return a struct's integers and inner structs, by their field numbers."""
        fields: dict[int, Any] = {}
        number = 0
        while tag := self._byte():
            step, kind = divmod(tag, 16)
            number = number + step if step else self._signed()
            if kind in _INTEGERS:
                fields[number] = self._signed()
            elif kind == _STRUCT and depth < _MOST_NESTING:
                fields[number] = self.struct(depth + 1)
            elif kind == _BINARY:
                length = self._unsigned()
                self.position += length
            elif kind not in _BOOLEANS:  # A boolean's value is in its tag.
                raise ValueError("a type that no page header has")
        return fields

    def _signed(self) -> int:
        zigzag = self._unsigned()
        return (zigzag >> 1) ^ -(zigzag & 1)

    def _unsigned(self) -> int:
        """Read a number that has seven bits in each byte, the lowest first."""
        number = 0
        for shift in range(0, 64, 7):
            byte = self._byte()
            number |= (byte & 0x7F) << shift
            if byte < 0x80:
                return number
        raise ValueError("a number of more than 64 bits")

    def _byte(self) -> int:
        if self.position >= self._end:
            raise ValueError("a header that goes past the end of its chunk")
        if self.position >= self._buffer_start + len(self._buffer):
            self._file.seek(self.position)
            self._buffer = self._file.read(_READ_BYTES)
            self._buffer_start = self.position
        self.position += 1
        return self._buffer[self.position - 1 - self._buffer_start]
