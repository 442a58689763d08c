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

_MOST_NAMED = 20


def verify(store: BlockStore, resources: Resources) -> None:
    """A damaged cache gets only a notice, since nothing is lost with it."""
    meter = ReadMeter()
    with store.in_use():
        fields = [*TARGET_FIELDS, *filter_fields(store.manifest.filter_columns)]
        grids = {
            "labels": partial(store.targets, meter, fields),
            "blocks": partial(store.tiles, meter),
        }
        faults = [fault for name in grids for fault in _faults(name, grids[name], resources)]
        if faults:
            raise StorageError(f"{_lines(faults)}\n{store.remedy}")
        caches = (folder for own in store.cache_folders[:1] for folder in own.glob("[!.]*"))
        for name in sorted(folder.name for folder in caches if folder.is_dir()):
            folders = [home / name for home in store.cache_folders]
            opening = partial(open_cache, store, folders, meter)
            for fault in _lines(_faults(name, opening, resources)).splitlines():
                log.warning("%s Training will build that cache again.", fault)
    announce_changes(store)


def _faults(name: str, opening: Callable[[], PartReader], resources: Resources) -> list[str]:
    try:
        parts = opening()
    except StorageError as error:
        return [str(error.__cause__ or error)]
    largest = int((parts.stored_bytes + parts.decoded_bytes).max())
    part = Need("the largest part", largest, per_thread=True)
    threads = resources.budget("Verifying").require([part], resources.threads)

    def check(key: PartKey) -> list[str]:
        task.advance()
        return parts.damage(key)

    keys = parts.keys()
    with (
        ThreadPool(threads) as pool,
        resources.progress.task(f"Verifying {name}", len(keys), "parts") as task,
    ):
        return [fault for some in pool.map(check, keys) for fault in some]


def _lines(faults: list[str]) -> str:
    more = [f"So are {len(faults) - _MOST_NAMED:,} more."] * (len(faults) > _MOST_NAMED)
    return "\n".join([*faults[:_MOST_NAMED], *more])
