"""A `Communicator` between Dask workers, over Dask's own connections."""

import asyncio
import pickle
import queue
from concurrent.futures import wait
from contextlib import suppress
from typing import Any

from distributed.protocol import to_serialize

from ..errors import WorkerLostError
from ..runtime.communicator import Communicator
from ..runtime.thread_pool import end_if_stopped

DELIVERY = "deliver"
_STOP_CHECK_SECONDS = 0.1


class DaskCommunicator(Communicator):
    """Sends values straight to other workers, and queues those that arrive by sender."""

    def __init__(self, worker: Any, name: str, addresses: list[str], rank: int) -> None:
        """`name` is the group's, and `addresses` are its workers' in the order of rank."""
        self.rank = rank
        self.size = len(addresses)
        self._worker = worker
        self._name = name
        self._addresses = addresses
        self._inboxes = [queue.SimpleQueue[bytes]() for _ in addresses]

    def send(self, receiver: int, value: Any) -> None:
        # Pickled here, since Dask would do it on the thread that must also answer heartbeats.
        data = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
        address = self._addresses[receiver]
        self.bytes_sent += len(data)

        async def deliver() -> Any:
            operation = getattr(self._worker.rpc(address), f"{self._name}_{DELIVERY}")
            return await operation(sender=self.rank, data=to_serialize(data))

        sending = asyncio.run_coroutine_threadsafe(deliver(), self._worker.loop.asyncio_loop)
        try:
            while not wait([sending], _STOP_CHECK_SECONDS).done:
                end_if_stopped()
        finally:
            sending.cancel()
        if error := sending.exception():
            own = self._addresses[self.rank]
            raise WorkerLostError(f"The worker {own} cannot reach {address}: {error}.")

    def receive(self, sender: int) -> Any:
        while True:
            end_if_stopped()
            with suppress(queue.Empty):
                return pickle.loads(self._inboxes[sender].get(timeout=_STOP_CHECK_SECONDS))

    def accept(self, sender: int, data: bytes) -> None:
        """Queue a value that has arrived. This is the handler of the `DELIVERY` operation."""
        self._inboxes[sender].put(data)
