"""What a job can use on the worker that runs it."""

from contextlib import ExitStack
from typing import Any, Protocol

from .communicator import Communicator
from .resources import Resources


class WorkerContext(Protocol):
    """The first argument of every job. It lasts as long as the worker group."""

    address: str
    state: Any  # What one job leaves for the next.
    stack: ExitStack  # Closed when the group ends.

    @property
    def communicator(self) -> Communicator:
        """The link to the group's other workers."""

    @property
    def resources(self) -> Resources:
        """This worker's memory, threads and scratch space. Its progress reaches the client."""
