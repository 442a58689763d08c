"""The one loop that tries a job again after a failure that can be put right."""

import gc
from collections.abc import Callable
from typing import TypeVar

Result = TypeVar("Result")
Failure = TypeVar("Failure", bound=Exception)


def retry(
    attempt: Callable[[], Result], on: type[Failure], recover: Callable[[Failure], None]
) -> Result:
    """Call `attempt` until it returns.

    After each failure of the type `on`, `recover` puts the cause right, or raises to give up. It is
    called once the failed attempt's memory has been freed.
    """
    while True:
        try:
            return attempt()
        except on as error:
            failure = error
        # The tracebacks hold the frames of the attempt, and those hold its arrays in cycles.
        failure.__context__ = None
        failure.__cause__ = None
        failure.__traceback__ = None
        gc.collect()
        recover(failure)
