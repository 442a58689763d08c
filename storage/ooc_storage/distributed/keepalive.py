"""Showing Dask that a cluster is in use.

Our jobs go to the workers as messages, and the scheduler counts only tasks as activity. Without a
task it would close at its `idle_timeout`, and an adaptive cluster would start no worker, or close
those that are at work.
"""

import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from distributed import get_worker, secede

_POLL_SECONDS = 0.1


@contextmanager
def keep_alive(client: Any, address: str | None = None) -> Iterator[None]:
    """Keep a task running during the block, on the worker at `address` or else on any."""
    key = f"ooc_boost_keep_alive-{secrets.token_hex(8)}"
    workers = None if address is None else [address]
    future = client.submit(_wait_until_released, key=key, workers=workers)
    try:
        yield
    finally:
        future.release()


def _wait_until_released() -> None:
    """Run until Dask cancels this task, once its future is released or its client has gone."""
    worker = get_worker()
    task = worker.state.tasks[worker.get_current_task()]
    # A task that has seceded takes none of the worker's threads, and an adaptive cluster never
    # chooses its worker for closing.
    secede()
    while task.state in ("executing", "long-running"):
        if worker.status.name in ("closing", "closed"):
            return
        time.sleep(_POLL_SECONDS)
