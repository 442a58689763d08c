"""Runs of consecutive rows, and cutting a source's batches into them."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from ..arrays import Array, unwrap_numbers
from ..format.filter_columns import FilterValues
from ..format.manifest import FeatureKind
from ..store.formulas import Formula
from ..text import CodedText, by_code, by_row, distinct_part, look_up
from .convert import to_numbers, to_rests, to_text
from .filter_values import to_filter_values, to_group_ids
from .text_batches import value_lengths

_EXACT_IN_FLOAT64 = 2**53


class Rows:
    """Consecutive rows, as the Arrow batches that they arrived in."""

    def __init__(self, batches: list[pa.RecordBatch]) -> None:
        self.batches = batches
        self.count = sum(batch.num_rows for batch in batches)

    def column(self, name: str) -> list[pa.Array]:
        """Return a column's pieces, which may differ in type. It is null where a file lacks it."""
        pieces = []
        for batch in self.batches:
            index = batch.schema.get_field_index(name)
            pieces.append(batch.column(index) if index >= 0 else pa.nulls(batch.num_rows))
        return pieces

    def filter_values(self, name: str, kind: FeatureKind) -> FilterValues:
        """Return a column's values without loss, for conditions to compare."""
        return to_filter_values(self.column(name), name, kind)

    def ids(self, name: str) -> Array:
        """Return a uint64 id for each row's value in a column of groups."""
        return to_group_ids(self.column(name), name)

    def numbers(self, name: str, clip: bool = True) -> Array:
        """Return a column as float32, with NaN for null. `clip` makes infinities finite."""
        return to_numbers(self.column(name), clip)

    def rests(self, name: str, numbers: Array) -> Array | None:
        """Return what a column's `numbers` leave over of its values, or None if they are exact."""
        return to_rests(self.column(name), numbers)

    def whole_rests(self, name: str, numbers: Array) -> Array | None:
        """Return the `rests` as a store keeps a feature's: rounded to whole numbers.

        Keeping fractions would double the size of a column of float64.
        """
        rests = self.rests(name, numbers)
        if rests is None:
            return None
        return np.where(np.abs(rests) < _EXACT_IN_FLOAT64, np.rint(rests), 0)

    def target(self, name: str, formula: Formula | None) -> Array:
        """Return a numeric label, a weight or a base margin as float32, with NaN for null."""
        if formula is None:
            return self.numbers(name, clip=False)
        return formula.evaluate(self.filter_values(formula.column, formula.kind))

    def coded(self, name: str) -> CodedText:
        """Return a column as text. The dictionary is not sorted, and may repeat its values."""
        pieces = [to_text(piece, name) for piece in self.column(name)]
        parts = [distinct_part(piece) for piece in pieces]
        values = pa.concat_arrays(parts) if len(parts) > 1 else parts[0]
        is_present = unwrap_numbers(values.is_valid().cast(pa.uint8())) == 1
        codes = np.where(is_present, np.cumsum(is_present) - 1, np.nan).astype(np.float32)
        return CodedText(by_row(codes, pieces), values.drop_null())

    def codes(self, name: str, categories: pa.Array) -> tuple[Array, int]:
        """Return each row's index in `categories` as float32, and how many rows have another value.

        Such a row is NaN, as a null is.
        """
        own_codes, values = self.coded(name)
        codes = by_code(own_codes, look_up(values, categories), null=np.nan)
        return codes, int(np.isnan(codes).sum() - np.isnan(own_codes).sum())

    def fill(self, names: Sequence[str], positions: Array, out: Array) -> None:
        """Write column `names[i]`, as float32, to `out[positions[i]]`."""
        for name, position in zip(names, positions, strict=True):
            to_numbers(self.column(name), out=out[position])

    def split(self, count: int) -> tuple["Rows", "Rows"]:
        """Return the first `count` rows, and the others."""
        head = []
        tail = []
        for batch in self.batches:
            if count > 0:
                head.append(batch.slice(0, count))
            if count < batch.num_rows:
                tail.append(batch.slice(max(count, 0)))
            count -= batch.num_rows
        return Rows(head), Rows(tail)


def numbered_pieces(
    batches: Iterable[pa.RecordBatch], size: int, first_row: int = 0
) -> Iterator[tuple[int, pa.RecordBatch]]:
    """Cut batches at every multiple of `size` rows, and yield each piece with its run's number."""
    row = first_row
    for batch in batches:
        start = 0
        while start < batch.num_rows:
            piece = batch.slice(start, size - row % size)
            yield row // size, piece
            start += piece.num_rows
            row += piece.num_rows


def equal_runs(batches: Iterable[pa.RecordBatch], size: int) -> Iterator[Rows]:
    """Yield runs of exactly `size` rows, and a shorter last one, wherever the batches end."""
    held: list[pa.RecordBatch] = []
    count = 0
    for _, piece in numbered_pieces(batches, size):
        held.append(piece)
        count += piece.num_rows
        if count == size:
            yield Rows(held)
            held = []
            count = 0
    if held:
        yield Rows(held)


def runs_by_bytes(
    batches: Iterable[pa.RecordBatch], size: int, varying: Sequence[str], most_bytes: int
) -> Iterator[Rows]:
    """Yield runs of up to `size` rows, which end early where their values are long.

    A run ends with the row that brings the `varying` columns' values to `most_bytes`.
    """
    held: list[pa.RecordBatch] = []
    held_bytes = 0
    count = 0
    for _, piece in numbered_pieces(batches, size):
        bytes_through = np.cumsum(_row_lengths(piece, varying))
        start = 0
        while start < piece.num_rows:
            bytes_before = int(bytes_through[start - 1]) if start else 0
            filling_row = int(bytes_through.searchsorted(bytes_before + most_bytes - held_bytes))
            stop = min(filling_row + 1, piece.num_rows)
            held.append(piece.slice(start, stop - start))
            held_bytes += int(bytes_through[stop - 1]) - bytes_before
            count += stop - start
            start = stop
            if held_bytes >= most_bytes or count % size == 0:
                yield Rows(held)
                held = []
                held_bytes = 0
    if held:
        yield Rows(held)


def _row_lengths(batch: pa.RecordBatch, names: Sequence[str]) -> Array:
    """Return the bytes of each row's values in the named columns."""
    lengths = np.zeros(batch.num_rows, np.int64)
    for name in names:
        index = batch.schema.get_field_index(name)
        if index >= 0:
            lengths += value_lengths(batch.column(index))
    return lengths
