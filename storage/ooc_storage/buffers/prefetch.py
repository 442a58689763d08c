"""A reader thread that fetches ahead of the consumers, within a byte budget."""

import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable
from concurrent.futures import Future
from typing import Generic, Self, TypeVar

Key = TypeVar("Key", bound=Hashable)
Value = TypeVar("Value")

# One request in `_PROBE_EVERY` checks whether the next key would be slow to fetch. If so, the
# reader works for the next `_SPELL` requests.
_PROBE_EVERY = 8
_SPELL = 64


class Prefetcher(Generic[Key, Value]):
    """Fetches the keys of a pass in order, then runs on into the same keys for the next pass.

    A consumer that asks for a key which the reader has not reached fetches it itself, so no
    order of requests can deadlock. One item larger than the budget is never fetched ahead.

    The reader rests while the coming keys are `is_at_hand`: with no wait to hide, handing a value
    from thread to thread costs more than fetching it.
    """

    def __init__(
        self,
        fetch: Callable[[Key], Value],
        size_of: Callable[[Key], int],
        max_bytes: int,
        is_at_hand: Callable[[Key], bool] = lambda key: False,
    ) -> None:
        self._fetch = fetch
        self._size_of = size_of
        self._max_bytes = max_bytes
        self._is_at_hand = is_at_hand
        self._requests = 0
        self._works_until = _SPELL
        self._changed = threading.Condition()
        self._upcoming: OrderedDict[Key, None] = OrderedDict()
        self._started: dict[Key, Future[Value]] = {}
        self._held_bytes = 0
        self._closed = False
        self._reader: threading.Thread | None = None
        self.seconds_waited = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def schedule(self, keys: Iterable[Key]) -> None:
        """Announce a pass. What was fetched ahead is kept if the pass starts with it."""
        upcoming = OrderedDict.fromkeys(k for k in keys if self._size_of(k) <= self._max_bytes)
        with self._changed:
            kept = {}
            while upcoming and (first := next(iter(upcoming))) in self._started:
                kept[first] = self._started[first]
                del upcoming[first]
            self._upcoming = upcoming
            self._started = kept
            self._held_bytes = sum(map(self._size_of, kept))
            if upcoming and self._reader is None and not self._closed:
                self._reader = threading.Thread(target=self._read, name="ooc-reader", daemon=True)
                self._reader.start()
            self._changed.notify()

    def get(self, key: Key) -> Value:
        """Return the value of `key`, waiting if need be. An error in the reader is raised here."""
        with self._changed:
            started = self._started.pop(key, None)
            if started is not None:
                self._held_bytes -= self._size_of(key)
            if started is not None or key in self._upcoming:
                # Queue the key again, for the next pass.
                self._upcoming[key] = None
                self._upcoming.move_to_end(key)
            self._requests += 1
            probed = None
            if self._requests % _PROBE_EVERY == 0:
                probed = next(iter(self._upcoming), None)
            if self._may_read():
                self._changed.notify()
        if probed is not None and not self._is_at_hand(probed):
            with self._changed:
                self._works_until = self._requests + _SPELL
                self._changed.notify()
        if started is not None and started.done():
            return started.result()
        began = time.perf_counter()
        value = self._fetch(key) if started is None else started.result()
        with self._changed:
            self.seconds_waited += time.perf_counter() - began
        return value

    def close(self) -> None:
        """Drop what was fetched ahead, and wait for the reader thread to end."""
        with self._changed:
            self._closed = True
            self._upcoming.clear()
            self._started.clear()
            self._changed.notify()
        if self._reader is not None:
            self._reader.join()

    def _read(self) -> None:
        while claimed := self._claim_next():
            key, result = claimed
            try:
                result.set_result(self._fetch(key))
            except BaseException as error:
                result.set_exception(error)
            del claimed, result  # Only the consumer may keep the value alive.

    def _claim_next(self) -> tuple[Key, Future[Value]] | None:
        """Wait until the next key may be fetched, and mark it as started. None once closed."""
        with self._changed:
            self._changed.wait_for(lambda: self._closed or self._may_read())
            if self._closed:
                return None
            key, _ = self._upcoming.popitem(last=False)
            self._held_bytes += self._size_of(key)
            self._started[key] = Future()
            return key, self._started[key]

    def _may_read(self) -> bool:
        if not self._upcoming or self._requests >= self._works_until:
            return False
        return self._held_bytes + self._size_of(next(iter(self._upcoming))) <= self._max_bytes
