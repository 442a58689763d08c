"""The one decorator that compiles kernels.

numba's cache watches only the file that a kernel is in, so kernels that call each other, and the
constants that they use, share a file.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

from .sizes import MIB

Function = TypeVar("Function", bound=Callable[..., Any])

_kernels: list[Any] = []


def kernel(function: Function) -> Function:
    """Serial, without the GIL, and without fastmath, which would reorder sums and ignore NaN."""
    options: dict[str, Any] = {"nogil": True, "error_model": "numpy"}
    try:
        compiled = numba.njit(cache=True, **options)(function)
    except RuntimeError:  # No cache folder is writable.
        compiled = numba.njit(**options)(function)
    _kernels.append(compiled)
    return cast(Function, compiled)


def compile_reserve() -> int:
    """The memory to set aside for compiling. Most of it goes on the first kernel call."""
    is_loaded = any(compiled.signatures for compiled in _kernels)
    return (48 if is_loaded else 136) * MIB
