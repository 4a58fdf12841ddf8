"""How a slow step deep in the library tells a progress bar that it is moving."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

Listener = Callable[[str, float], None]
"""It is given the step's name, and the share of it that is done."""

_listeners: list[Listener] = []


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.remove(listener)


def tell(step: str, share: float) -> None:
    for listener in _listeners:
        listener(step, share)
