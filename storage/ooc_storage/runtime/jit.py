"""The one decorator that compiles kernels."""

import logging
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.core import event

from .kernel_cache import KernelCache

log = logging.getLogger("ooc_boost")

Function = TypeVar("Function", bound=Callable[..., Any])


class _CompilationNotice(event.Listener):
    """Logs a notice when the first kernel is compiled, to say why the run is slow.

    Loading a kernel from the cache does not count.
    """

    def __init__(self) -> None:
        self.compiled: set[str] = set()  # The kernels' names.

    def on_start(self, started: Any) -> None:
        function = started.data["dispatcher"].py_func
        if not function.__module__.startswith(("ooc_boost.", "ooc_storage.")):
            return
        if not self.compiled:
            log.info("Compiling kernels for this machine. Later runs load them from a cache.")
        self.compiled.add(function.__name__)

    def on_end(self, ended: Any) -> None:
        pass


_NOTICE = _CompilationNotice()
event.register("numba:compile", _NOTICE)  # type: ignore[no-untyped-call]


def kernel(function: Function) -> Function:
    """Have numba compile `function` on its first call, and cache the code on disk.

    A kernel is serial and releases the GIL. It does not use fastmath, which would reorder sums and
    ignore NaN.
    """
    options: dict[str, Any] = {"nogil": True, "error_model": "numpy"}
    compiled: Any = numba.njit(**options)(function)
    compiled._cache = KernelCache(function, options)  # Where `cache=True` would put numba's own.
    return cast(Function, compiled)


@kernel
def _nothing() -> None:
    pass


def start_compiler() -> None:
    """Load numba's compiler now, so that a memory plan can measure what it takes.

    Most of numba is loaded by the first call of any kernel.
    """
    _nothing()


def has_compiled() -> bool:
    """Return whether this process has compiled a kernel of any size, and not only loaded some."""
    return bool(_NOTICE.compiled - {_nothing.__name__})
