"""Results that are costly to make and never change."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from threading import Lock
from typing import Generic, TypeVar

Value = TypeVar("Value")


class Memo(Generic[Value]):
    """Keeps the `size` results that were last used. Threads that ask for one key share the work.

    Unlike `functools.lru_cache`, the key need not hold the connection that the work reads from.
    """

    def __init__(self, size: int) -> None:
        self._size, self._turn = size, Lock()
        self._results: OrderedDict[Hashable, Future[Value]] = OrderedDict()

    def ready(self, key: Hashable) -> Value | None:
        """The result, if it can be had without waiting."""
        result = self._results.get(key)
        return result.result() if result and result.done() else None

    def get(self, key: Hashable, make: Callable[[], Value]) -> Value:
        own: Future[Value] = Future()
        with self._turn:
            result = self._results.setdefault(key, own)
            self._results.move_to_end(key)
            if len(self._results) > self._size:
                self._results.popitem(last=False)
        if result is own:
            try:
                own.set_result(make())
            except BaseException as error:
                with self._turn:
                    self._results.pop(key, None)
                own.set_exception(error)
        return result.result()
