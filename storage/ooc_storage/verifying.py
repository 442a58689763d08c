"""Reading every chunk of a store, to name those that are missing, cut, swapped or altered."""

import copy
import logging
from collections.abc import Callable
from functools import partial

from .errors import StorageError
from .format.grids import PartKey
from .format.parts import PartReader, ReadMeter
from .runtime.budget import Need
from .runtime.resources import Resources
from .runtime.thread_pool import ThreadPool
from .sources.records import announce_changes
from .store.block_store import BlockStore
from .store.caches import OutdatedCacheError, open_cache

log = logging.getLogger("ooc_boost")

_MOST_NAMED = 20  # Any further faults are only counted.


def verify(store: BlockStore, resources: Resources) -> None:
    """Check every chunk of `store`, and raise a `StorageError` that names the damaged ones.

    A damaged cache gets only a warning, since training can build it again.
    """
    meter = ReadMeter()
    store = copy.copy(store)  # So that the indexes come from the disk.
    with store.in_use():
        faults = _find_faults("labels", partial(store.stored_parts, "targets"), resources)
        faults += _find_faults("blocks", partial(store.stored_parts, "tiles"), resources)
        if faults:
            raise StorageError(f"{_describe(faults)}\n{store.remedy}")
        for name in _cache_names(store):
            folders = [home / name for home in store.cache_folders]
            faults = _find_faults(name, partial(open_cache, store, folders, meter), resources)
            for line in _describe(faults).splitlines():
                log.warning("%s Training builds that cache again if it needs it.", line)
    announce_changes(store)


def _cache_names(store: BlockStore) -> list[str]:
    """Return the sorted names of the store's finished caches."""
    if not store.cache_folders:
        return []
    # Every shard has the same caches. A draft's name starts with a dot.
    entries = store.cache_folders[0].glob("[!.]*")
    return sorted(entry.name for entry in entries if entry.is_dir())


def _find_faults(
    name: str, open_parts: Callable[[], PartReader], resources: Resources
) -> list[str]:
    """Read a grid of parts, and return a sentence for each fault. `name` titles the progress."""
    try:
        parts = open_parts()
    except OutdatedCacheError:
        return []
    except StorageError as error:
        return [str(error.__cause__ or error)]
    largest = int(parts.stored_bytes.max())
    need = Need("the largest part", largest, per_thread=True)
    threads = resources.budget("Verifying").require([need], resources.threads)

    def check(key: PartKey) -> str | None:
        task.advance()
        return parts.damage(key)

    keys = parts.keys()
    with (
        ThreadPool(threads) as pool,
        resources.progress.task(f"Verifying {name}", len(keys), "parts") as task,
    ):
        faults = pool.map(check, keys)
    return list(dict.fromkeys(filter(None, faults)))  # Many parts share a file.


def _describe(faults: list[str]) -> str:
    """Return the first faults, one to a line, and then a count of the rest."""
    lines = faults[:_MOST_NAMED]
    if len(faults) > _MOST_NAMED:
        lines.append(f"So are {len(faults) - _MOST_NAMED:,} more.")
    return "\n".join(lines)
