"""The buffers in which a thread prepares a block's rows for the histograms."""

import threading

import numpy as np

from ...kernels.intrinsics import SPARE_ROWS

_ENTRY_BATCH = 4096  # Few enough sparse entries to stay in the L1 cache.
# Each buffer's type, and how many items it has for each row.
_BUFFERS = {
    "selected_rows": (np.uint16, 1),
    "selected_pairs": (np.uint64, 1),
    "off_grid_rows": (np.uint16, 1),
    "off_grid_pairs": (np.uint64, 1),
    "packed": (np.int64, 1),
    "wide": (np.int64, 2),
    "words": (np.uint32, 1),
    "is_selected": (np.uint8, 1),
}


def workspace_bytes(rows: int) -> int:
    """Return the memory that each thread of a `Workspace(rows)` takes."""
    row_bytes = sum(np.dtype(dtype).itemsize * items for dtype, items in _BUFFERS.values())
    return (rows + SPARE_ROWS) * row_bytes


class Workspace(threading.local):
    """The buffers for adding a block. Threads may share one, since each gets buffers of its own."""

    def __init__(self, rows: int, packs: bool) -> None:
        """Allocate for blocks of up to that many `rows`. It `packs` pairs only if told to."""
        self.packs = packs
        buffers = {
            name: np.empty((rows + SPARE_ROWS) * items, dtype)
            for name, (dtype, items) in _BUFFERS.items()
        }
        # Each of these is the rows and the gradient pairs of a `Selection`.
        self.selected = (buffers["selected_rows"], buffers["selected_pairs"])
        self.off_grid = (buffers["off_grid_rows"], buffers["off_grid_pairs"])
        self.packed = buffers["packed"]
        self.packed_halves = self.packed.view(np.int32)
        self.spare = self.packed.view(np.uint64)  # It is free until the rows are selected.
        self.wide = buffers["wide"]
        self.words = buffers["words"]
        self.entries = self.words[:_ENTRY_BATCH]  # Entries are added after the bin columns.
        self.is_selected = buffers["is_selected"]
