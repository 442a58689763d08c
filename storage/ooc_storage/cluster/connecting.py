"""From a user's Dask client, or a scheduler's address, to a `Cluster`."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from ..errors import ClusterError, ParameterError, missing_extra
from ..resources import Allotment

if TYPE_CHECKING:
    from .crew import Cluster


def _client_class() -> Any:
    try:
        from distributed import Client
    except ImportError as error:
        raise missing_extra("A cluster", "Dask's distributed", "dask") from error
    return Client


def cluster_of(client: Any, allotment: Allotment) -> "Cluster":
    if not isinstance(client, _client_class()):
        kind = type(client).__name__
        raise ParameterError(f"client must be a dask.distributed.Client, not a {kind}.")
    if client.asynchronous:
        raise ParameterError("client must not be asynchronous. Make one with Client(address).")
    if client.status != "running":
        raise ClusterError(f"The Dask client is {client.status}. Make a new one.")
    from .crew import Cluster

    return Cluster(client, allotment)


@contextmanager
def connected(address: str | None) -> Iterator[Any]:
    if address is None:
        yield None
        return
    make_client = _client_class()
    try:
        client = make_client(address, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise ClusterError(f"Cannot reach the scheduler {address!r}: {error}.") from error
    with client:
        yield client
