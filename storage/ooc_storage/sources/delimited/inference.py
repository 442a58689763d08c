"""Choosing the type of a CSV column from the spellings of its cells."""

from collections.abc import Collection, Iterable

import pyarrow as pa

from ..columns import NO_VALUES, Column
from ..convert import ColumnType
from .spellings import Spelling
from .survey import ColumnSurvey, Example

TEXT_COLUMN = Column(ColumnType.TEXT, pa.string())
_FLOAT_COLUMN = Column(ColumnType.FLOAT, pa.float64())

_WHOLE = {Spelling.INTEGER, Spelling.CODE}
_WITH_POINT = {Spelling.DECIMAL_POINT, Spelling.POINT_OR_THOUSANDS}
_WITH_COMMA = {Spelling.DECIMAL_COMMA, Spelling.COMMA_OR_THOUSANDS}
_NUMBERS = _WHOLE | _WITH_POINT | _WITH_COMMA | {Spelling.FORMATTED_NUMBER}
_DATES = {Spelling.DATE, Spelling.TIMESTAMP, Spelling.ZONED_TIMESTAMP, Spelling.OTHER_DATE}
_FAMILIES = [_NUMBERS, _DATES, {Spelling.BOOLEAN}, {Spelling.TIME}]


def decimal_marks(surveys: Iterable[ColumnSurvey], delimiters: Collection[str]) -> set[str]:
    """Return the decimal marks that a table uses. If it shows none, they may still be known."""
    marks = set()
    for survey in surveys:
        if _spellings(survey) <= _NUMBERS:
            marks |= _marks_shown(survey)
    if "," in delimiters:
        return {"."}  # Between commas, "1,2" is as likely to be a list.
    # Semicolons are what spreadsheets write where the decimal mark is a comma.
    return marks if marks or ";" in delimiters else {"."}


def infer_column(survey: ColumnSurvey, table_marks: set[str], is_text: bool | None) -> Column:
    """Describe a column. `is_text` is what a model or a store knows of it, or else None."""
    spellings = _spellings(survey)
    if is_text and survey.counts:
        return TEXT_COLUMN
    if not spellings:
        return NO_VALUES
    if spellings <= _NUMBERS:
        return _number_column(survey, table_marks, may_be_codes=is_text is None)
    if spellings <= _DATES:
        return _date_column(survey)
    if spellings == {Spelling.BOOLEAN}:
        return Column(ColumnType.BOOLEAN, pa.bool_())
    if spellings == {Spelling.TIME}:
        return Column(ColumnType.FLOAT, pa.time64("us"))
    return TEXT_COLUMN


def are_text(pieces: Iterable[pa.Array]) -> bool:
    """Whether a column of these cells is read as text. It takes only as many pieces as show it."""
    survey = ColumnSurvey()
    for cells in pieces:
        survey.add(cells.cast(pa.string()), file_name="", rows_before=0)
        if infer_column(survey, table_marks={"."}, is_text=None) is TEXT_COLUMN:
            return True
    return False


def odd_value(survey: ColumnSurvey) -> Example | None:
    """Return a cell that keeps a column from being numbers, or whichever type most of it has."""
    commonest = max(_FAMILIES, key=lambda family: sum(survey.counts[each] for each in family))
    odd = _spellings(survey) - commonest
    return next((cell for spelling, cell in survey.examples.items() if spelling in odd), None)


def _spellings(survey: ColumnSurvey) -> set[Spelling]:
    return survey.counts.keys() - {Spelling.MISSING}


def _marks_shown(survey: ColumnSurvey) -> set[str]:
    """Return the marks that are decimal in some cell, since they could not separate thousands."""
    proofs = {".": Spelling.DECIMAL_POINT, ",": Spelling.DECIMAL_COMMA}
    return {mark for mark, spelling in proofs.items() if spelling in survey.counts}


def _number_column(survey: ColumnSurvey, table_marks: set[str], may_be_codes: bool) -> Column:
    spellings = _spellings(survey)
    if spellings == {Spelling.INTEGER}:
        return Column(ColumnType.INTEGER, pa.int64())
    if spellings <= _WHOLE:
        return TEXT_COLUMN if may_be_codes else _FLOAT_COLUMN

    marks = (_marks_shown(survey) & table_marks) or table_marks
    readable = set(_WHOLE)
    if marks == {"."}:
        readable |= _WITH_POINT
    elif marks == {","}:
        readable |= _WITH_COMMA
    for spelling, example in survey.examples.items():
        if spelling in spellings - readable:
            return _unusable(
                f"{example} is a formatted or ambiguous number. Write numbers as 1234.5, without "
                "thousands separators or currency or percent signs, and with commas between cells"
            )
    return _FLOAT_COLUMN


def _date_column(survey: ColumnSurvey) -> Column:
    if example := survey.examples.get(Spelling.OTHER_DATE):
        return _unusable(
            f"{example} is not a valid ISO date, and the order of day and month is never guessed. "
            "Write dates as 2024-12-31 or 2024-12-31 23:59:00"
        )
    spellings = _spellings(survey)
    if spellings == {Spelling.DATE}:
        return Column(ColumnType.TIMESTAMP, pa.date32())
    zone = "UTC" if spellings == {Spelling.ZONED_TIMESTAMP} else None
    return Column(ColumnType.TIMESTAMP, pa.timestamp("us", zone))


def _unusable(problem: str) -> Column:
    """As text, such a column would silently become categories. So it must be mended or excluded."""
    return Column(ColumnType.TEXT, pa.string(), problem=problem, conflicting=True)
