"""A block's rows as a tile. A sparse matrix gives the tile that its dense form would."""

import numpy as np

from ..arrays import Array
from ..format.manifest import FeatureKind
from ..format.tiles import LAYOUT_WIDTH, PRESENT, STORED_MISSING, ZERO_FILLED
from ..sources.rows import Rows
from ..sources.sparse import Entries, SparseRows
from .sorting import EncodedTile, encode_columns

# The entries, their sort keys, and the copies that are made on the way.
SPARSE_ENTRY_BYTES = 64
_SIGN = np.int32(-0x80000000)


def encode_rows(
    rows: Rows, features: dict[str, FeatureKind], chosen: Array | None = None
) -> EncodedTile:
    """The tile of these features, with only the `chosen` rows if those are given."""
    if not isinstance(rows, SparseRows):
        return encode_columns(rows, features, chosen)
    return _encode_entries(rows, features, chosen)


def _encode_entries(
    rows: SparseRows, features: dict[str, FeatureKind], chosen: Array | None
) -> EncodedTile:
    names = list(features)
    count = rows.count if chosen is None else len(chosen)
    entries = rows.entries(names)
    entries = _only(entries, entries.values != 0)
    if chosen is not None:
        new_rows = np.full(rows.count, count, np.uint32)
        new_rows[chosen] = np.arange(count)
        entries = entries._replace(rows=new_rows[entries.rows])
        entries = _only(entries, entries.rows < count)
    stored_counts = np.bincount(entries.columns, minlength=len(names))
    missing = np.bincount(entries.columns[np.isnan(entries.values)], minlength=len(names))
    zeros = count - stored_counts
    layout = np.zeros((len(names), LAYOUT_WIDTH), np.int32)
    layout[:, PRESENT] = stored_counts - missing
    layout[:, STORED_MISSING] = missing
    layout[:, ZERO_FILLED] = 1

    # A column that lists its zeros, or codes them, takes as long as a dense one in any case.
    is_dense = (zeros <= missing) | [kind is FeatureKind.CATEGORY for kind in features.values()]
    at = np.flatnonzero(is_dense)
    dense = encode_columns(rows, {names[c]: features[names[c]] for c in at}, chosen)
    layout[at] = dense.arrays["layout"]
    missing[at] = dense.missing
    zeros[at] = dense.zeros
    lengths = layout[at, PRESENT] + layout[at, STORED_MISSING]
    theirs = Entries(at.repeat(lengths), dense.arrays["rows"], dense.arrays["values"])
    keys = np.concatenate([_keys(_only(entries, ~is_dense[entries.columns])), _keys(theirs)])
    keys.sort()
    ordered = (keys >> np.uint64(16)).astype(np.uint32).view(np.int32)
    values = (ordered ^ (~ordered >> 31 | _SIGN)).view(np.float32)
    arrays = {"layout": layout, "values": values, "rows": keys.astype(np.uint16)}
    return EncodedTile(dense.arrays | arrays, missing, zeros)


def _only(entries: Entries, is_chosen: Array) -> Entries:
    return entries if is_chosen.all() else Entries(*(array[is_chosen] for array in entries))


def _keys(entries: Entries) -> Array:
    """They order by column, by value with any kind of NaN last, and by row."""
    bits = np.where(np.isnan(entries.values), np.float32(np.nan), entries.values).view(np.int32)
    keys = entries.columns.astype(np.uint64)
    keys <<= np.uint64(32)
    keys |= (bits ^ (bits >> 31 | _SIGN)).view(np.uint32)
    keys <<= np.uint64(16)
    keys |= entries.rows
    return keys
