"""Numba's disk cache, made safe for kernels that use other files and for read-only installs.

A kernel's machine code includes the kernels that it calls and the constants that it reads, but
numba checks only the kernel's own file. Here the cache key covers all of them.
"""

import logging
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from hashlib import sha256
from types import CodeType, ModuleType
from typing import Any

import numpy as np
from numba import njit
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys
from numba.extending import is_jitted

_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


def compiled(function: Callable[..., Any], **options: Any) -> Any:
    """Numba's dispatcher for a function. With no folder to write to, each process compiles it."""
    dispatcher = njit(**_OPTIONS, **options)(function)
    try:
        dispatcher._cache = _Cache(function)
    except RuntimeError:
        _warn_of_no_cache()
    return dispatcher


@cache
def _warn_of_no_cache() -> None:
    logging.getLogger(__name__).warning(
        "There is no folder to keep compiled code in, so every start is slow. "
        "Set NUMBA_CACHE_DIR to a folder that this user can write to."
    )


class _Cache(FunctionCache):  # type: ignore[misc]
    def _index_key(self, signature: Any, codegen: Any) -> tuple[Any, ...]:
        contents = repr([_OPTIONS, *_contents(self._py_func, set())])
        return (*super()._index_key(signature, codegen), sha256(contents.encode()).hexdigest())

    def load_overload(self, signature: Any, context: Any) -> Any:
        with suppress(OSError):
            try:
                # Numba would first import all that it needs to compile, which takes longer.
                rtsys.initialize(context)
                return self._load_overload(signature, context)
            except (AttributeError, ImportError):
                # The index names a class that an upgrade has renamed or moved.
                self.flush()

    def save_overload(self, signature: Any, result: Any) -> None:
        # A full disk costs the next start some time, and must not stop this one.
        with suppress(OSError):
            super().save_overload(signature, result)


def _contents(function: Any, seen: set[Any]) -> Iterator[object]:
    """A function's bytecode and the values that it reads, through every kernel that it calls."""
    if function in seen:
        return
    seen.add(function)
    yield from _value(function.__defaults__, (), seen)
    for code in _code_blocks(function.__code__):
        constants = tuple(each for each in code.co_consts if not isinstance(each, CodeType))
        yield code.co_code, code.co_names, constants
        yield from _named(function.__globals__, code.co_names, seen)


def _code_blocks(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _code_blocks(constant)


def _named(scope: dict[str, Any], names: tuple[str, ...], seen: set[Any]) -> Iterator[object]:
    for name in names:
        if name in scope:
            yield from _value(scope[name], names, seen)


def _value(value: Any, names: tuple[str, ...], seen: set[Any]) -> Iterator[object]:
    """`names` are the attributes that may be read from a module."""
    if is_jitted(value):
        yield sorted(value.targetoptions.get("fastmath", ()))
        yield from _contents(value.py_func, seen)
    elif isinstance(value, ModuleType):
        if value is np:
            yield np.__version__
        elif (value, names) not in seen:
            seen.add((value, names))
            yield from _named(vars(value), names, seen)
    elif isinstance(value, np.ndarray):
        yield value.dtype.str, value.shape, value.tobytes()
    elif isinstance(value, tuple):
        for item in value:
            yield from _value(item, names, seen)
    elif isinstance(value, int | float | complex | str | np.generic):
        yield value
    else:
        # The order of a named tuple's fields is compiled in too.
        yield getattr(value, "__name__", None), getattr(value, "_fields", None)
