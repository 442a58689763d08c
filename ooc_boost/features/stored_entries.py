"""Finding features in a store's tiles, and reading their stored entries."""

from typing import NamedTuple

import numpy as np

from ooc_storage import BlockStore, SortedTile
from ooc_storage.arrays import Array

from ..kernels.tiles import StoredEntries, copy_stored_entries


class Origin(NamedTuple):
    """The part of a list of features that lies in one of the store's column groups."""

    group: int
    positions: Array  # The features' positions in the column group.
    members: Array  # Their positions in the list.


def origins_of(store: BlockStore, features: Array) -> list[Origin]:
    """Split an array of feature numbers by column group, in ascending order of group."""
    groups = np.searchsorted(store.manifest.group_starts, features, side="right") - 1
    order = np.argsort(groups, kind="stable")
    found, firsts = np.unique(groups[order], return_index=True)
    members_by_group = np.split(order, firsts)[1:]  # The piece before `firsts[0]` is empty.
    return [
        Origin(group, features[members] - store.groups[group].start, members)
        for group, members in zip(found.tolist(), members_by_group, strict=True)
    ]


def stored_entries(tile: SortedTile, columns: Array, zero_filled: Array) -> StoredEntries:
    """Return the entries of the tile's `columns` that differ from each one's default value.

    The default of `columns[i]` is zero if `zero_filled[i]`, and otherwise missing. It need not be
    the default that this tile was stored with.
    """
    is_as_stored = tile.zero_filled[columns] == zero_filled
    stored_counts = (tile.ends - tile.starts)[columns]
    # Under another default value, any row may become an entry.
    capacity = np.where(is_as_stored, stored_counts, tile.row_count).sum()
    bounds = np.zeros(len(columns) + 1, np.int64)
    out = StoredEntries(np.empty(capacity, np.float32), np.empty(capacity, np.uint16), bounds)
    copy_stored_entries(tile, columns, zero_filled, out)
    return StoredEntries(out.values[: bounds[-1]], out.rows[: bounds[-1]], bounds)
