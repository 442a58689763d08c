"""Parsing the rows of a CSV file into columns of text, a piece at a time."""

from collections.abc import Generator, Iterator

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from ...fs.paths import AnyPath
from ...runtime.budget import Need
from ...sizes import MIB
from .dialect import Dialect
from .lines import LONGEST_ROW_BYTES, open_bytes
from .records import check_records

_PIECE_BYTES = 4 * MIB
_PIECE_BYTES_FOR_EACH_COLUMN = 2048  # Or the columns of a wide file would have few rows each.
_BLOCKS_READ_AHEAD = 34  # pyarrow queues 32 blocks, and parses a row that spans two more.
# A piece as parsed and as joined, the distinct values of a column, and what the allocator keeps.
_PIECE_COPIES = 24
_COLUMN_BYTES = 24 * 1024  # In the sniffer, and then in the parser and its arrays.


def parsing_needs(column_count: int) -> list[Need]:
    """Return the memory that `parse_pieces` and the work on one of its pieces take."""
    text_bytes = _BLOCKS_READ_AHEAD * LONGEST_ROW_BYTES + _PIECE_COPIES * _PIECE_BYTES
    return [Need("parsing CSV", text_bytes), Need("its columns", column_count * _COLUMN_BYTES)]


def parse_pieces(file: AnyPath, dialect: Dialect) -> Generator[list[pa.Array], None, None]:
    """Yield consecutive rows, as an array of text for each column. An empty cell is null.

    Raises `InputError` if the file is malformed.
    """
    if not dialect.has_rows:
        return
    is_checked = False
    for piece in _joined(_blocks(file, dialect)):
        # pyarrow forgives a stray quote, which may then swallow the rows below it.
        if not is_checked and any(map(_has_quote_or_line_break, piece)):
            check_records(file, dialect.delimiter, dialect.header)
            is_checked = True
        yield [*map(_trimmed, piece)] if dialect.is_padded else piece


def _blocks(file: AnyPath, dialect: Dialect) -> Iterator[pa.RecordBatch]:
    positions = [str(position) for position in range(len(dialect.header.cells))]
    read_options = arrow_csv.ReadOptions(
        use_threads=False,
        block_size=LONGEST_ROW_BYTES,
        skip_rows=dialect.header.last_line,
        column_names=positions,
    )
    parse_options = arrow_csv.ParseOptions(
        delimiter=dialect.delimiter,
        newlines_in_values=True,
        # With a single column, an empty line is how a missing value is written.
        ignore_empty_lines=len(positions) > 1,
        invalid_row_handler=lambda row: "error" if row.text.strip() else "skip",
    )
    convert_options = arrow_csv.ConvertOptions(
        column_types=dict.fromkeys(positions, pa.string()),
        null_values=[""],
        strings_can_be_null=True,
    )
    with file.errors("read"):
        try:
            # The stream is not closed here, since pyarrow's thread may still be reading ahead.
            stream = open_bytes(file)
            yield from arrow_csv.open_csv(stream, read_options, parse_options, convert_options)
        except pa.ArrowInvalid:
            check_records(file, dialect.delimiter, dialect.header)  # Its error names the line.
            raise


def _joined(blocks: Iterator[pa.RecordBatch]) -> Iterator[list[pa.Array]]:
    """Join blocks into pieces, since every piece costs each of its columns some Python."""
    held = []
    size = 0
    for block in filter(len, blocks):
        held.append(block)
        size += block.get_total_buffer_size()
        if size >= _PIECE_BYTES + block.num_columns * _PIECE_BYTES_FOR_EACH_COLUMN:
            piece = pa.concat_batches(held)
            held.clear()
            size = 0
            yield piece.columns
    if held:
        yield pa.concat_batches(held).columns


def _has_quote_or_line_break(cells: pa.Array) -> bool:
    text = cells.buffers()[2].to_pybytes()
    return b'"' in text or b"\n" in text or b"\r" in text


def _trimmed(cells: pa.Array) -> pa.Array:
    trimmed = pc.utf8_trim(cells, " ")
    has_text = pc.binary_length(trimmed).cast(pa.bool_())
    return pc.if_else(has_text, trimmed, pa.nulls(len(cells), pa.string()))
