"""What a model knew at each time, so that a row is forecast with what was known at its origin."""

from dataclasses import dataclass, field, fields, is_dataclass, replace
from typing import Any, TypeVar

import numpy as np

from robustcast._utils.arrays import Floats, Integers

State = TypeVar("State")


@dataclass(frozen=True)
class Timeline:
    """Entry i has learnt the targets before period `starts[i]`, and serves origins from there on.

    The first entry also serves any earlier origin.
    """

    starts: Integers = field(default_factory=lambda: np.zeros(0, np.int64))
    values: Floats = field(default_factory=lambda: np.zeros(0))
    """(entry, ...)"""

    @classmethod
    def of(cls, value: Floats | float) -> "Timeline":
        """One entry, for all time."""
        return cls(np.array([np.iinfo(np.int64).min]), np.array([value], float))

    def serving(self, origins: Integers) -> Integers:
        """The entry for each origin, given as a period."""
        return np.maximum(np.searchsorted(self.starts, origins, side="right") - 1, 0)

    def at(self, origins: Integers, n_series: int | None = None) -> Floats:
        """(origin, ...). With `n_series`, the last axis is filled up with zeros to that length."""
        values = self.values if n_series is None else widened(self.values, n_series)
        return values[self.serving(origins)]

    def extended(self, starts: Integers, values: Floats) -> "Timeline":
        """With later entries. If they have more series, on the last axis, older ones get zeros."""
        if not len(self.starts):
            return Timeline(starts, values)
        older = widened(self.values, values.shape[-1]) if values.ndim > 1 else self.values
        return Timeline(np.append(self.starts, starts), np.concatenate([older, values]))

    def only(self, origins: Integers) -> "Timeline":
        """Without the entries that serve none of these origins."""
        kept = np.unique(self.serving(origins))[: len(self.starts)]
        return Timeline(self.starts[kept], self.values[kept])


def widened(values: Floats, n_series: int) -> Floats:
    """With zeros on the last axis for the series that came later."""
    added = n_series - values.shape[-1]
    return np.pad(values, [(0, 0)] * (values.ndim - 1) + [(0, added)]) if added > 0 else values


def forgetting(state: State, origins: Integers) -> State:
    """A copy of nested dataclasses and lists in which every `Timeline` serves only `origins`."""
    copied: Any = state
    if isinstance(state, Timeline):
        copied = state.only(origins)
    elif isinstance(state, list):
        copied = [forgetting(item, origins) for item in state]
    elif is_dataclass(state) and not isinstance(state, type):
        before = {part.name: getattr(state, part.name) for part in fields(state) if part.init}
        after = {name: forgetting(value, origins) for name, value in before.items()}
        if any(after[name] is not before[name] for name in before):
            copied = replace(state, **after)
    return copied  # type: ignore[no-any-return]
