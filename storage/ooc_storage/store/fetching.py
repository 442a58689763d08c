"""Copying the blocks that a run reads again and again from a server to scratch."""

import logging
from collections.abc import Sequence
from pathlib import Path

from ..fs.disk import shortage
from ..runtime.resources import Resources
from ..runtime.thread_pool import ThreadPool
from ..sizes import format_size
from .block_store import BlockStore

log = logging.getLogger("ooc_boost")

# They mostly wait, so there may be more of them than cores.
_MOST_THREADS = 16


def fetch_stores(
    stores: Sequence[BlockStore], folder: Path, other_bytes: int, resources: Resources
) -> list[BlockStore]:
    """The stores, reading from copies in `folder`; or as they are, if its disk lacks the room."""
    blocks: dict[str, set[int]] = {store.data_folder.name: set() for store in stores}
    wholes = {store.data_folder.name: store.whole for store in stores}
    for store in stores:
        blocks[store.data_folder.name].update(store.blocks)
    work = [
        (parts, copies, key)
        for name, whole in wholes.items()
        for parts, copies in zip(whole.grids(), whole.read_from(folder).grids(), strict=True)
        for key in parts.keys()  # noqa: SIM118
        if key[0] in blocks[name]
    ]
    sizes = [parts.stored_bytes.item(key) for parts, _, key in work]
    fits = not shortage([(folder, sum(sizes) + other_bytes)])
    if not fits:
        message = "The scratch folder %r has no room for %s of blocks, so each pass fetches them."
        log.warning(message, str(resources.scratch), format_size(sum(sizes)))
    # A chunk is held as it arrives, and twice more before it is written.
    threads = min(_MOST_THREADS, resources.free_memory() // (6 * max(sizes, default=0) + 1))

    def copy(at: int) -> None:
        parts, copies, key = work[at]
        parts.copy_to(copies, key)
        task.advance()

    with (
        ThreadPool(max(1, threads)) as pool,
        resources.progress.task("Fetching", None, "parts") as task,
    ):
        pool.map(copy, range(len(work) * fits))
    return [store.read_from(folder) if fits else store for store in stores]
