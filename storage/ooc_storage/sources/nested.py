"""Taking struct fields, list elements and the entries of Spark ML vectors out of a batch."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..arrays import Array, offsets_of, unwrap_numbers, wrap_numbers
from ..errors import InputError
from ..sizes import MIB
from .columns import Column, FieldPath, is_vector
from .convert import stored_array, to_floats

# Lists are decoded whole, and so only this many of their values at a time.
_PIECE_VALUES = 1 << 20
# Those values with their Parquet levels, and their copies by column.
LIST_READER_BYTES = 40 * MIB


def field_at(batch: pa.RecordBatch, path: FieldPath) -> pa.Array | None:
    """A field is null wherever a struct above it is."""
    if (at := batch.schema.get_field_index(path[0])) < 0:
        return None
    array = batch.column(at)
    for name in path[1:]:
        struct = stored_array(array)
        if not pa.types.is_struct(struct.type) or (at := struct.type.get_field_index(name)) < 0:
            return None
        array = pc.struct_field(struct, [at])
    return array


def common_width(lists: pa.Array) -> int | None:
    """As a `WidthOf` gives it. Null and empty lists have no say."""
    widths = np.unique(_widths(stored_array(lists)))
    widths = widths[widths > 0]
    return None if len(widths) > 1 else int(widths.sum())


def piece_rows(columns: Iterable[Column], rows: int) -> int:
    """How many of `rows` to decode at a time."""
    widths = {column.path: column.width for column in columns if column.element is not None}
    return min(rows, max(1, _PIECE_VALUES // max(1, sum(widths.values()))))


def flatten(batch: pa.RecordBatch, columns: Mapping[str, Column], where: str) -> pa.RecordBatch:
    """Those of the columns that the batch has."""
    arrays = {}
    lists: dict[FieldPath, dict[str, Column]] = defaultdict(dict)
    for name, column in columns.items():
        if column.element is not None:
            lists[column.path][name] = column
        elif (array := field_at(batch, column.path or (name,))) is not None:
            arrays[name] = array
    for path, elements in lists.items():
        if (array := field_at(batch, path)) is not None:
            try:
                lines = _elements(stored_array(array), list(elements.values()))
            except ValueError as error:
                name = ".".join(path)
                raise InputError(f"Column {name!r} of {where} {error}. Exclude it.") from error
            arrays |= dict(zip(elements, map(wrap_numbers, lines), strict=True))
    if not arrays:
        return batch.select([])
    return pa.RecordBatch.from_arrays(list(arrays.values()), list(arrays))


def _elements(lists: pa.Array, wanted: list[Column]) -> Array:
    """Elements by rows. A null or empty list is missing in all."""
    widths = _widths(lists)
    positions = np.array([column.element for column in wanted])
    width = wanted[0].width or max(widths.max(initial=0), positions.max() + 1)
    if len(others := widths[(widths != width) & (widths != 0)]):
        raise ValueError(f"has lists of {others[0]:,} values as well as of {width:,}")
    dtype = np.float32 if pa.types.is_float32(wanted[0].arrow_type) else np.float64
    with np.errstate(over="ignore", invalid="ignore"):
        if is_vector(lists.type):
            by_row = _dense_vectors(lists, widths, width)
        else:
            by_row = to_floats(lists.flatten()).reshape(-1, width)
        lines = np.ascontiguousarray(by_row.T[positions], dtype)
    if widths.all():
        return lines
    padded = np.full((len(wanted), len(lists)), np.nan, dtype)
    padded[:, widths > 0] = lines
    return padded


def _dense_vectors(vectors: pa.Array, widths: Array, width: int) -> Array:
    """Those that are not null, with zero for what a sparse one does not list."""
    indices, values = (pc.struct_field(vectors, name) for name in ("indices", "values"))
    lengths = _widths(values)
    rows = np.repeat(np.arange(len(vectors)), lengths)
    places = np.arange(len(rows)) - offsets_of(lengths)[rows]
    is_sparse = _is_sparse(vectors)
    listed = to_floats(indices.flatten())
    is_paired = np.array_equal(_widths(indices), lengths * is_sparse)
    if not is_paired or not ((listed >= 0) & (listed < width)).all() or not widths[rows].all():
        raise ValueError("has a vector whose indices do not match its size and values")
    places[is_sparse[rows]] = listed
    dense = np.zeros((np.count_nonzero(widths), width), np.float32)
    dense[(np.cumsum(widths > 0) - 1)[rows], places] = to_floats(values.flatten())
    return dense


def _is_sparse(vectors: pa.Array) -> Array:
    return to_floats(pc.struct_field(vectors, "type")) == 0


def _widths(lists: pa.Array) -> Array:
    """Zero for a null."""
    if is_vector(lists.type):
        sizes = np.nan_to_num(to_floats(pc.struct_field(lists, "size"))).astype(np.int64)
        return np.where(_is_sparse(lists), sizes, _widths(pc.struct_field(lists, "values")))
    return np.nan_to_num(unwrap_numbers(pc.list_value_length(lists))).astype(np.int64)
