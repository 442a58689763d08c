"""A prefetching reader of decoded parts. A fixed share stays in memory, and the rest streams."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import zip_longest
from typing import Generic, Self, TypeVar

from ..format.grids import Arrays, PartKey
from ..format.parts import PartReader
from ..runtime.thread_pool import end_if_stopped
from .prefetch import Prefetcher
from .residency import Allowance, Resident, lasting_copy

# What is kept for each part: its chunks' records, and its position in the readers' schedules.
PART_INDEX_BYTES = 1200

Value = TypeVar("Value")
BinColumns = tuple[int, ...]  # The numbers of some of a part's bin columns.
_Request = tuple[PartKey, BinColumns | None]


def interleave(runs: Sequence[Sequence[PartKey]], threads: int) -> list[PartKey]:
    """The order in which `threads` consumers, each working through one run, ask for keys."""
    waves = (runs[first : first + threads] for first in range(0, len(runs), threads))
    return [key for wave in waves for keys in zip_longest(*wave) for key in keys if key]


class PrefetchingReader(Generic[Value]):
    """Reads a grid's parts ahead of their use, and keeps as many in memory as `allowance` permits.

    Each disk has one reader thread, which only moves bytes. Together they hold up to
    `prefetch_bytes`. The threads that call `get` decode and `unpack` the parts, in parallel.
    """

    def __init__(
        self,
        parts: PartReader,
        unpack: Callable[[PartKey, Arrays], Value],
        prefetch_bytes: int,
        allowance: Allowance | None = None,
    ) -> None:
        self._parts = parts
        self._unpack = unpack
        self._resident: Resident[Value] = Resident(parts.decoded_bytes, allowance)
        self._bin_columns: Mapping[int, BinColumns] = {}
        self._readers: list[Prefetcher[_Request, Callable[[], Arrays]]] = [
            Prefetcher(
                fetch=lambda request: parts.fetch(*request),
                size_of=lambda request: parts.stored_bytes.item(request[0]),
                max_bytes=prefetch_bytes // parts.disks,
                is_at_hand=lambda request: parts.is_in_page_cache(request[0]),
            )
            for _ in range(parts.disks)
        ]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for reader in self._readers:
            reader.close()
            self._parts.meter.add(waited=reader.seconds_waited)
        self._resident.clear()

    def schedule(
        self, keys: Iterable[PartKey], bin_columns: Mapping[int, BinColumns] | None = None
    ) -> None:
        """Announce the keys of a pass, in the order in which it will ask for them.

        `bin_columns` maps a column group to the only bin columns that the pass needs of its parts.
        """
        self._bin_columns = bin_columns or {}
        requests: list[list[_Request]] = [[] for _ in self._readers]
        for key in keys:
            if key not in self._resident:
                requests[self._parts.disk_of(key)].append(self._request(key))
        for reader, its_requests in zip(self._readers, requests, strict=True):
            reader.schedule(its_requests)

    def get(self, key: PartKey) -> Value:
        """Return `unpack(key, arrays)` for a part, from memory if it is resident."""
        end_if_stopped()
        value = self._resident.get(key)
        if value is None:
            reader = self._readers[self._parts.disk_of(key)]
            # The decoding function is called at once: a local would keep the stored bytes alive.
            arrays = reader.get(self._request(key))()
            if self._resident.is_pinned(key):
                arrays = {name: lasting_copy(array) for name, array in arrays.items()}
            value = self._unpack(key, arrays)
            self._resident.offer(key, value)
        return value

    def _request(self, key: PartKey) -> _Request:
        if self._resident.is_pinned(key):
            return key, None  # It is read whole, since later passes may need other bin columns.
        return key, self._bin_columns.get(key[1])
