"""Numba's disk cache, made safe for kernels that use other files and for read-only installs.

A kernel's machine code includes the kernels that it calls and the constants that it reads, but
numba checks only the kernel's own file. Here the cache key covers all of them. Numba has no public
way to do that, or to survive a failed save, so pyproject.toml caps its version.
"""

import logging
import pickle
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import numba
import numpy as np
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys
from numba.core.serialize import dumps
from numba.extending import is_jitted

_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


def compiled(function: Callable[..., Any], **options: Any) -> Any:
    """Numba's dispatcher for a function. With no folder to write to, each process compiles it."""
    dispatcher = numba.njit(**_OPTIONS, **options)(function)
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
    """One file for each kernel and signature: a seal, and then the machine code.

    The seal is a digest of the code and of all that it was made from, so a file that is stale,
    cut off or damaged is a miss.
    """

    def load_overload(self, signature: Any, context: Any) -> Any:
        path, recipe = self._place(signature, context.codegen())
        # Unpickling fails where an upgrade has renamed or moved a class.
        with suppress(OSError, AttributeError, ImportError):
            seal, _, code = path.read_bytes().partition(b"\n")
            if seal == _digest(recipe + code).encode():
                # Numba would first import all that it needs to compile, which takes longer.
                rtsys.initialize(context)
                return self._impl.rebuild(context, pickle.loads(code))
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        if not self._impl.check_cachable(result):
            return
        path, recipe = self._place(signature, result.codegen)
        code = dumps(self._impl.reduce(result))
        # A full disk costs the next start some time, and must not stop this one.
        with suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(_digest(recipe + code).encode() + b"\n" + code)

    def _place(self, signature: Any, codegen: Any) -> tuple[Path, bytes]:
        """The file, and all that the code in it must have been made from."""
        variant = _digest(repr((signature, codegen.magic_tuple())).encode())[:16]
        path = Path(self.cache_path, f"{self._impl.filename_base}.{variant}.nbc")
        tools = numba.__version__, _OPTIONS, self._impl.locator.get_source_stamp()
        contents = [*_fields(signature), *_contents(self._py_func, set())]
        return path, repr([tools, self._index_key(signature, codegen), contents]).encode()


def _digest(content: bytes) -> str:
    return sha256(content).hexdigest()


def _fields(types: Any) -> Iterator[object]:
    """The fields of the named tuples among these types, whose order is compiled in."""
    for each in types:
        if isinstance(each, numba.types.BaseTuple):
            yield getattr(each, "fields", None)
            yield from _fields(each)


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
