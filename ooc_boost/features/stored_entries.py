"""Where features lie in a store's tiles, and their entries with a chosen kind left unlisted."""

from typing import NamedTuple

import numpy as np

from ooc_storage.arrays import Array
from ooc_storage.format.tiles import SortedTile
from ooc_storage.store.block_store import BlockStore

from ..kernels.tiles import Listed, relist


class Origin(NamedTuple):
    """Those of some features that are in one of the store's column groups."""

    group: int
    positions: Array  # In that group.
    members: Array  # Among the features.


def origins_of(store: BlockStore, features: Array) -> list[Origin]:
    groups = np.searchsorted(store.manifest.group_starts, features, side="right") - 1
    order = np.argsort(groups, kind="stable")
    found, firsts = np.unique(groups[order], return_index=True)
    return [
        Origin(group, features[members] - store.groups[group].start, members)
        for group, members in zip(found.tolist(), np.split(order, firsts)[1:], strict=True)
    ]


def listed_entries(tile: SortedTile, columns: Array, zero_filled: Array) -> Listed:
    """The columns without their zeros where `zero_filled`, and otherwise without missing rows."""
    is_as_stored = tile.zero_filled[columns] == zero_filled
    room = np.where(is_as_stored, (tile.ends - tile.starts)[columns], tile.row_count).sum()
    bounds = np.zeros(len(columns) + 1, np.int64)
    out = Listed(np.empty(room, np.float32), np.empty(room, np.uint16), bounds)
    relist(tile, columns, zero_filled, out)
    return Listed(out.values[: bounds[-1]], out.rows[: bounds[-1]], bounds)
