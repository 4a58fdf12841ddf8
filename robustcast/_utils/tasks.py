"""Running one task for each cohort."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

Task = TypeVar("Task")
Result = TypeVar("Result")

# Each running task holds its cohort's features, so threads cost memory.
_MOST_THREADS = 4


def run_each(
    work: Callable[[Task], Result], tasks: Sequence[Task], executor: Executor | None = None
) -> list[Result]:
    """On the executor if there is one, and otherwise on this machine's cores."""
    if executor is not None:
        return list(executor.map(work, tasks))
    if len(tasks) == 1:
        return [work(tasks[0])]
    with one_blas_thread(), ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS)) as pool:
        return list(pool.map(work, tasks))


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """The matrices here are small: threads within one product only get in each other's way."""
    with _libraries().limit(limits=1, user_api="blas"):
        yield


@cache
def _libraries() -> Any:
    import_module("scipy.linalg")  # The kernels use its BLAS, which must be loaded to be found.
    return ThreadpoolController()
