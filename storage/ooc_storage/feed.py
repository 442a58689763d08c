"""Decoded parts for the kernels: a pinned share stays in memory and the rest streams."""

from collections.abc import Callable, Iterable, Sequence
from itertools import zip_longest
from typing import Generic, Self, TypeVar

from .format.parts import Arrays, PartKey, PartReader
from .prefetch import Prefetcher
from .residency import Allowance, Resident

Value = TypeVar("Value")


def interleave(runs: Sequence[Sequence[PartKey]], threads: int) -> list[PartKey]:
    """The order in which `threads` consumers, each working through one run, ask for keys."""
    waves = (runs[first : first + threads] for first in range(0, len(runs), threads))
    return [key for wave in waves for keys in zip_longest(*wave) for key in keys if key]


class Feed(Generic[Value]):
    """The reader thread only moves bytes. Consumers check and decode them, in parallel."""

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
        self._prefetcher = Prefetcher(parts.fetch, parts.stored_bytes.item, prefetch_bytes)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._prefetcher.close()
        self._resident.clear()
        self._parts.meter.add(seconds_waited=self._prefetcher.seconds_waited)

    def schedule(self, keys: Iterable[PartKey]) -> None:
        self._prefetcher.schedule(key for key in keys if key not in self._resident)

    def get(self, key: PartKey) -> Value:
        value = self._resident.get(key)
        if value is None:
            value = self._unpack(key, self._parts.decode(key, self._prefetcher.get(key)))
        self._resident.offer(key, value)
        return value
