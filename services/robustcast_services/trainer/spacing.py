"""Where checkpoints stand: close together near the present, ever sparser behind it.

A revision in the last week of daily cycles goes back to its own block. An older one goes back a
bounded multiple of its age, and the number of checkpoints grows with the logarithm of the history.
"""

from collections.abc import Sequence

_ALL_KEPT = 7
_RATIO = 8


def stops(start: int, until: int, step: int) -> list[int]:
    """The periods at which to save while learning from `start` up to `until`."""
    ages = [0]
    while (age := max(2 * step, _RATIO * ages[-1])) < until - start:
        ages.append(age)
    return [until - age for age in reversed(ages)]


def redundant(frontiers: Sequence[int], step: int) -> set[int]:
    """Those that their neighbours make unnecessary. `frontiers` runs from newest to oldest."""
    ages = [frontiers[0] - frontier for frontier in frontiers]
    dropped, kept_age = set(), 0
    for position in range(1, len(ages) - 1):
        reach = kept_age + step if kept_age < _ALL_KEPT * step else _RATIO * kept_age
        if ages[position + 1] <= reach:
            dropped.add(frontiers[position])
        else:
            kept_age = ages[position]
    return dropped
