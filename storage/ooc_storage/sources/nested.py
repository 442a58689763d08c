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
# The memory for that many values, their Parquet levels, and their copies by column.
LIST_READER_BYTES = 40 * MIB


def field_at(batch: pa.RecordBatch, path: FieldPath) -> pa.Array | None:
    """Return the column or the struct's field at `path`, or None if the batch lacks it.

    A field is null wherever a struct above it is.
    """
    index = batch.schema.get_field_index(path[0])
    if index < 0:
        return None
    array = batch.column(index)
    for name in path[1:]:
        struct = stored_array(array)
        if not pa.types.is_struct(struct.type):
            return None
        index = struct.type.get_field_index(name)
        if index < 0:
            return None
        array = pc.struct_field(struct, [index])
    return array


def common_width(lists: pa.Array) -> int | None:
    """Return the lists' one length, None if it varies, or 0 if all are null or empty.

    Null and empty lists are ignored.
    """
    widths = np.unique(_widths(stored_array(lists)))
    widths = widths[widths > 0]
    if len(widths) > 1:
        return None
    return int(widths[0]) if len(widths) else 0


def piece_rows(columns: Iterable[Column], rows: int) -> int:
    """Return how many of `rows` to decode at a time, given the lists that `columns` are in."""
    widths = {column.path: column.width for column in columns if column.element is not None}
    values_per_row = max(1, sum(widths.values()))
    return min(rows, max(1, _PIECE_VALUES // values_per_row))


def flatten(batch: pa.RecordBatch, columns: Mapping[str, Column], where: str) -> pa.RecordBatch:
    """Return a batch with a flat array for each of `columns` that `batch` has.

    Raises `InputError`, which names `where`, if a list has another length than expected.
    """
    arrays = {}
    lists: dict[FieldPath, dict[str, Column]] = defaultdict(dict)
    for name, column in columns.items():
        if column.element is not None:
            lists[column.path][name] = column
            continue
        array = field_at(batch, column.path or (name,))
        if array is not None:
            arrays[name] = array
    for path, elements in lists.items():
        array = field_at(batch, path)
        if array is None:
            continue
        try:
            by_element = _elements(stored_array(array), list(elements.values()))
        except ValueError as error:
            name = ".".join(path)
            raise InputError(f"Column {name!r} of {where} {error}. Exclude it.") from error
        for name, values in zip(elements, by_element, strict=True):
            arrays[name] = wrap_numbers(values)
    if not arrays:
        return batch.select([])
    return pa.RecordBatch.from_arrays(list(arrays.values()), list(arrays))


def _elements(lists: pa.Array, wanted: list[Column]) -> Array:
    """Return the `wanted` elements of each list, in the shape (elements, rows).

    Those of a null or empty list are NaN. Raises `ValueError` if the other lists differ in length.
    """
    widths = _widths(lists)
    positions = np.array([column.element for column in wanted])
    # The width is 0 if the column had shown no lists when it was described.
    width = wanted[0].width or max(widths.max(initial=0), positions.max() + 1)
    others = widths[(widths != width) & (widths != 0)]
    if len(others):
        raise ValueError(f"has lists of {others[0]:,} values as well as of {width:,}")
    dtype = np.float32 if pa.types.is_float32(wanted[0].arrow_type) else np.float64
    with np.errstate(over="ignore", invalid="ignore"):
        if is_vector(lists.type):
            by_row = _dense_vectors(lists, widths, width)
        else:
            by_row = to_floats(lists.flatten()).reshape(-1, width)
        by_element = np.ascontiguousarray(by_row.T[positions], dtype)
    if widths.all():
        return by_element
    padded = np.full((len(wanted), len(lists)), np.nan, dtype)
    padded[:, widths > 0] = by_element
    return padded


def _dense_vectors(vectors: pa.Array, widths: Array, width: int) -> Array:
    """Expand the vectors that are not null or empty to a matrix of shape (vectors, width).

    The entries that a sparse vector does not list are 0.
    """
    indices = pc.struct_field(vectors, "indices")
    values = pc.struct_field(vectors, "values")
    lengths = _widths(values)
    rows = np.repeat(np.arange(len(vectors)), lengths)
    is_sparse = _is_sparse(vectors)
    sparse_columns = to_floats(indices.flatten())
    is_paired = np.array_equal(_widths(indices), np.where(is_sparse, lengths, 0))
    is_in_range = ((sparse_columns >= 0) & (sparse_columns < width)).all()
    if not is_paired or not is_in_range or not widths[rows].all():
        raise ValueError("has a vector whose indices do not match its size and values")

    # A dense vector's values are in order, and a sparse one's go where its indices say.
    columns = np.arange(len(rows)) - offsets_of(lengths)[rows]
    columns[is_sparse[rows]] = sparse_columns
    dense_rows = np.cumsum(widths > 0) - 1
    dense = np.zeros((np.count_nonzero(widths), width), np.float32)
    dense[dense_rows[rows], columns] = to_floats(values.flatten())
    return dense


def _is_sparse(vectors: pa.Array) -> Array:
    """Return a mask of the sparse vectors, to which Spark gives the type 0."""
    return to_floats(pc.struct_field(vectors, "type")) == 0


def _widths(lists: pa.Array) -> Array:
    """Return the length of each list or the size of each vector, with 0 for a null."""
    if is_vector(lists.type):
        sizes = np.nan_to_num(to_floats(pc.struct_field(lists, "size"))).astype(np.int64)
        return np.where(_is_sparse(lists), sizes, _widths(pc.struct_field(lists, "values")))
    return np.nan_to_num(unwrap_numbers(pc.list_value_length(lists))).astype(np.int64)
