"""A planner's own numbers in place of the model's."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from robustcast._utils.arrays import Floats
from robustcast.forecasting.combine.distribution import OVERRIDE, Distribution, mean_of
from robustcast.forecasting.data.hierarchy import Hierarchy

How = Literal["set", "scale"]


@dataclass(frozen=True)
class Override:
    """The mean of each period from `first` through `last` is set to `value`, or scaled by it."""

    series: str | None
    """A series or a total. None: each series."""
    first: int
    last: int
    """Both are grid periods."""
    how: How
    value: float


def overridden(
    members: Distribution,
    hierarchy: Hierarchy,
    overrides: Sequence[Override],
    bounds: tuple[float, float],
) -> Distribution:
    """The members with these overrides, and with their former means as `unadjusted`.

    Of two overrides of one series and period, the later stands. That of a total is shared out among
    those of its members that no override of their own, or of a smaller total, has settled.
    """
    if not overrides:
        return members
    places = {name: place for place, name in enumerate(members.series)}
    columns = {
        name: np.array([places[n] for n in hierarchy.members(name) if n in places], np.int64)
        for name in {each.series for each in overrides if each.series is not None}
    }
    mean, free = members.mean.copy(), np.isfinite(members.mean)

    def reach(override: Override) -> float:
        if override.series is None:
            return np.inf
        return len(columns[override.series]) + (override.series in hierarchy.totals)

    floors = np.where(members.knots[0] >= 0, max(bounds[0], 0), bounds[0])
    for each in sorted(overrides, key=reach, reverse=True)[::-1]:
        rows = np.flatnonzero((members.targets >= each.first) & (members.targets <= each.last))
        cells = np.ix_(
            rows, np.arange(len(places)) if each.series is None else columns[each.series]
        )
        if each.how == "scale":
            new = np.clip(mean[cells] * each.value, *bounds)
        elif each.series in hierarchy.totals:
            lowest = floors[cells] if each.value >= 0 else bounds[0]
            new = _shared_out(each.value, mean[cells], free[cells], lowest, bounds[1])
        else:
            new = np.clip(np.full(mean[cells].shape, each.value), *bounds)
        mean[cells], free[cells] = np.where(free[cells], new, mean[cells]), False
    changed, names = np.isfinite(mean) & ~free, (*members.model_names, OVERRIDE)
    moved = members.with_mean(mean)
    # A count of 2.5 is an average, and its quantiles stay whole. A sure value has no others.
    sure = changed & (moved.knots[0] == moved.knots[-1])
    knots, counts = moved.knots, changed & moved.whole & ~sure & (mean > 0)
    knots[:, counts] = _rounding_to(mean[counts], knots[:, counts])
    return replace(
        moved,
        knots=knots.clip(*bounds),
        whole=moved.whole & ~(sure & (mean % 1 > 0)),
        models=np.where(changed, np.int8(names.index(OVERRIDE)), members.models),
        model_names=names,
        unadjusted=np.where(changed, members.mean, np.nan),
    )


def _rounding_to(means: Floats, knots: Floats) -> Floats:
    """(level, cell) knots of counts, scaled so that they have these means once they are rounded.

    A tenth of a small count would otherwise always round to zero.
    """
    powers, whole = np.zeros(len(means)), np.ones(len(means), bool)
    for step in 0.5 ** np.arange(-2, 18):
        powers += step * np.sign(means - mean_of(knots * np.exp(powers), whole))
    return np.asarray(knots * np.exp(powers))


def _shared_out(
    total: float, mean: Floats, free: Floats, low: Floats | float, high: float
) -> Floats:
    """(row, member) means that add up to `total`, as far as the `free` ones can within limits."""
    mean = np.nan_to_num(mean)
    for _ in range(12):
        gap = total - mean.sum(axis=1, keepdims=True)
        movable = free * np.where(gap > 0, mean < high, mean > low)
        shares = np.abs(mean) * movable
        shares = np.where(shares.any(axis=1, keepdims=True), shares, movable)
        moved = mean + gap * shares / np.maximum(shares.sum(axis=1, keepdims=True), 1e-300)
        mean = np.where(free, np.clip(moved, low, high), mean)
    return mean
