"""The one decorator that compiles kernels."""

import logging
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.core import event

from .kernel_cache import KernelCache

Function = TypeVar("Function", bound=Callable[..., Any])


class _FirstCompilation(event.Listener):
    """Says why a first run is slow. Loading a kernel from the cache is no such event."""

    has_spoken = False

    def on_start(self, started: Any) -> None:
        function = started.data["dispatcher"].py_func
        is_ours = function.__module__.startswith(("ooc_boost.", "ooc_storage."))
        if is_ours and not self.has_spoken:
            self.has_spoken = True
            message = "Compiling kernels for this machine. Later runs load them from a cache."
            logging.getLogger("ooc_boost").info(message)

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _FirstCompilation())  # type: ignore[no-untyped-call]


def kernel(function: Function) -> Function:
    """Serial, without the GIL, and without fastmath, which would reorder sums and ignore NaN."""
    options: dict[str, Any] = {"nogil": True, "error_model": "numpy"}
    compiled: Any = numba.njit(**options)(function)
    compiled._cache = KernelCache(function, options)  # Where `cache=True` would put numba's own.
    return cast(Function, compiled)


@kernel
def _nothing() -> None:
    pass


def start_compiler() -> None:
    """The first kernel call loads most of numba. Once it has, a memory plan can measure that."""
    _nothing()
