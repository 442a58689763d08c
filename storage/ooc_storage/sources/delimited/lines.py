"""The bytes and the lines of a CSV file, which may be compressed or at a URL."""

import io
from collections.abc import Generator
from itertools import count

import pyarrow as pa

from ...errors import InputError
from ...fs.paths import AnyPath
from ...sizes import MIB, format_size

LONGEST_ROW_BYTES = MIB
_CODECS = {"gz": "gzip", "bz2": "bz2", "zst": "zstd"}


def codec_of(file: AnyPath) -> str | None:
    """Return pyarrow's name for the compression that the file's suffix stands for."""
    return _CODECS.get(file.base_name.lower().rpartition(".")[2])


def open_bytes(file: AnyPath) -> pa.NativeFile:
    """Open the file as a stream of its bytes, decompressed."""
    return file.system.open_input_stream(file.path, compression=codec_of(file), buffer_size=MIB)


def read_lines(file: AnyPath) -> Generator[str, None, None]:
    """Yield the file's lines with their ends. One that is too long or not UTF-8 is an error."""
    with (
        file.errors("read"),
        # Bad bytes become surrogates, so that the error can name their line.
        io.TextIOWrapper(open_bytes(file), "utf-8-sig", "surrogateescape", newline="") as text,
    ):
        for number in count(1):
            line = text.readline(LONGEST_ROW_BYTES + 1)
            if not line:
                return
            _check_line(line, number, file)
            yield line


def too_long(file: AnyPath, line_number: int) -> InputError:
    """Return the error for a row that starts on that line and is beyond `LONGEST_ROW_BYTES`."""
    return InputError(
        f"The row on line {line_number:,} of {file.name!r} is longer than "
        f"{format_size(LONGEST_ROW_BYTES)}. Close its quotes if they are open, or else shorten "
        "it or write the table as Parquet."
    )


def _check_line(line: str, number: int, file: AnyPath) -> None:
    try:
        size = len(line.encode())
    except UnicodeEncodeError:
        size = None
    # UTF-16 without a byte-order mark is valid UTF-8 that is full of NULs.
    if size is None or "\0" in line:
        raise InputError(
            f"Line {number:,} of {file.name!r} is not UTF-8 text, or has a NUL. Save the file "
            'as "CSV UTF-8", or convert it with iconv.'
        )
    if size > LONGEST_ROW_BYTES:
        raise too_long(file, number)
