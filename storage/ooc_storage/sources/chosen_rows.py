"""Some of a run of rows, such as those that meet a condition."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from ..arrays import Array, offsets_of, wrap_numbers
from .convert import is_list
from .rows import Rows

_WITHOUT_VIEWS = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}


class ChosenRows(Rows):
    """The `rows` at which `mask` is true. A column is cut down only when it is asked for."""

    def __init__(self, rows: Rows, mask: Array) -> None:
        self._rows = rows
        self._mask = mask
        self.count = int(np.count_nonzero(mask))

    def column(self, name: str) -> list[pa.Array]:
        pieces = self._rows.column(name)
        masks = np.split(self._mask, offsets_of([len(piece) for piece in pieces])[1:-1])
        return [
            piece.cast(_without_views(piece.type)).take(wrap_numbers(np.flatnonzero(mask)))
            for piece, mask in zip(pieces, masks, strict=True)
        ]

    def fill(self, names: Sequence[str], positions: Array, out: Array) -> None:
        # A sparse matrix fills many columns far more quickly than it gives each alone.
        every_row = np.empty((len(names), self._rows.count), np.float32)
        self._rows.fill(names, np.arange(len(names)), every_row)
        for position, values in zip(positions, every_row, strict=True):
            out[position] = values[self._mask]


def _without_views(data_type: pa.DataType) -> pa.DataType:
    """Return the type with plain text in place of views of text, of which Arrow takes no rows."""
    if pa.types.is_struct(data_type):
        return pa.struct(field.with_type(_without_views(field.type)) for field in data_type)
    if is_list(data_type):
        item = _without_views(data_type.value_type)
        return data_type if item == data_type.value_type else pa.large_list(item)
    return _WITHOUT_VIEWS.get(data_type, data_type)
