"""Decoded parts for the kernels: a pinned share stays in memory and the rest streams."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import zip_longest
from typing import Generic, Self, TypeVar

from ..format.parts import Arrays, PartKey, PartReader
from ..runtime.thread_pool import end_if_stopped
from .prefetch import Prefetcher
from .residency import Allowance, Resident, lasting_copy

Value = TypeVar("Value")
Lines = tuple[int, ...]
_Request = tuple[PartKey, Lines | None]


def interleave(runs: Sequence[Sequence[PartKey]], threads: int) -> list[PartKey]:
    """The order in which `threads` consumers, each working through one run, ask for keys."""
    waves = (runs[first : first + threads] for first in range(0, len(runs), threads))
    return [key for wave in waves for keys in zip_longest(*wave) for key in keys if key]


class PrefetchingReader(Generic[Value]):
    """One reader thread for each disk only moves bytes. Consumers decode them, in parallel."""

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
        self._lines: Mapping[int, Lines] = {}
        self._readers: list[Prefetcher[_Request, Callable[[], Arrays]]] = [
            Prefetcher(
                lambda request: parts.fetch(*request),
                lambda request: parts.stored_bytes.item(request[0]),
                prefetch_bytes // len(parts.homes),
                lambda request: parts.is_in_page_cache(request[0]),
            )
            for _ in parts.homes
        ]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for reader in self._readers:
            reader.close()
            self._parts.meter.add(waited=reader.seconds_waited)
        self._resident.clear()

    def schedule(self, keys: Iterable[PartKey], lines: Mapping[int, Lines] | None = None) -> None:
        """Announce a pass. Of a part whose `key[1]` is in `lines`, it needs only those lines."""
        self._lines = lines or {}
        requests: list[list[_Request]] = [[] for _ in self._readers]
        for key in keys:
            if key not in self._resident:
                requests[self._parts.home_of(key)].append(self._request(key))
        for reader, its_requests in zip(self._readers, requests, strict=True):
            reader.schedule(its_requests)

    def get(self, key: PartKey) -> Value:
        end_if_stopped()
        value = self._resident.get(key)
        if value is None:
            arrays = self._readers[self._parts.home_of(key)].get(self._request(key))()
            if self._resident.is_pinned(key):
                arrays = {name: lasting_copy(array) for name, array in arrays.items()}
            value = self._unpack(key, arrays)
        self._resident.offer(key, value)
        return value

    def _request(self, key: PartKey) -> _Request:
        return key, None if self._resident.is_pinned(key) else self._lines.get(key[1])
