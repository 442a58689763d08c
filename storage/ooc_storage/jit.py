"""The one decorator that compiles kernels.

numba's cache watches only the file that a kernel is in, so kernels that call each other, and the
constants that they use, share a file.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Serial, without the GIL, and without fastmath, which would reorder sums and ignore NaN."""
    options: dict[str, Any] = {"nogil": True, "error_model": "numpy"}
    try:
        compiled = numba.njit(cache=True, **options)(function)
    except RuntimeError:  # No cache folder is writable.
        compiled = numba.njit(**options)(function)
    return cast(Function, compiled)


@kernel
def _nothing() -> None:
    pass


def start_compiler() -> None:
    """The first kernel call loads most of numba. Once it has, a memory plan can measure that."""
    _nothing()
