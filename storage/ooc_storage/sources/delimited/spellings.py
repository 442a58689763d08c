"""The ways in which a CSV cell can spell a value, and turning cells into typed values."""

from contextlib import suppress
from enum import Enum

import pyarrow as pa
import pyarrow.compute as pc

from ...text import text_array

_DAY = r"\d{4}-\d\d-\d\d"
_CLOCK = r"([01]\d|2[0-3]):[0-5]\d(:[0-5]\d(\.\d+)?)?"
_ZONE = r" ?(Z|UTC|[-+]\d\d(:?\d\d)?)"
_EXPONENT = r"(e[-+]?\d+)?"

_SPACE = r"[ \x{a0}\x{202f}]"
_CURRENCY = r"([a-z]{0,2}\p{Sc}|USD|EUR|GBP|CHF|JPY|CAD|AUD|kr\.?)"
_GROUPED_DIGITS = rf"(\d+|\d{{1,3}}((,\d\d)*([.,'\x{{2019}}]|{_SPACE})\d{{3}})+)"
_BEFORE_AMOUNT = rf"([-+(\x{{2212}}]|{_CURRENCY}|{_SPACE})*"
_AFTER_AMOUNT = rf"([-)%]|{_CURRENCY}|{_SPACE})*"

_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_OTHER_DAYS = [
    r"\d\d?[-/.] ?\d\d?[-/.] ?\d{4}",
    r"\d{4}[-/.]\d\d?[-/.]\d\d?",
    r"\d\d?/\d\d?/\d\d",
    r"[0-3]\d[-.][0-3]\d[-.]\d\d",  # With fewer digits, it is more likely a version.
    rf"\d\d?\.?[- ]?{_MONTH}[- ]?\d{{2,4}}",
    rf"{_MONTH} \d\d?,? \d{{4}}",
]


class Spelling(Enum):
    """A cell has the first of these whose pattern it matches, ignoring case and outer spaces."""

    INTEGER = r"[-+]?(0|[1-9]\d*)"
    MISSING = r"|na|n/a|nan|nat|null|none|<na>|\\n|#n/a|#(div/0|value|ref|num|null)!|#name\?"
    CODE = r"[-+]?\d+"  # With leading zeros, or too long for an integer.
    POINT_OR_THOUSANDS = r"[-+]?[1-9]\d{0,2}\.\d{3}"
    COMMA_OR_THOUSANDS = r"[-+]?[1-9]\d{0,2},\d{3}"
    DECIMAL_POINT = rf"[-+]?((\d+\.?\d*|\.\d+){_EXPONENT}|inf|infinity|nan)"
    DECIMAL_COMMA = rf"[-+]?\d+,\d+{_EXPONENT}"
    BOOLEAN = "true|false"
    DATE = _DAY
    TIMESTAMP = rf"{_DAY}[ T]{_CLOCK}"
    ZONED_TIMESTAMP = rf"{_DAY}[ T]{_CLOCK}{_ZONE}"
    TIME = _CLOCK
    OTHER_DATE = rf"([a-z]+,? )?({'|'.join(_OTHER_DAYS)})(,?[ T]\d\d?:\d\d.{{0,24}})?"
    FORMATTED_NUMBER = rf"{_BEFORE_AMOUNT}{_GROUPED_DIGITS}([.,]\d+)?{_EXPONENT}{_AFTER_AMOUNT}"
    TEXT = "(?s:.*)"

    def matches(self, trimmed: pa.Array) -> pa.Array:
        """Return whether each of some cells, which have no outer spaces, fits the pattern."""
        return pc.match_substring_regex(trimmed, f"^({self.value})$", ignore_case=True)


def one_cell(text: str) -> pa.Array:
    """Return an array of a single cell."""
    return text_array([text]).cast(pa.string())


def parse_cells(cells: pa.Array, data_type: pa.DataType) -> pa.Array:
    """Convert cells to a type. A comma is taken for a decimal mark, and a time zone is applied.

    Raises:
        ArrowInvalid: Some cell does not spell a value of that type.
    """
    if data_type == pa.string():
        return cells
    with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return cells.cast(data_type)  # Most columns need no cleaning.

    cells = pc.utf8_trim_whitespace(cells)
    cells = _null_where(Spelling.MISSING.matches(cells), cells)
    if pa.types.is_timestamp(data_type):
        return _parse_timestamps(cells).view(data_type)
    if pa.types.is_time(data_type):
        on_first_day = pc.binary_replace_slice(cells, 0, 0, "1970-01-01 ")
        return _parse_timestamps(on_first_day).cast(data_type)
    cells = pc.utf8_ltrim(cells, "+")
    return pc.replace_substring(cells, ",", ".").cast(data_type)


def can_parse(cells: pa.Array, data_type: pa.DataType) -> bool:
    """Return whether `parse_cells` takes all the cells."""
    try:
        parse_cells(cells, data_type)
    except pa.ArrowInvalid:
        return False
    return True


def _parse_timestamps(cells: pa.Array) -> pa.Array:
    """Parse ISO 8601 to microseconds in UTC. A value without a zone is taken to be in UTC."""
    cells = pc.ascii_upper(cells)
    cells = pc.replace_substring_regex(cells, r"(\.\d{6})\d+", r"\1")
    cells = pc.replace_substring(cells, "UTC", "Z")
    cells = pc.replace_substring_regex(cells, " ([-+Z])", r"\1")
    # pyarrow parses either values that have a zone or values that have none.
    has_zone = pc.match_substring_regex(cells, ":.*[-+Z]")
    zoned = _null_where(pc.invert(has_zone), cells).cast(pa.timestamp("us", "UTC"))
    plain = _null_where(has_zone, cells).cast(pa.timestamp("us"))
    return pc.coalesce(plain, zoned.view(plain.type))


def _null_where(mask: pa.Array, cells: pa.Array) -> pa.Array:
    return pc.if_else(mask, pa.nulls(len(cells), cells.type), cells)
