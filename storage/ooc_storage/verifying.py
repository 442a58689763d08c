"""Reading every chunk of a store, to name those that are missing, cut, swapped or altered."""

import logging
from collections.abc import Callable
from functools import partial

from .errors import StorageError
from .format.filter_columns import filter_fields
from .format.manifest import TARGET_FIELDS
from .format.parts import PartKey, PartReader, ReadMeter
from .runtime.budget import Need
from .runtime.resources import Resources
from .runtime.thread_pool import ThreadPool
from .sources.records import announce_changes
from .store.block_store import BlockStore
from .store.caches import open_cache

log = logging.getLogger("ooc_boost")

_MOST_NAMED = 20  # Any further faults are only counted.


def verify(store: BlockStore, resources: Resources) -> None:
    """Check every chunk of `store`, and raise a `StorageError` that names the damaged ones.

    A damaged cache gets only a warning, since training can build it again.
    """
    meter = ReadMeter()
    with store.in_use():
        fields = [*TARGET_FIELDS, *filter_fields(store.manifest.filter_columns)]
        faults = _find_faults("labels", partial(store.targets, meter, fields), resources)
        faults += _find_faults("blocks", partial(store.tiles, meter), resources)
        if faults:
            raise StorageError(f"{_describe(faults)}\n{store.remedy}")
        for name in _cache_names(store):
            folders = [home / name for home in store.cache_folders]
            faults = _find_faults(name, partial(open_cache, store, folders, meter), resources)
            for line in _describe(faults).splitlines():
                log.warning("%s Training will build that cache again.", line)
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
    except StorageError as error:
        return [str(error.__cause__ or error)]
    largest = int((parts.stored_bytes + parts.decoded_bytes).max())
    need = Need("the largest part", largest, per_thread=True)
    threads = resources.budget("Verifying").require([need], resources.threads)

    def check(key: PartKey) -> list[str]:
        task.advance()
        return parts.damage(key)

    keys = parts.keys()
    faults = []
    with (
        ThreadPool(threads) as pool,
        resources.progress.task(f"Verifying {name}", len(keys), "parts") as task,
    ):
        for part_faults in pool.map(check, keys):
            faults += part_faults
    return faults


def _describe(faults: list[str]) -> str:
    """Return the first faults, one to a line, and then a count of the rest."""
    lines = faults[:_MOST_NAMED]
    if len(faults) > _MOST_NAMED:
        lines.append(f"So are {len(faults) - _MOST_NAMED:,} more.")
    return "\n".join(lines)
