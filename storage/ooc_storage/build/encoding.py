"""Encoding a block's rows as a tile. A sparse matrix gives the same tile as its dense form."""

import numpy as np

from ..arrays import Array
from ..format.grids import Arrays
from ..format.manifest import FeatureKind
from ..format.tiles import (
    COUNTS_WIDTH,
    LAYOUT_WIDTH,
    MISSING,
    PRESENT,
    STORED_MISSING,
    ZERO_FILLED,
    ZEROS,
)
from ..sources.in_memory.sparse import Entries, SparseRows
from ..sources.rows import Rows
from .sorting import encode_columns

# The entries, their sort keys, and the copies that are made on the way.
SPARSE_ENTRY_BYTES = 64
_SIGN_BIT = np.int32(-0x80000000)
# A sort key is a uint64 of an entry's column, its value and its row, from the top down.
_VALUE_BITS = np.uint64(32)
_ROW_BITS = np.uint64(16)


def encode_rows(
    rows: Rows, features: dict[str, FeatureKind], chosen: Array | None = None
) -> Arrays:
    """Sort the `features` of one block's `rows` into a tile.

    `chosen` has the indices of the rows to include. The default is all.
    """
    if isinstance(rows, SparseRows):
        return _encode_sparse(rows, features, chosen)
    return encode_columns(rows, features, chosen)


def _encode_sparse(
    rows: SparseRows, features: dict[str, FeatureKind], chosen: Array | None
) -> Arrays:
    """Do as `encode_columns`, but without expanding the columns whose zeros stay implicit.

    The values are float32, without rests.
    """
    names = list(features)
    row_count = rows.count if chosen is None else len(chosen)
    entries = _nonzero_entries(rows, names, chosen)
    stored_counts = np.bincount(entries.columns, minlength=len(names))
    missing = np.bincount(entries.columns[np.isnan(entries.values)], minlength=len(names))
    zeros = row_count - stored_counts
    layout = np.zeros((len(names), LAYOUT_WIDTH), np.int32)
    layout[:, PRESENT] = stored_counts - missing
    layout[:, STORED_MISSING] = missing
    layout[:, ZERO_FILLED] = 1

    # A column that stores its zeros, or codes them, takes as long as a dense one in any case.
    is_category = [kind is FeatureKind.CATEGORY for kind in features.values()]
    is_dense = (zeros <= missing) | is_category
    dense_columns = np.flatnonzero(is_dense)
    dense_features = {names[column]: features[names[column]] for column in dense_columns}
    dense = encode_columns(rows, dense_features, chosen, is_exact=False)
    layout[dense_columns] = dense["layout"]
    counts = np.zeros((len(names), COUNTS_WIDTH), np.int32)
    counts[:, MISSING] = missing
    counts[:, ZEROS] = zeros
    counts[dense_columns] = dense["column_counts"]
    lengths = layout[dense_columns, PRESENT] + layout[dense_columns, STORED_MISSING]
    dense_entries = Entries(
        columns=dense_columns.repeat(lengths),
        rows=dense["rows"],
        values=dense["values"],
    )

    entries = _select(entries, ~is_dense[entries.columns])
    keys = np.concatenate([_sort_keys(entries), _sort_keys(dense_entries)])
    keys.sort()
    arrays = {"layout": layout, "values": _values_of(keys), "rows": keys.astype(np.uint16)}
    return dense | arrays | {"column_counts": counts}


def _nonzero_entries(rows: SparseRows, names: list[str], chosen: Array | None) -> Entries:
    """Return the named columns' nonzero entries in the `chosen` rows, which are numbered anew."""
    entries = rows.entries(names)
    entries = _select(entries, entries.values != 0)
    if chosen is None:
        return entries
    dropped = len(chosen)  # No chosen row gets this number.
    new_rows = np.full(rows.count, dropped, np.uint32)
    new_rows[chosen] = np.arange(len(chosen))
    entries = entries._replace(rows=new_rows[entries.rows])
    return _select(entries, entries.rows != dropped)


def _select(entries: Entries, mask: Array) -> Entries:
    """Return the entries where `mask` is set, without a copy if that is all of them."""
    if mask.all():
        return entries
    return Entries(entries.columns[mask], entries.rows[mask], entries.values[mask])


def _sort_keys(entries: Entries) -> Array:
    """Return uint64 keys that order entries by column, then by value with NaN last, then by row."""
    # A NaN with its sign set would come first, so all become the same positive one.
    values = np.where(np.isnan(entries.values), np.float32(np.nan), entries.values)
    bits = values.view(np.int32)
    keys = entries.columns.astype(np.uint64)
    keys <<= _VALUE_BITS
    # With every bit of a negative float flipped, and the sign of any other, floats sort as uint32.
    keys |= (bits ^ (bits >> 31 | _SIGN_BIT)).view(np.uint32)
    keys <<= _ROW_BITS
    keys |= entries.rows
    return keys


def _values_of(keys: Array) -> Array:
    """Return the float32 values that `_sort_keys` put in `keys`."""
    flipped = (keys >> _ROW_BITS).astype(np.uint32).view(np.int32)
    bits = flipped ^ (~flipped >> 31 | _SIGN_BIT)
    return bits.view(np.float32)
