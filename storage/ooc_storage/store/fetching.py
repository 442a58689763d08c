"""Copying a remote store's blocks to scratch, so that each pass need not download them."""

import logging
from collections.abc import Sequence
from pathlib import Path

from ..fs.disk import shortage
from ..runtime.budget import Need
from ..runtime.resources import Resources
from ..runtime.thread_pool import ThreadPool
from ..sizes import format_size
from .block_store import GRIDS, BlockStore

log = logging.getLogger("ooc_boost")

# The threads mostly wait for the server, so there may be more of them than cores.
_MOST_THREADS = 16
# A part is held as it arrives, and twice more before it is written. The allocator keeps as much.
_PART_COPIES = 6


def fetch_stores(
    stores: Sequence[BlockStore], folder: Path, other_bytes: int, resources: Resources
) -> list[BlockStore]:
    """Copy the stores' blocks into `folder`, and return stores that read from the copies.

    If its disk has no room for them beside the `other_bytes` that the run needs there, this logs a
    warning and returns the stores as they are.
    """
    # Views of one store have the same data folder, so a block that they share is copied once.
    blocks: dict[str, set[int]] = {store.data_folder.base_name: set() for store in stores}
    wholes = {store.data_folder.base_name: store.whole for store in stores}
    for store in stores:
        blocks[store.data_folder.base_name].update(store.blocks)
    work = []
    for name, whole in wholes.items():
        for grid in GRIDS:
            parts = whole.stored_parts(grid)
            copies = whole.read_from(folder).grid(grid)
            work += [(parts, copies, key) for key in parts.keys() if key[0] in blocks[name]]  # noqa: SIM118
    sizes = [parts.stored_bytes.item(key) for parts, _, key in work]
    fits = not shortage([(folder, sum(sizes) + other_bytes)])
    if not fits:
        message = "The scratch folder %r has no room for %s of blocks, so each pass fetches them."
        log.warning(message, str(resources.scratch), format_size(sum(sizes)))
    part = Need("a part on its way", _PART_COPIES * max(sizes, default=0))
    threads = resources.budget("Fetching").take_copies([part], _MOST_THREADS)

    def copy(at: int) -> None:
        parts, copies, key = work[at]
        parts.copy_to(copies, key)
        task.advance()

    with (
        ThreadPool(max(1, threads)) as pool,
        resources.progress.task("Fetching", None, "parts") as task,
    ):
        pool.map(copy, range(len(work) if fits else 0))
    return [store.read_from(folder) if fits else store for store in stores]
