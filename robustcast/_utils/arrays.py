"""Array types, and the one way that kernels are compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Flags = NDArray[np.bool_]

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile with numba at the first call, and keep the machine code on disk.

    Write plain loops. An array expression or a reduction takes a fraction of a second to compile,
    and assigning one array to a slice of another takes seconds.
    """
    from robustcast._utils.compiling import compiled

    return cast(Function, compiled(function))


def summing_kernel(function: Function) -> Function:
    """A kernel that may add in any order, so that its sums use vector instructions."""
    from robustcast._utils.compiling import compiled

    return cast(Function, compiled(function, fastmath={"reassoc", "contract"}))


def inner_kernel(function: Function) -> Function:
    """A kernel for inner loops. It may make no array, and so need not count references to any."""
    from robustcast._utils.compiling import compiled

    return cast(Function, compiled(function, _nrt=False))
