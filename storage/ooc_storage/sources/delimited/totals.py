"""Noticing the row of totals that a spreadsheet has at its end, which would be trained on."""

import math
import re
from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...arrays import unwrap_numbers
from ...errors import InputError
from .fragment import DelimitedFragment
from .spellings import parse_cells

_TITLE = re.compile(r"\s*((grand |sub)?totals?|sum):?\s*", re.IGNORECASE)
_NUMBER = re.compile(r"-?\d+([.,]\d+)?")
# With fewer sums, or fewer terms in each, an ordinary row may fit by chance.
_LEAST_SUMS = 2
_LEAST_TERMS = 3


def refuse_totals(fragment: DelimitedFragment, last_row: Mapping[str, str]) -> None:
    """Raise `InputError` if the file ends in totals. `last_row` has its cells that are filled."""
    if _has_title(fragment, last_row) or _has_only_sums(fragment, last_row):
        start = ", ".join(list(last_row.values())[:3])
        raise InputError(
            f"The last row of {fragment.file.name!r} holds totals: {start!r}. "
            "Delete it, or move it up if it is an ordinary row."
        )


def _has_title(fragment: DelimitedFragment, last_row: Mapping[str, str]) -> bool:
    """Whether the row starts with a word such as "Total", which is not a value of other rows."""
    name, text = next(iter(last_row.items()), ("", ""))
    if not _TITLE.fullmatch(text):
        return False
    matches = (pc.match_like(cells, text) for cells in _pieces(fragment, name))
    return sum(match.true_count for match in matches) == 1


def _has_only_sums(fragment: DelimitedFragment, last_row: Mapping[str, str]) -> bool:
    """Whether each of the row's numbers is the sum of those above it."""
    sums = 0
    for name, text in last_row.items():
        if not _NUMBER.fullmatch(text):
            continue
        last = float(text.replace(",", "."))
        total = 0.0
        terms = 0
        for cells in _pieces(fragment, name):
            try:
                numbers = unwrap_numbers(parse_cells(cells, pa.float64()))
            except pa.ArrowInvalid:
                return False
            numbers = numbers[np.isfinite(numbers) & (numbers != 0)]
            with np.errstate(over="ignore", invalid="ignore"):
                total += float(numbers.sum())
            terms += len(numbers)
        if not math.isclose(total - last, last, rel_tol=1e-6):
            return False
        if terms > _LEAST_TERMS:
            sums += 1
    return sums >= _LEAST_SUMS


def _pieces(fragment: DelimitedFragment, name: str) -> Iterator[pa.Array]:
    return (fragment.cells(name, piece) for piece in range(len(fragment.piece_positions)))
