"""From a user's Dask client, or a scheduler's address, to `Resources` with a cluster."""

import functools
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from typing import Any, ParamSpec, TypeVar

from ..errors import ClusterError, ParameterError, missing_extra
from ..fs.local import PathLike, user_path
from ..runtime.progress import Progress
from ..runtime.resources import Resources

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def _client_class() -> Any:
    try:
        from distributed import Client
    except ImportError as error:
        raise missing_extra("A cluster", "Dask's distributed", "dask") from error
    return Client


def _check_client(client: Any) -> None:
    if not isinstance(client, _client_class()):
        kind = type(client).__name__
        raise ParameterError(f"client must be a dask.distributed.Client, not a {kind}.")
    if client.asynchronous:
        raise ParameterError("client must not be asynchronous. Make one with Client(address).")
    if client.status != "running":
        raise ClusterError(f"The Dask client is {client.status}. Make a new one.")


def resources_with(
    client: Any,
    memory_limit: int | str | None,
    threads: int | None,
    scratch: PathLike | None = None,
    whole_process: bool = False,
    progress: Progress | None = None,
) -> Resources:
    """This process's, and with a client its cluster."""
    folder = None if scratch is None else user_path(scratch).absolute()
    # It may be a disk that only the workers have.
    own = None if client is not None and folder is not None and not folder.is_dir() else scratch
    resources = Resources.resolve(
        memory_limit, threads, own, whole_process=whole_process, progress=progress
    )
    if client is None:
        return resources
    _check_client(client)
    from .executor import DaskExecutor
    from .worker import Allotment

    limit = None if memory_limit is None else resources.memory.size
    allotment = Allotment(limit, threads, folder, whole_process)
    return replace(resources, cluster=DaskExecutor(client, allotment))


@contextmanager
def connected(address: str | None) -> Iterator[Any]:
    """Yield a Dask client of the scheduler at `address`, or None if there is no address."""
    if address is None:
        yield None
        return
    make_client = _client_class()
    try:
        client = make_client(address, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise ClusterError(f"Cannot reach the scheduler {address!r}: {error}.") from error
    with client, _kept_alive(client):
        yield client


def keeps_cluster_alive(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Decorate a function with a `client` keyword, so that its cluster counts as busy meanwhile.

    That covers the steps which run on the client alone, such as listing files or choosing rows.
    """

    @functools.wraps(function)
    def wrapper(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        with _kept_alive(keywords.get("client")):
            return function(*arguments, **keywords)

    return wrapper


def _kept_alive(client: Any) -> AbstractContextManager[None]:
    if client is None:
        return nullcontext()
    _check_client(client)
    from .keepalive import keep_alive

    return keep_alive(client)
