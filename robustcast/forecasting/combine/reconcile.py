"""Means that add up over a hierarchy.

Going up, each total's own forecast is averaged with the sum of its members'. Going down, what a
total and its members still differ by is shared out by the members' variances. That is the minimum
trace solution when errors are correlated within groups, at a cost linear in the number of series.
"""

from dataclasses import replace

import numpy as np

from robustcast._utils.arrays import Floats, Integers
from robustcast.forecasting.combine.distribution import COLD_START, Distribution
from robustcast.forecasting.data.hierarchy import Hierarchy
from robustcast.forecasting.tuning import RECONCILING as TUNED


def reconciled(
    forecasts: Distribution, hierarchy: Hierarchy, bounds: tuple[float, float]
) -> Distribution:
    """`bounds` are those of the lowest series. A series with no forecast adds nothing."""
    if not hierarchy.totals:
        return forecasts
    forecasts = forecasts.including(tuple(hierarchy.totals))
    places = {name: place for place, name in enumerate(forecasts.series)}
    parents = np.array(
        [places.get(hierarchy.parents.get(name, ""), -1) for name in forecasts.series]
    )
    tiers, members = (
        [],
        np.array([places[n] for n in places if n not in hierarchy.totals], np.int64),
    )
    leaves = members
    while len(members := members[parents[members] >= 0]):
        tiers.append(members)
        members = np.unique(parents[members])
    mean, present = np.nan_to_num(forecasts.mean), np.isfinite(forecasts.mean)
    low, high = (forecasts.knots[forecasts.levels.index(level)] for level in (0.025, 0.975))
    variance = np.nan_to_num(
        np.maximum(((high - low) / 3.92) ** 2, np.minimum(mean, 1) * forecasts.whole)
    )

    def summed(values: Floats, members: Integers) -> Floats:
        sums = np.zeros(values.shape[::-1])
        np.add.at(sums, parents[members], values.T[members])
        return sums.T

    size = np.abs(mean)
    cold = size * (forecasts.models == forecasts.model_names.index(COLD_START))
    for members in tiers:
        totals = np.unique(parents[members])
        cold[:, totals], size[:, totals] = (summed(a, members)[:, totals] for a in (cold, size))
        # A total's history lacks its new members, so it would make room for them in the others.
        trust = np.maximum(1 - cold / (TUNED.most_cold * size + 1e-300), 0)
        own = TUNED.own_share * (present * trust)[:, totals]
        mean[:, totals] = own * mean[:, totals] + (1 - own) * summed(mean, members)[:, totals]
    for members in reversed(tiers):
        gaps, spread = mean - summed(mean, members), summed(variance, members) + 1e-300
        mean[:, members] += (gaps / spread)[:, parents[members]] * variance[:, members]
    floors = np.where(forecasts.knots[0] >= 0, max(bounds[0], 0), bounds[0])
    mean[:, leaves] = np.clip(mean, floors, bounds[1])[:, leaves] * present[:, leaves]
    counts = 1.0 * present * np.isin(range(len(parents)), leaves)
    for members in tiers:
        totals = np.unique(parents[members])
        mean[:, totals], counts[:, totals] = (
            summed(part, members)[:, totals] for part in (mean, counts)
        )
    moved = forecasts.with_mean(np.where(counts > 0, mean, np.nan))
    for members in tiers if (lacking := ~present & (counts > 0)).any() else ():
        # A total with no forecast of its own has the band of members that all err together.
        for values in moved.knots:
            sums = summed(np.nan_to_num(values), members)
            np.copyto(values, sums, where=lacking & np.isin(range(len(parents)), parents[members]))
        np.copyto(moved.models, forecasts.model_names.index(COLD_START), where=lacking)
    moved.knots[..., leaves] = moved.knots[..., leaves].clip(*bounds)
    return replace(moved, hierarchy=hierarchy)
