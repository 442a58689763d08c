"""The decorators that compile kernels."""

import gc
import logging
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.core import event
from numba.extending import register_jitable

from . import clock
from .kernel_cache import KernelCache

log = logging.getLogger("ooc_boost")

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}


class _CompilerWatch(event.Listener):
    """Says why a first run is slow, and stops the clock and the garbage collector meanwhile.

    Loading a kernel from the cache does not count. numba calls this under its compiler's lock.
    """

    def __init__(self) -> None:
        self.compiled: set[str] = set()  # The kernels' names.
        self._depth = 0  # Compiling a kernel compiles those that it calls.
        self._was_collecting = False

    def on_start(self, started: Any) -> None:
        function = started.data["dispatcher"].py_func
        if not _is_ours(function):
            return
        self._depth += 1
        if self._depth == 1:
            clock.pause()
            # The compiler makes so many objects that collecting would take a tenth of its time.
            self._was_collecting = gc.isenabled()
            gc.disable()
        if not self.compiled:
            log.info("Compiling kernels for this machine. Later runs load them from a cache.")
        self.compiled.add(function.__name__)

    def on_end(self, ended: Any) -> None:
        if not _is_ours(ended.data["dispatcher"].py_func):
            return
        self._depth -= 1
        if self._depth == 0:
            clock.resume()
            if self._was_collecting:
                gc.enable()


def _is_ours(function: Callable[..., Any]) -> bool:
    return function.__module__.startswith(("ooc_boost.", "ooc_storage."))


_WATCH = _CompilerWatch()
event.register("numba:compile", _WATCH)  # type: ignore[no-untyped-call]


def kernel(function: Function) -> Function:
    """Have numba compile `function` on its first call, and cache the code on disk.

    A kernel is serial and releases the GIL. It does not use fastmath, which would reorder sums and
    ignore NaN. It may slice its arrays, but not make new ones. numba then counts no references, so
    a slice costs nothing, and compiling is quicker.
    """
    return _cached(function, _OPTIONS)


def allocating_kernel(function: Function) -> Function:
    """Do as `kernel`, for a function that makes arrays."""
    return _cached(function, _OPTIONS | {"_nrt": True})


def inner_kernel(function: Function) -> Function:
    """Let kernels call `function`. It has no entry point for Python, which is slow to compile.

    It makes no arrays. Its code is cached with that of its callers.
    """
    register_jitable(**_OPTIONS)(function)
    return function


def _cached(function: Function, options: dict[str, Any]) -> Function:
    compiled: Any = numba.njit(nogil=True, **options)(function)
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
    return bool(_WATCH.compiled - {_nothing.__name__})
