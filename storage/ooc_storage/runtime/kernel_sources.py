"""What a kernel's compiled code depends on, so that a cache can tell when it is out of date.

numba compiles into a kernel the functions that it calls, the values of the globals that it reads,
and the positions of named tuples' fields. Any of those may come from another file.
"""

import hashlib
import inspect
from collections.abc import Callable, Iterable, Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np


def source_digest(kernel: Callable[..., Any]) -> str:
    """A digest of the kernel's code, and of all that it refers to by name."""
    packages = {_package(kernel.__module__), _package(__name__)}
    digest = hashlib.sha256()
    for fact in _Walk(packages).facts(kernel, names=[]):
        digest.update(f"{fact}\n".encode())
    return digest.hexdigest()


def field_names(types: Iterable[Any]) -> tuple[object, ...]:
    """The fields of the named tuples among numba's types, nested ones included.

    numba compares such types only by class and by the fields' types, so it would take a class
    with two fields swapped for the same.
    """
    return tuple(
        (getattr(kind, "fields", None), field_names(kind.types))
        for kind in types
        if hasattr(kind, "types")
    )


class _Walk:
    """Follows names through the given packages. A library's function is known by its name alone."""

    def __init__(self, packages: set[str]) -> None:
        self._packages = packages
        self._seen: set[object] = set()

    def facts(self, value: Any, names: list[str]) -> Iterator[object]:
        """Yield what describes `value` and all that it refers to.

        `names` are those used by the function that refers to `value`. If that is a module, only
        its members with these names are followed.
        """
        if isinstance(value, ModuleType):
            yield value.__name__
            if self._is_new(value.__name__, (value, *names)):
                yield from self._named_in(vars(value), names)
        elif isinstance(value, np.ndarray):
            yield value.dtype, value.shape, hashlib.sha256(value.tobytes()).hexdigest()
        elif isinstance(value, tuple):
            yield getattr(value, "_fields", len(value))
            for item in value:
                yield from self.facts(item, names)
        elif isinstance(value, type):
            yield value, getattr(value, "_fields", None), getattr(value, "_field_defaults", None)
        elif callable(value) and isinstance(function := inspect.unwrap(value), FunctionType):
            yield function.__module__, function.__qualname__
            if self._is_new(function.__module__, function):
                yield from self._function(function)
        else:
            yield repr(value)

    def _function(self, function: FunctionType) -> Iterator[object]:
        names = sorted(_names(function.__code__))
        yield from _instructions(function.__code__)
        yield from self.facts(function.__defaults__, names)
        yield from self._named_in(function.__globals__, names)

    def _named_in(self, namespace: dict[str, Any], names: list[str]) -> Iterator[object]:
        for name in names:
            if name in namespace:
                yield from self.facts(namespace[name], names)

    def _is_new(self, module: str, identity: object) -> bool:
        """Whether `identity` is in a followed package and is seen for the first time."""
        if _package(module) not in self._packages or identity in self._seen:
            return False
        self._seen.add(identity)
        return True


def _instructions(code: CodeType) -> Iterator[object]:
    """Yield a function's bytecode, names and constants.

    They come from the loaded code, since its file may have changed since the import.
    """
    yield code.co_code, code.co_names, code.co_varnames
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)
        elif isinstance(constant, frozenset):  # Its order differs from one process to the next.
            yield sorted(map(repr, constant))
        else:
            yield repr(constant)


def _names(code: CodeType) -> set[str]:
    """The globals and attributes that some code uses, with those of its inner functions."""
    inner = (_names(constant) for constant in code.co_consts if isinstance(constant, CodeType))
    return set(code.co_names).union(*inner)


def _package(module: str) -> str:
    return module.partition(".")[0]
